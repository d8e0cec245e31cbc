"""The view that edits the selected layer, and shows each edit's effects."""

import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import traitlets

from ..analysis.changes import ChangeTracker
from ..analysis.features.alignment import get_layout
from ..analysis.forms.layer_form import Field, build_layer_fields
from ..analysis.forms.net_form import build_net_fields
from ..analysis.forms.type_choices import get_insert_settings, get_retype_settings
from ..analysis.forms.weight_window import WeightWindow
from ..arrays import Array
from ..debugger.stepper import Stepper
from ..editing.gc_pause import pause_gc
from ..editing.preview import PreviewRequest
from ..errors import CaffeLabError, get_error_locations
from ..graph.failures import find_failed_node
from ..graph.graph import Graph
from ..graph.node import Node
from ..net.net import Net
from ..net.saving import OutputExistsError
from ..plots.change_view_state import build_change_preview, build_change_state
from ..plots.edit_view_state import (
    build_channel_state,
    build_form_state,
    build_weights_state,
    build_wiring_state,
    find_layer_line,
)
from ..plots.layer_tensors import get_layer_reference
from ..plots.static_preview import StaticPreview, render_table_preview
from ..plots.text import format_label, format_path
from ..plots.view_state import ViewState
from .gc_deferral import defer_old_collections
from .pane import format_error
from .stepper_pane import StepperPane

PAGES = ("Settings", "Values", "Net", "Prototxt")
_MAX_LISTED_PARAMETERS = 3
_MAX_PREVIEW_EDITS = 8
# With few cores, Jupyter's server and the browser would otherwise compete with the rerun to deliver the preview.
_PREVIEW_PAUSE_SECONDS = 0.015 if (os.cpu_count() or 1) <= 4 else 0


class _Draft(NamedTuple):
    """Prototxt that was refused. It is retained until it is corrected or discarded."""

    text: str
    error: ViewState
    history: list[str]  # the net's edits when it was refused


