"""Copies between the kernels' channels-last tensors and the contiguous arrays that users read."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.backends.cpu.layout_conversion import copy_into
from tests.support.kernel_cases import FUSED_LAYERS, LARGE_NET
from tests.support.nets import define_inputs, define_layer, randomize_net


@given(st.tuples(st.integers(1, 3), st.integers(1, 450), st.integers(1, 25), st.integers(1, 25)), st.integers(0, 9))
def test_copy_into_transposes_both_ways_and_leaves_the_padding_unchanged(shape, padding):
    values = np.random.default_rng(0).random(shape, np.float32)
    memory = np.full((shape[0], *shape[2:], shape[1] + padding), -1, np.float32)
    channels_last, round_trip = memory[..., : shape[1]].transpose(0, 3, 1, 2), np.empty_like(values)
    copy_into(channels_last, values)
    copy_into(round_trip, channels_last)
    assert np.array_equal(channels_last, values)
    assert np.array_equal(round_trip, values)
    assert (memory[..., shape[1] :] == -1).all()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_copy_into_equals_numpy_for_any_strides_and_alignment(is_streamed):
    rng = np.random.default_rng(0)
    shapes = [(3, 7000), (2, 50, 401), (3, 33, 15, 13), (2, 3, 5, 31, 37), (40, 1, 1000), (600, 2, 3, 9)]
    for shape in shapes * 8:
        margins = rng.integers(2, size=len(shape)) * rng.integers(3)
        memory = rng.standard_normal(np.add(shape, margins)).astype(np.float32)
        values = memory[tuple(map(slice, shape))].transpose(rng.permutation(len(shape)))
        values = values[::-1] if rng.integers(8) == 0 else values
        start = int(rng.integers(1, 17))
        buffer = np.full(values.size + 32, -1, np.float32)
        copy_into(out := buffer[start : start + values.size].reshape(values.shape), values, is_streamed)
        assert np.array_equal(out, values), (values.shape, values.strides)
        assert (np.delete(buffer, np.s_[start : start + values.size]) == -1).all()


@pytest.mark.parametrize("row_count", [2, 3, 4, 5])
def test_interleaving_a_few_rows_writes_only_the_target(row_count):
    rng = np.random.default_rng(row_count)
    for matrix_count, columns in [(1, 2049), (1, 4101), (3, 2055), (40, 58), (300, 16), (300, 17), (700, 7)]:
        values = rng.random((matrix_count, row_count, columns + 3), np.float32)[..., :columns].transpose(0, 2, 1)
        memory = np.full((matrix_count, columns + 1, row_count), -1, np.float32)
        copy_into(memory[:, :columns], values)
        assert np.array_equal(memory[:, :columns], values)
        assert (memory[:, columns] == -1).all()


@given(shape=st.tuples(st.integers(1, 3), st.sampled_from([2, 16, 67, 256]), st.integers(1, 30), st.integers(1, 30)))
def test_blob_data_is_contiguous_and_equals_the_kernel_results(shape):
    text = (
        define_inputs(x=shape)
        + FUSED_LAYERS
        + define_layer("pool", "Pooling", "h", "y", "pooling_param { kernel_size: 1 }")
    )
    net = randomize_net(caffe.Net.from_text(text + define_layer("concat", "Concat", "y x", "z")), 0)
    net.forward()
    assert all(blob.data.flags.c_contiguous for blob in net.blobs.values())
    for values in (net.blobs["h"].data, net.blobs["y"].data, net.blobs["z"].data[:, : shape[1]]):
        np.testing.assert_array_equal(values, net.peek("pool"))
    np.testing.assert_array_equal(net.peek("relu"), net.peek("scale").clip(0))


def test_host_mirrors_are_freed_by_later_passes():
    net = randomize_net(caffe.Net.from_text(LARGE_NET, device="cpu"), 0)
    for _ in range(3):
        net.forward()
    tracemalloc.start()
    size = sum(blob.data.nbytes for blob in net.blobs.values())
    held_view = net.blobs["c"].data[0, 1:]
    net.forward(x=0)
    assert net.blobs["y"].data.base is not held_view.base
    np.testing.assert_array_equal(held_view, net.peek("conv")[0, 1:])
    del held_view
    for _ in range(3):
        net.forward()
    traced_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert traced_bytes < net.blobs["x"].count * 4 + size / 10
