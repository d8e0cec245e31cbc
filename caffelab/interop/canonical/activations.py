"""Recognizing activation functions that are written as arithmetic.

There are many ways to write each, so a group of elementwise layers is identified by its values, not by its structure.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arrays import Array
from ...layer_types.arithmetic import Binary
from ...layer_types.base import is_built_in_module
from ...layer_types.registry import get_layer_class
from ..builder import NetBuilder
from ..evaluation import run_layer
from ..operands import LayerRecord, Operand, Tensor
from .rewriting import Rewriter

_MAX_MERGED_LAYERS = 12
_TOLERANCE = 2e-6  # relative to the value, or to |x| clipped to [1, 10] if that is larger
_MAGNITUDES = np.concatenate([np.geomspace(1e-3, 1e10, 40), np.linspace(0.1, 8, 48)])
_PROBES = np.concatenate([[0, 1, -1], _MAGNITUDES, -_MAGNITUDES])


def merge_activation(rewriter: Rewriter, top: Tensor) -> Operand | None:
    builder = rewriter.builder
    for x, records in _iterate_elementwise_groups(top):
        if x.dtype != builder.dtype or not rewriter.can_merge(top, x):
            continue
        probes = _PROBES.astype(builder.dtype)
        values = {x: probes}
        for record in records:
            values[record.tops[0]] = run_layer(record, [values[bottom] for bottom in record.bottoms])[0]
        for layer_type, settings in _list_candidates(values[top]):
            if _is_equivalent(builder, layer_type, settings, values[top]):
                return builder.add_layer(layer_type, [x], settings)
    return None


def _iterate_elementwise_groups(top: Tensor) -> Iterator[tuple[Tensor, list[LayerRecord]]]:
    """Yield each x of which `top` is an elementwise function, with its two or more layers in order, smallest first."""
    frontier, records = {top}, list[LayerRecord]()
    while len(records) < _MAX_MERGED_LAYERS:
        latest = max(frontier, key=lambda tensor: tensor.depth)
        if not _is_pure_elementwise(latest.producer):
            return
        records.insert(0, latest.producer)
        frontier = (frontier - {latest}) | set(latest.producer.bottoms)
        if len(frontier) == 1 and len(records) > 1:
            yield next(iter(frontier)), records


def _is_pure_elementwise(record: LayerRecord) -> bool:
    layer, top = record.layer, record.tops[0]
    return (
        (layer.is_elementwise or isinstance(layer, Binary))
        and layer.is_built_in
        and len(record.tops) == 1
        and bool(record.bottoms)
        and not (record.weights or layer.is_stochastic or record.type == "Dropout")
        and all(
            (bottom.shape, bottom.dtype) == (top.shape, layer.dtype) and layer.has_gradient(index)
            for index, bottom in enumerate(record.bottoms)
        )
    )


def _list_candidates(values: Array) -> list[tuple[str, dict[str, Any]]]:
    """Return the layers that may give `values`, with their settings estimated from the values at 0, 1 and -1."""
    at_zero, at_one, at_minus_one = map(float, values[:3])
    if 0 < at_zero < 1:
        alpha = (at_one - at_minus_one) / 2
        settings = {"alpha": 1 / 6 if abs(alpha - 1 / 6) < 1e-6 else round(alpha, 6), "beta": round(at_zero, 6)}
        return [("HardSigmoid", settings)] if 0 < alpha < 1 else []
    if at_zero != 0 or not 0.5 < at_one < 0.9999:
        return []
    beta = round(float(np.log(at_one / (1 - at_one))), 5)
    swish = ("Swish", {"beta": None if beta == 1 else beta})
    return [swish, ("GELU", {}), ("GELU", {"approximate": "TANH"}), ("HardSwish", {}), ("Mish", {})]


def _is_equivalent(builder: NetBuilder, layer_type: str, settings: dict[str, Any], values: Array) -> bool:
    if not is_built_in_module(get_layer_class(layer_type).__module__):
        return False
    expected = np.asarray(builder.add_layer(layer_type, [_PROBES], settings))
    with np.errstate(all="ignore"):
        scale = np.maximum(np.clip(np.abs(_PROBES), 1, 10), np.abs(expected))
        return bool(np.all(np.abs(values - expected) <= _TOLERANCE * scale))


RULES = (merge_activation,)
