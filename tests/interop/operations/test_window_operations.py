"""Window and indexing operations against PyTorch, and the layers that they choose."""

from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from caffelab.backends.device import CPU  # noqa: E402
from caffelab.compiler.lowering.rule import select_rule  # noqa: E402
from caffelab.interop.operations import convolution, indexing, pooling, resampling  # noqa: E402
from tests.support.nets import assert_close  # noqa: E402
from tests.support.window_operations import CASE_GENERATORS, OperationCase, draw_array  # noqa: E402

CASE_COUNT = 25


@pytest.mark.parametrize("draw_case", CASE_GENERATORS)
def test_values_and_gradients_match_pytorch(draw_case):
    for seed in range(CASE_COUNT):
        case = draw_case(random := np.random.default_rng(seed))
        net, context = case.build_net(), (seed, case.operation)
        tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.inputs + case.weights]
        expected, outputs = case.reference(*tensors), net.forward()
        expected = expected if isinstance(expected, tuple) else (expected,)
        for actual, tensor in zip(outputs.values(), expected, strict=True):
            assert actual.dtype == tensor.detach().numpy().dtype
            assert_close(actual, tensor.detach().numpy(), 2e-5, context)
        top_diff = draw_array(random, *outputs["y0"].shape)
        net.backward(y0=top_diff)
        expected[0].backward(torch.from_numpy(top_diff))
        blobs = [*map(net.blobs.get, net.inputs), *(blob for blobs in net.params.values() for blob in blobs)]
        for blob, tensor in zip(blobs, tensors):
            if tensor.requires_grad:
                assert_close(blob.diff, tensor.grad.numpy(), 2e-5, context)


SAME = {"stride": 2, "auto_pad": "SAME_UPPER"}
WEIGHT = np.ones((4, 3, 3, 3), np.float32)


@pytest.mark.parametrize(
    "operation",
    [
        partial(convolution.convolve, weight=WEIGHT, **SAME),
        partial(convolution.convolve, weight=WEIGHT, pad=[0, 1], pad_end=[2, 0]),
        partial(convolution.convolve_transposed, weight=WEIGHT.swapaxes(0, 1), stride=2, output_padding=1),
        partial(pooling.max_pool, kernel=[3, 3], **SAME),
        partial(pooling.average_pool, kernel=[2, 3], stride=2, ceil_mode=True, count_include_pad=False),
        partial(pooling.adaptive_pool, size=[1, 1]),
    ],
)
def test_2d_windows_run_in_the_kernels(operation):
    net = OperationCase(operation, None, [np.ones((2, 3, 8, 8), np.float32)]).build_net()
    shapes = {value: net.blobs[value.name].shape for node in net.graph.nodes for value in node.tops}
    assert select_rule(net.graph.nodes[-1], shapes, CPU)


@pytest.mark.parametrize(
    ("operation", "expected_size"),
    [
        (partial(convolution.convolve, weight=WEIGHT, **SAME), (6, 7)),
        (partial(pooling.max_pool, kernel=[3, 3], **SAME), (6, 7)),
        (partial(pooling.adaptive_pool, size=[3, None]), (3, 14)),
        (partial(resampling.resize, scales=[1, 1, 2, 0.5]), (22, 7)),
        (partial(resampling.resize, sizes=[2, 3, 8, 5]), (8, 5)),
        (partial(indexing.slice_axes, slices={0: slice(0, 2), 2: slice(1, 2**63 - 1), 3: slice(0, -2)}), (10, 12)),
        (partial(indexing.expand, shape=[1, 2, 3, 8, 8]), (11, 14)),
    ],
)
def test_settings_follow_the_input_size(operation, expected_size):
    net = OperationCase(operation, None, [np.ones((2, 3, 8, 8), np.float32)]).build_net()
    net.source = None
    net.blobs["x0"].reshape(5, 3, 11, 14)
    shape = net.forward()["y0"].shape
    assert (shape[-4], shape[-2:]) == (5, expected_size)
