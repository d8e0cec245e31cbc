"""Random examples for the explorer, and the texts of its elements in a view state and in an SVG export."""

from contextlib import suppress
from xml.etree import ElementTree

import numpy as np

import caffelab as caffe
from caffelab.analysis.im2col.sandbox import KINDS, Sandbox

VALUE_GENERATORS = [
    lambda rng, shape: rng.integers(-9, 10, shape),
    lambda rng, shape: rng.integers(-99, 100, shape) / rng.choice([2, 8, 10, 100]),
    lambda rng, shape: rng.integers(-9, 10, shape) / rng.choice([3, 7, 9]),
    lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-9, 10, shape),
    lambda rng, shape: rng.choice([-0.0, 0, 1, 12.5, 12345, 101.7, 9.99996, 0.1, -1e-300, 1e300, -1e308, 2**53], shape),
]


def generate_sizes(rng, kind, max_size, max_stride=3):
    """Return valid settings of a sandbox of `kind`, without its arrays."""

    def generate_pair(low, high):
        return tuple(np.resize(rng.integers(low, high + 1, rng.integers(1, 3)), 2).tolist())

    while True:
        group = int(rng.integers(1, 3))
        sizes = {
            "size": generate_pair(1, max_size),
            "kernel": generate_pair(1, 3),
            "stride": generate_pair(1, max_stride),
        }
        sizes |= {"pad": generate_pair(0, rng.integers(3)), "channels": group}
        if "pooling" in kind:
            sizes["round_mode"] = str(rng.choice(["CEIL", "FLOOR"]))
        else:
            sizes |= {"dilation": generate_pair(1, 2), "group": group, "filters": group * int(rng.integers(1, 3))}
        with suppress(caffe.CaffeLabError):
            Sandbox(kind).update(**sizes)
            return sizes


def generate_settings(rng, index):
    """Return the arguments of a ConvExplorer. Consecutive values of `index` cover each kind with each type of value."""
    kind, generate_values = KINDS[index % len(KINDS)], VALUE_GENERATORS[index % len(VALUE_GENERATORS)]
    sizes = generate_sizes(rng, kind, *((2, 2) if kind == "deconvolution" else (3,)))
    shapes = Sandbox(kind).update(**sizes).get_shapes()
    names = ["input", "top_diff", *["weights", "bias"] * ("pooling" not in kind)]
    return {"kind": kind, **sizes, **{name: generate_values(rng, shapes[name]) for name in names}}


def read_svg_elements(explorer):
    """Return the <text> of each element of the SVG export, by key."""
    root = ElementTree.fromstring(explorer.handle_export("svg")["content"])
    return {element.get("data-key"): element for element in root.iter() if element.get("data-key")}


def read_svg_texts(explorer):
    return {key: element.text for key, element in read_svg_elements(explorer).items()}


def read_state_texts(grids):
    """Return the text of each element that has one, by key."""
    texts = {}
    for grid in grids:
        rows = np.reshape(grid["overview"]["texts"], grid["grid_shape"])
        for index, y, x in np.ndindex(*grid["maps"]):
            top, left = np.multiply(divmod(index, grid["maps_per_row"]), grid["pitch"])
            texts[f"{grid['name']}:{index}:{y}:{x}"] = str(rows[top + y, left + x])
    return {key: text for key, text in texts.items() if text}
