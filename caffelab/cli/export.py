"""`caffelab export`."""

import argparse
import warnings

from ..errors import CaffeLabError, CaffeLabWarning
from ..formats.suffixes import get_suffix_format
from ..interop.loading import is_onnx_model
from .loading import MODEL_HELP, add_loading_flags, get_net_arguments, is_zoo_model, load_any_model
from .options import Commands, add_file_arguments, get_file_arguments


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("export", help="write a net and its weights as an ONNX file")
    add_file_arguments(parser, MODEL_HELP)
    parser.add_argument("second", nargs="?", metavar="OUTPUT", help="ends in .onnx")
    parser.set_defaults(run=export_model, max_file_count=2)
    add_loading_flags(parser)


def export_model(options: argparse.Namespace) -> None:
    (model, output), settings = get_file_arguments(options), get_net_arguments(options)
    if output is None or get_suffix_format(output) != "ONNX":
        raise CaffeLabError(
            "Give the model and an OUTPUT that ends in .onnx, as in `caffelab export net.prototxt net.onnx`."
        )
    net = load_any_model(model, settings, allows_partial=False)
    if net.params and "weights" not in settings and not is_zoo_model(model) and not is_onnx_model(model):
        message = f"{model} has no weights, so the file holds its fillers' values. Pass -weights FILE."
        warnings.warn(message, CaffeLabWarning, stacklevel=1)
    net.export_onnx(output)
    print(f"Wrote {output}")
