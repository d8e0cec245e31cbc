"""The im2col explorer."""

from collections import deque
from typing import Any

import numpy as np
import traitlets

from ..analysis.im2col.arguments import ARRAY_SETTINGS, PAIR_SETTINGS, SLIDER_RANGES
from ..analysis.im2col.captions import describe_operation
from ..analysis.im2col.controls import describe_controls, set_panel_element
from ..analysis.im2col.dependencies import ElementIndex
from ..analysis.im2col.diagram import FORWARD, Diagram, list_modes
from ..analysis.im2col.equation import Derivation
from ..analysis.im2col.example import Example, build_example, can_explore
from ..analysis.im2col.panel import Panel
from ..analysis.im2col.sandbox import Sandbox
from ..arrays import Array, format_shape, is_valid_index
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError
from ..formats.files import FilePath, expand_path, write_file
from ..net.net import Net
from ..plots import diagram_export
from ..plots.diagram_layout import Concession
from ..plots.diagram_offline_state import build_offline_view_states
from ..plots.diagram_shapes import Frame
from ..plots.diagram_view_state import DiagramViewState, format_key
from ..plots.layer_tensors import get_layer_reference
from ..plots.static_preview import StaticPreview
from ..plots.text import format_label
from ..plots.view_state import ViewState
from .kernel_sync import get_synced_stepper
from .pane import Pane

_MAX_UNDO_STEPS = 100
_OFFLINE_TRAITS = ("playing", "place", "pinned", "quiz", "revealed", "code", "im2col", "overview")
_MAX_NUMBERED_PREVIEW_ELEMENTS = 3000  # The preview is saved in the notebook.


