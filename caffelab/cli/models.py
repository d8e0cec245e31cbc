"""`caffelab draw`, `summary` and `upgrade`: the commands that read a model's files."""

import argparse
from pathlib import Path

from ..interop.loading import import_definition, is_onnx_model
from ..proto.caffe_pb2 import Phase
from .loading import (
    MODEL_HELP,
    add_loading_flags,
    add_model_flags,
    get_model_arguments,
    get_model_stem,
    get_net_arguments,
    is_zoo_model,
    load_any_model,
    require_no_checkpoint_settings,
)
from .options import Commands, add_file_arguments, find_unused_path, get_file_arguments
from .upgrade import upgrade_file


def add_commands(commands: Commands) -> None:
    draw_parser = commands.add_parser("draw", help="draw a net into an image file")
    add_file_arguments(draw_parser, MODEL_HELP, "ends in .svg, .png, .pdf or .dot; default: a new SVG here")
    draw_parser.add_argument("--rankdir", choices=("TB", "LR", "BT", "RL"), default="TB", help="default: %(default)s")
    draw_parser.add_argument("--phase", choices=("TRAIN", "TEST", "ALL"), default="ALL", help="default: %(default)s")
    draw_parser.add_argument("--display_lrm", action="store_true", help="show each layer's lr_mult")
    draw_parser.add_argument(
        "--fold", action=argparse.BooleanOptionalAction, help="draw blocks, not layers; default: for imported models"
    )
    add_model_flags(draw_parser, activation_flag="--activation")  # Here, --output is the image.
    draw_parser.set_defaults(run=draw_model)
    summary_parser = commands.add_parser("summary", help="list a net's layers, shapes, parameters and arithmetic")
    add_file_arguments(summary_parser, MODEL_HELP)
    add_loading_flags(summary_parser)
    summary_parser.set_defaults(run=print_summary)
    upgrade_parser = commands.add_parser(
        "upgrade", help="rewrite an old net, solver or caffemodel in the current format"
    )
    add_file_arguments(upgrade_parser, "a prototxt or a caffemodel", "default: standard output")
    upgrade_parser.add_argument("--overwrite", action="store_true", help="replace an OUTPUT that holds other data")
    upgrade_parser.set_defaults(run=lambda options: upgrade_file(*get_file_arguments(options), options.overwrite))


def draw_model(options: argparse.Namespace) -> None:
    from ..draw import draw_net_to_file

    model, output = get_file_arguments(options)
    path = output or find_unused_path(Path.cwd(), get_model_stem(model), ".svg")
    phase = None if options.phase == "ALL" else Phase.Value(options.phase)
    settings = get_model_arguments(options)
    net: object = model
    fold = True if options.fold is None and is_onnx_model(model) else options.fold
    if is_onnx_model(model):
        require_no_checkpoint_settings(model, settings)
        net = import_definition(model, settings.get("inputs")).net
    elif is_zoo_model(model) or settings:
        net = load_any_model(model, settings)
    draw_net_to_file(net, path, options.rankdir, phase, options.display_lrm, fold=fold)
    print(f"Wrote {path}")


def print_summary(options: argparse.Namespace) -> None:
    model, settings = get_file_arguments(options)[0], get_net_arguments(options)
    print(load_any_model(model, settings, needs_shapes=False).summary())
