"""Generating problems of one geometry that are equally hard and have different answers."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import gcd, prod
from typing import Any

import numpy as np

from ...analysis.formatting import format_count
from ...analysis.im2col.diagram import FORWARD, INPUT_GRADIENT, MODES, WEIGHT_GRADIENT, Diagram
from ...analysis.im2col.example import Example
from ...analysis.im2col.panel import Panel, PanelType
from ...analysis.im2col.sandbox import KINDS, Sandbox
from ...arrays import Array, Shape
from ...errors import CaffeLabError
from ...layer_types.pooling import Pooling

SIZE_ADVICE = "Use a smaller size, or fewer channels or filters."
_MAX_ELEMENT_COUNT = 1000  # of one array; a page holds fewer
_MAX_ATTEMPTS = 200  # for one student's problem
_RESULT_PANEL_TYPES: dict[str, PanelType] = {"unfold": "grid", "fold": "image", "outer": "weights"}
_DEFAULT_GEOMETRIES = {"convolution": (5, 3, 1), "deconvolution": (2, 3, 2)}  # size, kernel and stride
_DEFAULT_POOLING_GEOMETRY = (6, 2, 2)
# Each array is a permutation of these values, repeated. There is no 0, which would save some students a product.
_VALUES = {"input": (1, 2, 3, 4), "weights": (1, 2, -1, 3, -2), "top_diff": (1, 2, -1, 3, -2)}


@dataclass(frozen=True)
class Problem:
    """`arrays` are the given ones, under the names of ConvExplorer's arguments."""

    arrays: dict[str, Array]
    diagram: Diagram

    @property
    def result_panel(self) -> Panel:
        return self.diagram.panels_by_type[_RESULT_PANEL_TYPES[self.diagram.flow]]

    @property
    def answer(self) -> Array:
        """The result of the pass, without padding, in the shape of the layer's own array."""
        diagram, values = self.diagram, self.result_panel.values + 0.0  # The sum turns −0 into 0.
        if diagram.flow == "outer":
            return values.reshape(diagram.example.params[0].shape)
        if diagram.flow == "unfold":
            return values
        (top, left), (_, height, width) = diagram.window.pad, diagram.example.image_shape
        return values[:, top : top + height, left : left + width]

    @property
    def checksum(self) -> str:
        """Four hexadecimal digits that depend on the task and the given arrays only."""
        example = self.diagram.example
        parts = [type(example.layer).__name__, self.diagram.mode, example.window, example.groups, example.top_shape]
        text = " ".join(map(str, [*parts, *(array.tolist() for array in self.arrays.values())]))
        return hashlib.sha256(text.encode()).hexdigest()[:4].upper()


def create_sandbox(kind: str, mode: str, settings: dict[str, Any]) -> Sandbox:
    """Return the geometry that all students share, or raise CaffeLabError if it does not suit a worksheet."""
    for argument, name, choices in (("kind", kind, KINDS), ("mode", mode, MODES)):
        if not isinstance(name, str) or name not in choices:
            raise CaffeLabError(f"There is no {argument} {name!r:.60}. Choose from {', '.join(map(repr, choices))}.")
    size, kernel, stride = ((value, value) for value in _DEFAULT_GEOMETRIES.get(kind, _DEFAULT_POOLING_GEOMETRY))
    sandbox = Sandbox(kind, size=size, filters=1, kernel=kernel, stride=stride, pad=(0, 0)).update(True, **settings)
    if names := sorted(set(sandbox.explicit_arrays) - {"weights"}):
        raise CaffeLabError(f"A worksheet takes no {names[0]}: of the arrays, only weights can be the same for all.")
    shapes = sandbox.get_shapes()
    if max(map(prod, shapes.values())) > _MAX_ELEMENT_COUNT:
        raise CaffeLabError(f"An array of over {_MAX_ELEMENT_COUNT:,} numbers does not fit a page. {SIZE_ADVICE}")
    if sandbox.is_pooling:
        if mode == WEIGHT_GRADIENT:
            raise CaffeLabError(f"Pooling has no weights. Use mode={FORWARD!r} or mode={INPUT_GRADIENT!r}.")
        if (sandbox.filters, sandbox.group, sandbox.dilation) != (1, 1, (1, 1)):
            raise CaffeLabError("Pooling takes no filters, group or dilation. Leave them out.")
        axes = zip(shapes["top_diff"][1:], sandbox.stride, sandbox.pad, sandbox.size)
        if any((positions - 1) * step - pad >= length for positions, step, pad, length in axes):
            raise CaffeLabError('The last window lies outside the input. Use another size, or round_mode="FLOOR".')
    return sandbox


def generate_problems(sandbox: Sandbox, mode: str, seed: int) -> Iterator[Problem]:
    """Yield problems whose answers all differ. Each depends only on the arguments and on those before it."""
    layer, shapes = sandbox.build_layer(), sandbox.get_shapes()
    fixed = {name: sandbox.get_arrays()[name] for name in sandbox.explicit_arrays}
    values = {name: _list_values(sandbox, name, shapes[name]) for name in _VALUES}
    given_names = _list_given_arrays(sandbox, mode)
    answers: set[bytes] = set()

    def create_problem(key: str) -> Problem:
        arrays = {name: _permute(values[name], f"{key} {name}").reshape(shapes[name]) for name in values} | fixed
        params = [] if sandbox.is_pooling else [arrays["weights"]]
        example = Example(layer, arrays["input"], params, lambda: arrays["top_diff"])
        return Problem({name: arrays[name] for name in given_names}, Diagram(example, mode))

    for index in count():
        candidates = (create_problem(f"{seed} {index} {attempt}") for attempt in range(_MAX_ATTEMPTS))
        if (problem := next((item for item in candidates if _encode_answer(item) not in answers), None)) is None:
            raise CaffeLabError(
                f"These settings gave only {format_count(index, 'different answer')}, so count must be at most that. "
                "Use a larger size, a smaller stride or more channels."
            )
        answers.add(_encode_answer(problem))
        yield problem


def _encode_answer(problem: Problem) -> bytes:
    """Return equal bytes for answers that differ only by rounding errors."""
    return (problem.answer.round(9) + 0.0).tobytes()


def _list_given_arrays(sandbox: Sandbox, mode: str) -> list[str]:
    if mode == WEIGHT_GRADIENT:
        return ["input", "top_diff"]
    weights = [] if sandbox.is_pooling else ["weights"]
    if mode == FORWARD:
        return ["input", *weights]
    return [*["input"] * (sandbox.kind == "max pooling"), "top_diff", *weights]


def _list_values(sandbox: Sandbox, name: str, shape: Shape) -> Array:
    if sandbox.kind == "max pooling" and name == "input":  # With no ties, each maximum has one position.
        return np.arange(1.0, prod(shape) + 1)
    values = np.resize(np.array(_VALUES[name], float), prod(shape))
    if sandbox.kind != "average pooling":
        return values
    layer = sandbox.build_layer()
    assert isinstance(layer, Pooling)
    multiple = int(np.lcm.reduce(layer.compute_divisors((1, sandbox.channels, *sandbox.size)).astype(int)))
    if name == "input":
        values = np.resize(np.arange(1.0, 10), prod(shape))
    return values * (multiple // gcd(multiple, 4))  # Every mean is then a multiple of 0.25.


def _permute(values: Array, key: str) -> Array:
    """Shuffle by a hash of `key`, since NumPy's generators may give other permutations in another release."""
    ranks = np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * len(values)), "<u8")
    return values[ranks.argsort(kind="stable")]
