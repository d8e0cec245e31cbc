"""Telling the infinities that a model contains by design, as in an attention mask, from those of an overflow."""

import numpy as np

from ..graph.node import Node, Value
from ..runtime.runtime import Runtime


def is_constant_source(node: Node) -> bool:
    """Return whether the top of `node` is a stored array that is never learned."""
    return not node.bottoms and bool(node.parameters) and not any(p.learned for p in node.parameters or [])


def holds_mask(runtime: Runtime, value: Value) -> bool:
    """Return whether `value` has no NaN, and has infinities that reach it from a constant or a setting."""
    values, visited = [value] * (not np.isnan(runtime.get_data(value)).any()), set[Value]()
    while values:
        value = values.pop()
        if value not in visited and np.isinf(runtime.get_data(value)).any():
            if is_constant_source(value.producer) or _has_infinite_setting(value.producer):
                return True
            values += value.producer.bottoms
        visited.add(value)
    return False


def _has_infinite_setting(node: Node) -> bool:
    """A bound such as Clip's is not a source of infinities, so only `value` and `scalar` count."""
    return any(getattr(node.layer.param, name, None) in (np.inf, -np.inf) for name in ("value", "scalar"))