class EditView(StepperPane):
    """The lab's Params tab. Each control calls one of the net's edit methods, which `net.to_python()` lists.

    `net` is a Net or a Stepper, and `layer` is the name or index of the layer to select.
    """

    bundle_name = "edit"

    text = traitlets.Unicode().tag(sync=True)
    layer_names = traitlets.List(traitlets.Unicode()).tag(sync=True)
    # While an edit reruns, its new maps. They replace those in `view_state`, whose scores are then shown as pending.
    pending_changes = traitlets.Dict().tag(sync=True)

    def __init__(self, net: Net | Stepper, layer: str | int | None = None) -> None:
        super().__init__(net)
        self.page, self.keep_size, self.pins, self.all_edits = PAGES[0], True, True, False
        self._param, self._corner = 0, list[int]()
        self._watched_key: int | None = None  # the key of the layer whose maps are shown, if not the selected one
        self._edit_error: ViewState = {}
        self._typed_text: str | None = None  # the prototxt as typed, until another edit changes the net
        self._draft: _Draft | None = None
        self._output_stream = sys.stdout  # A request redirects `sys.stdout`.
        self._fields: list[Field] = []  # of the form on screen
        self._names: list[str] = []
        self._last_graph: Graph | None = None
        self._last_layer_key = -1
        self._change_tracker = ChangeTracker(self.net)
        self.stepper.select(layer)

    @property
    def net(self) -> Net:
        return self.stepper.net

    @property
    def node(self) -> Node:
        return self.stepper.graph.nodes[self.stepper.cursor.layer]

    def refresh(self) -> None:
        graph, node, history = self.stepper.graph, self.node, self.net.editor.history
        if graph is not self._last_graph:  # Something else has edited the net.
            self._edit_error, self._typed_text = {}, None
        elif node.key != self._last_layer_key and self.page != "Prototxt":
            self._edit_error = {}
        self._last_graph, self._last_layer_key = graph, node.key
        pages = {
            "Settings": self._build_settings_page,
            "Values": self._build_values_page,
            "Net": self._build_net_page,
            "Prototxt": self._build_prototxt_page,
        }
        with self.hold_sync():
            if self._names != (names := [entry.name for entry in graph.nodes]):
                self._names, self.layer_names = names, [format_label(name, 40) for name in names]
            self.view_state = {
                "pages": PAGES,
                "page": self.page,
                "key": node.key,
                "layer": format_path(node.name, 18) if node.scope else format_label(node.name, 40),
                "undo": f"{history.undo_stack[-1].code:.200}" if history.undo_stack else "",
                "redo": f"{history.redo_stack[-1].code:.200}" if history.redo_stack else "",
                "file": re.sub(r"[^\w.-]+", "-", self.net.name or "net")[:60] + "-edited.prototxt",
                "edit_error": self._draft.error if self._draft and self.page == "Prototxt" else self._edit_error,
                "has_draft": self._draft is not None,
                "changes": self._build_changes(),
                **pages[self.page](),
            }
            self.pending_changes = {}

    def render_static_preview(self) -> StaticPreview:
        """Return a table of the layer's settings and the latest edits."""
        node, view = self.node, self.net.runtime.view
        fields = [] if node.key in view.graph.bypassed else build_layer_fields(view, node)
        rows = [(".".join(field.path), str(field.value)) for field in fields if field.common]
        rows += [("edited", step.code) for step in self.net.editor.history.undo_stack[-_MAX_PREVIEW_EDITS:]]
        return render_table_preview(f"{node.name} · {node.type}", rows)

    def handle_show(self, **choices: Any) -> None:
        for name in choices.keys() & {"page", "keep_size", "pins", "all_edits"}:
            setattr(self, name, choices[name])
        self._param, self._corner = choices.get("param", self._param), choices.get("corner", self._corner)
        if "watched_layer" in choices:
            self._watched_key = (
                None if choices["watched_layer"] is None else self.stepper.graph.nodes[choices["watched_layer"]].key
            )
        self._edit_error, self._typed_text = ({}, None) if "page" in choices else (self._edit_error, self._typed_text)
        self.stepper.select(channel=max(int(choices.get("channel", self.stepper.cursor.channel)), 0))

    def handle_set(
        self, path: list[str], value: Any, gesture: object, key: int | None, restore_weights: bool = False
    ) -> None:
        """Set a form field. `key` identifies the form's layer, even if no longer selected, or is None for the net."""
        layer, fields = None, self._fields
        if key is not None:
            if (node := self.net.graph.nodes_by_key.get(key)) is None:
                return
            layer = get_layer_reference(self.stepper.graph, node)
            is_on_screen = node is self.node and self.page == "Settings"
            fields = fields if is_on_screen else build_layer_fields(self.net.runtime.view, node)
        elif self.page != "Net":
            fields = build_net_fields(self.net.runtime.view)
        field = next((field for field in fields if list(field.path) == path), None)
        if field is not None:  # The field may have been removed since the request was sent.
            self._apply_edit(
                ".".join(path),
                gesture,
                lambda: self.net.edit(
                    layer, keep_size=self.keep_size, restore_weights=restore_weights, **field.to_settings(value)
                ),
            )

    def handle_rewire(self, operation: str, layer_type: str = "") -> None:
        net, node, layer, view = (
            self.net,
            self.node,
            get_layer_reference(self.stepper.graph, self.node),
            self.net.runtime.view,
        )
        edits: dict[str, Callable[[], object]] = {
            "retype": lambda: net.edit(layer, type=layer_type, **get_retype_settings(view, node, layer_type)),
            "insert": lambda: net.insert(layer, layer_type, **get_insert_settings(view, node, layer_type)),
            "remove": lambda: net.remove(layer),
            "bypass": lambda: net.bypass(layer, node.key not in net.graph.bypassed),
        }
        if self._apply_edit("layer", object(), edits[operation]):
            for key in net.graph.nodes_by_key.keys() - view.graph.nodes_by_key.keys():
                self.stepper.select(net.graph.nodes_by_key[key].index)

    def handle_paint(self, elements: list[int], value: float, gesture: object) -> None:
        window, layer = self._get_weight_window(), get_layer_reference(self.stepper.graph, self.node)
        assert window
        self._apply_edit(
            "weights",
            gesture,
            lambda: self.net.set_weights(layer, value, window.get_array_index(elements), self._param),
        )

    def handle_scale(self, factor: float, gesture: object) -> None:
        blob, channel = self._get_top_reference(), self._get_channel()

        def scale() -> None:
            self.net.scale_channel(blob, channel, factor)
            if self.pins and factor != 1 and self.node.tops[0] not in self.net.graph.sources:
                self.net.pin(blob)

        self._apply_edit("channel", gesture, scale)

    def handle_unpin(self) -> None:
        self._apply_edit("channel", object(), lambda: self.net.unpin(self._get_top_reference()))

    def handle_text(self, text: str, gesture: object) -> None:
        self._apply_edit("text", gesture, lambda: self.net.edit_text(text), typed_text=text)

    def handle_discard_draft(self) -> None:
        self._draft = None
        self.refresh()

    def handle_history(self, back: bool) -> None:
        history = self.net.editor.history
        if history.undo_stack if back else history.redo_stack:
            self.net.undo() if back else self.net.redo()

    def handle_dismiss_errors(self) -> None:
        super().handle_dismiss_errors()
        self._edit_error = {}
        self._on_stepper_change()

    def handle_python_code(self) -> ViewState:
        return {"text": self.net.to_python() or "# No edits yet."}

    def handle_save(self, name: str, overwrite: bool) -> ViewState:
        try:
            return {"saved": f"Saved {' and '.join(self.net.save_model(name, overwrite=overwrite))}."}
        except OutputExistsError as error:
            return {"conflict": f"{str(error).partition('. Choose')[0]}."}

    @pause_gc()
    def _dispatch_request(self, widget: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """Defer garbage collection until the reply is sent, so that it overlaps with the browser's painting."""
        self._output_stream = sys.stdout
        super()._dispatch_request(widget, message, buffers)
        self._flush_messages()

    def _flush_messages(self) -> None:
        self._output_stream.flush()  # In a kernel, this blocks until all messages have been sent.

    def _create_preview_request(self) -> PreviewRequest | None:
        key = self.node.key if self._watched_key is None else self._watched_key
        return PreviewRequest(key, partial(self._send_preview, key)) if self.is_visible and not self.all_edits else None

    def _send_preview(self, key: int, before: Array, after: Array) -> None:
        """Show the new maps of the layer `key`, and mark the scores as pending, before the later layers rerun."""
        if (node := self.stepper.graph.nodes_by_key.get(key)) is None or not node.tops:
            return
        cursor, layout = self.stepper.cursor, get_layout(self.net, node.tops[0])
        if preview := build_change_preview(before, after, layout, cursor.sample, cursor.channel):
            self.pending_changes = preview
            self._flush_messages()
            time.sleep(_PREVIEW_PAUSE_SECONDS)

    def _run_request(self, action: str, arguments: dict[str, Any], buffers: list[bytes]) -> dict[str, Any]:
        """Mark a refused edit in the reply. Its error is displayed beside its control."""
        previous_error = self._edit_error
        reply = super()._run_request(action, arguments, buffers)
        return reply | {"is_refused": True} if self._edit_error and self._edit_error is not previous_error else reply

    def _apply_edit(
        self, source: str, gesture: object, edit: Callable[[], object], typed_text: str | None = None
    ) -> bool:
        defer_old_collections()
        self.net.editor.preview_request = self._create_preview_request()
        try:
            with self.net.edits((self.model_id, source, gesture)):
                edit()
        except Exception as error:
            text = format_error(error)
            line = re.search(r", line (\d+)", text) if isinstance(error, CaffeLabError) else None
            message = re.sub(
                rf"(?m)^{re.escape(self.net.graph.original_definition.source)}( \(edited\))?[,:] ", "", text
            )
            message = message[:1].upper() + message[1:]
            edit_error = {"source": source, "text": message, "line": int(line[1]) if line else 0}
            if typed_text is None:
                self._edit_error = edit_error
            else:
                self._draft = _Draft(typed_text, edit_error, self.net.history)
            self._typed_text = None
            self.refresh()
            return False
        except KeyboardInterrupt:
            self.refresh()  # It replaces the preview of the abandoned edit.
            raise
        finally:
            self.net.editor.preview_request = None
        if typed_text is not None:
            self._draft = None
        self._edit_error, self._typed_text, self._last_graph = {}, typed_text, self.net.graph
        self.stepper.sync_with_net()
        return True

    def _get_top_reference(self) -> str | int:
        """Return the top's name if it resolves to this layer's top, and otherwise the layer's index."""
        top = self.node.tops[0]
        return top.name if self.stepper.graph.versions[top.name][-1] is top else self.node.index

    def _build_net_page(self) -> ViewState:
        self._fields = build_net_fields(self.net.runtime.view)
        return build_form_state(self._fields)

    def _build_settings_page(self) -> ViewState:
        node, view = self.node, self.net.runtime.view
        self._fields = [] if node.key in view.graph.bypassed else build_layer_fields(view, node)
        has_kernel = any(field.path == ("kernel_size",) for field in self._fields)
        keep_size = {"keep_size": self.keep_size if has_kernel else None}
        return build_form_state(self._fields) | build_wiring_state(view.graph, node) | keep_size

    def _get_weight_window(self) -> WeightWindow | None:
        node = self.node
        self._param = min(self._param, max(len(node.slots) - 1, 0))
        arrays = self.net.runtime.get_params(node)
        return (
            WeightWindow.from_corner(arrays[self._param], self._corner) if arrays and arrays[self._param].size else None
        )

    def _get_channel(self) -> int:
        return min(self.stepper.cursor.channel, self.net.runtime.view.data[self.node.tops[0]].shape[1] - 1)

    def _build_values_page(self) -> ViewState:
        node, view, view_state = self.node, self.net.runtime.view, dict[str, Any]()
        if window := self._get_weight_window():
            view_state["weights"] = build_weights_state(
                node, self._param, window, [view.data[bottom].shape for bottom in node.bottoms]
            )
        if node.tops and len(shape := view.data[node.tops[0]].shape) > 1 and shape[1]:
            view_state["channel"] = build_channel_state(self.net, node.tops[0], self._get_channel()) | {
                "pins": self.pins
            }
        return view_state

    def _build_prototxt_page(self) -> ViewState:
        typed_text = self._draft.text if self._draft else self._typed_text
        self.text = self.net.to_text() if typed_text is None else typed_text
        is_outdated = self._draft is not None and self._draft.history != self.net.history
        return {"line": find_layer_line(self.node, self.text), "is_draft_outdated": is_outdated}

    def _build_comparison(self, layer: int) -> ViewState:
        """If either net fails, return a note in place of the comparison, so that the edit controls remain usable."""
        stepper, cursor = self.stepper, self.stepper.cursor
        if (node := stepper.failed_node) and stepper.position < stepper.layer_count:
            note = f"The net stops at {format_label(node.name, 40)}."
        else:
            try:
                changes = self._change_tracker.get_changes(self.all_edits)
                return build_change_state(changes, layer, cursor.sample, cursor.channel) | {"note": ""}
            except Exception as error:
                if not (node := find_failed_node(stepper.graph, error)) and not get_error_locations(error):
                    raise
                note = f"Before the edit, the net fails{f' at {format_label(node.name, 40)}' if node else ''}."
        empty_fields: ViewState = {name: [] for name in ("shapes", "maps", "classes", "totals")}
        return empty_fields | {"channel": 0, "channels": 0, "note": f"{note} There is nothing to compare."}

    def _build_changes(self) -> ViewState:
        editor = self.net.editor
        watched = None if self._watched_key is None else self.stepper.graph.nodes_by_key.get(self._watched_key)
        transferred = editor.last_result.parameters if editor.last_result and editor.history.undo_stack else []
        return self._build_comparison((watched or self.node).index) | {
            "edit_count": len(editor.history.undo_stack),
            "all_edits": self.all_edits,
            "watched": watched and watched.index,
            "weights": [
                [format_label(f"{c.layer} {c.name}", 40), c.counts] for c in transferred[:_MAX_LISTED_PARAMETERS]
            ],
            "more_weights": max(len(transferred) - _MAX_LISTED_PARAMETERS, 0),
        }
