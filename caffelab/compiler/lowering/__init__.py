"""Lowering rules, which translate layers to kernel calls. Importing a family's module registers its rules."""

from . import (
    broadcasting,
    channel_multipliers,
    computed_weights,
    convolution,
    eltwise,
    inner_product,
    matmul,
    pooling,
    reductions,
    resampling,
    rows,
    volumes,
)
from .attention import match_attention
from .concat import ConcatLowering
from .conversion import ConvertingRule
from .elementwise import ElementwiseLowering, is_fusable
from .gating import match_gated_convolution
from .group import FusedGroup, find_sole_consumer, install_group
from .rearranging import IdentityLowering, ViewLowering
from .rule import LOWERING_RULES, LoweringRule, has_lowering, register_lowering, select_rule

__all__ = [
    "LOWERING_RULES",
    "ConcatLowering",
    "ConvertingRule",
    "ElementwiseLowering",
    "FusedGroup",
    "IdentityLowering",
    "LoweringRule",
    "ViewLowering",
    "broadcasting",
    "channel_multipliers",
    "computed_weights",
    "convolution",
    "eltwise",
    "find_sole_consumer",
    "has_lowering",
    "inner_product",
    "install_group",
    "is_fusable",
    "match_attention",
    "match_gated_convolution",
    "matmul",
    "pooling",
    "reductions",
    "register_lowering",
    "resampling",
    "rows",
    "select_rule",
    "volumes",
]
