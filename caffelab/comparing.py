"""compare_models: opening two models on the same input, and finding where they differ."""

from numbers import Real
from typing import Any

import numpy as np

from .analysis.divergence.comparison import compare_nets
from .analysis.divergence.distances import list_arrangements
from .analysis.divergence.report import ModelComparison
from .analysis.features.targets import require_image_input
from .analysis.net_copies import copy_with_edits
from .arrays import Array
from .errors import CaffeLabError, prefix_errors
from .interop.examples import Example, create_example_array, parse_example
from .interop.loading import is_onnx_model, is_torch_model
from .models import is_image, load_model, write_example
from .net.net import Net


def compare_models(
    reference: Any, candidate: Any, example_input: Any = None, *, tolerance: float = 0.0, gradients: bool = True
) -> ModelComparison:
    """Run two models on one input, and find the layers of `candidate` that differ from `reference`.

    Args:
        reference: A net, or anything that `load_model` takes. It is not modified.
        candidate: The same, for the port or the export that should equal it.
        example_input: As for `load_model`. Each net prepares an image by its own preprocessing. By default, it is
            what the reference's inputs hold. Noise replaces a constant input, which would hide differences.
        tolerance: The relative error that one layer may make beyond rounding.
        gradients: Whether to compare the backward passes too.

    Returns:
        A report with `ok`, `first_divergence`, the `faults` with their causes, and the errors of the matched `layers`.
    """
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise CaffeLabError(f"tolerance must be a relative error in [0, 1), got {tolerance!r}.")
    if example_input is None and is_torch_model(reference) and not is_torch_model(candidate):
        with prefix_errors("the candidate"):  # A module declares no input shapes, so the other model gives them.
            candidate = _open_model(candidate)
        example_input = tuple(_read_inputs(candidate).values())
    is_image_example = is_image(example_input, has_preprocessing=not _is_byte_input(reference))
    with prefix_errors("the reference"):
        reference_net = _open_reference(reference, example_input, is_image_example)
        inputs = _read_inputs(reference_net)
    with prefix_errors("the candidate"):
        if is_torch_model(candidate) and example_input is not None and not is_image_example:
            candidate_net = load_model(candidate, example_input)
        else:
            candidate_net = _open_model(candidate, tuple(inputs.values()))
        _copy_inputs(inputs, candidate_net)
        if is_image_example and candidate_net.preprocessing:
            _write_image(candidate_net, example_input)
    return compare_nets(reference_net, candidate_net, float(tolerance), gradients)


def _is_byte_input(source: Any) -> bool:
    return isinstance(source, Net) and any(value.dtype == np.uint8 for value in source.graph.inputs)


def _open_model(source: Any, example_input: Any = None) -> Net:
    """Return a private net for `source`. Only an import reads `example_input`, for the shapes that it traces."""
    if isinstance(source, Net):
        return copy_with_edits(source)
    if is_onnx_model(source) and example_input is not None:
        try:
            return load_model(source, example_input)
        except CaffeLabError:
            return load_model(source)  # Its inputs may have another order or layout.
    return load_model(source, example_input if is_torch_model(source) else None)


def _open_reference(source: Any, example_input: Any, is_image_example: bool) -> Net:
    if is_image_example:
        net = _open_model(source)
        _write_image(net, example_input)
        return net
    net = copy_with_edits(source) if isinstance(source, Net) else load_model(source, example_input)
    if isinstance(source, Net) and (example := parse_example(example_input)):
        write_example(net, example)
    for seed, (name, array) in enumerate(_read_inputs(net).items()):
        is_label = array.ndim < 2 or array.dtype.kind != "f"
        if not is_label and array.size > 1 and array.min() == array.max() and (seed == 0 or array.ndim > 2):
            net.blobs[name].data[...] = create_example_array(array.shape, array.dtype, seed)
    return net


def _write_image(net: Net, image: Any) -> None:
    """Put `image` in every sample of the batch."""
    net.set_picture(image)
    batch = net.blobs[require_image_input(net).name].data
    batch[1:] = batch[0]


def _read_inputs(net: Net) -> dict[str, Array]:
    return {value.name: net.runtime.get_data(value) for value in net.runtime.read().graph.inputs}


def _copy_inputs(inputs: dict[str, Array], net: Net) -> None:
    """Write `inputs` to those of `net`, by name if the names agree and otherwise in order, in the net's axis order."""
    current = _read_inputs(net)
    if len(current) != len(inputs):
        raise CaffeLabError(f"its inputs are {list(current)}, but the reference's are {list(inputs)}.")
    arrays = inputs if current.keys() == inputs.keys() else dict(zip(current, inputs.values()))
    for name, array in arrays.items():
        shape = (*array.shape[:1], *current[name].shape[1:])
        arrangements = list(list_arrangements(array.shape, shape))
        permutations = [item for item in arrangements if item.axes and item.axes[0] == 0]
        arrays = arrays | {name: (permutations or arrangements)[0].apply(array) if arrangements else array}
    write_example(net, Example(kwargs=arrays))
