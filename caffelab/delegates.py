"""The registry through which a class calls a package above it without importing that: to display or export itself."""

from importlib import import_module
from typing import Any, Literal

DelegateName = Literal["net_svg", "report_html", "export_onnx"]

_function_paths: dict[DelegateName, str] = {}


def register_delegate(name: DelegateName, function_path: str) -> None:
    """Declare that the function at the dotted `function_path` implements `name`. It is imported on first use."""
    _function_paths[name] = function_path


def call_delegate(name: DelegateName, *arguments: object, **options: object) -> Any:
    """Return the result of the function that implements `name`."""
    module_name, _, function_name = _function_paths[name].rpartition(".")
    return getattr(import_module(module_name), function_name)(*arguments, **options)
