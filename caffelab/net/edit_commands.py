"""Translating the editing methods of Net into the editor's operations, each with its line of Python."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike

from ..editing.editor import Editor, Operation
from ..editing.inputs import InputShapes
from ..editing.python_code import format_call, format_index_option, format_text_replacement
from ..editing.result import EditResult
from ..editing.settings import to_builtin_types
from ..editing.transaction import EditTransaction
from ..editing.value_edits import ValueEditor, to_real_array
from ..errors import CaffeLabError
from ..formats.prototxt import parse_definition
from ..formats.prototxt_writer import format_net
from ..formats.schema import Message
from ..formats.tensors import unwrap_tensor
from ..interrupts import defer_interrupts
from ..proto.caffe_pb2 import Phase
from ..runtime.patches import Patch
from ..runtime.runtime import Runtime
from .saving import build_net_parameter


class EditCommands:
    """Implements the editing methods of `Net`, which documents their arguments."""

    def __init__(self, runtime: Runtime, editor: Editor) -> None:
        self._runtime, self._editor = runtime, editor
        self._open_group: tuple[list[Operation], EditResult] | None = None  # inside `group_edits`

    def edit_layer(
        self, layer: str | int, settings: dict[str, Any], keep_size: bool, restore_weights: bool
    ) -> EditResult:
        settings = to_builtin_types(settings)

        def edit_settings(transaction: EditTransaction) -> None:
            arguments = transaction.edit_layer(layer, settings, keep_size)
            arguments |= self._offer_earlier_weights(transaction) if restore_weights else {}
            transaction.code.append(format_call("edit", layer, **arguments))

        return self._submit_operation(edit_settings)

    def insert_layer(self, after: str | int, layer_type: str, settings: dict[str, Any]) -> EditResult:
        settings = to_builtin_types(settings)
        return self._submit_operation(
            lambda transaction: transaction.insert_layer(after, layer_type, settings),
            format_call("insert", after, layer_type, **settings),
        )

    def remove_layer(self, layer: str | int) -> EditResult:
        return self._submit_operation(lambda transaction: transaction.remove_layer(layer), format_call("remove", layer))

    def bypass_layer(self, layer: str | int, on: bool) -> EditResult:
        return self._submit_operation(
            lambda transaction: transaction.bypass_layer(layer, on), format_call("bypass", layer, *[False] * (not on))
        )

    def replace_definition(self, prototxt: str) -> EditResult:
        if not isinstance(prototxt, str):
            raise CaffeLabError(f"edit_text takes the text of a prototxt, not {prototxt.__class__.__name__}.")

        def replace_text(transaction: EditTransaction) -> None:
            before = format_net(build_net_parameter(transaction.base))
            definition = parse_definition(prototxt, f"{transaction.base.graph.original_definition.source} (edited)")
            _check_state_unchanged(definition.net.state, transaction.net_state)
            definition.comments = []
            transaction.replace_definition(definition)
            transaction.code.append(
                format_call("edit_text", format_text_replacement(before, format_net(transaction.definition.net)))
            )

        return self._submit_operation(replace_text)

    def set_weights(self, layer: str | int, values: ArrayLike, at: Any, param: int) -> EditResult:
        patch = self._create_patch(values, at)
        code = format_call(
            "set_weights", layer, patch.values, **format_index_option(patch.at), **({"param": param} if param else {})
        )
        return self._submit_value_edit(lambda editor: editor.set_weights(layer, param, patch), code)

    def set_values(self, blob: str | int, values: ArrayLike, at: Any) -> EditResult:
        patch = self._create_patch(values, at)
        code = format_call("set_values", blob, patch.values, **format_index_option(patch.at))
        return self._submit_value_edit(lambda editor: editor.add_patch(blob, patch), code)

    def scale_channel(self, blob: str | int, channel: int, factor: float) -> EditResult:
        if (number := to_real_array(factor, self._runtime.dtype)).ndim:
            raise CaffeLabError(f"The factor must be one number, not {factor!r:.60}.")
        code = format_call("scale_channel", blob, channel, factor)
        scaling = self._editor.input_scaling
        return self._submit_value_edit(lambda editor: editor.scale_channel(blob, channel, float(number), scaling), code)

    def pin_blob(self, blob: str | int, values: ArrayLike | None, at: Any) -> EditResult:
        if values is None:
            at = _copy_index(at)
            return self._submit_value_edit(
                lambda editor: editor.pin(blob, at), format_call("pin", blob, **format_index_option(at))
            )
        patch = self._create_patch(values, at, pinned=True)
        code = format_call("pin", blob, patch.values, **format_index_option(patch.at))
        return self._submit_value_edit(lambda editor: editor.add_patch(blob, patch), code)

    def unpin_blob(self, blob: str | int | None) -> EditResult:
        return self._submit_value_edit(
            lambda editor: editor.unpin(blob), format_call("unpin", *[blob] * (blob is not None))
        )

    def list_pinned_blobs(self) -> list[str]:
        patches = self._runtime.view.patches
        return list(dict.fromkeys(value.name for value in patches if any(patch.pinned for patch in patches[value])))

    @contextmanager
    def group_edits(self, gesture: Hashable = None) -> Iterator[EditResult]:
        with defer_interrupts(), self._runtime.lock:
            if self._open_group:
                yield self._open_group[1]
                return
            self._editor.retrace_reshaped_inputs()
            operations, result = self._open_group = ([], EditResult())
            try:
                yield result
            finally:
                self._open_group = None
            vars(result).update(vars(self._editor.commit(operations, gesture)))

    def step_history(self, is_undo: bool) -> EditResult:
        if self._open_group:
            raise CaffeLabError("undo and redo cannot be called inside `with net.edits()`. Call them after it.")
        self._editor.retrace_reshaped_inputs()
        return self._editor.step_history(is_undo)

    def list_history(self) -> list[str]:
        return [step.code for step in self._editor.history.undo_stack]

    def format_script(self) -> str:
        code = "\n".join([*self._editor.history.evicted_code, *self.list_history(), ""])
        return "import numpy as np\n\n" * ("np." in code) + code

    def edit_net(self, settings: dict[str, Any], restore_weights: bool) -> EditResult:
        if not settings or not settings.keys() <= {"size", "batch", "phase"}:
            raise CaffeLabError(
                f"Without a layer, edit takes size, batch and phase, not {list(settings)}. For a layer's settings, "
                'name it first, as in net.edit("conv1", stride=2).'
            )
        size, batch, phase = (to_builtin_types(settings.get(name)) for name in ("size", "batch", "phase"))
        if isinstance(phase, bool | float) or phase not in (None, *Phase.keys(), *Phase.values()):
            raise CaffeLabError(f"The phase must be caffe.TRAIN or caffe.TEST, not {phase!r}.")

        def edit_inputs(transaction: EditTransaction) -> None:
            if phase is not None:
                transaction.net_state.phase = phase
            inputs = InputShapes(transaction.layers, transaction.net_state, transaction.base.graph)
            if size is not None:
                inputs.set_size(size)
            if batch is not None:
                inputs.set_batch(batch)
            arguments = settings | ({"phase": Phase.Name(phase)} if isinstance(phase, int) else {})
            arguments |= self._offer_earlier_weights(transaction) if restore_weights else {}
            transaction.code.append(format_call("edit", **arguments))

        return self._submit_operation(edit_inputs)

    def _offer_earlier_weights(self, transaction: EditTransaction) -> dict[str, Any]:
        """Let `transaction` restore weights from the history. Return the argument of `edit` that requests this."""
        transaction.earlier_weights = self._editor.history.collect_earlier_weights()
        return {"restore_weights": True}

    def _create_patch(self, values: ArrayLike, at: Any, pinned: bool = False) -> Patch:
        return Patch(_copy_index(at), values=to_real_array(values, self._runtime.dtype), pinned=pinned)

    def _submit_value_edit(self, edit: Callable[[ValueEditor], None], code: str) -> EditResult:
        return self._submit_operation(lambda transaction: transaction.value_edits.append(edit), code)

    def _submit_operation(self, operation: Operation, code: str = "") -> EditResult:
        operations: Sequence[Operation] = [operation, *[lambda transaction: transaction.code.append(code)] * bool(code)]
        with self.group_edits() as result:
            assert self._open_group
            self._open_group[0].extend(operations)
        return result


def _copy_index(at: Any) -> Any:
    """Return a copy of the NumPy index `at`, with arrays for its tensors."""
    return copy.deepcopy(tuple(map(unwrap_tensor, at)) if isinstance(at, tuple) else unwrap_tensor(at))


def _check_state_unchanged(declared: Message, current: Message) -> None:
    if (declared.stage and set(declared.stage) != set(current.stage)) or declared.level not in (0, current.level):
        raise CaffeLabError(
            f"The text's `state` must keep the net's stages {list(current.stage)} and level {current.level}. "
            "To change them, open the net again with stages= or level=."
        )
