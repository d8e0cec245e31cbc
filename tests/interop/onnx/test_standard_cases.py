"""The ONNX package's own node tests, for each operator that has a converter."""

import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import caffelab as caffe
from caffelab.interop.onnx.converters.registry import CONVERTERS
from caffelab.interop.onnx.importer import OnnxSource
from caffelab.interop.onnx.unsupported import UnsupportedOperatorsError

# The operators for which some case must be rejected: for a training mode, a narrow dtype or a rare attribute.
PARTLY_SUPPORTED = {"BatchNormalization", "Dropout", "MaxUnpool", "Scan", "ScatterElements", "ScatterND"}


def is_plain_array(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1


def run_case(case, runtime_input_count):
    """Compare the outputs of `case`, with its inputs from index `runtime_input_count` on as initializers."""
    model, (arrays, outputs) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    inputs = {value.name: np.asarray(array) for value, array in zip(model.graph.input, arrays)}
    for name in list(inputs)[runtime_input_count:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
    actual = caffe.load_model(model, inputs or None, engine="plain").forward()
    for value, expected in zip(model.graph.output, outputs):
        assert (actual[value.name].shape, actual[value.name].dtype) == (expected.shape, expected.dtype), case.name
        tolerances = {"rtol": 4e-3, "atol": 4e-3} if expected.dtype == np.float16 else {"rtol": 1e-3, "atol": 1e-5}
        np.testing.assert_allclose(actual[value.name], expected, err_msg=case.name, **tolerances)


def test_each_case_is_correct_or_is_rejected(monkeypatch):
    monkeypatch.setattr(OnnxSource, "run_reference", lambda *arguments: None)  # The cases have their own outputs.
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    counts, rejected = Counter(), set()
    for case in cases:
        (operator, *others), (arrays, outputs) = (node.op_type for node in case.model.graph.node), case.data_sets[0]
        is_old = any(not entry.domain and entry.version < 7 for entry in case.model.opset_import)
        has_tensors = all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        if others or is_old or not has_tensors:
            continue
        if operator not in CONVERTERS or not all(map(is_plain_array, (*arrays, *outputs))):
            continue
        for runtime_input_count in (len(arrays), 1, 0):  # An input that is a layer's setting must be constant.
            try:
                run_case(case, runtime_input_count)
            except UnsupportedOperatorsError:
                continue
            counts[min(runtime_input_count, 1)] += 1
            break
        else:
            rejected.add(operator)
    assert rejected == PARTLY_SUPPORTED
    assert counts[1] > 1000
