"""A small net with hand-designed edge and color filters. It needs no download."""

from pathlib import Path
from typing import Any

import numpy as np

from ..formats.blobs import SavedBlob, SavedLayer
from ..formats.preprocessing import Preprocessing
from ..net.net import Net

_SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
_DIAGONAL = np.array([[-2, -1, 0], [-1, 0, 1], [0, 1, 2]]) / 4
_SPOT = np.array([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]]) / 8
_BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16
_GREY = np.full(3, 1 / 3)

# Each filter is a mix of red, green and blue, times a pattern.
_FILTERS = {
    "vertical edges": (_GREY, _SOBEL),
    "horizontal edges": (_GREY, _SOBEL.T),
    "rising edges": (_GREY, _DIAGONAL),
    "falling edges": (_GREY, _DIAGONAL[:, ::-1]),
    "bright spots": (_GREY, _SPOT),
    "dark areas": (-_GREY, _BLUR),
    "red against green": (np.array([1, -1, 0]) / 4, _BLUR),
    "yellow against blue": (np.array([0.5, 0.5, -1]) / 4, _BLUR),
}
# Each class sums the filters whose names contain one of its words.
_CLASSES = {"edges": ("edges",), "spots": ("spots",), "shadow": ("dark",), "warm colour": ("red", "yellow")}
_LOGIT_SCALE = 10.0


def build_filter_net(**options: Any) -> Net:
    kernels = np.array([np.multiply.outer(colour, pattern) for colour, pattern in _FILTERS.values()])
    class_weights = np.array(
        [[any(word in name for word in words) for name in _FILTERS] for words in _CLASSES.values()]
    )
    weights = [
        SavedLayer("conv1", [SavedBlob(kernels)]),
        SavedLayer("conv2", [SavedBlob(np.multiply.outer(class_weights, _BLUR))]),
        SavedLayer("score", [SavedBlob(np.eye(len(class_weights)) * _LOGIT_SCALE)]),
    ]
    options["weights"] = options.get("weights") or weights
    net = Net(Path(__file__).with_name("filters.prototxt"), **options)
    net.preprocessing, net.labels = Preprocessing(mean=127.5, scale=1 / 127.5), list(_CLASSES)
    return net
