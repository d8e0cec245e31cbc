"""The results that are cached for a layer object must follow everything else that they depend on."""

import gc
import weakref

import pytest

import caffelab as caffe
from caffelab.analysis.features.alignment import map_grid
from caffelab.errors import CaffeLabError
from caffelab.graph.layer_cache import LayerCache
from tests.support.edited_nets import build_and_run_net, define_convolution
from tests.support.nets import define_inputs, define_layer

TWO_CONVOLUTIONS = define_inputs(x=(1, 3, 8, 8)) + define_convolution("a", "x") + define_convolution("b", "a")


def test_shapes_follow_the_bottoms_of_a_layer_that_is_kept():
    net = build_and_run_net(TWO_CONVOLUTIONS)
    for size in (5, 8, 5):
        net.blobs["x"].reshape(1, 3, size, size)
        assert net.forward()["b"].shape == (1, 4, size, size)


def test_cached_shapes_do_not_hide_weights_that_no_longer_fit():
    net = build_and_run_net(TWO_CONVOLUTIONS)
    net.edit("a", num_output=6)
    net.undo()
    net.edit("x", shape=(1, 5, 8, 8))
    net.undo()
    net.blobs["x"].reshape(1, 5, 8, 8)
    with pytest.raises(CaffeLabError, match="needs weights"):
        net.forward()


def test_a_grid_follows_an_earlier_layer_that_changes_no_shape():
    net = build_and_run_net(TWO_CONVOLUTIONS)
    net.edit("a", stride=2)
    first, shape = map_grid(net, "b").first, net.blobs["b"].shape
    net.edit("a", kernel_size=2, pad=0)
    assert net.blobs["b"].shape == shape
    assert (first, map_grid(net, "b").first) == ((0, 0), (0.5, 0.5))


def test_only_built_in_layers_with_bottoms_are_cached(register):
    class UncachedCopy(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data

    register("UncachedCopy", UncachedCopy)
    net, cache = build_and_run_net(TWO_CONVOLUTIONS + define_layer("c", "UncachedCopy", "b", "c")), LayerCache()
    first, second = ([cache.get_or_compute(node.layer, "key", object) for node in net.graph.nodes] for _ in range(2))
    assert [node.name for node, old, new in zip(net.graph.nodes, first, second) if old is new] == ["a", "b"]


def test_the_caches_keep_no_layer_alive():
    net = build_and_run_net(TWO_CONVOLUTIONS)
    layer = weakref.ref(net.graph.get_node("b").layer)
    del net
    gc.collect()
    assert layer() is None
