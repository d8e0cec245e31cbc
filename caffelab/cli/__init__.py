"""The `caffelab` command. Each module here adds a group of commands to it."""

import sys
import warnings

from ..errors import CaffeLabError
from . import compare, device, export, lab, models, timing, train
from .lab import write_notebook
from .options import Parser

__all__ = ["create_parser", "main", "write_notebook"]


def create_parser() -> Parser:
    """Return the parser of all commands. Parsed options hold the handler as `run`, and the subparser as `parser`."""
    parser = Parser(prog="caffelab", description="A neural-network lab for Jupyter.")
    commands = parser.add_subparsers(dest="command", required=True)
    for group in (lab, models, export, compare, train, timing, device):
        group.add_commands(commands)
    for subparser in commands.choices.values():
        subparser.set_defaults(parser=subparser)
    return parser


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv[1:]`. Exit with a message if it fails."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options, extra_arguments = create_parser().parse_known_args(arguments)
    options.parser.reject_unknown_options(arguments, _list_jupyter_options() if "jupyter_arguments" in options else ())
    if "jupyter_arguments" in options:
        options.jupyter_arguments = extra_arguments
    elif extra_arguments:
        options.parser.error(f"unrecognized arguments: {' '.join(extra_arguments)}")
    sys.path.append("")  # for the modules of Python layers
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"caffelab: warning: {message}", file=sys.stderr)
            options.run(options)
    except (CaffeLabError, OSError) as error:
        sys.exit(f"caffelab: {error}")


def _list_jupyter_options() -> list[str]:
    """JupyterLab only logs a warning for any other option."""
    from jupyter_server.serverapp import ServerApp
    from jupyterlab.labapp import LabApp

    keys = [key for app in (LabApp(), ServerApp()) for key in (*app.flags, *app.aliases)]
    return [
        dashes + name for key in keys for name in ((key,) if isinstance(key, str) else key) for dashes in ("-", "--")
    ]
