"""Canonical forms: each operation becomes the same layers, however its source wrote it."""

from ..builder import NetBuilder
from . import activations, attention, indexing, layout, linear, normalization
from .rewriting import Rewriter

_RULES = (*layout.RULES, *indexing.RULES, *linear.RULES, *normalization.RULES, *attention.RULES, *activations.RULES)


def rewrite_canonical_forms(builder: NetBuilder) -> None:
    """Rewrite the layers of `builder`, which has no dead ones. The layers that are replaced stay, as dead ones."""
    Rewriter(builder).apply_rules(_RULES)
