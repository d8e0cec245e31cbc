"""Lowering per-channel normalizations, scales and activations to the kernels' fused elementwise operation."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays import Array
from ...backends.operands import (
    ACTIVATION_LEAKY_RELU,
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    BIAS_ROW,
    INVERSE_STD_ROW,
    MEAN_ROW,
    SCALE_ROW,
    SLOPE_ROW,
    Formula,
)
from ...layer_types import formulas
from ...layer_types.activations import ELU, Clip, PReLU, ReLU, Sigmoid, Swish, TanH
from ...layer_types.arithmetic import Add, Binary, Div, Mul, Pow, Sub
from ...layer_types.base import ArrayLayer
from ...layer_types.batch_normalization import BatchNormalization
from ...layer_types.forks.bn import BN
from ...layer_types.forks.mobile import ReLU6
from ...layer_types.normalization import BatchNorm, ChannelNorm
from ...layer_types.scale import Scale
from ...layer_types.smooth_activations import GELU, HardSigmoid, HardSwish, Mish, Softplus
from ...layer_types.unary import Unary
from ..builders import BackwardBuilder, ForwardBuilder
from ..fusion_plan import (
    ACTIVATION_STAGE,
    NORMALIZATION_STAGE,
    SCALE_STAGE,
    CoefficientRows,
    CoefficientUpdate,
    FusedOp,
)
from .rule import ANY_RANK, LOWERING_RULES, LoweringRule, register_lowering

_SCALE_GRADIENT_ROW, _BIAS_GRADIENT_ROW, _SLOPE_GRADIENT_ROW = range(3)  # of `PartialSums`
_MAX_SCALAR = 1e30  # Such a scalar and its reciprocal are normal float32 numbers.


class ElementwiseLowering[Layer: ArrayLayer](LoweringRule[Layer]):
    """A layer that its consumers can apply as they load. If its top must be stored, a copy kernel applies it."""

    supported_ranks = ANY_RANK[1:]
    accepts_copies = backward_reads_top = False

    @abstractmethod
    def create_fused_op(self) -> FusedOp:
        """Return the layer's part of the fused operation."""

    def emit_forward(self, builder: ForwardBuilder) -> None:
        x = builder.get_fused_input(builder.fusion.elementwise[self.node])
        builder.program.copy(x, builder.get_output(self.top))

    def emit_backward(self, builder: BackwardBuilder) -> None:
        builder.copy_gradient(builder.get_diff(self.top), builder.fusion.elementwise[self.node])


def is_fusable(layer_class: type) -> bool:
    """Return whether layers of `layer_class` can be fused into their consumers."""
    return any(issubclass(rule_class, ElementwiseLowering) for rule_class in LOWERING_RULES.get(layer_class, ()))


@register_lowering(BatchNorm, BatchNormalization, BN)
class NormalizationLowering(ElementwiseLowering[ChannelNorm]):
    def create_fused_op(self) -> FusedOp:
        gradient_rows = _map_affine_gradients(self.node.slots[self.layer.affine])
        last_stage = SCALE_STAGE if gradient_rows else NORMALIZATION_STAGE
        batch_norm = None if self.layer.uses_stored_statistics else self.layer
        return FusedOp(self.node, NORMALIZATION_STAGE, last_stage, _apply_norm, gradient_rows, batch_norm=batch_norm)


@register_lowering(Scale)
class ScaleLowering(ElementwiseLowering[Scale]):
    def is_applicable(self) -> bool:
        return len(self.bottom_shapes) == 1 and self.layer.get_operand_axes(self.bottom_shapes) == range(1, 2)

    def create_fused_op(self) -> FusedOp:
        return FusedOp(self.node, SCALE_STAGE, SCALE_STAGE, _apply_affine, _map_affine_gradients(self.node.slots))


@register_lowering(Add, Div, Mul, Sub)
class ScalarLowering(ElementwiseLowering[Binary]):
    """Arithmetic with a scalar that is a scale and a bias."""

    shares_layout = backward_reads_top = True

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        layer = self.layer
        if isinstance(layer, Div) and (layer.rounding != "NONE" or layer.scalar_first):
            return False
        return layer.has_scalar and 1 / _MAX_SCALAR < abs(layer.scalar) < _MAX_SCALAR

    def create_fused_op(self) -> FusedOp:
        return FusedOp(self.node, SCALE_STAGE, SCALE_STAGE, _apply_scalar, {})


@register_lowering(ReLU)
class ReLULowering(ElementwiseLowering[ReLU]):
    shares_layout = True

    def create_fused_op(self) -> FusedOp:
        activation = ACTIVATION_LEAKY_RELU if self.layer.param.negative_slope else ACTIVATION_RELU
        return _create_activation_op(self, _apply_fixed_slope, {}, activation)


@register_lowering(ReLU6)
class ReLU6Lowering(ElementwiseLowering[ReLU6]):
    shares_layout = backward_reads_top = True

    def create_fused_op(self) -> FusedOp:
        return _create_activation_op(self, _apply_fixed_slope, {})._replace(clip_max=self.layer.clip_max)


