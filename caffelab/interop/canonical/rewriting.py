"""Applying rewrite rules to a builder's graph, and the helpers with which rules match layers."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from ...arrays import Array
from ..builder import NetBuilder
from ..operands import LayerRecord, Operand, Tensor, Weight

RESHAPES = ("Reshape", "Flatten")

# A rule returns an equivalent of the tensor, made of new or earlier layers, or None if it does not apply.
type Rule = Callable[["Rewriter", Tensor], Operand | None]


class Rewriter:
    """Visits the layers in order, so that a rule sees only canonical layers upstream."""

    def __init__(self, builder: NetBuilder) -> None:
        self.builder = builder
        self._use_counts = Counter(bottom for record in builder.layers for bottom in record.bottoms)
        self._use_counts.update(tensor for _, tensor in builder.outputs)

    def apply_rules(self, rules: Sequence[Rule]) -> None:
        builder, replacements = self.builder, dict[Tensor, Tensor]()
        records, builder.layers = builder.layers, []
        for record in records:
            record.bottoms = [replacements.get(bottom, bottom) for bottom in record.bottoms]
            for top in record.tops:
                top.depth = max((bottom.depth + 1 for bottom in record.bottoms), default=0)
            builder.layers.append(record)
            if len(record.tops) == 1 and record.bottoms and record.layer.is_built_in:
                with builder.enter_scope(record.scope, record.source_name):
                    replacements[record.tops[0]] = self._rewrite_tensor(record.tops[0], rules)
        builder.outputs = [(name, replacements.get(tensor, tensor)) for name, tensor in builder.outputs]

    def can_merge(self, root: Tensor, *leaves: Tensor) -> bool:
        """Return whether the values between `leaves` and `root` have no other use, such as a module's result."""
        inner_uses, pending = Counter[Tensor](), [root]
        while pending:
            record = pending.pop().producer
            if record.spec.propagate_down or len(record.tops) > 1:
                return False
            for bottom in record.bottoms:
                if bottom not in leaves and bottom.producer.bottoms:
                    pending += [bottom] * (bottom not in inner_uses)
                    inner_uses[bottom] += 1
        return all(count == self._use_counts[x] and not x.module_paths for x, count in inner_uses.items())

    def is_private(self, tensor: Tensor) -> bool:
        """Return whether one layer reads `tensor`, and it is neither an output nor a module's result."""
        return self._use_counts[tensor] == 1 and not tensor.module_paths and not tensor.producer.spec.propagate_down

    def replace_bottom(self, record: LayerRecord, index: int, bottom: Tensor) -> None:
        self._use_counts[bottom] += 1
        previous, record.bottoms[index] = record.bottoms[index], bottom
        self._release_tensor(previous)

    def _rewrite_tensor(self, tensor: Tensor, rules: Sequence[Rule]) -> Tensor:
        layers = self.builder.layers
        for rule in rules:
            first_new = len(layers)
            if (result := rule(self, tensor)) is None:
                continue
            replacement, added = self.builder.to_tensor(result), layers[first_new:]
            self._use_counts.update(bottom for record in added for bottom in record.bottoms)
            self._use_counts[replacement] += self._use_counts[tensor]
            replacement.module_paths += tensor.module_paths
            replacement.reference_keys += tensor.reference_keys
            tensor.module_paths, self._use_counts[tensor] = [], 1
            self._release_tensor(tensor)
            return self._rewrite_tensor(replacement, rules) if replacement.producer in added else replacement
        return tensor

    def _release_tensor(self, tensor: Tensor) -> None:
        pending = [tensor]
        while pending:
            self._use_counts[tensor := pending.pop()] -= 1
            if not any(self._use_counts[top] or top.module_paths for top in tensor.producer.tops):
                pending += tensor.producer.bottoms


def get_bottom(tensor: Tensor | None, *types: str, **settings: object) -> Tensor | None:
    """Return the only bottom of the layer that computes `tensor`, if it has one of `types`, and these `settings`."""
    if tensor is None or (record := tensor.producer).type not in types or len(record.bottoms) != 1:
        return None
    has_settings = all((record.settings.get(name) or None) == (value or None) for name, value in settings.items())
    return record.bottoms[0] if has_settings and record.layer.is_built_in else None


def list_operand_pairs(tensor: Tensor, layer_type: str) -> list[tuple[Tensor, Tensor]]:
    """Return the two operands of a commutative "Add" or "Mul", in both orders. Eltwise counts as an Add."""
    record = tensor.producer
    is_sum = layer_type == "Add" and record.type == "Eltwise" and record.settings.keys() <= {"operation"}
    is_match = record.type == layer_type or (is_sum and record.settings.get("operation", "SUM") == "SUM")
    if not is_match or len(record.bottoms) != 2:
        return []
    first, second = record.bottoms
    return [(first, second), (second, first)]


def get_factor(tensor: Tensor) -> float | None:
    """Return c if `tensor` is a float value times a constant c, or divided by 1 / c."""
    bottom = get_bottom(tensor, "Mul") or get_bottom(tensor, "Div", scalar_first=False)
    if bottom is None or bottom.dtype.kind != "f" or tensor.producer.settings.get("rounding", "NONE") != "NONE":
        return None
    scalar = tensor.producer.layer.param.scalar
    return (scalar if tensor.producer.type == "Mul" else 1 / scalar) if 1e-10 < abs(scalar) < 1e10 else None


def get_stored_values(tensor: Tensor, through: Collection[str] = ()) -> Weight | Array | None:
    """Return the Weight or the constant that `tensor` holds, after layers of the types `through`."""
    while bottom := get_bottom(tensor, *through):
        tensor = bottom
    return tensor.producer.weights[0] if tensor.producer.type in ("Parameter", "Constant") else None
