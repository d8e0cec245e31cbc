"""Scopes, module results and declared outputs follow edits."""

import numpy as np
import pytest

import caffelab as caffe

LINEAR = 'type: "InnerProduct" inner_product_param { num_output: 3 weight_filler { type: "xavier" } }'
NET = f"""
output: "logits" output: "features"
layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: 2 dim: 3 }} }} }}
layer {{ name: "stem" {LINEAR} bottom: "x" top: "stem" scope: "stem" }}
layer {{ name: "block.fc" {LINEAR} bottom: "stem" top: "block.fc" scope: "block.fc"
         param {{ name: "block.fc.weight" }} }}
layer {{ name: "block.add" type: "Eltwise" bottom: "block.fc" bottom: "stem" top: "block.add" scope: "block" }}
layer {{ name: "block.act" type: "TanH" bottom: "block.add" top: "features" scope: "block.act" output_of: "block" }}
layer {{ name: "head" {LINEAR} bottom: "features" top: "logits" scope: "head" }}
layer {{ name: "unused" type: "Sigmoid" bottom: "stem" top: "unused" }}
"""


@pytest.fixture
def net():
    net = caffe.Net.from_text(NET)
    net.forward(x=np.random.default_rng(0).standard_normal((2, 3)))
    text, outputs = net.to_text(), net.forward()
    yield net
    while net.history:
        net.undo()
    assert net.to_text() == text
    np.testing.assert_equal(net.forward(), outputs)


def test_a_layer_inserted_at_the_end_of_a_module_computes_its_result(net):
    net.insert("block.act", "AbsVal", name="abs")
    assert net.graph.get_node("block").name == "abs"
    assert net.graph.get_node("abs").scope == ("block",)
    assert net.outputs[1] == net.graph.get_node("abs").tops[0].name


def test_a_layer_inserted_after_a_module_is_outside_it(net):
    net.insert("block", "AbsVal", name="abs")
    assert net.graph.get_node("block").name == "block.act"
    assert net.graph.get_node("abs").scope == ()


def test_a_layer_inserted_after_a_function_call_shares_its_scope(net):
    net.insert("block.add", "AbsVal", name="abs")
    assert net.graph.get_node("abs").scope == ("block",)


def test_outputs_follow_new_and_renamed_tops(net):
    net.insert("head", "Softmax", name="prob")
    assert net.outputs == ["prob", "features"]
    net.edit("prob", top="probabilities")
    net.insert("stem", "Sigmoid", top="side")
    assert net.outputs == ["probabilities", "features", "side"]


def test_removing_a_result_makes_its_bottom_the_result(net):
    net.remove("block.act")
    assert net.graph.get_node("block").name == "block.add"
    assert net.outputs == ["logits", "block.add"]


def test_removing_a_module_removes_all_its_layers(net):
    net.remove("block")
    assert list(net.layer_dict) == ["x", "stem", "head", "unused"]
    assert net.outputs == ["logits", "stem"]


def test_bypassing_a_module_passes_its_input_and_is_saved(net, tmp_path):
    expected = net.forward()
    net.bypass("block")
    np.testing.assert_array_equal(net.peek("block"), net.peek("stem"))
    reopened = caffe.Net(*net.save_model(tmp_path / "net.prototxt"))
    reopened.insert("block.add", "Split")
    reopened.bypass("block", False)
    np.testing.assert_allclose(reopened.forward(x=net.blobs["x"].data)["logits"], expected["logits"], 1e-5)
    assert reopened.bottom_names["block.act"] == ["split"]


def test_value_edits_take_a_module_path(net):
    net.set_values("block", 0)
    assert not net.blobs["logits"].data.any()


@pytest.mark.parametrize("is_stepped", [False, True])
def test_an_output_with_a_consumer_adds_both_gradients(net, is_stepped):
    expected = 1 + np.ones((2, 3)) @ net.params["head"][0].data
    for seeds in ({"logits": 1, "features": 1}, {}, {}):
        net.forward()
        if is_stepped:
            for index in reversed(range(len(net.layers))):
                net.backward(start=index, end=index, **seeds)
                seeds = {}
        else:
            net.backward(**seeds)
        np.testing.assert_allclose(net.blobs["features"].diff, expected, 1e-5)
    net.edit("unused", type="TanH")
    np.testing.assert_allclose(net.blobs["features"].diff, expected, 1e-5)
