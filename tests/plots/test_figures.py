"""Publication figures."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import assert_close


@pytest.fixture
def net():
    net = caffe.zoo.load("densenet_bc", depth=16, growth=4, size=16, preprocessing="-1 to 1")
    net.labels = [f"<b>{number}$" for number in range(10)]
    return net


def get_drawn_arrays(figure):
    return [np.asarray(axes.images[-1].get_array()) for axes in figure.axes if axes.images]


def test_a_row_for_each_size_has_the_channels_of_most_contrast(net):
    image, *plotted = get_drawn_arrays(caffe.plot_layers(net, count=2))
    assert_array_equal(image, caffe.input_picture(net))
    expected_maps = []
    for layer in ("relu2_blk", "relu3_blk", "relu4_blk"):
        maps = caffe.feature_maps(net, layer)
        inner = maps[:, 1:-1, 1:-1] if maps.shape[1] > 4 else maps
        expected_maps += list(maps[np.argsort([-abs(one - one.mean()).mean() for one in inner])[:2]])
    assert len(plotted) == len(expected_maps)
    for actual, expected in zip(plotted, expected_maps):
        assert_close(actual, expected)


def test_channels_can_be_chosen_and_a_block_named(net):
    figure = caffe.plot_layers(net, {"conv2": [9, 3]}, scale="layer", overlay=True)
    maps = caffe.feature_maps(net, "concat_2_2")[[9, 3]]
    assert_close(np.stack(get_drawn_arrays(figure)[1:]), maps)
    assert {axes.images[-1].get_clim()[1] for axes in figure.axes[1:3]} == {
        float(abs(np.stack(get_drawn_arrays(figure)[1:])).max())
    }


def test_all_of_a_layers_maps_are_drawn(net):
    maps = caffe.feature_maps(net, "conv1")
    for array in (maps, maps[None]):
        axes = caffe.plot_maps(array, columns=8).axes[0]
        assert set(axes.images[0].get_array().compressed()) == set(maps.ravel().tolist())
        assert [text.get_text() for text in axes.texts] == list(map(str, range(len(maps))))


def test_panels_go_into_one_figure(net):
    figure = Figure()
    axes = figure.subplots(1, 6)
    cam = caffe.grad_cam(net)
    figures = [
        caffe.plot_picture(net, ax=axes[0]),
        caffe.plot_overlay(net, cam, smooth=True, ax=axes[1]),
        caffe.plot_maps(cam, ax=axes[2]),
        caffe.plot_filters(net, "conv1", ax=axes[3]),
        caffe.plot_reuse(caffe.feature_reuse(net)[0], ax=axes[4]),
        caffe.plot_ablation(net, caffe.switch_off(net, "conv1", [0]), ax=axes[5]),
    ]
    assert set(figures) == {figure}
    assert all(one.has_data() for one in axes)
    assert_close(get_drawn_arrays(figure)[1], caffe.over_picture(net, "relu4_blk", cam, smooth=True))


def test_smoothing_is_bilinear_between_element_centers(net):
    grid = caffe.map_grid(net, "relu4_blk")
    rows, columns = (first + step * np.arange(size) for first, step, size in zip(grid.first, grid.step, grid.size))
    y, x = np.arange(16.0).clip(*rows[[0, -1]]), np.arange(16.0).clip(*columns[[0, -1]])
    assert_close(caffe.over_picture(net, "relu4_blk", np.outer(rows + 1, columns), True), np.outer(y + 1, x))


def test_a_pdf_has_no_type_3_font(net):
    caffe.plot_filters(net, "conv1").savefig(file := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in file.getvalue()
    assert b"/Type3" not in file.getvalue()


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda net: caffe.plot_maps(net, "conv1"), "plot_layers takes a net"),
        (lambda net: caffe.grad_cam(net, "<b>3$"), "Write target="),
        (lambda net: caffe.plot_layers(net, {"conv1": [99]}), "8 channels"),
        (lambda net: caffe.plot_layers(net, []), "from 1 to 400 maps"),
        (lambda net: caffe.plot_layers(net, "conv9"), "no layer 'conv9'"),
        (lambda net: caffe.plot_picture(net, ax=Figure().subplots(2)), "one matplotlib Axes"),
    ],
)
def test_invalid_arguments_are_explained(net, call, advice):
    with pytest.raises(caffe.CaffeLabError, match=advice):
        call(net)


def test_a_narrow_figure_gives_its_width_to_the_maps(net):
    figure = caffe.plot_layers(net, ["relu2_blk"], count=4, width=3.3, titles=["early"], numbered=False)
    maps = [axes for axes in figure.axes if axes.images][1:]
    assert sum(axes.get_position().width for axes in maps) > 0.75
    assert [text.get_text() for axes in maps for text in axes.texts] == ["early"]
