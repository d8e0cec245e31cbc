"""The child process in which ONNX Runtime runs a model for `reference.py`. It does not import caffelab.

Requests and responses are pickled. A `str` response is an error message.
"""

import os
import pickle
import sys
from importlib import import_module
from typing import Any

import numpy as np


def run_model(model: bytes, mappings: dict[str, Any], inputs: dict[str, Any]) -> Any:
    """Return the outputs of `model`. `mappings` has the arguments of numpy.memmap for its other inputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")
    inputs |= {name: np.require(np.memmap(*arguments), requirements=["A", "E"]) for name, arguments in mappings.items()}
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, inputs)


if __name__ == "__main__":
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever ONNX Runtime prints must not reach the responses.
    import_module("onnxruntime")  # before the first request, which arrives later
    while True:
        request = pickle.load(sys.stdin.buffer)
        try:
            response: object = run_model(*request)
        except Exception as error:
            response = str(error) or type(error).__name__
        pickle.dump(response, responses, pickle.HIGHEST_PROTOCOL)
        responses.flush()
