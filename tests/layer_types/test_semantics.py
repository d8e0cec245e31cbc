"""Every tool uses the channels, coordinates and traits that a user's layer declares through the public contract."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffelab as caffe
from caffelab import coord_map
from caffelab import layers as L
from tests.support.custom_layers import Square
from tests.support.nets import define_inputs, define_layer, randomize_net

STRIDE = 3


def subsample(x, start):
    """Every third row and column from `start` on, with the channels reversed. No default describes this."""
    return x[:, ::-1, start::STRIDE, start::STRIDE]


class SubsampleParam:
    start: int = 0


# Neither class has a backward, so no result below can come from probing its gradient.
class ArraySubsample(caffe.ArrayLayer):
    Param = SubsampleParam

    def top_shapes(self, bottoms):
        return [subsample(np.empty(bottoms[0]), self.param.start).shape]

    def forward(self, run):
        return [subsample(run.bottoms[0], self.param.start)]

    def map_channels(self, bottoms, tops):
        return [caffe.ChannelMap(range(bottoms[0][1])[::-1])]

    def map_coordinates(self, bottoms):
        return [caffe.CoordinateMap(scale=STRIDE, offset=self.param.start, radius=0.5)]


class PycaffeSubsample(caffe.Layer):
    Param = SubsampleParam

    def setup(self, bottom, top):
        self.start = self.param.start

    def reshape(self, bottom, top):
        top[0].reshape(*subsample(bottom[0].data, self.start).shape)

    def forward(self, bottom, top):
        top[0].data[...] = subsample(bottom[0].data, self.start)

    def map_channels(self, bottoms, tops):
        return [caffe.ChannelMap(range(bottoms[0][1])[::-1])]

    def map_coordinates(self, bottoms):
        return [caffe.CoordinateMap(scale=STRIDE, offset=self.start, radius=0.5)]


def format_convolution(name, bottom, channel_count, kernel_size):
    settings = f"num_output: {channel_count} kernel_size: {kernel_size} pad: {kernel_size // 2}"
    return define_layer(name, "Convolution", bottom, name, f"convolution_param {{ {settings} }}")


@pytest.fixture(params=[ArraySubsample, PycaffeSubsample], ids=lambda cls: cls.__name__)
def net(request, register):
    """Two branches, with 3×3 and 1×1 kernels, are concatenated, subsampled from position 2, and convolved."""
    register("Subsample", request.param)
    text = (
        define_inputs(data=(1, 3, 12, 15))
        + format_convolution("wide", "data", 2, 3)
        + format_convolution("narrow", "data", 3, 1)
        + define_layer("concat", "Concat", "wide narrow", "concat")
        + define_layer("resize", "Subsample", "concat", "resize", "subsample_param { start: 2 }")
        + format_convolution("head", "resize", 4, 1)
    )
    return randomize_net(caffe.Net.from_text(text), 0)


def test_overlay_centers_each_element_on_the_pixel_that_it_samples(net):
    grid = caffe.map_grid(net, "head")
    assert (grid.first, grid.step, grid.size) == ((2, 2), (3, 3), (4, 5))
    feature_map = np.arange(20.0).reshape(4, 5)
    rows, columns = (np.round((np.arange(n) - 2) / 3).astype(int).clip(0) for n in (12, 15))
    assert_array_equal(caffe.over_picture(net, "head", feature_map), feature_map[np.ix_(rows, columns)])


@pytest.mark.parametrize(("name", "channel", "pixel_count"), [("resize", 0, 1), ("resize", 4, 9), ("head", 1, 9)])
def test_receptive_field_is_the_pixels_that_change_the_element(net, name, channel, pixel_count):
    image, expected = net.blobs["data"].data.copy(), np.zeros((12, 15), bool)
    original = net.forward([name])[name][0, channel, 1, 2]
    for row, column in np.ndindex(expected.shape):
        perturbed = image.copy()
        perturbed[0, :, row, column] += 1
        expected[row, column] = net.forward([name], data=perturbed)[name][0, channel, 1, 2] != original
    assert expected.sum() == pixel_count
    assert_array_equal(caffe.receptive_field(net, name, (1, 2), channel), expected)


def test_channel_origins_follow_the_declared_order(net):
    expected = [("narrow", 2), ("narrow", 1), ("narrow", 0), ("wide", 1), ("wide", 0)]
    assert caffe.channel_origins(net, "resize") == expected


def test_weights_stay_with_their_channels_through_an_edit(net):
    weights = net.params["head"][0].data.copy()
    net.edit("narrow", num_output=2)  # It loses its last channel, which is the first that the head reads.
    assert_array_equal(net.params["head"][0].data, weights[:, 1:])


def test_coord_map_composes_the_declared_map(net):
    data = L.Input()
    resized = L.Subsample(L.Convolution(data, num_output=2, kernel_size=3), start=2)
    axis, scale, shift = coord_map.coord_map_from_to(resized, data)
    assert axis == 1
    assert_allclose([scale, shift], [[3], [3]])  # The unpadded kernel adds 1 to `start`.


def test_coord_map_rejects_a_map_that_depends_on_the_input_size():
    data = L.Input()
    for top in (L.Pooling(data, global_pooling=True), L.Interp(data, height=9, width=9)):
        with pytest.raises(coord_map.UndefinedMapException, match=top.fn.type_name):
            coord_map.coord_map(top.fn)


def test_coord_map_takes_any_number_of_spatial_axes():
    data = L.Input()
    top = L.Convolution(data, kernel_size=[3, 3, 3], pad=[0, 1, 2], dilation=2)
    assert_allclose(coord_map.coord_map_from_to(data, top)[1:], [[1, 1, 1], [-2, -1, 0]])
    assert_allclose(coord_map.conv_params(top.fn)[1:], [[1, 1, 1], [5, 5, 5], [0, 1, 2]])


def test_elementwise_trait_alone_gives_origins_and_receptive_fields(register):
    class Sign(caffe.Layer):
        is_elementwise = True

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = np.sign(bottom[0].data)

    register("Sign", Sign)
    text = (
        define_inputs(data=(1, 3, 5, 5))
        + format_convolution("conv", "data", 2, 3)
        + define_layer("sign", "Sign", "conv", "sign")
    )
    net = caffe.Net.from_text(text)
    assert caffe.channel_origins(net, "sign") == [("conv", 0), ("conv", 1)]
    assert_array_equal(caffe.receptive_field(net, "sign", (2, 2)), np.pad(np.ones((3, 3), bool), 1))


def test_class_registered_under_a_built_in_name_keeps_its_meaning_but_not_its_implementation_traits(register):
    register("Sigmoid", Square)
    register("MyReLU", type("MyReLU", (caffe.layer_types.registry.get_layer_class("ReLU"),), {}))
    net = caffe.Net.from_text(
        define_inputs(x=(1, 1, 3, 3)) + define_layer("a", "Sigmoid", "x", "a") + define_layer("b", "MyReLU", "a", "b")
    )
    sigmoid, relu = (node.layer for node in net.graph.nodes[1:])
    assert (sigmoid.score_normalization, sigmoid.is_elementwise) == ("sigmoid", False)
    assert (relu.is_elementwise, relu.is_rectifier) == (False, False)
