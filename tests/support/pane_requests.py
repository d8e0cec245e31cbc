"""Sends requests to a view as its JavaScript does, without a browser."""

from unittest.mock import patch


def send_message(pane, message, buffers=()):
    """Dispatch `message`, and return the response, with its buffers among the fields of its reply."""
    with patch.object(pane, "send") as send:
        pane._dispatch_request(pane, message, list(map(memoryview, buffers)))
    response, response_buffers = send.call_args.args
    return response | {"reply": response["reply"] | dict(zip(response["binary"], response_buffers))}


def send_request(pane, action, /, *buffers, **arguments):
    """Call `handle_<action>` through the view's dispatcher, and return the reply."""
    return send_message(pane, {"action": action, **arguments}, buffers)["reply"]
