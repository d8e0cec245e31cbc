"""Converting old nets, solvers and caffemodels to the current format, for `caffelab upgrade`."""

import os
import sys
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ..errors import CaffeLabError, prefix_errors
from ..formats.atomic import translate_write_errors
from ..formats.blobs import MAX_MESSAGE_BYTES
from ..formats.encoding import encode_text
from ..formats.files import read_file, write_file
from ..formats.legacy import upgrade_net, upgrade_solver
from ..formats.prototxt import is_solver_text, read_definition
from ..formats.prototxt_writer import format_definition, format_solver
from ..formats.scanner import format_unknown_fields
from ..formats.schema import Message, new_message
from ..formats.suffixes import check_suffix
from ..formats.text import is_binary_file, read_text
from ..layer_types.registry import load_plugins


def upgrade_file(input_path: str, output_path: str | None, overwrite: bool) -> None:
    """Write the upgraded file to `output_path`, which may equal `input_path`, or else to standard output."""
    load_plugins()
    is_binary = is_binary_file(input_path)
    if not output_path:
        if is_binary:
            raise CaffeLabError(f"{input_path} is binary, so name a file for the result.")
        content = _upgrade_text(input_path)
        with translate_write_errors("standard output"):
            sys.stdout.flush()
            sys.stdout.buffer.write(content)
            sys.stdout.flush()
        return
    if Path(output_path).suffix != Path(input_path).suffix:
        check_suffix(output_path, "caffemodel" if is_binary else "prototxt")
    content = _upgrade_weights(input_path) if is_binary else _upgrade_text(input_path)
    if not overwrite and _would_lose_data(input_path, output_path, content):
        raise CaffeLabError(
            f"{output_path} exists, and would be overwritten with the upgraded {input_path}. The second argument is "
            "the output: choose a new path, or pass --overwrite."
        )
    write_file(output_path, content)


def _would_lose_data(input_path: str, output_path: str, content: bytes) -> bool:
    if not os.path.isfile(output_path) or os.path.samefile(input_path, output_path):
        return False
    size = os.path.getsize(output_path)
    return size > 0 and (size != len(content) or Path(output_path).read_bytes() != content)


def _upgrade_text(path: str) -> bytes:
    """Unknown fields are an error, since the result would lack them."""
    if is_solver_text(read_text(path, "NetParameter")):
        solver = read_text(path, "SolverParameter")
        solver.check_unknown_fields()
        with prefix_errors(path):
            upgrade_solver(solver.message)
        return encode_text(format_solver(solver))
    definition = read_definition(path)
    if definition.unknown_fields:
        raise CaffeLabError("\n".join(format_unknown_fields(path, definition.unknown_fields)))
    if not definition.net.layer:
        raise CaffeLabError(f"{path} has no layers. Check that it is a net's or a solver's prototxt.")
    return encode_text(format_definition(definition))


def _upgrade_weights(path: str) -> bytes:
    net, content = new_message("NetParameter"), read_file(path, MAX_MESSAGE_BYTES)
    advice = "To convert HDF5 or a fork's weights, use Net(prototxt, weights).save(path)."
    with prefix_errors(path):
        try:
            net.ParseFromString(content)
        except DecodeError:
            net.Clear()
        for layer in net.layers:
            if _has_unknown_fields(layer) or _has_unknown_fields(layer.layer):
                name = layer.name or layer.layer.name
                raise CaffeLabError(f"layer {name!r} has a type or field that the upgrade would lose. {advice}")
        try:
            upgrade_net(net)
        except ValueError:  # Protobuf reads such a string, but cannot copy it.
            raise CaffeLabError(f"it has a string that is not UTF-8, which the upgrade would lose. {advice}") from None
        if not net.layer:
            raise CaffeLabError(f"it is not a caffemodel in BVLC's schema, or it is truncated. {advice}")
    return net.SerializeToString()


def _has_unknown_fields(message: Message) -> bool:
    return len(UnknownFieldSet(message)) > 0
