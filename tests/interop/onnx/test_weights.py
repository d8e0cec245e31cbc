"""Which initializers become shared parameters."""

import numpy as np
import onnx
import pytest

import caffelab as caffe
from tests.support.onnx_models import IMAGE, parse_model

BODY = """a = Conv(x, $v[4,4,1,1], $zeros[4]) b = Conv(a, $w[4,4,1,1], $zeros[4])
    y = BatchNormalization(b, $ones[4], $zeros[4], $zeros[4], $ones[4])"""


def load_with_merged_initializers(node_names, is_uniform=True):
    model = parse_model(IMAGE, BODY)
    for initializer in model.graph.initializer:
        if is_uniform and initializer.name in ("zeros", "ones"):
            values = np.full(4, initializer.name == "ones", np.float32)
            initializer.CopyFrom(onnx.numpy_helper.from_array(values, initializer.name))
    for node, name in zip(model.graph.node, node_names):
        node.name = f"/{name}/{node.op_type}"
    return caffe.load_model(model, engine="plain")


def list_changed_parameters(net, layer, index):
    blobs = {(name, i): blob for name, group in net.params.items() for i, blob in enumerate(group)}
    previous = {key: blob.data.copy() for key, blob in blobs.items()}
    net.params[layer][index].data[...] += 1
    return [key for key, blob in blobs.items() if not np.array_equal(blob.data, previous[key])]


@pytest.mark.parametrize("parameter", [("first", 1), ("second", 1), *(("norm", index) for index in range(4))])
def test_initializers_that_an_exporter_merged_are_separate_parameters(parameter):
    net = load_with_merged_initializers(["first", "second", "norm"])
    assert list_changed_parameters(net, *parameter) == [parameter]


def test_a_module_that_runs_twice_shares_its_zero_bias():
    net = load_with_merged_initializers(["first", "first", "norm"])
    first, second, _ = net.params
    assert list_changed_parameters(net, first, 1) == [(first, 1), (second, 1)]


def test_learned_values_stay_shared_between_modules():
    net = load_with_merged_initializers(["first", "second", "norm"], is_uniform=False)
    assert ("second", 1) in list_changed_parameters(net, "first", 1)
