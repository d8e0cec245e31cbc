"""Checking an exported file: against ONNX's specification, and in ONNX Runtime against the layers' reference code."""

import warnings
from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

from ....arrays import Array
from ....errors import CaffeLabError, CaffeLabWarning
from ....graph.node import Value
from ....graph.shape_inference import infer_top_shapes
from ....runtime.layer_calls import run_forward
from ....runtime.patches import apply_patches
from .conversion import ConvertedGraph, Subnet

_TOLERANCE = 1e-3  # relative to an output's largest magnitude
# Rounding can break a tie in a maximum or a comparison in another way, which changes a few elements by much.
_MAX_OUTLIER_FRACTION, _MAX_OUTLIER_NORM = 0.01, 0.02
_ADVICE = "No file was changed. To write the model unchecked, pass verify=False."


def check_model_file(path: Path) -> None:
    """Raise CaffeLabError if the model at `path` violates the specification."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise CaffeLabError(f"the model would not be valid ONNX: {str(error).strip()} No file was changed.") from None


def verify_outputs(path: Path, subnet: Subnet, converted: ConvertedGraph, inputs: Mapping[Value, Array]) -> None:
    """Raise CaffeLabError unless ONNX Runtime reproduces `subnet` on `inputs`. Without it, do nothing."""
    if not find_spec("onnxruntime"):
        return
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernelError

    inputs = {value: _choose_test_input(array) for value, array in inputs.items()}
    expected_outputs = _run_reference(subnet, inputs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        outputs = session.run(None, {name: inputs[value] for name, value in converted.inputs.items()})
    except MissingKernelError as error:
        message = f"The model is valid ONNX, but ONNX Runtime cannot run it, so it was not verified: {error}"
        warnings.warn(message, CaffeLabWarning, stacklevel=2)
        return
    except Exception as error:  # Its errors have no common base class.
        raise CaffeLabError(f"ONNX Runtime fails on the model: {error} {_ADVICE}") from None
    for (name, value), actual in zip(converted.outputs.items(), outputs):
        if difference := _describe_difference(np.asarray(actual), expected_outputs[value]):
            raise CaffeLabError(f"in ONNX Runtime, the output {name!r} {difference}. {_ADVICE}")


def _choose_test_input(array: Array) -> Array:
    """Return `array`, or if it is all zeros, random values in [0, 1). As labels or indices, those truncate to 0."""
    if array.dtype.kind != "f" or array.any():
        return np.array(array, order="C")
    return np.asarray(np.random.default_rng(0).random(array.shape), array.dtype)


def _run_reference(subnet: Subnet, inputs: Mapping[Value, Array]) -> dict[Value, Array]:
    """Return the outputs of a first pass, which has no recurrent state. The net is not changed."""
    values, use_counts = dict(inputs), Counter(bottom for node in subnet.nodes for bottom in node.bottoms)
    use_counts.update(subnet.outputs)
    for node in subnet.nodes:
        if not node.is_input:
            bottoms = [values[bottom] for bottom in node.bottoms]
            top_shapes = list(infer_top_shapes(node, [bottom.shape for bottom in bottoms]))
            values.update(
                zip(node.tops, run_forward(node, bottoms, subnet.params[node], top_shapes, subnet.graph.dtype).tops)
            )
        values.update(
            {
                top: apply_patches(values[top], subnet.pins[top])
                for top in node.tops
                if top in subnet.pins and top in values
            }
        )
        for bottom in node.bottoms:
            use_counts[bottom] -= 1
            if not use_counts[bottom]:
                del values[bottom]
    return values


def _describe_difference(actual: Array, expected: Array) -> str:
    """Return how `actual` differs from `expected`, or "" if only by rounding. Non-finite elements are skipped."""
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, and in the net {expected.shape}"
    is_finite = np.isfinite(expected)
    reference = expected[is_finite].astype(float)
    errors = np.nan_to_num(abs(actual[is_finite] - reference), nan=np.inf, posinf=np.inf)
    is_outlier = errors > _TOLERANCE * abs(reference).max(initial=1e-3)
    is_discrete = np.array_equal(reference, reference.round())
    is_small = is_discrete or np.linalg.norm(errors) <= _MAX_OUTLIER_NORM * np.linalg.norm(reference)
    if not is_outlier.any() or (is_outlier.mean() <= _MAX_OUTLIER_FRACTION and is_small):
        return ""
    return f"differs from the net's by up to {errors.max():.3g}, in {is_outlier.sum():,} of {expected.size:,} elements"
