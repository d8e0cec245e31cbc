"""Running exported models in ONNX Runtime, and comparing them with their nets."""

import copy

import numpy as np
import onnxruntime

from tests.support.nets import assert_close


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def assert_export_matches(net, path, tolerance=2e-5, context="", **options):
    """Export `net`, and compare the outputs on its inputs and, if the batch is symbolic, on three times as many."""
    net.export_onnx(path, verify=False, **options)
    session = open_session(path)
    is_symbolic = [value.shape[:1] == ["batch"] for value in session.get_inputs()]
    for count in (1, 3) if any(is_symbolic) else (1,):
        reference, inputs = copy.copy(net), {}
        for value, has_batch in zip(session.get_inputs(), is_symbolic):
            array = np.array(net.blobs[value.name].data)
            inputs[value.name] = np.concatenate([array] * count) if has_batch else array
            reference.blobs[value.name].reshape(*inputs[value.name].shape)
            reference.blobs[value.name].data[...] = inputs[value.name]
        reference.forward()
        for value, actual in zip(session.get_outputs(), session.run(None, inputs)):
            expected = np.asarray(reference.blobs[value.name].data)
            assert actual.dtype == expected.dtype, (context, value.name)
            assert_close(actual.astype(float), expected.astype(float), tolerance, (context, value.name, count))
    return session
