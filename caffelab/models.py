"""load_model: opening a model of any supported format as a Net."""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import zoo
from .analysis.features.targets import count_classes
from .errors import CaffeLabError, sort_by_similarity
from .formats.files import FilePath
from .formats.preprocessing import Preprocessing
from .formats.suffixes import get_suffix_format
from .interop.examples import Example, Placeholder, parse_example, resolve_leaf
from .interop.loading import create_net, is_onnx_model, is_torch_model, open_source
from .interop.source import ModelSource
from .net.net import Net

DEFAULT_IMAGE_SHAPE = (1, 3, 224, 224)

_ROUTES = "a torch.nn.Module, an ExportedProgram, an ONNX file or ModelProto, a prototxt, or a name from the zoo"
_EXPORT_ADVICE = "Export the model to ONNX, and pass the .onnx file."
# By the format that a file's suffix stands for.
_FILE_ADVICE = {
    "caffemodel": "It holds only weights: pass the prototxt, and this file as weights=.",
    "HDF5": f"For Caffe's weights, pass the prototxt, and this file as weights=. For Keras: {_EXPORT_ADVICE}",
    "TensorFlow": _EXPORT_ADVICE,
    "Core ML": _EXPORT_ADVICE,
    "image": "Pass the model first, and the image as example_input, with preprocessing=.",
}


def load_model(
    source: Any,
    example_input: Any = None,
    *,
    labels: Iterable[str] | FilePath | None = None,
    preprocessing: Preprocessing | str | None = None,
    opaque: Any = (),
    partial: bool = False,
    **options: Any,
) -> Net:
    """Return `source` as a Net whose inputs hold `example_input`. An import is verified against its source.

    Args:
        source: A torch.nn.Module, an ExportedProgram, an ONNX file or ModelProto, a prototxt, or a name from the zoo.
        example_input: An array, a tensor, a shape, or a tuple or dictionary of them; with `preprocessing`, also an
            image. It is needed only if `source` does not give its inputs' full shapes.
        labels: A name for each class: a list, a file with one on each line, or "imagenet".
        preprocessing: How an image becomes the input: a Preprocessing, or a preset's name.
        opaque: The submodules to keep whole, each as one layer that PyTorch runs.
        partial: Whether to keep and mark unsupported layers. Passes then run up to them.
        options: Those of Net, such as `phase`, `dtype`, `engine` and `device`.
    """
    if not isinstance(preprocessing, Preprocessing | None):
        preprocessing = Preprocessing.preset(preprocessing)
    is_imported = is_torch_model(source) or is_onnx_model(source)
    if not is_imported:
        _check_native_source(source, opaque)
    is_zoo_source = not is_imported and _is_zoo_source(source)
    image = example_input if is_image(example_input, preprocessing is not None or is_zoo_source) else None
    example_input = example_input if image is None else None
    if is_imported:
        _check_options(options)
        model = open_source(source, opaque, partial)
        if image is not None:
            example_input = _choose_image_shape(model)
        net = create_net(model, example_input, partial=partial, **options)
    else:
        if is_zoo_source:
            options |= {"partial": True} if partial else {}
            net, labels = zoo.load(source, labels=labels, preprocessing=preprocessing, **options), None
        else:
            _check_options(options)
            net = Net(source, partial=partial, **options)
        if example := parse_example(example_input):
            write_example(net, example)
    net.preprocessing = preprocessing or net.preprocessing
    if labels is not None:
        net.labels = zoo.resolve_labels(labels, count_classes(net))
    if image is not None:
        net.set_picture(image)
    return net


def _check_options(options: Iterable[str]) -> None:
    parameters = [*inspect.signature(Net).parameters.values(), *inspect.signature(load_model).parameters.values()]
    known = {parameter.name: None for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    if unknown := [option for option in options if option not in known]:
        names = ", ".join(sort_by_similarity(unknown[0], known))
        raise CaffeLabError(f"load_model has no option {unknown[0]!r}. It takes {names}.")


def _check_native_source(source: object, opaque: object) -> None:
    """Raise CaffeLabError, with the route to take, unless `source` is for Net or for the zoo."""
    if isinstance(source, str | os.PathLike):
        if advice := _FILE_ADVICE.get(get_suffix_format(source) or ""):
            raise CaffeLabError(f"load_model cannot open {os.fspath(source)!r:.300} as a model. {advice}")
        if os.fspath(source).endswith(".pt2"):
            raise CaffeLabError("A .pt2 file can run code. If you trust it, pass torch.export.load(path).")
    elif not hasattr(source, "to_proto") and type(source).__name__ != "NetParameter":
        raise CaffeLabError(f"load_model takes {_ROUTES}, not {type(source).__name__}.{_advise_on_object(source)}")
    if opaque:
        raise CaffeLabError("opaque= applies to PyTorch modules, and this source is not one.")


def _advise_on_object(source: object) -> str:
    if isinstance(source, Net):
        return " It is open already."
    if isinstance(source, Mapping):
        return " A state_dict holds only weights: call load_state_dict on the model, and pass the model."
    if isinstance(source, bytes | bytearray):
        return " For the content of an ONNX file, pass onnx.load_from_string(content)."
    if hasattr(source, "model_proto"):
        return " For the result of torch.onnx.export, pass its model_proto."
    if isinstance(source, type):
        return " This is a class: create the model first."
    if callable(source):
        return " If it creates the model, call it first. If it computes on tensors, wrap it in a torch.nn.Module."
    return ""


def _is_zoo_source(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    is_prototxt = get_suffix_format(source) == "prototxt" or (os.path.isfile(source) and source not in zoo.names())
    return zoo.is_checkpoint(source) or not is_prototxt


def is_image(value: object, has_preprocessing: bool) -> bool:
    """Return whether `value` is a path, a PIL image or, with preprocessing, an array of H×W or H×W×C bytes."""
    if isinstance(value, np.ndarray):
        return has_preprocessing and value.dtype == np.uint8 and (value.ndim == 2 or value.shape[2:] in ((3,), (4,)))
    return has_preprocessing and (isinstance(value, str | os.PathLike) or hasattr(value, "getpixel"))


def _choose_image_shape(model: ModelSource) -> tuple[int, ...] | None:
    """Return the input shape for an image, or None if the model declares its own."""
    try:
        model.bind_example(None)
    except CaffeLabError:
        return DEFAULT_IMAGE_SHAPE
    return None


def write_example(net: Net, example: Example) -> None:
    """Reshape the inputs of `net` to those of `example`, and fill them."""
    leaves = dict(zip(net.inputs, example.args)) | example.kwargs
    if len(example.args) > len(net.inputs) or not leaves.keys() <= set(net.inputs):
        given = list(example.kwargs) or f"{len(example.args)} values"
        raise CaffeLabError(f"The net's inputs are {net.inputs}, but example_input has {given}.")
    for name, leaf in leaves.items():
        if not isinstance(leaf, np.ndarray | Placeholder):
            raise CaffeLabError(f"The example for {name!r} must be an array, a tensor or a shape, not {leaf!r:.60}.")
        net.blobs[name].reshape(*leaf.shape)
        net.blobs[name].data[...] = resolve_leaf(leaf, net.blobs[name].data.dtype)
    net.reshape()
