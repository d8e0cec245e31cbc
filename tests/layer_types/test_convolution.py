"""Convolution's variants, and the im2col transform that they use."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import caffelab as caffe
from tests.support.layer_cases import Case, run_forward_backward
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


@given(st.tuples(*[st.integers(1, 3)] * 6), st.tuples(*[st.integers(0, 1)] * 2), st.sampled_from([1, 3, 6]))
def test_tiled_deconvolution_matches_pytorch(sizes, pad, groups):
    torch, size, stride = pytest.importorskip("torch"), sizes[:2], sizes[4:]
    kernel = [sizes[2] * stride[0], sizes[3] * stride[1]]
    assume(all((n - 1) * s + k > 2 * p for n, k, s, p in zip(size, kernel, stride, pad)))
    fields = f"num_output: 6 group: {groups} kernel_size: {list(kernel)} stride: {list(stride)} pad: {list(pad)}"
    net, seeds, blobs = run_forward_backward(
        Case("Deconvolution", f"convolution_param {{ {fields} }}", [(2, 6, *size)]).build_net()
    )
    tensors = [torch.tensor(blob.data, dtype=torch.float64, requires_grad=True) for blob in blobs]
    y = torch.nn.functional.conv_transpose2d(*tensors, stride, pad, 0, groups)
    y.backward(torch.tensor(seeds["y"]))
    assert_close(net.blobs["y"].data, y.detach().numpy(), 1e-5)
    for blob, tensor in zip(blobs, tensors):
        assert_close(blob.diff, tensor.grad.numpy(), 1e-5)


@given(st.lists(st.tuples(*[st.integers(1, n) for n in (6, 3, 3, 3, 2)]), min_size=1, max_size=3), st.integers(1, 3))
def test_col2im_is_the_adjoint_of_im2col(axes, channels):
    size, kernel, stride, pad, dilation = zip(*axes)
    pad = tuple(p - 1 for p in pad)
    assume(all(n + 2 * p >= d * (k - 1) + 1 for n, k, p, d in zip(size, kernel, pad, dilation)))
    random = np.random.default_rng(0)
    x = random.standard_normal((2, channels, *size))
    columns = caffe.im2col(x, kernel, stride, pad, dilation)
    other = random.standard_normal(columns.shape)
    folded = caffe.col2im(other, x.shape, kernel, stride, pad, dilation)
    assert (columns * other).sum() == pytest.approx((x * folded).sum())


@given(size=st.tuples(st.integers(3, 9), st.integers(3, 9)), pad=st.integers(0, 3), group=st.integers(1, 3))
def test_winograd_equals_im2col(size, pad, group):
    settings = f"convolution_param {{ num_output: {2 * group} kernel_size: 3 pad: {pad} group: {group} }}"
    net = randomize_net(
        caffe.Net.from_text(
            define_inputs(x=(2, 3 * group, *size)) + define_layer("c", "Convolution", "x", "y", settings),
            dtype=np.float64,
        ),
        0,
    )
    before = net.forward()["y"]
    assert net.use("winograd") == ["c"]
    assert_close(net.blobs["y"].data, before, 1e-12)
