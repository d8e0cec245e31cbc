"""Receptive fields, and the alignment of maps with the input image."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.analysis.features import alignment, attribution, maps, receptive_fields
from tests.support.feature_nets import define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


def build_spatial_net(seed):
    """Strides, dilations, groups, branches and pooling, with nothing that can block a gradient."""
    random = np.random.default_rng(seed)
    text, top = define_inputs(x=(1, 2, *random.integers(20, 30, 2))), "x"
    for name in "abcde"[: random.integers(1, 6)]:
        (kh, kw), (stride, dilation, group), pad = (
            random.integers(1, 4, 2),
            random.integers(1, 3, 3),
            random.integers(2),
        )
        window = f"kernel_h: {kh + pad} kernel_w: {kw + pad} stride: {stride} pad: {pad}"
        filters = f"num_output: 4 {window} dilation: {dilation} group: {group}"
        branch = define_convolution(
            f"{name}1", top, f"num_output: 2 kernel_size: 3 pad: {dilation} dilation: {dilation}"
        )
        added = [
            define_convolution(name, top, filters),
            define_convolution(name, top, filters, "Deconvolution"),
            define_layer(name, "Pooling", top, name, f"pooling_param {{ pool: AVE {window} }}"),
            branch + define_layer(name, "Concat", f"{top} {name}1", name),
            branch
            + define_layer(f"{name}2", "Slice", f"{name}1", f"{name}3 {name}4")
            + define_layer(name, "Concat", f"{name}4 {top} {name}3", name),
            define_layer(name, "LRN", top, name, "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
            define_layer(f"{name}1", "ELU", top, f"{name}1") + define_layer(name, "Eltwise", f"{top} {name}1", name),
        ][random.integers(7)]
        try:
            caffe.Net.from_text(text + added)
        except caffe.CaffeLabError:  # The maps have got too small for it.
            continue
        text, top = text + added, name
    return randomize_net(caffe.Net.from_text(text, dtype=np.float64), seed)


@given(st.integers(0, 10**6))
def test_receptive_field_is_the_support_of_the_gradient(seed):
    net, random = build_spatial_net(seed), np.random.default_rng(seed)
    name, last = net.outputs[0], len(net.layers) - 1
    shape = net.forward()[name].shape
    channel, *index = map(int, random.integers(shape[1:]))
    for selected in (channel, None):
        seeds = np.zeros(shape)
        seeds[0, slice(None) if selected is None else selected, index[0], index[1]] = 1
        support = net.backward(**{name: seeds * random.uniform(1, 2, shape)})["x"][0].any(axis=0)
        assert_array_equal(receptive_fields.receptive_field(net, last, tuple(index), selected), support)


def test_densenet_fields_grow_with_the_depth_of_the_channel(densenet):
    sides = [
        receptive_fields.receptive_field(densenet, "concat_2_2", (20, 20), c).any(axis=0).sum() for c in (0, 64, 96)
    ]
    assert sides == [11, 19, 27]
    assert receptive_fields.receptive_field(densenet, "fc6", (0, 0)).all()


@given(st.integers(0, 10**6))
def test_element_is_centered_on_its_receptive_field(seed):
    net = build_spatial_net(seed)
    if "Deconvolution" not in (view.type for view in net.layers):
        grid = alignment.map_grid(net, -1)
        index = (grid.size[0] // 2, grid.size[1] // 2)
        net.blobs["x"].reshape(1, 2, 400, 400)  # far from every edge
        top, left, bottom, right = receptive_fields.get_bounding_box(
            mask := receptive_fields.receptive_field(net, -1, tuple(n + 9 for n in index))
        )
        if top and left and bottom < len(mask) > right:
            assert grid.get_center(index[0] + 9, index[1] + 9) == ((top + bottom - 1) / 2, (left + right - 1) / 2)


def test_resampled_map_peaks_at_the_input_impulse():
    text = define_inputs(x=(1, 1, 40, 50)) + define_convolution("a", "x", "num_output: 1 kernel_size: 11 stride: 2")
    net = caffe.Net.from_text(
        text + define_convolution("b", "a", "num_output: 1 kernel_size: 3 stride: 2 pad: 1", "Deconvolution")
    )
    net.params["a"][0].data[0, 0, 5, 5] = net.params["b"][0].data[0, 0, 1, 1] = net.blobs["x"].data[0, 0, 13, 31] = 1
    for name, area in (("a", 4), ("b", 1)):
        resampled = alignment.over_picture(net, name, maps.feature_maps(net, name)[0])
        assert (resampled.shape, resampled[13, 31], resampled.sum()) == ((40, 50), 1, area)


def test_custom_layer_is_analyzed_without_being_modified(register):
    class Mirror(caffe.Layer):
        calls = 0

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            self.calls += 1
            top[0].data[...] = bottom[0].data[..., ::-1]

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff[..., ::-1]

    register("Mirror", Mirror)
    net = randomize_net(
        caffe.Net.from_text(define_inputs(x=(2, 1, 3, 4)) + define_layer("mirror", "Mirror", "x", "y")), 0
    )
    assert np.argwhere(receptive_fields.receptive_field(net, "mirror", (1, 0))).tolist() == [[1, 3]]
    attributions = attribution.integrated_gradients(net, ("mirror", 0, (1, 0)), steps=3, sample=1)
    assert_close(attributions[0], net.blobs["x"].data[1, 0] * (np.arange(12).reshape(3, 4) == 7))
    assert net.layers[1].calls == 0


def test_a_repeated_field_follows_the_element_the_settings_and_the_input_size():
    text = define_inputs(x=(1, 1, 7, 7)) + define_layer(
        "pool", "Pooling", "x", "pool", "pooling_param { kernel_size: 3 pad: 1 }"
    )
    net = caffe.Net.from_text(text)
    for _ in range(3):
        field = receptive_fields.receptive_field(net, "pool", (3, 3))
        assert field.sum() == 9
        field[...] = False
    assert receptive_fields.receptive_field(net, "pool", (0, 0)).sum() == 4
    net.edit("pool", kernel_size=5, pad=2)
    assert receptive_fields.receptive_field(net, "pool", (0, 0)).sum() == 9
    net.blobs["x"].reshape(1, 1, 9, 9)
    assert receptive_fields.receptive_field(net, "pool", (0, 0)).shape == (9, 9)


def test_a_field_that_needs_a_backward_follows_the_parameters(register):
    class Gate(caffe.Layer):
        def setup(self, bottom, top):
            self.blobs.add_blob(1)

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data * self.blobs[0].data

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff * self.blobs[0].data

    register("Gate", Gate)
    net = caffe.Net.from_text(define_inputs(x=(1, 1, 3, 3)) + define_layer("gate", "Gate", "x", "gate"))
    for factor in (1, 0):
        net.params["gate"][0].data[...] = factor
        net.forward()
        assert receptive_fields.receptive_field(net, "gate", (1, 1)).sum() == factor
