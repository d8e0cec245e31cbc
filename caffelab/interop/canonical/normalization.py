"""Recognizing layer, RMS and group normalization that are written as arithmetic."""

from math import prod

import numpy as np

from ..operands import Operand, Tensor, get_values
from .rewriting import RESHAPES, Rewriter, get_bottom, get_stored_values, list_operand_pairs

type Axes = tuple[int, ...]


def merge_layer_norm(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Match (x - mean) / sqrt(variance + eps), and x / sqrt(mean(x²) + eps)."""
    for numerator, shifted_variance in _list_normalized_pairs(top):
        variance = get_bottom(shifted_variance, "Add")
        if not variance or numerator.shape != top.shape or numerator.dtype != rewriter.builder.dtype:
            continue
        if not (axes := _get_reduced_axes(variance)) or axes != tuple(range(axes[0], axes[-1] + 1)):
            continue
        deviations = _get_square_base(get_bottom(variance, "Reduce", operation="MEAN"))
        uncentered = get_bottom(variance, "Reduce", operation="VARIANCE", correction=0)
        uncentered = uncentered or _get_uncentered(deviations, axes)
        if uncentered and uncentered is _get_uncentered(numerator, axes) and rewriter.can_merge(top, uncentered):
            x = uncentered
        elif deviations is numerator and rewriter.can_merge(top, numerator):
            x = numerator
        else:
            continue
        if (eps := shifted_variance.producer.layer.param.scalar) > 0:
            reaches_end = axes[-1] == top.ndim - 1
            run = {"axis": -len(axes)} if reaches_end else {"axis": axes[0], "num_axes": len(axes)}
            settings = {**run, "eps": eps, "rms": x is numerator or None, "scale_term": False, "bias_term": False}
            return rewriter.builder.add_layer("LayerNorm", [x], settings)
    return None


def merge_group_norm(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Match a normalization of each row of N × groups × rest, between two reshapes."""
    normalized = get_bottom(top, *RESHAPES)
    grouped = get_bottom(normalized, "GroupNorm", "LayerNorm", rms=False)
    x = get_bottom(grouped, *RESHAPES)
    if not normalized or not grouped or not x or x.shape != top.shape or min(x.ndim, grouped.ndim) < 3:
        return None
    record, (batch_size, group_count) = normalized.producer, grouped.shape[:2]
    statistics_shape = record.layer.get_statistics_shape(grouped.shape)
    identities = [1] * record.layer.param.scale_term + [0] * record.layer.param.bias_term
    is_match = (
        batch_size == x.shape[0]
        and x.shape[1] % group_count == 0
        and statistics_shape[:2] == (batch_size * group_count, prod(grouped.shape[2:]))
        and all(np.all(get_values(weight) == identity) for weight, identity in zip(record.weights, identities))
        and not any(getattr(weight, "key", None) in rewriter.builder.state_dict for weight in record.weights)
    )
    if not is_match or not rewriter.can_merge(top, x):
        return None
    settings = {"group": group_count, "eps": record.layer.param.eps, "scale_term": False, "bias_term": False}
    return rewriter.builder.add_layer("GroupNorm", [x], settings)


def fold_affine_term(rewriter: Rewriter, top: Tensor) -> Operand | None:
    """Make a stored factor the weight of the normalization before it, or a stored addend its bias."""
    for layer_type, term in (("Mul", "scale_term"), ("Add", "bias_term")):
        for normalized, operand in list_operand_pairs(top, layer_type):
            x, record = get_bottom(normalized, "LayerNorm", "GroupNorm"), normalized.producer
            if not x or record.layer.param.bias_term or getattr(record.layer.param, term) or x.shape != top.shape:
                continue
            axes = record.layer.get_parameter_axes(x.shape)
            aligned_shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
            stored = get_stored_values(operand, RESHAPES)
            if stored is None or (1,) * (x.ndim - operand.ndim) + operand.shape != aligned_shape:
                continue
            # A state-dict entry must keep its shape.
            is_reshaped = stored.shape != x.shape[axes.start : axes.stop]
            is_valid = not is_reshaped or (stored.shape == operand.shape and not rewriter.builder.state_dict)
            if is_valid and rewriter.can_merge(top, x, operand):
                settings = record.settings | {term: True}
                return rewriter.builder.add_layer(record.type, [x], settings, [*record.weights, stored])
    return None


def _list_normalized_pairs(top: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return each (a, b) for which `top` is a / sqrt(b)."""
    record = top.producer
    pairs = [(a, _get_inverse_root_base(factor)) for a, factor in list_operand_pairs(top, "Mul")]
    if record.type == "Div" and len(record.bottoms) == 2 and record.settings.get("rounding", "NONE") == "NONE":
        pairs.append((record.bottoms[0], _get_root_base(record.bottoms[1])))
    return [(a, b) for a, b in pairs if b]


def _get_power_base(tensor: Tensor | None, operation: str, exponent: float) -> Tensor | None:
    power_base = get_bottom(tensor, "Pow", scalar=exponent, scalar_first=False)
    return power_base or get_bottom(tensor, "Unary", operation=operation)


def _get_root_base(tensor: Tensor | None) -> Tensor | None:
    return _get_power_base(tensor, "SQRT", 0.5)


def _get_inverse_root_base(tensor: Tensor) -> Tensor | None:
    root = _get_power_base(tensor, "RECIPROCAL", -1) or get_bottom(tensor, "Div", scalar=1, scalar_first=True)
    return _get_power_base(tensor, "RSQRT", -0.5) or _get_root_base(root)


def _get_square_base(tensor: Tensor | None) -> Tensor | None:
    pairs = list_operand_pairs(tensor, "Mul") if tensor else []
    return next((a for a, b in pairs if a is b), None) or _get_power_base(tensor, "SQUARE", 2)


def _get_reduced_axes(tensor: Tensor) -> Axes:
    """Return the axes that a Reduce layer reduces and keeps, or none for any other layer."""
    x = get_bottom(tensor, "Reduce")
    return tuple(sorted(tensor.producer.layer.get_axes(x.shape))) if x and x.ndim == tensor.ndim else ()


def _get_uncentered(tensor: Tensor | None, axes: Axes) -> Tensor | None:
    """Return x if `tensor` is x minus its mean over `axes`."""
    if not tensor or tensor.producer.type != "Sub" or len(tensor.producer.bottoms) != 2:
        return None
    x, mean = tensor.producer.bottoms
    return x if get_bottom(mean, "Reduce", operation="MEAN") is x and _get_reduced_axes(mean) == axes else None


RULES = (merge_layer_norm, merge_group_norm, fold_affine_term)
