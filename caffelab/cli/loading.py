"""Loading any model for a command, even if its data is missing or it has unknown layers."""

import argparse
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import zoo
from ..arrays import Shape
from ..errors import CaffeLabError
from ..formats.prototxt import read_definition
from ..formats.schema import Message, new_message
from ..formats.suffixes import get_suffix_format
from ..formats.text import is_binary_file
from ..graph.graph import is_included
from ..graph.input_substitution import UnknownShapeError, is_data_layer
from ..interop.loading import is_onnx_model
from ..layer_types.registry import load_plugins
from ..net.net import Net
from ..proto.caffe_pb2 import TEST, TRAIN
from ..zoo.checkpoints import is_checkpoint
from ..zoo.timm_models import is_timm_name
from .imported_models import load_onnx_model
from .options import Parser, add_state_flags, get_state_arguments

MODEL_HELP = "a prototxt, an ONNX file, a PyTorch checkpoint, a net of the zoo, or timm/NAME"
_CHECKPOINT_SETTINGS = ("output", "prefix", "stem_strides", "architecture")


def add_loading_flags(parser: Parser) -> None:
    """Add the flags that `get_net_arguments` reads."""
    parser.add_argument("--weights", metavar="FILE", help="a caffemodel")
    add_state_flags(parser, phase=None)
    parser.add_argument("--phase", choices=("TRAIN", "TEST"), default=argparse.SUPPRESS, help="default: TEST")
    add_model_flags(parser)


def add_model_flags(parser: Parser, activation_flag: str = "--output") -> None:
    """Add the flags that `get_model_arguments` reads: those that complete what the model's file leaves open."""
    parser.add_argument(
        "--input",
        type=_parse_named_shape,
        action="append",
        default=[],
        metavar="[BLOB=]N,C,H,W",
        help="the shape of an input, such as one with symbolic sizes, or of a data layer's top",
    )
    parser.add_argument("--architecture", metavar="NAME", help="for a PyTorch checkpoint: its torchvision or timm name")
    parser.add_argument(
        activation_flag,
        dest="activation",
        choices=("softmax", "sigmoid", "logits"),
        help="for a PyTorch checkpoint: the activation after the classifier",
    )
    parser.add_argument("--prefix", help="for a PyTorch checkpoint: the key prefix of one model among several")
    parser.add_argument(
        "--stem_strides",
        type=int,
        nargs=2,
        metavar=("CONVOLUTION", "POOLING"),
        help="for a PyTorch checkpoint: the stem's strides; a pooling stride of 1 means no pooling",
    )


def get_net_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments for Net that the loading flags specify, without defaults."""
    settings = get_state_arguments(options) | {"weights": options.weights}
    return {name: value for name, value in settings.items() if value or name == "phase"} | get_model_arguments(options)


def get_model_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments that the flags of `add_model_flags` specify, without defaults."""
    shapes = dict(options.input)
    if "" in shapes and len(options.input) > 1:
        raise CaffeLabError("With several --input, name each blob, as in --input data=1,3,32,32.")
    values = (options.activation, options.prefix, options.stem_strides, options.architecture)
    settings = {"inputs": shapes.get("", shapes) or None} | dict(zip(_CHECKPOINT_SETTINGS, values))
    return {name: value for name, value in settings.items() if value is not None}


def is_zoo_model(model: str) -> bool:
    """Return whether `model` is a zoo name or a checkpoint. Faster R-CNN's prototxts also end in .pt."""
    is_timm_model = is_timm_name(model) and not Path(model).exists() and not get_suffix_format(model)
    return model in zoo.names() or is_timm_model or (is_checkpoint(model) and is_binary_file(model))


def get_model_stem(model: str) -> str:
    """Return the start of the name of a file that is derived from `model`."""
    return Path(model).stem if Path(model).exists() else Path(model).name


def load_any_model(model: str, settings: dict[str, Any], needs_shapes: bool = True, allows_partial: bool = True) -> Net:
    """Return the net for a command's MODEL. For the other arguments, see `load_net` and `load_onnx_model`."""
    if is_zoo_model(model):
        return zoo.load(model, **settings)
    require_no_checkpoint_settings(model, settings)
    if is_onnx_model(model):
        return load_onnx_model(model, settings, allows_partial)[0]
    return load_net(model, settings, needs_shapes)[0]


def require_no_checkpoint_settings(path: str, settings: dict[str, Any]) -> None:
    if names := [name for name in _CHECKPOINT_SETTINGS if name in settings]:
        file_type = "an ONNX file" if is_onnx_model(path) else "a prototxt"
        raise CaffeLabError(f"--{names[0]} applies only to PyTorch checkpoints, and {path} is {file_type}.")


def load_net(path: str, settings: dict[str, Any], needs_shapes: bool = True) -> tuple[Net, dict[str, Any]]:
    """Return the net, and the arguments that loaded it. Invalid layers are reported on standard error."""
    load_plugins()
    net_parameter = read_definition(path).net
    sources = [spec for spec in net_parameter.layer if not spec.bottom]
    settings, net = {"phase": _select_phase(sources, net_parameter.state, settings)} | settings, None
    if "inputs" not in settings and any(map(is_data_layer, sources)):
        with suppress(Exception):  # A Python data layer can raise any exception.
            net = Net(path, **settings, partial=True)
        if net is None or any(is_data_layer(node.spec) for node in net.graph.invalid_nodes):
            settings["inputs"], net = {}, None
    try:
        net = net or Net(path, **settings, partial=True)
    except UnknownShapeError as error:
        if needs_shapes:
            raise
        print(error, file=sys.stderr)
        del settings["inputs"]
        net = Net(error.unshaped_definition, **settings, partial=True)
    for node in net.graph.invalid_nodes:
        print(f"{node.source_location}: {node.error_message.partition(' Known types')[0]}", file=sys.stderr)
    return net, settings | ({"partial": True} if net.graph.invalid_nodes else {})


def _select_phase(sources: list[Message], net_state: Message, settings: dict[str, Any]) -> int:
    """Return TEST, unless only TRAIN includes one of the layers in `sources`."""
    level, stages = settings.get("level", net_state.level), [*net_state.stage, *settings.get("stages", ())]
    for phase in (TEST, TRAIN):
        state = new_message("NetState", phase=phase, level=level, stage=stages)
        if any((spec.include and spec.exclude) or is_included(spec, state) for spec in sources):
            return phase
    return TEST


def _parse_named_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\d+([,x×]\d+)*", sizes := re.sub(r"[\s()\[\]]", "", sizes)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,32,32 or data=1,3,32,32")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))
