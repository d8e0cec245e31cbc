"""Parsing and validating the arguments of Net's constructor."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..errors import CaffeLabError
from ..formats.blobs import SavedLayer
from ..formats.files import FilePath
from ..formats.prototxt import Definition, create_definition, read_definition
from ..formats.schema import Message
from ..formats.suffixes import get_suffix_format
from ..formats.text import is_binary_file
from ..proto.caffe_pb2 import TEST, TRAIN

Engine = Literal["tuned", "plain"]
Weights = FilePath | list[SavedLayer]


class PycaffeArguments(NamedTuple):
    """The arguments that pycaffe accepts both by keyword and by position."""

    phase: int
    level: int
    stages: Sequence[str] | None
    weights: Weights | None


def merge_arguments(positional: tuple[object, ...], keywords: PycaffeArguments) -> PycaffeArguments:
    """Return `keywords`, overridden by `positional` in any of pycaffe's orders, after validating the result."""
    phase, level, stages, weights = keywords
    match tuple(int(value) if isinstance(value, np.integer) else value for value in positional):
        case ():
            pass
        case (int(phase),):
            pass
        case (str() | os.PathLike() as weights,):
            pass
        case (str() | os.PathLike() | None as weights, int(phase)):
            pass
        case (int(phase), int(level), *rest) if len(rest) <= 2:
            stages, weights = (*rest, *(stages, weights)[len(rest) :])  # type: ignore[assignment, misc]
        case _:
            raise CaffeLabError("Use Net(prototxt, phase, weights=caffemodel) or Net(prototxt, caffemodel, phase).")
    if phase not in (TRAIN, TEST):
        raise CaffeLabError(f"The phase must be caffe.TRAIN or caffe.TEST, not {phase!r}.")
    if not isinstance(level, int) or not all(isinstance(stage, str) for stage in stages or ()):
        raise CaffeLabError(f"level must be an integer and stages a list of names, not {level!r} and {stages!r}.")
    return PycaffeArguments(phase, level, stages, weights)


def check_engine(engine: Engine) -> None:
    if engine not in ("tuned", "plain"):
        raise CaffeLabError(f'The engine must be "tuned" or "plain", not {engine!r}.')


def parse_float_dtype(dtype: DTypeLike) -> np.dtype:
    with suppress(TypeError, ValueError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise CaffeLabError(f"dtype must be np.float32 or np.float64, not {dtype!r}.")


def load_definition(source: FilePath | Definition | Message) -> Definition:
    """Return the definition in `source`, which is a prototxt's path, a NetSpec or a NetParameter."""
    if description := _describe_foreign_model(source):
        raise CaffeLabError(f"Net opens Caffe's prototxts, and this is {description}")
    if hasattr(source, "to_proto") or hasattr(source, "DESCRIPTOR"):
        return create_definition(source.to_proto() if hasattr(source, "to_proto") else source)
    return source if isinstance(source, Definition) else read_definition(source)


def _describe_foreign_model(source: object) -> str:
    """Return what `source` is and how to open it, if it is a PyTorch or ONNX model, and otherwise ""."""
    if isinstance(source, str | os.PathLike):
        path, file_format = os.fspath(source), get_suffix_format(source)
        if file_format == "ONNX" or (path.startswith("timm/") and not file_format and not os.path.exists(path)):
            return f"{'an ONNX file' if file_format else 'a model of timm'}. Use caffe.load_model({path!r})."
        if file_format in ("PyTorch", "safetensors") and is_binary_file(source):  # Some prototxts end in .pt.
            return (
                f'a PyTorch file. For a checkpoint, use caffe.zoo.load({path!r}, architecture="resnet50") or the like.'
            )
        return ""
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    if "torch" in packages:
        return "a PyTorch object. For a module, use caffe.load_model(module, example_input)."
    return "an ONNX model. Use caffe.load_model(model)." if "onnx" in packages else ""