@register_lowering(PReLU)
class PReLULowering(ElementwiseLowering[PReLU]):
    def needs_strided_kernels(self) -> bool:
        return self.layer.param.channel_shared

    def create_fused_op(self) -> FusedOp:
        return _create_activation_op(self, _apply_learned_slope, {self.node.slots[0]: _SLOPE_GRADIENT_ROW})


_FORMULAS: dict[type[ArrayLayer], Callable[[Any], Formula | None]] = {
    Clip: lambda layer: Formula(formulas.compute_clip, formulas.differentiate_clip, (layer.param.min, layer.param.max)),
    ELU: lambda layer: Formula(formulas.compute_elu, formulas.differentiate_elu, (layer.param.alpha, layer.gain)),
    GELU: lambda layer: (
        Formula(formulas.compute_tanh_gelu, formulas.differentiate_tanh_gelu)
        if layer.uses_tanh
        else Formula(formulas.compute_gelu, formulas.differentiate_gelu)
    ),
    HardSigmoid: lambda layer: Formula(
        formulas.compute_hard_sigmoid, formulas.differentiate_hard_sigmoid, (layer.param.alpha, layer.param.beta)
    ),
    HardSwish: lambda _: Formula(formulas.compute_hard_swish, formulas.differentiate_hard_swish),
    Mish: lambda _: Formula(formulas.compute_mish, formulas.differentiate_mish),
    Pow: lambda layer: (
        Formula(formulas.compute_square, formulas.differentiate_square)
        if layer.has_scalar and layer.scalar == 2 and not layer.scalar_first
        else None
    ),
    Sigmoid: lambda _: Formula(formulas.compute_sigmoid, formulas.differentiate_sigmoid),
    Softplus: lambda layer: Formula(
        formulas.compute_softplus, formulas.differentiate_softplus, (layer.param.beta, layer.param.threshold)
    ),
    Swish: lambda layer: Formula(formulas.compute_swish, formulas.differentiate_swish, (layer.param.beta,)),
    TanH: lambda _: Formula(formulas.compute_tanh, formulas.differentiate_tanh),
    Unary: lambda layer: layer.function.formula,
}


@register_lowering(*_FORMULAS)
class FormulaLowering(ElementwiseLowering[ArrayLayer]):
    """An activation whose kernel code is translated from the functions that its reference code calls."""

    shares_layout = True

    def needs_strided_kernels(self) -> bool:
        return True

    def is_applicable(self) -> bool:
        self._formula = _FORMULAS[type(self.layer)](self.layer)
        return self._formula is not None

    def create_fused_op(self) -> FusedOp:
        op = _create_activation_op(self, _keep_coefficients, {}, ACTIVATION_NONE)
        return op._replace(formula=self._formula)


def _create_activation_op(
    rule: LoweringRule,
    update: CoefficientUpdate,
    gradient_rows: dict[int, int],
    activation: int = ACTIVATION_LEAKY_RELU,
) -> FusedOp:
    return FusedOp(rule.node, ACTIVATION_STAGE, ACTIVATION_STAGE, update, gradient_rows, activation)


def _map_affine_gradients(slots: list[int]) -> dict[int, int]:
    return dict(zip(slots, (_SCALE_GRADIENT_ROW, _BIAS_GRADIENT_ROW)))


def _apply_norm(layer: ChannelNorm, params: list[Array], rows: CoefficientRows) -> None:
    if layer.uses_stored_statistics:
        rows[MEAN_ROW], variance = layer.get_stored_statistics(params)
        rows[SCALE_ROW] = rows[INVERSE_STD_ROW] = 1 / np.sqrt(variance + layer.eps)
    if affine_params := params[layer.affine]:
        _apply_affine(layer, affine_params, rows)


def _apply_affine(layer: ArrayLayer, params: list[Array], rows: CoefficientRows) -> None:
    rows[SCALE_ROW] = rows[SCALE_ROW] * params[0].ravel()
    rows[BIAS_ROW] = params[1].ravel() if params[1:] else 0.0


def _apply_scalar(layer: Binary, params: list[Array], rows: CoefficientRows) -> None:
    if isinstance(layer, Mul | Div):
        rows[SCALE_ROW] = rows[SCALE_ROW] * (layer.scalar if isinstance(layer, Mul) else 1 / layer.scalar)
    elif isinstance(layer, Sub) and layer.scalar_first:
        rows[SCALE_ROW], rows[BIAS_ROW] = rows[SCALE_ROW] * -1.0, layer.scalar
    else:
        rows[BIAS_ROW] = layer.scalar if isinstance(layer, Add) else -layer.scalar


def _keep_coefficients(layer: ArrayLayer, params: list[Array], rows: CoefficientRows) -> None:
    pass


def _apply_fixed_slope(layer: ArrayLayer, params: list[Array], rows: CoefficientRows) -> None:
    rows[SLOPE_ROW] = layer.param.negative_slope


def _apply_learned_slope(layer: ArrayLayer, params: list[Array], rows: CoefficientRows) -> None:
    rows[SLOPE_ROW] = params[0]
