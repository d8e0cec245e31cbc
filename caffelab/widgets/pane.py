"""The base class of the views: their JavaScript bundle, their requests and their errors."""

import contextlib
import io
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from functools import cache
from itertools import dropwhile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import anywidget
import traitlets

from ..errors import CaffeLabError
from .gc_deferral import run_deferred_collection
from .kernel_sync import sync_steppers
from .preview_display import PreviewedWidget, update_next_preview
from .transfers import Transfers

MAX_PRINTED_CHARACTERS = 4000
REFRESH = "refresh"  # the action under which a failure of `refresh` is recorded
_INTERNAL_PATHS = (str(Path(__file__).parents[1]), contextlib.__file__)
_LIBRARY_PATHS = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen ", "<string>")


@cache
def read_static_file(name: str) -> str:
    return Path(__file__).with_name("static").joinpath(name).read_text("utf-8")


def format_error(error: BaseException) -> str:
    """Return the traceback of `error` from the first frame that caffelab called in other code.

    A CaffeLabError gives its message, after any frames of the user's own code that caffelab called.
    """
    if isinstance(error, CaffeLabError):
        frames = _list_called_frames(error) + (_list_called_frames(error.__cause__) if error.__cause__ else [])
        user_frames = [frame for frame in frames if not frame.filename.startswith(_INTERNAL_PATHS + _LIBRARY_PATHS)]
        return "".join([*traceback.format_list(user_frames), str(error)])
    trace = traceback.TracebackException.from_exception(error)
    trace.stack = traceback.StackSummary.from_list(_list_called_frames(error) or trace.stack)
    return "".join(trace.format())


def _list_called_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the frames of `error` that follow its first run of caffelab's frames."""
    frames = dropwhile(lambda frame: not _is_internal(frame), traceback.extract_tb(error.__traceback__))
    return list(dropwhile(_is_internal, frames))


def _is_internal(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_INTERNAL_PATHS)


class _ErrorEntry(NamedTuple):
    text: str
    context: object  # from `get_error_context`, when the action failed
    retry_arguments: dict[str, Any] | None  # None unless the action is retryable


