"""Loading an ONNX file for a command."""

import sys
from typing import Any

from ..errors import CaffeLabError
from ..models import load_model
from ..net.net import Net


def load_onnx_model(path: str, settings: dict[str, Any], allows_partial: bool = True) -> tuple[Net, dict[str, Any]]:
    """Return the net, and the arguments of `load_model` that loaded it. `settings["inputs"]` gives symbolic sizes.

    With `allows_partial`, unsupported operators are reported on standard error, and the net runs up to them.
    """
    from ..interop.onnx.unsupported import UnsupportedOperatorsError  # Importing onnx takes longer than most commands.

    settings = {"example_input" if name == "inputs" else name: value for name, value in settings.items()}
    try:
        return load_model(path, **settings), settings
    except UnsupportedOperatorsError as error:
        if not allows_partial:
            raise
        print(error, file=sys.stderr)
    except CaffeLabError as error:
        if "example_input" not in str(error):
            raise
        raise CaffeLabError(f"{error} In this command, give example_input as --input [NAME=]1,3,224,224.") from None
    settings["partial"] = True
    return load_model(path, **settings), settings
