import numpy as np
import pytest

import caffelab as caffe
from tests.support.onnx_models import IMAGE, parse_model

BODY = 'a = Conv(x, $"{}"[4,4,1,1]) b = Relu(a) c = Conv(b, $"{}"[4,4,1,1]) d = Add(c, x) y = Tanh(d)'


def load_named(node_names, weight_names=("w1", "w2"), name_scopes=()):
    model = parse_model(IMAGE, BODY.format(*weight_names))
    for node, name in zip(model.graph.node, node_names):
        node.name = name
    for node, scopes in zip(model.graph.node, name_scopes):
        if scopes:
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    return caffe.load_model(model, engine="plain")


def list_names(net):
    return [(node.name, ".".join(node.scope)) for node in net.graph.nodes[1:5]]


def test_torchscript_names_give_module_paths():
    net = load_named(
        [f"/layer1/layer1.0/{name}" for name in ("conv1/Conv", "relu/Relu", "conv2/Conv", "Add")] + ["/Tanh"]
    )
    paths = ["layer1.0.conv1", "layer1.0.relu", "layer1.0.conv2"]
    assert list_names(net)[:3] == list(zip(paths, paths))
    assert net.graph.nodes[4].scope == ("layer1", "0")
    y = net.forward()["y"]
    np.testing.assert_allclose(np.tanh(net.peek("layer1")), y, atol=1e-6)


def test_dynamo_metadata_gives_module_paths_and_a_merged_batch_norm_names_its_convolution():
    scopes = [["", "block", "block.bn1", "_native_batch_norm_legit"], ["", "block", "block.act", "relu"]]
    scopes += [["", "block", "block.conv2", "conv2d"], ["", "block", "add"], ["", "tanh"]]
    net = load_named([f"node_{index}" for index in range(5)], ["block.conv1.weight", "block.conv2.weight"], scopes)
    assert [name for name, _ in list_names(net)[:3]] == ["block.conv1", "block.act", "block.conv2"]
    assert net.graph.get_node("block.bn1").name == "block.conv1"
    assert net.graph.get_node("block").index == 4


def test_slashes_give_scopes_and_keep_the_names():
    names = [f"StatefulPartitionedCall/model/{name}" for name in ("c1/Conv2D", "c1/Relu", "c2/Conv2D", "add/add")]
    assert list_names(load_named(names)) == list(zip(names, ["model.c1", "model.c1", "model.c2", "model.add"]))


def test_initializer_names_serve_where_node_names_are_generated():
    net = load_named(["Conv_0", "Relu_1", "Conv_2", "Add_3"], ["block.conv1.weight", "block.conv2.weight"])
    assert list_names(net)[:3] == [("block.conv1", "block.conv1"), ("Relu_1", "block"), ("block.conv2", "block.conv2")]
    with pytest.raises(caffe.CaffeLabError, match="block"):  # The file does not tell where it ends.
        net.peek("block")


def test_node_without_metadata_does_not_end_its_module():
    scopes = [
        ["", "block", "block.conv1", "conv2d"],
        None,
        ["", "block", "block.conv2", "conv2d"],
        ["", "block", "add"],
    ]
    assert load_named([], name_scopes=scopes).graph.get_node("block").type == "Eltwise"


def test_precomputed_constants_are_frozen_unless_they_are_a_layer_s_weights():
    net = caffe.load_model(
        parse_model(IMAGE, "a = MatMul(x, $val_1[5,2]) b = Mul(a, $val_2[6,2]) y = Add(b, $shift[6,2])")
    )
    rates = {entry.name: entry.lr_mult for node in net.graph.nodes for entry in node.spec.param}
    assert rates == {"val_1": 1, "shift": 1}


@pytest.mark.parametrize("node_names", [[], ["same"] * 5, ["x", "y", "w1", "a", "a"]])
def test_missing_or_clashing_names_become_unique(node_names):
    net = load_named(node_names)
    assert len({node.name for node in net.graph.nodes}) == 6
    assert (net.inputs, net.outputs) == (["x"], ["y"])
