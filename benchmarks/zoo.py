"""Public models' forward passes against OpenCV 4: python -m benchmarks.zoo [DIRECTORY] [-k TEXT]

DIRECTORY holds the models, and `expected/` in it a file for each with its prototxt, any weights and its input's shape.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import caffelab as caffe

from .timing import time_functions

DIRECTORY = Path(__file__).parents[2] / "shared" / "zoo"


def load_net(directory, case):
    """Return the net of `case`. If it has no weights, it gets seeded ones that keep its values near 1."""
    weights = directory / str(case["weights"]) if "weights" in case else None
    net, rng = caffe.Net(directory / str(case["prototxt"]), weights=weights), np.random.default_rng(0)
    for view in () if weights else net.layers:
        for blob in view.blobs:
            is_filter = view.type != "BN" and len(blob.shape) > 1
            deviation = (blob.count / blob.shape[0]) ** -0.5
            blob.data = rng.normal(0, deviation, blob.shape) if is_filter else rng.uniform(0.5, 1, blob.shape)
    blob = net.blobs[net.inputs[0]]
    blob.reshape(*(case["picture"].shape if "picture" in case else (1, *blob.shape[1:])))
    net.reshape()
    return net


def make_opencv_pass(net):
    import cv2

    with tempfile.TemporaryDirectory() as directory:
        model = cv2.dnn.readNetFromCaffe(*net.save_model(Path(directory, "net.prototxt")))
    outputs = model.getUnconnectedOutLayersNames()

    def forward(x):
        model.setInput(x)
        return model.forward(outputs)

    return forward


def time_models(directory=DIRECTORY, name_filter="", rounds=3):
    """Yield the name, caffelab's milliseconds and OpenCV's, for each model that OpenCV runs."""
    import cv2

    for path in sorted((directory / "expected").glob(f"*{name_filter or '?'}*.npz")):
        with warnings.catch_warnings(action="ignore"):
            net = load_net(directory, dict(np.load(path)))
        name, shape = net.inputs[0], net.blobs[net.inputs[0]].shape
        try:
            (opencv_forward := make_opencv_pass(net))(np.zeros(shape, np.float32))
        except cv2.error:
            continue
        yield (
            path.stem,
            *time_functions([lambda x, net=net, name=name: net.forward(**{name: x}), opencv_forward], shape, rounds),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", nargs="?", type=Path, default=DIRECTORY)
    parser.add_argument("-k", default="")
    options, ratios = parser.parse_args(), []
    print("| Model | caffelab, ms | OpenCV, ms | Speed-up |\n|---|---|---|---|")
    for name, caffelab_time, opencv_time in time_models(options.directory, options.k):
        ratios.append(opencv_time / caffelab_time)
        print(f"| {name} | {caffelab_time:.3g} | {opencv_time:.3g} | {ratios[-1]:.2f}× |", flush=True)
    print(f"| Geometric mean | | | {geometric_mean(ratios):.2f}× |")


if __name__ == "__main__":
    main()
