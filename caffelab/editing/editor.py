"""Commits edits to a net, and undoes and redoes them."""

import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..arrays import Array
from ..errors import CaffeLabError, CaffeLabWarning
from ..graph.failures import find_failed_node
from ..interrupts import defer_interrupts
from ..runtime.runtime import Runtime
from ..runtime.transaction import Snapshot
from .gc_pause import pause_gc
from .history import History, HistoryEntry
from .input_scaling import InputScaling
from .inputs import resample_input
from .labels import ClassLabels, transfer_labels
from .preview import PreviewRequest
from .python_code import format_call
from .rebuild import rebuild_net
from .result import EditResult
from .retracing import Retracer, has_other_sample_shapes, retrace_resized_inputs
from .transaction import EditTransaction
from .undo import apply_undo_delta, compute_undo_delta
from .undo_delta import UndoDelta, merge_deltas

Operation = Callable[[EditTransaction], None]


@dataclass
class _Gesture:
    """Consecutive edits that replace one another, as while a slider is dragged, and the net before the first."""

    name: Hashable
    snapshot: Snapshot
    history: History
    labels: ClassLabels


class Editor:
    """Applies atomic edits to a runtime, and owns their history and the class labels."""

    def __init__(self, runtime: Runtime, history: History) -> None:
        self.runtime, self.history = runtime, history
        self.last_result: EditResult | None = None  # of the latest edit, undo or redo
        self.labels = ClassLabels()
        self.retracer: Retracer | None = None
        self.input_scaling = InputScaling()
        self.preview_request: PreviewRequest | None = None
        self._gesture: _Gesture | None = None
        self._epoch, self._last_signature = 0, list[object]()

    @property
    def epoch(self) -> int:
        """A counter that increases when something other than an edit changes the layers, weights or inputs."""
        if not self._is_signature_current():
            self._epoch, self._gesture = self._epoch + 1, None
            self._last_signature = self._get_signature()
        return self._epoch

    def set_label_names(self, names: Sequence[str] | None) -> None:
        self.labels, self._gesture = self.labels._replace(names=names), None

    @defer_interrupts()
    def commit(
        self, operations: Sequence[Operation], gesture: Hashable = None, base: Snapshot | None = None
    ) -> EditResult:
        """Apply `operations` as one edit to `base`, or else to the present state, and return its result.

        Consecutive edits with the same `gesture` each start from the net before the first, and make one history entry.
        """
        with self.runtime.lock:
            self._update_runtime()
            start = self._gesture if self._is_signature_current() else None
            if base or not start or start.name != gesture:
                start = _Gesture(gesture, base or self.runtime.create_snapshot(), self.history, self.labels)
            result, delta = self._apply_operations(start.snapshot, start.labels, operations)
            self.history = start.history.copy()
            if delta:
                self.history.redo_stack.clear()
                self.history.push(HistoryEntry(result.code, delta))
            self._gesture = None if gesture is None else start
            return result

    def retrace_reshaped_inputs(self) -> None:
        """If `Blob.reshape` has resized an input of an imported net, make that an edit, which retraces the model."""
        if self.retracer is None:
            return
        with (runtime := self.runtime).lock:
            graph = runtime.read_graph()
            declared = graph.declared_input_shapes
            shapes = {value.name: runtime.view.data[value].shape for value in graph.inputs if value.name in declared}
            if not has_other_sample_shapes(declared, shapes):
                return
            view, fork = runtime.read(run_pending=False), runtime.fork()
            names = [name for name, shape in shapes.items() if shape != declared[name]]
            arrays = {name: runtime.get_array(view.get_tensor(("data", name))) for name in names}
            with fork.write() as writer:  # The edit starts from shapes that fit the settings.
                for name, array in arrays.items():
                    writer.write_input(fork.graph.versions[name][0], resample_input(array, declared[name]))
            self.commit([partial(_replace_inputs, arrays=arrays)], base=fork.create_snapshot())

    @defer_interrupts()
    def step_history(self, is_undo: bool) -> EditResult:
        """Undo the latest edit, or without `is_undo`, redo the latest undone one. Return the result."""
        with self.runtime.lock:
            history, action = self.history, "undo" if is_undo else "redo"
            stack = history.undo_stack if is_undo else history.redo_stack
            if not stack:
                note = " History keeps the latest edits only." if is_undo and history.evicted_code else ""
                raise CaffeLabError(f"There is nothing to {action}.{note}")
            result, inverse = self._apply_delta(stack[-1].delta)
            result.code = f"net.{action}()"
            (history.redo_stack.append if is_undo else history.push)(HistoryEntry(stack.pop().code, inverse))
            self._gesture = None
            return result

    @defer_interrupts()
    def roll_back(self, edit_count: int) -> None:
        """Undo the latest `edit_count` edits with a single rerun, and clear the redo stack."""
        with self.runtime.lock:
            entries = self.history.undo_stack
            start = len(entries) - edit_count
            self._apply_delta(merge_deltas(entry.delta for entry in reversed(entries[start:])))
            self.history, self._gesture = replace(self.history, undo_stack=entries[:start], redo_stack=[]), None

    def get_gesture_snapshot(self) -> Snapshot | None:
        """Return the net before the latest history entry, if a gesture has retained it with current blobs."""
        gesture, entries = self._gesture, self.history.undo_stack
        if not gesture or not entries or entries[-1] in gesture.history.undo_stack[-1:]:
            return None
        return gesture.snapshot if self._is_signature_current() and not gesture.snapshot.view.stale else None

    def _update_runtime(self) -> None:
        """Apply the runtime's lazy changes. A layer that fails in them does not block an edit, which may remove it."""
        try:
            self.runtime.read()
        except Exception as error:
            if not find_failed_node(self.runtime.graph, error):
                raise

    def _apply_delta(self, delta: UndoDelta) -> tuple[EditResult, UndoDelta]:
        self._update_runtime()
        snapshot = self.runtime.create_snapshot()
        return self._apply_operations(snapshot, self.labels, [partial(apply_undo_delta, delta=delta)])

    @pause_gc()
    def _apply_operations(
        self, snapshot: Snapshot, labels: ClassLabels, operations: Sequence[Operation]
    ) -> tuple[EditResult, UndoDelta]:
        """Edit `snapshot`, which has `labels`, into the runtime's new state. Also return the delta that undoes that."""
        epoch = self.epoch
        with self.runtime.transaction(snapshot) as state:
            edit = EditTransaction(state.base)
            for operation in operations:
                operation(edit)
            trace_error = retrace_resized_inputs(edit, self.retracer) if self.retracer and not edit.undo_delta else ""
            try:
                result = rebuild_net(state, edit, self.preview_request)
            except CaffeLabError as error:
                if trace_error:
                    error.args = (f"{error}\nThe model cannot be traced again at this size: {trace_error}",)
                raise
            if trace_error:
                message = (
                    f"The layers keep their settings, since the model cannot be traced at this size: {trace_error}"
                )
                warnings.warn(message, CaffeLabWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
            delta = compute_undo_delta(edit, state)
            new_labels = edit.undo_delta.get(("labels",)) or transfer_labels(labels, edit.base, state)
        if new_labels is not labels:
            delta["labels",] = labels
        self.labels, self.last_result = new_labels, result
        self._epoch, self._last_signature = epoch, self._get_signature()
        return result, delta

    def _get_signature(self) -> list[object]:
        """Return the objects whose identity changes with the net's layers, weights or inputs."""
        state = self.runtime.view
        return [state.graph, state.params, *(state.data[value] for value in state.graph.sources)]

    def _is_signature_current(self) -> bool:
        return bool(self._last_signature) and all(map(operator.is_, self._last_signature, self._get_signature()))


def _replace_inputs(edit: EditTransaction, arrays: dict[str, Array]) -> None:
    for name, array in arrays.items():
        edit.edit_layer(name, {"shape": list(array.shape)})
        edit.code.append(format_call("edit", name, shape=array.shape))
    edit.input_arrays = arrays
