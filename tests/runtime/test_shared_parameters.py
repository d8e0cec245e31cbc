"""Writes through the mirrors of parameters that nets share."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

TEXT = define_inputs(x=(2, 2)) + define_layer("ip", "InnerProduct", "x", "y", "inner_product_param { num_output: 2 }")


def create_nets(count):
    return [caffe.Net.from_text(TEXT) for _ in range(count)]


def get_array(net, index=0):
    return net.params["ip"][index].data


def assert_nets_use(nets, weights, bias=0):
    for net in nets:
        assert_array_equal(net.forward(x=np.eye(2))["y"], np.transpose(weights) + bias)


@pytest.mark.parametrize("held_before_sharing", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_writes_to_different_rows_both_apply(order, held_before_sharing):
    nets = create_nets(2)
    earlier_arrays = [get_array(net) for net in nets if held_before_sharing]
    nets[1].share_with(nets[0])
    arrays = earlier_arrays or [get_array(net) for net in nets]
    arrays[0][0], arrays[1][1] = 1, 2
    assert_nets_use(nets[::order], [[1, 1], [2, 2]])
    assert_array_equal(arrays, [[[1, 1], [2, 2]]] * 2)


@pytest.mark.parametrize("order", [1, -1])
def test_writes_to_different_parameters_reach_both_nets(order):
    nets = create_nets(2)[::order]
    weights, bias = get_array(nets[0]), get_array(nets[1], 1)
    nets[::order][1].share_with(nets[::order][0])
    weights[...], bias[...] = 1, 10
    assert_nets_use(nets, np.ones((2, 2)), 10)


def test_a_held_array_outlives_the_net_that_first_returned_it():
    first, second = create_nets(2)
    second.share_with(first)
    array = (get_array(first), get_array(second))[1]
    del first
    gc.collect()
    second.forward()
    array[...] = 3
    assert_nets_use([second], np.full((2, 2), 3))


def test_an_array_that_nobody_holds_is_freed():
    """Otherwise every later pass would compare it."""
    first, second = create_nets(2)
    second.share_with(first)
    arrays = get_array(first), get_array(second)
    del arrays
    first.forward()
    assert len(first.runtime._store.mirrors) == len(second.runtime._store.mirrors) == 0


def test_an_edit_that_reshapes_one_net_leaves_the_array_of_the_other_synchronised():
    first, second = create_nets(2)
    second.share_with(first)
    arrays = get_array(first), get_array(second)
    first.edit("ip", num_output=3)
    arrays[1][...] = 3
    assert_nets_use([second], np.full((2, 2), 3))
    assert not get_array(first).any()


operations = st.sampled_from(["hold", "release", "assign", "increment", "forward", "set_weights"])


@given(st.lists(st.tuples(operations, st.integers(0, 2), st.integers(0, 1), st.integers(0, 3)), max_size=20))
def test_shared_parameters_behave_as_one_array(steps):
    nets, expected = create_nets(3), np.zeros((2, 2))
    nets[1].share_with(nets[0])
    nets[2].share_with(nets[1])
    arrays = {index: get_array(net) for index, net in enumerate(nets)}
    for operation, index, row, value in steps:
        if operation == "release":
            arrays.pop(index, None)
        elif operation == "forward":
            assert_nets_use([nets[index]], expected)
        elif operation == "set_weights":
            nets[index].set_weights("ip", value, at=row)
            expected[row] = value
        elif operation == "hold" or index not in arrays:
            arrays[index] = get_array(nets[index])
        else:
            for array in (arrays[index], expected):
                array[row] = value + array[row] * (operation == "increment")
        for array in arrays.values():
            assert_array_equal(array, expected)
    assert_nets_use(nets, expected)
