"""The writes that code outside the runtime may make to a net's state."""

from collections.abc import Mapping
from dataclasses import replace

from ..arrays import Array
from ..graph.node import Shapes, Value
from ..graph.span import Span
from .lazy_dict import LazyDict
from .lazy_tensors import LazyTensor, get_constant
from .patches import Patch
from .shared_buffers import reset_param_diffs
from .view import StateView


class StateWriter(StateView):
    """Valid inside the `Runtime.write` block that returned it. It takes ownership of the arrays that it is given."""

    __slots__ = ()

    def resize(self, shapes: Shapes) -> None:
        """Reset to zeros each value whose shape differs from that in `shapes`."""
        self._state.resize(shapes)

    def write_input(self, value: Value, array: Array) -> None:
        """Resize `value` to the shape of `array`, and store `array` as a user's write to its blob."""
        self._state.resize({value: array.shape})
        self._state.write(("data", value.name), array)

    def set_data(self, value: Value, array: Array) -> None:
        """Store `array` in this version of the blob only, and mark its producer and consumers stale."""
        self._state.set_data(value, array)
        self._state.written_data.discard(value.name)

    def override_data(self, tensors: Mapping[Value, LazyTensor]) -> None:
        """Replace the data of some values, without marking any node stale."""
        self._state.data.update(tensors)

    def seed_diff(self, span: Span, value: Value, diff: Array, source: Value) -> None:
        """Make `diff`, at `value`, the only gradient that enters `span`, and clear the diff of `source`."""
        state = self._state
        state.partial_gradients = LazyDict()
        for cleared in (source, *span.outgoing):
            shape = state.data[cleared].shape
            state.diff[cleared] = get_constant(shape)
            if cleared.loss_weight:  # A term from a consumer past the last node cancels the loss weight.
                cancelling = get_constant(shape, -cleared.loss_weight)
                state.partial_gradients[cleared] = [(len(state.graph.nodes), cancelling)]
        state.diff[value] = diff.reshape(state.data[value].shape)

    def set_params(self, arrays: Mapping[int, Array]) -> None:
        """Replace the parameters in these slots, and mark their users stale."""
        self._state.set_params(arrays)

    def restore_params(self, params: tuple[Array, ...]) -> None:
        """Reinstate an earlier value of `params`, without marking any node stale. Slots added since are kept."""
        self._state.params = params + self._state.params[len(params) :]

    def set_param_diffs(self, diffs: Mapping[int, LazyTensor]) -> None:
        """Replace the parameter diffs in these slots."""
        for slot, diff in diffs.items():
            self._state.param_diffs[slot] = diff

    def reset_param_diffs(self) -> None:
        """Set each parameter's diff to zeros, or to the values that the last forward pass left in it."""
        reset_param_diffs(self._state)

    def set_patches(self, value: Value, patches: tuple[Patch, ...]) -> None:
        """Replace the patches of `value`. If they differ, its producer becomes stale."""
        self._state.set_patches(value, patches)

    def pin_patches(self) -> None:
        """Make all current patches persist through forward passes, without marking any node stale."""
        for value, patches in self._state.patches.items():
            self._state.patches[value] = tuple(replace(patch, pinned=True) for patch in patches)
