"""Finds the pad that preserves a layer's output size when its window changes."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Shape, format_shape
from ..backends.window import Window
from ..errors import CaffeLabError
from ..formats.schema import Message
from ..graph.layer_classes import create_layer, resolve_layer_class
from ..graph.node import Node
from ..layer_types.base import ArrayLayer
from ..runtime.view import StateView
from .settings import apply_settings

_SEARCH_RADIUS = 16  # around the pad that centres the window


class PadChoice(NamedTuple):
    pad: int | list[int]
    keeps_size: bool


def choose_pad(state: StateView, node: Node, spec: Message) -> PadChoice | None:
    """Return the pad with which `spec` keeps the output size of `node`, or else the pad that centres the window.

    Return None unless both have a `pad` setting and a sliding window of the same rank. The choice is symmetric,
    so it replaces any `pad_end`. With `auto_pad`, which keeps the size by itself, there is none.
    """
    unpadded = type(spec)()
    unpadded.CopyFrom(spec)
    with suppress(CaffeLabError):
        apply_settings(unpadded, create_pad_settings(node, 0))
        layer = create_layer(resolve_layer_class(spec), unpadded, state.graph.phase, np.dtype(np.float32))
        if node.bottoms and node.tops and not node.error_message and not getattr(layer.param, "auto_pad", 0):
            bottom, top = state.data[node.bottoms[0]].shape, state.data[node.tops[0]].shape
            old, new = node.layer.get_window(bottom), layer.get_window(bottom)
            if old and new and new.kernel and len(new.kernel) == len(old.kernel):
                axes = range(-len(new.kernel), 0)
                pads, keeps_sizes = zip(*(_choose_axis_pad(layer, old, new, axis, bottom, top) for axis in axes))
                return PadChoice(pads[0] if len(set(pads)) == 1 else list(pads), all(keeps_sizes))
    return None


def create_pad_settings(node: Node, pad: int | list[int]) -> dict[str, int | list[int]]:
    """Return the settings that give the layer of `node` the symmetric padding `pad`."""
    return {"pad": pad, "pad_end": []} if getattr(node.layer.param, "pad_end", None) else {"pad": pad}


def format_pad_advice(state: StateView, node: Node, spec: Message) -> str:
    """Return a sentence for the error of an edit whose `spec` changes the output size of `node`."""
    if not (choice := choose_pad(state, node, spec)):
        return ""
    target = f"{node.name!r} at {format_shape(state.data[node.tops[0]].shape[2:])}"
    return f" pad={choice.pad} would keep {target}." if choice.keeps_size else f" No pad keeps {target}."


def _choose_axis_pad(layer: ArrayLayer, old: Window, new: Window, axis: int, bottom: Shape, top: Shape) -> PadChoice:
    window = type(new)((new.kernel[axis],), (new.stride[axis],), (0,), (new.dilation[axis],), new.round_up)
    window = window.replace_padding((0,), (new.pad_end[axis],))  # for a deconvolution's output padding
    centred = max(old.pad[axis] + (window.span[0] - old.span[axis]) // 2, 0)
    candidates = range(
        max(centred - _SEARCH_RADIUS, 0), min(centred + _SEARCH_RADIUS, max(window.span[0], centred + 1))
    )
    for pad in sorted(candidates, key=lambda pad: abs(pad - centred)):
        with suppress(CaffeLabError):
            if layer.get_output_size(replace(window, pad=(pad,)), (bottom[axis],)) == (top[axis],):
                return PadChoice(pad, True)
    return PadChoice(centred, False)
