"""LeNet, and the handwritten digits that it learns from.

The digits come with scikit-learn. They are part of "Optical Recognition of Handwritten Digits", by E. Alpaydin
and C. Kaynak (UCI Machine Learning Repository, 1998): 1,797 images of 8×8 pixels.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import CaffeLabError
from ..formats.blobs import SavedBlob, SavedLayer
from ..formats.caffemodel import read_weights
from ..formats.preprocessing import Preprocessing
from ..layer_types.randomness import use_generator
from ..net.net import Net
from . import hub

PROTOTXT = Path(__file__).with_name("lenet.prototxt")
_CACHE_FILE = "lenet/digits-1.caffemodel"  # Increment the number when the training procedure changes.
_SIDE, _ZOOM = 28, 3
_AUGMENTATION_COUNT = 14  # random variants of each training digit


class Samples(NamedTuple):
    x: Array  # N×1×28×28, with strokes 1 and background 0
    y: Array  # N labels


def digits() -> tuple[Samples, Samples]:
    """Return the training set of 1,437 digits and the test set of 360, each as `(x, y)` with N×1×28×28 images."""
    small, labels = _load_small_digits()
    x = _warp_and_upsample(small, np.broadcast_to(np.eye(2), (len(small), 2, 2)), np.zeros((len(small), 2)))
    is_test = _get_test_mask(len(x))
    return Samples(x[~is_test], labels[~is_test]), Samples(x[is_test], labels[is_test])


def build_lenet(trained: bool = True, **options: Any) -> Net:
    """Build LeNet. With `trained`, the first call trains it for a few seconds and caches the weights."""
    if trained and not options.get("weights"):
        options["weights"] = _load_or_train_weights()
    net = Net(PROTOTXT, **options)
    net.preprocessing, net.labels = Preprocessing(scale=1 / 255), list("0123456789")
    test_samples = digits()[1]
    net.blobs["data"].data[...] = test_samples.x[test_samples.y == 3][0]
    return net


def _load_or_train_weights() -> list[SavedLayer]:
    path = hub.get_cache_directory() / _CACHE_FILE
    with suppress(CaffeLabError), use_generator(np.random.default_rng(0)):  # A missing or damaged file is regenerated.
        saved = read_weights(path)
        if [layer.name for layer in saved] == list(Net(PROTOTXT).params):
            return saved
    net = _train_net()
    with suppress(OSError, CaffeLabError):  # If the cache is not writable, the net is trained each time.
        path.parent.mkdir(parents=True, exist_ok=True)
        net.save(path)
    return [SavedLayer(name, [SavedBlob(blob.data.copy()) for blob in blobs]) for name, blobs in net.params.items()]


def _train_net() -> Net:
    """Train on randomly sheared, scaled and shifted digits, so that the net also classifies mouse drawings."""
    from ..training.image_solver import train

    small, labels = _load_small_digits()
    rows = np.tile(np.flatnonzero(~_get_test_mask(len(small))), _AUGMENTATION_COUNT)
    random = np.random.default_rng(0)
    warps = np.eye(2) + random.uniform([[-0.1, -0.2], [-0.3, -0.25]], [[0.15, 0.2], [0.3, 0.3]], (len(rows), 2, 2))
    x = _warp_and_upsample(small[rows], warps, random.uniform(-0.5, 0.5, (len(rows), 2)))
    x **= random.uniform(0.6, 1.8, (len(rows), 1, 1, 1)).astype(np.float32)  # bolder and finer strokes
    with use_generator(random):
        net = Net(PROTOTXT)
        train(net, x, labels[rows], epochs=1, base_lr=0.002, lr_policy="poly", power=1, random_seed=0)
    return net


def _load_small_digits() -> tuple[Array, Array]:
    from sklearn.datasets import load_digits

    dataset = load_digits()
    return (dataset.images / 16).astype(np.float32), dataset.target


def _get_test_mask(count: int) -> Array:
    return np.arange(count) % 5 == 0


def _warp_and_upsample(small: Array, warps: Array, shifts: Array) -> Array:
    """Resample each image of `small` bilinearly, on a grid transformed by its 2×2 warp and its shift."""
    from scipy.ndimage import affine_transform

    large = np.empty((len(small), 1, _SIDE, _SIDE), np.float32)
    offsets = (small.shape[1] - 1) / 2 + shifts - warps.sum(axis=2) * (_SIDE - 1) / 2 / _ZOOM
    for image, warp, offset, out in zip(small, warps, offsets, large):
        affine_transform(image, warp / _ZOOM, offset, output=out[0], order=1, mode="grid-constant")
    return large