class ConvExplorer(Pane):
    """Convolution, deconvolution and pooling as linked diagrams of im2col and a matrix product.

    `ConvExplorer(net, layer)` shows a real layer, for one `sample` of the batch. Without `net`, it opens a sandbox. Its
    `settings` are the arrays `input` (which can be a photo), `weights`, `bias` and `top_diff`; the sizes `size`,
    `channels`, `filters`, `kernel`, `stride`, `pad`, `dilation` and `group`; and `kind`, `round_mode` and `preset`.

    `mode` is "forward", "weight gradient" or "input gradient". `quiz` masks the results, `code` shows the layer's
    source, and `im2col=False` shows only the input, the kernels and the output.
    """

    bundle_name = "explorer"

    playing = traitlets.Bool(False).tag(sync=True)
    place = traitlets.Int(None, allow_none=True).tag(sync=True)  # the window position; None shows the complete result
    pinned = traitlets.Unicode().tag(sync=True)  # "panel:map:row:column"
    quiz = traitlets.Bool(False).tag(sync=True)
    revealed: traitlets.List[str] = traitlets.List().tag(sync=True)  # unmasked elements, as keys like `pinned`
    code = traitlets.Bool(False).tag(sync=True)
    im2col = traitlets.Bool(True).tag(sync=True)
    overview = traitlets.Bool(False).tag(sync=True)  # whether numbers that do not fit the view give way to colours

    def __init__(
        self,
        net: Net | Stepper | None = None,
        layer: str | int | None = None,
        *,
        mode: str = FORWARD,
        sample: int = 0,
        quiz: bool = False,
        code: bool = False,
        im2col: bool = True,
        **settings: Any,
    ) -> None:
        if net is not None and settings:
            raise CaffeLabError(f"A net's layer has its own settings. Leave out {', '.join(settings)}, or the net.")
        self.stepper = None if net is None else get_synced_stepper(net)
        self.sandbox = Sandbox.from_arguments(**settings) if net is None else None
        self._undo_stack = deque[Sandbox | None](maxlen=_MAX_UNDO_STEPS)
        self._size = self._default_size = (860, 315 if self.sandbox else 440)
        self._version = 0  # of the view state; requests for an earlier one are ignored
        self._net_version: object = None
        self._rectangular = bool(
            self.sandbox and any(len(set(getattr(self.sandbox, name))) > 1 for name in PAIR_SETTINGS)
        )
        self._layer, self._sample = self._find_layer(layer), sample
        example = self._build_example(self.sandbox)
        diagram = Diagram(example, mode, im2col)
        super().__init__()
        self.quiz, self.code, self.im2col = quiz, code, im2col
        self.observe(lambda _: setattr(self, "mode", self.mode), "im2col")
        self.observe(lambda _: self._show_diagram(self._state.diagram), "overview")
        self._show_diagram(diagram)
        if self.stepper:
            self.stepper.add_observer(self._on_stepper_change)

    @property
    def mode(self) -> str:
        """The displayed pass: "forward", "weight gradient" or "input gradient"."""
        return self._state.diagram.mode

    @mode.setter
    def mode(self, mode: str) -> None:
        self._show_diagram(Diagram(self._state.diagram.example, mode, self.im2col))

    @property
    def pictures(self) -> dict[str, Array]:
        """A copy of each array that is shown, by name."""
        return {panel.name: panel.array.copy() for panel in self._state.diagram.panels}

    def set(self, **settings: Any) -> None:
        """Change the sandbox's `settings`. `kind` and `preset` keep only the user's input, or a pooling's window."""
        if self.sandbox is None:
            raise CaffeLabError("Only the sandbox can be changed. Open one with ConvExplorer().")
        is_reset = "kind" in settings or "preset" in settings
        self._apply_change((self.sandbox.reset if is_reset else self.sandbox.update)(**settings))

    def undo(self) -> None:
        """Undo the sandbox's last change."""
        if self._undo_stack:
            self._load_sandbox(self._undo_stack.pop())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (*SLIDER_RANGES, *ARRAY_SETTINGS, "kind", "preset", "round_mode"):
            self.set(**{name: value})
        else:
            super().__setattr__(name, value)

    def point(self, name: str, *index: int) -> Derivation:
        """Pin the element `pictures[name][index]`, and return its derivation, as far as playback has summed it."""
        panel, element = self._resolve_element(name, index)
        self.pinned = format_key(panel, element)
        return self._state.derive_element(panel, element, self._get_position())

    def linked(self, name: str, *index: int) -> dict[str, Array]:
        """Return, by array name, a mask of the elements that are highlighted with `pictures[name][index]`."""
        highlights, masks = self._state.dependencies.find_element_regions(*self._resolve_element(name, index)), {}
        for other in self._state.diagram.panels:
            mask = np.zeros(other.values.shape, bool)
            for region in highlights.get(other.name, []):
                mask[np.ix_(*region)] = True
            masks[other.name] = mask.reshape(other.array.shape)
        return masks

    def play(self) -> None:
        """Start sliding the window."""
        self.playing = True

    def pause(self) -> None:
        """Stop sliding the window."""
        self.playing = False

    def as_python(self) -> str:
        """Return the Python expression that recreates the current view."""
        defaults = {"mode": FORWARD, "quiz": False, "code": False, "im2col": True}
        options = {name: getattr(self, name) for name, value in defaults.items() if getattr(self, name) != value}
        if self.stepper:
            graph = self.stepper.graph
            positional = ["net", repr(get_layer_reference(graph, graph.nodes[self._layer]))]
            arguments: dict[str, object] = {"sample": self._sample} if self._sample else {}
        else:
            assert self.sandbox
            positional, arguments = [], self.sandbox.get_arguments(with_top_diff=self.mode != FORWARD)
        keywords = [f"{name}={value!r}" for name, value in {**arguments, **options}.items()]
        return f"caffe.ConvExplorer({', '.join(positional + keywords)})"

    def export(self, path: FilePath) -> None:
        """Write `path`: a slide as .png, .svg or .pdf, the playback as .gif, or an interactive page as .html."""
        if not (path := expand_path(path)).suffix:
            raise CaffeLabError(f"path must end in .png, .svg, .pdf, .gif or .html, got {str(path)!r:.300}.")
        write_file(path, self.handle_export(path.suffix.lower().removeprefix("."))["content"])

    def render_static_preview(self) -> StaticPreview:
        diagram = self._state.diagram
        concession: Concession = "size" if diagram.element_count <= _MAX_NUMBERED_PREVIEW_ELEMENTS else "numbers"
        state = self._lay_out(diagram, self._default_size, concession)
        return {"image/svg+xml": diagram_export.render_svg(state.layout, self._build_frame(state))}

    def build_offline_state(self) -> dict[str, Any]:
        """Return the traits, and the complete view state of each pass, for a page that has no kernel."""
        view_states = build_offline_view_states(
            self._state.diagram, self._get_title(), self._default_size[1], self._get_extra_height()
        )
        traits = {name: getattr(self, name) for name in _OFFLINE_TRAITS} | {"place": self._get_position()}
        return {"traits": traits, "mode": self.mode, "view_states": view_states}

    def show_layer(self, layer: int, sample: int) -> None:
        if (layer, sample) != (self._layer, self._sample):
            self._layer, self._sample, self._net_version = layer, sample, None

    def refresh(self) -> None:
        if self.stepper and self._net_version != self.stepper.net.runtime.version:
            self._load_sandbox(None)

    def get_error_context(self, action: str) -> object:
        return (self._layer, self._net_version, id(self.sandbox))

    def handle_highlight(self, version: int, key: str) -> ViewState | None:
        return self._state.get_highlight(key) if version == self._version else None

    def handle_highlights(self, version: int, start: int) -> ViewState | None:
        return self._state.get_highlight_batch(start) if version == self._version else None

    def handle_patch(self, version: int, name: str, rows: list[int], columns: list[int]) -> ViewState | None:
        if version != self._version:
            return None
        return self._state.get_patch(name, range(*rows)[:2000], range(*columns)[:2000])

    def handle_resize(self, width: int, height: int | None = None) -> None:
        if (size := (min(max(width, 200), 3000), max(height or self._size[1], 200))) != self._size:
            self._size = size
            self._show_diagram(self._state.diagram)

    def handle_mode(self, mode: str) -> None:
        self.mode = mode

    def handle_set(self, **settings: Any) -> None:
        self.set(**settings)

    def handle_slide(self, name: str, axes: list[int], value: int) -> None:
        assert self.sandbox
        if value in self.sandbox.list_allowed_values(name, tuple(axes)):  # The browser's list may be stale.
            self._apply_change(
                self.sandbox.update(**{name: self.sandbox.get_slider_setting(name, tuple(axes), value)}),
                is_dragging=True,
            )

    handle_undo = undo

    def handle_rectangular(self, on: bool) -> None:
        self._rectangular = on
        self._show_diagram(self._state.diagram)

    def handle_element_value(self, key: str, text: str) -> None:
        assert self.sandbox
        self._apply_change(set_panel_element(self.sandbox, *self._state.parse_key(key), text))

    def handle_python_code(self) -> ViewState:
        return {"text": self.as_python()}

    def handle_export(self, file_format: str) -> ViewState:
        if file_format in ("html", "htm"):
            from .lesson_page import render_lesson  # Only this export needs matplotlib and mistune.

            title = self._get_title() or describe_operation(self._state.diagram).capitalize()
            return {"content": render_lesson([self], title)}
        state = self._lay_out(self._state.diagram, self._default_size, "size")  # independent of the window
        if file_format == "gif":
            revealed = self.revealed if self.quiz else None
            positions = diagram_export.list_gif_positions(state.layout)
            frames = [state.build_frame("", position, revealed) for position in positions]
            return {"content": diagram_export.render_gif(state.layout, frames)}
        if file_format == "svg":
            return {"content": diagram_export.render_svg(state.layout, self._build_frame(state)).encode()}
        if file_format == "pdf":
            return {"content": diagram_export.render_pdf(state.layout, self._build_frame(state))}
        if file_format == "png":
            return {"content": diagram_export.render_png(state.layout, self._build_frame(state))}
        raise CaffeLabError(f"The explorer exports .png, .svg, .pdf, .gif and .html files, not .{file_format}.")

    def _find_layer(self, layer: str | int | None) -> int:
        if self.stepper is None:
            return 0
        net = self.stepper.net
        return net.graph.get_node(
            next((n.index for n in net.graph.nodes if can_explore(net, n)), 0) if layer is None else layer
        ).index

    def _build_example(self, sandbox: Sandbox | None) -> Example:
        if sandbox:
            return sandbox.build_example()
        assert self.stepper
        if not isinstance(self._sample, int) or self._sample < 0:
            raise CaffeLabError(f"sample must be an index into the batch, got {self._sample!r}.")
        example = build_example(self.stepper, self.stepper.graph.nodes[self._layer], self._sample)
        self._net_version = self.stepper.net.runtime.version
        return example

    def _apply_change(self, sandbox: Sandbox, is_dragging: bool = False) -> None:
        previous = self.sandbox
        self._load_sandbox(sandbox, is_dragging)
        self._undo_stack.append(previous)

    def _load_sandbox(self, sandbox: Sandbox | None, is_dragging: bool = False) -> None:
        example = self._build_example(sandbox)
        diagram = Diagram(example, self.mode if self.mode in list_modes(example) else FORWARD, self.im2col)
        self.sandbox = sandbox
        self._show_diagram(diagram, is_dragging)

    def _resolve_element(self, name: str, index: tuple[int, ...]) -> tuple[Panel, ElementIndex]:
        panel = self._state.diagram.get_panel(name)
        shape = panel.array.shape
        if len(index) != len(shape) or not all(is_valid_index(i, size) for i, size in zip(index, shape)):
            raise CaffeLabError(f"{name} is {format_shape(shape)}, and has no element {list(index)}.")
        i, y, x = np.unravel_index(np.ravel_multi_index(index, shape), panel.values.shape)
        return panel, (int(i), int(y), int(x))

    def _get_position(self) -> int | None:
        return None if self.place is None else min(max(self.place, 0), self._state.diagram.position_count - 1)

    def _build_frame(self, state: DiagramViewState) -> Frame:
        return state.build_frame(self.pinned, self._get_position(), self.revealed if self.quiz else None)

    def _lay_out(
        self, diagram: Diagram, size: tuple[int, int], concession: Concession = "arrangement"
    ) -> DiagramViewState:
        return DiagramViewState(diagram, *size, self._get_extra_height(), concession)

    def _get_extra_height(self) -> int:
        return 180 * bool(self.sandbox)

    def _get_title(self) -> str:
        return format_label(self.stepper.graph.nodes[self._layer].name, 30) if self.stepper else ""

    def _show_diagram(self, diagram: Diagram, is_dragging: bool = False) -> None:
        self._state = state = self._lay_out(diagram, self._size, "numbers" if self.overview else "arrangement")
        self._version += 1
        view_state = state.serialize_layout() | state.serialize_content() | state.get_initial_highlights(is_dragging)
        view_state |= {
            "version": self._version,
            "title": self._get_title(),
            "sandbox": self.sandbox and describe_controls(self.sandbox, diagram, self._rectangular),
        }
        shapes = [(grid["name"], grid["maps"]) for grid in view_state["grids"]]
        with self.hold_sync():
            if shapes != [(grid["name"], grid["maps"]) for grid in self.view_state.get("grids", [])]:
                self.pinned, self.place, self.playing, self.revealed = "", None, False, []
            self.view_state = view_state
