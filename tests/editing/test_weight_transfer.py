"""What happens to the weights when an edit changes their shapes or channels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.edited_nets import DENSE_BLOCK, LSTM_NET, build_and_run_net, capture_net_state, define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer


def test_a_larger_kernel_keeps_the_output_and_a_smaller_one_is_cropped():
    net = build_and_run_net(DENSE_BLOCK)
    weights, y = net.params["b"][0].data.copy(), net.blobs["y"].data.copy()
    result = net.edit("b", kernel_size=5, pad=2)
    assert_array_equal(net.params["b"][0].data, np.pad(weights, [(0, 0), (0, 0), (1, 1), (1, 1)]))
    assert_close(net.blobs["y"].data, y, 1e-5)
    assert "b weights 2×7×3×3 → 2×7×5×5: 126 kept, 224 zeros added" in repr(result)
    assert result.recomputed == ["b", "cat2", "bn", "scale", "relu", "c", "pool", "fc"]
    assert net.edit("b", kernel_size=1, keep_size=True).code == "net.edit('b', kernel_size=1, pad=0)"
    assert_array_equal(net.params["b"][0].data, weights[:, :, 1:2, 1:2])


def test_weights_follow_their_channels_through_concats():
    net = build_and_run_net(DENSE_BLOCK)
    old = {name: [blob.data.copy() for blob in blobs] for name, blobs in net.params.items()}
    result = net.edit("a", num_output=6)
    kept = [0, 1, 2, 3, 4, 5, 6, 9, 10]
    assert_array_equal(net.params["a"][0].data[:4], old["a"][0])
    assert_array_equal(net.params["c"][0].data[:, kept], old["c"][0])
    assert_array_equal(net.params["scale"][1].data[kept], old["scale"][1])
    assert (net.params["c"][0].data[:, 7:9] == 7).all()
    assert_close(net.peek("bn")[:, 7:9], net.blobs["a"].data[:, 4:], 1e-4)
    assert {(c.kept, c.filled) for c in result.parameters if c.layer == "c"} == {(324, 72)}
    net.edit("a", num_output=2)
    assert_array_equal(net.params["c"][0].data, old["c"][0][:, [0, 1, 2, 3, 4, 7, 8]])


def test_groups_keep_the_kernels_that_they_still_have():
    net = build_and_run_net(define_inputs(x=(1, 4, 5, 5)) + define_convolution("a", "x"))
    weights = net.params["a"][0].data.copy()
    net.edit("a", group=2)
    assert_array_equal(net.params["a"][0].data, np.concatenate([weights[:2, :2], weights[2:, 2:]]))
    net.edit("a", group=None)
    weights[:2, 2:] = weights[2:, :2] = 7
    assert_array_equal(net.params["a"][0].data, weights)
    net.edit("a", type="Deconvolution")
    assert_array_equal(net.params["a"][0].data, weights.swapaxes(0, 1))


def test_an_inner_product_becomes_a_convolution_with_the_same_output():
    net = build_and_run_net(DENSE_BLOCK)
    y = net.blobs["y"].data.copy()
    net.edit("fc", type="Convolution", kernel_size=3)
    assert_close(net.blobs["y"].data, y[:, :, None, None], 1e-5)


def test_each_gate_of_an_lstm_keeps_its_weights():
    net = build_and_run_net(LSTM_NET)
    net.forward(cont=[[0, 0], [1, 1], [1, 1], [1, 1]])
    h = net.blobs["h"].data.copy()
    net.edit("lstm", num_output=5)  # The new units have weights of zero, and so add nothing.
    assert_close(net.blobs["h"].data[..., :3], h, 1e-6)
    net.edit("lstm", num_output=3)
    assert_close(net.blobs["h"].data, h, 1e-6)


def test_a_bn_layers_parameters_follow_their_channels():
    text = (
        define_inputs(x=(1, 3, 4, 4))
        + define_convolution("a", "x")
        + define_layer("cat", "Concat", "a x", "cat")
        + define_layer("bn", "BN", "cat", "y")
    )
    net = build_and_run_net(text)
    slopes = net.params["bn"][0].data.ravel().copy()
    net.edit("a", num_output=2)
    assert_array_equal(net.params["bn"][0].data.ravel(), slopes[[0, 1, 4, 5, 6]])


@pytest.mark.parametrize("transpose", ["false", "true"])
def test_new_rows_have_the_standard_deviation_of_the_whole_layers_filler(transpose):
    settings = f'num_output: 4 transpose: {transpose} weight_filler {{ type: "msra" }}'
    text = "input: 'x' input_shape { dim: 1 dim: 200 }"
    net = caffe.Net.from_text(
        text + define_layer("fc", "InnerProduct", "x", "fc", f"inner_product_param {{ {settings} }}")
    )
    net.params["fc"][0].data[...] = 5
    net.edit("fc", num_output=44)
    weights = net.params["fc"][0].data.T if transpose == "true" else net.params["fc"][0].data
    assert (weights[:4] == 5).all()
    assert weights[4:].std() == pytest.approx((2 / (44 if transpose == "true" else 200)) ** 0.5, rel=0.05)


def test_inactive_layers_keep_their_weights():
    net = build_and_run_net(DENSE_BLOCK + define_convolution("head", "c", extra="include { phase: TEST }"))
    before = capture_net_state(net)
    net.edit(phase=caffe.TRAIN)
    net.bypass("c")
    assert "head" not in net.params and "c" not in net.params
    net.bypass("c", False)
    net.edit(phase="TEST")
    assert capture_net_state(net)[0]["c", 0] == before[0]["c", 0]
    assert capture_net_state(net)[0]["head", 0] == before[0]["head", 0]


def test_shared_weights_change_together():
    share = 'param { name: "w" }'
    net = build_and_run_net(
        define_inputs(x=(1, 4, 6, 6))
        + define_convolution("a", "x", extra=share)
        + define_convolution("b", "a", extra=share)
    )
    y = net.blobs["b"].data.copy()
    with pytest.raises(caffe.CaffeLabError, match="change all its layers together"):
        net.edit("b", kernel_size=5)
    with net.edits():
        for name in "ab":
            net.edit(name, kernel_size=5, keep_size=True)
    assert_close(net.blobs["b"].data, y)
    net.remove("a")
    net.undo()
    net.params["a"][0].data[...] = 0
    assert not net.params["b"][0].data.any()


def test_shared_weights_that_remain_in_use_are_not_reported_as_dropped():
    share = 'param { name: "w" }'
    net = build_and_run_net(
        define_inputs(x=(1, 4, 6, 6))
        + define_convolution("a", "x", extra=share)
        + define_convolution("b", "a", extra=share)
    )
    assert list(map(str, net.remove("a").parameters)) == ["a bias 4: 4 dropped"]