class Pane(PreviewedWidget, anywidget.AnyWidget):
    """A widget whose JavaScript draws `view_state`.

    A request from the browser, {action, request_id, ...arguments}, calls `handle_<action>(*buffers, **arguments)`.
    The dict that the handler returns is the reply.

    An action's error is displayed until the user dismisses it, the same action succeeds, or its cause is gone.
    """

    bundle_name: ClassVar[str]  # the entry point is static/views/<bundle_name>.js
    extra_css: ClassVar[str] = ""  # for markup that a static preview shares
    # Actions without side effects. After a failure, they are retried for each new `view_state`.
    retryable_actions: ClassVar[tuple[str, ...]] = ("export",)

    _esm = read_static_file("loader.js")
    _script = traitlets.Unicode().tag(sync=True)  # the bundle, which loader.js imports once per page
    view_state = traitlets.Dict().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)
    has_refresh_failed = traitlets.Bool(False).tag(sync=True)  # if so, `view_state` is out of date
    printed = traitlets.Unicode().tag(sync=True)  # the output of user-defined layers during a request

    def __init__(self) -> None:
        self._errors: dict[str, _ErrorEntry] = {}  # by action
        self._retried_view_state: object = None
        self._printing_action, self._transfers = "", Transfers()
        self._css = read_static_file(f"bundles/{self.bundle_name}.css") + self.extra_css
        super().__init__(_script=read_static_file(f"bundles/{self.bundle_name}.js"))
        self.is_detached = False  # True in a lab that no page displays
        self.on_msg(self._dispatch_request)

    @property
    def is_visible(self) -> bool:
        """False if the view is closed, detached or behind another tab. It then computes nothing."""
        return self.comm is not None and not self.is_detached and self.layout.display != "none"

    def refresh(self) -> None:
        """Recompute `view_state`."""
        raise NotImplementedError

    def show_error(self, error: Exception, action: str, arguments: dict[str, Any] | None = None) -> None:
        """Display `error`, which `action` raised for `arguments`."""
        retry_arguments = arguments if action in self.retryable_actions else None
        self._errors[action] = _ErrorEntry(format_error(error), self.get_error_context(action), retry_arguments)
        self._retried_view_state = self.view_state
        self._publish_errors()

    def clear_error(self, action: str) -> None:
        """Remove the error of `action`, if it has one."""
        if action == REFRESH:
            self.has_refresh_failed = False
        if self._errors.pop(action, None):
            self._publish_errors()

    def get_error_context(self, action: str) -> object:
        """Return the state on which the outcome of `action` depends. Its error is removed when that changes."""
        return None

    @contextlib.contextmanager
    def isolate_errors(self, action: str = REFRESH) -> Iterator[None]:
        """Display the block's exception instead of raising it. If it has none, remove the error of `action`."""
        try:
            yield
        except Exception as error:
            self.show_error(error, action)
        else:
            self.clear_error(action)

    def handle_update_preview(self) -> dict[str, bool]:
        """Update an outdated static preview of any view. The browser requests this when the page is idle."""
        run_deferred_collection()
        return {"has_updated": update_next_preview()}

    def handle_dismiss_errors(self) -> None:
        self._errors.clear()
        self.error = ""

    def handle_dismiss_printed(self) -> None:
        self.printed = ""

    def _on_stepper_change(self) -> None:
        """Refresh the view. It never raises, so one view cannot fail a move or keep the others from updating."""
        if self.is_visible:
            with self.isolate_errors():
                self.refresh()
            self._remove_resolved_errors()

    def _publish_errors(self) -> None:
        self.error = "\n".join(dict.fromkeys(entry.text for entry in self._errors.values()))
        self.has_refresh_failed |= REFRESH in self._errors

    def _remove_resolved_errors(self) -> None:
        has_new_view_state, self._retried_view_state = self._retried_view_state is not self.view_state, self.view_state
        for action, entry in list(self._errors.items()):
            if entry.retry_arguments is None:
                if action != REFRESH and entry.context != self.get_error_context(action):
                    self.clear_error(action)
            elif has_new_view_state:
                try:
                    getattr(self, f"handle_{action}")(**entry.retry_arguments)
                except Exception as error:
                    if format_error(error) == entry.text:
                        continue
                self.clear_error(action)

    def _dispatch_request(self, widget: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        arguments, printed = dict(message), io.StringIO()
        action, request_id = arguments.pop("action", ""), arguments.pop("request_id", None)
        response = self._transfers.split_reply({"is_refused": True})
        try:
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
                response = self._transfers.split_reply(self._run_request(action, arguments, list(map(bytes, buffers))))
        except Exception as error:  # Jupyter would only write it to its log console.
            self.show_error(error, action, None if "download" in message else arguments)
            # %debug reads these variables.
            vars(sys).update(
                last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__
            )
        finally:
            if printed.tell() or action == self._printing_action:
                self.printed, self._printing_action = printed.getvalue()[-MAX_PRINTED_CHARACTERS:], action
            self.send({"request_id": request_id, **response[0]}, response[1])

    def _run_request(self, action: str, arguments: dict[str, Any], buffers: list[bytes]) -> dict[str, Any]:
        """Return the reply to a request, or to one chunk of it."""
        if not action:  # The browser is testing the connection.
            return {}
        if "download" in arguments:
            return {"content": self._transfers.read_chunk(**arguments["download"])}
        if "upload" in arguments:
            if (request := self._transfers.receive_chunk(buffers[0], **arguments["upload"])) is None:
                return {}
            arguments, buffers = request
        previous_error = self._errors.get(action)
        try:
            reply = getattr(self, f"handle_{action}")(*buffers, **arguments) or {}
        finally:  # A handler may change the net before it raises.
            sync_steppers()
        if self._errors.get(action) is previous_error:
            self.clear_error(action)
        if self.has_refresh_failed:  # The request may have changed a setting of the view itself.
            self._on_stepper_change()
        self._remove_resolved_errors()
        return reply
