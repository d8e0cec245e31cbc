"""The view state of BlobView."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.plots.figures import plot_maps
from caffelab.plots.tiles import Tiles
from tests.support.nets import build_linear_net, define_inputs, define_layer, generate_random_prototxt, randomize_net

SHAPES = [
    (),
    (40,),
    (2, 3),
    (2, 3, 4),
    (2, 30, 1, 1),
    (5, 3, 3, 3),
    (5, 7, 3, 3),
    (5, 1, 1, 1),
    (5, 12),
    (2, 2, 3, 4, 5),
    (2, 3, 1, 1, 1),
    (1, 1, 1),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sample", [None, 1])
def test_any_rank_becomes_maps_in_its_own_order(shape, sample):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1.0
    tiles = Tiles.from_array(array, sample)
    assert_array_equal(tiles.maps[tiles.maps > 0], array.ravel()[tiles.offset :][: tiles.values.size])
    assert len({tiles.format_index(index) for index in range(len(tiles.maps))}) == len(tiles.maps)
    drawn = plot_maps(array, sample).axes[0].images[0].get_array().compressed()
    assert set(drawn) == set(tiles.values.ravel())


@pytest.mark.parametrize("value", [0, np.nan, np.inf, -3e38, 1e-45])
@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (2, 2, 3, 3)])
def test_extreme_values_are_displayed_and_unmodified(shape, value):
    net = caffe.Net.from_text(define_inputs(x=shape) + define_layer("act", "ReLU", "x", "x"))
    net.blobs["x"].data[...] = value
    lab = caffe.Lab(net)
    lab.stepper.run_to(0, backward=True)
    lab.stepper.select(0, diff=False)
    assert "<svg" in lab._repr_mimebundle_()[0]["image/svg+xml"]
    assert_array_equal(net.peek(0), np.full(shape, value, np.float32))
    assert ("missing" in lab.blobs.view_state) == (0 in shape)


def test_an_in_place_layer_shows_before_and_after():
    net = build_linear_net([[-1]], extra_layers=define_layer("relu", "ReLU", "y", "y"))
    net.forward(x=2)
    view_state = caffe.BlobView(net, "relu").view_state
    assert [box["stage"] for box in view_state["boxes"]] == ["before", "after"]
    assert [
        np.frombuffer(part["values"], "f4") for part in (view_state["detail"]["counterpart"], view_state["detail"])
    ] == [-2, 0]


@given(st.integers(0, 10**6), st.sampled_from(["bottom", "param", "top"]), st.booleans())
def test_the_footer_expression_evaluates_to_the_displayed_array(seed, role, diff):
    net = randomize_net(caffe.Net.from_text(generate_random_prototxt(seed)), seed)
    view = caffe.BlobView(net, colour=False)
    view.stepper.run_to(0, backward=True)
    view.stepper.select(seed % len(net.layers), role=role, diff=diff, sample=1, channel=seed % 7)
    array, detail = eval(view.view_state["code"]), view.view_state["detail"]
    shown = np.frombuffer(detail["values"], "f4")[: view.view_state["array"]["size"]]
    start = view.view_state["array"]["offset"] + detail["channels"][0] * np.prod(detail["full_shape"])
    assert_array_equal(shown, array.ravel()[start : start + shown.size])
    view.close()


def test_the_gallery_sends_only_what_is_in_view():
    view = caffe.BlobView(randomize_net(caffe.Net.from_text(define_inputs(x=(1, 1024, 7, 7))), 0))
    view.stepper.select(channel=900)
    assert 900 in view.gallery["channels"]
    assert len(view.gallery["channels"]) < 64


def test_views_of_named_layers_stay_on_them():
    net = caffe.zoo.load("filters")
    assert [view.view_state["layer"] for view in [caffe.BlobView(net, name) for name in ("conv1", "pool1")]] == [
        "conv1",
        "pool1",
    ]
