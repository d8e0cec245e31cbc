"""Argument parsing and logging that the commands share."""

import argparse
import logging
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from ..errors import CaffeLabError, format_suggestion
from ..net.glog import logger
from ..proto.caffe_pb2 import Phase

_OPTION_PATTERN = re.compile(r"(--?[A-Za-z][\w-]*)(=.*)?")  # It does not match Jupyter's --Class.trait.


class Parser(argparse.ArgumentParser):
    """Each `--flag` can also be written `-flag`, as Caffe's can."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        return super().add_argument(*names, *(name[1:] for name in names if name.startswith("--")), **settings)

    def reject_unknown_options(self, arguments: list[str], extra_names: Collection[str] = ()) -> None:
        """Exit if one of `arguments` is an option that is not spelled as declared, nor in `extra_names`.

        argparse would read `-otput` as `-o tput`, and on some versions `-weight` as `-weights`.
        """
        names = [*self._option_string_actions, *extra_names]
        for argument in takewhile("--".__ne__, arguments):
            if (match := _OPTION_PATTERN.fullmatch(argument)) and match[1] not in names:
                self.error(f"unrecognized arguments: {match[1]}.{format_suggestion(match[1], names)}")


type Commands = argparse._SubParsersAction[Parser]


def add_state_flags(parser: Parser, phase: str | None = "TEST") -> None:
    """Add the flags that select layers by their include rules. `phase` is the default; None omits --phase."""
    if phase:
        parser.add_argument("--phase", choices=Phase.keys(), default=phase, help="default: %(default)s")
    parser.add_argument("--level", type=int, default=0, metavar="N")
    parser.add_argument("--stage", type=parse_comma_list, default=[], metavar="A,B")


def get_state_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Return the flags of `add_state_flags` as arguments for Net."""
    phase = {"phase": Phase.Value(options.phase)} if "phase" in options else {}
    return {"level": options.level, "stages": options.stage} | phase


def add_file_arguments(parser: Parser, model: str, output: str = "") -> None:
    """Add arguments with the help texts `model` and `output`, both as positionals and as Caffe's flags."""
    parser.add_argument("first", nargs="?", metavar="MODEL", help=model)
    parser.add_argument("--model", "--solver", metavar="FILE", help="the same as MODEL")
    if output:
        parser.add_argument("second", nargs="?", metavar="OUTPUT", help=output)
        parser.add_argument("-o", "--output", metavar="FILE", help="the same as OUTPUT")
    parser.set_defaults(second=None, output=None, max_file_count=1 + bool(output))


def get_file_arguments(options: argparse.Namespace) -> tuple[str, str | None]:
    files = list(filter(None, (options.model, options.first, options.second, options.output)))
    if not (options.model or options.first) or len(files) > options.max_file_count:
        raise CaffeLabError(f"Give one model, as in `caffelab {options.command} deploy.prototxt`.")
    return files[0], files[1] if files[1:] else None


def parse_comma_list(text: str) -> list[str]:
    return list(filter(None, text.split(",")))


def find_unused_path(directory: Path, stem: str, suffix: str) -> Path:
    """Return the first of STEM.SUFFIX, STEM-2.SUFFIX and so on that does not exist in `directory`."""
    paths = (directory / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


@contextmanager
def redirect_log(handler: logging.Handler | None = None) -> Iterator[None]:
    """Send Caffe's log lines to `handler`, by default standard output, inside the block."""
    handler, level = handler or logging.StreamHandler(sys.stdout), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
