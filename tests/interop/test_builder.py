"""NetBuilder: constant folding, names, shared parameters and outputs."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.prototxt import Definition
from caffelab.interop import builder as builder_module
from caffelab.interop.assembly import assemble_net, remove_dead_layers
from caffelab.interop.builder import NetBuilder
from caffelab.interop.operands import Tensor, Weight
from caffelab.interop.operations.attention import attend
from caffelab.interop.operations.matrices import apply_linear
from caffelab.interop.operations.pointwise import apply_binary, apply_unary
from caffelab.interop.operations.shaping import concat, split
from tests.support.built_models import draw_array


def build_net(builder):
    remove_dead_layers(builder)
    definition, weights, _ = assemble_net(builder)
    return caffe.Net(Definition(definition, "model"), weights=weights or None, engine="plain")


def test_constants_fold_up_to_a_size_limit(monkeypatch):
    builder = NetBuilder()
    np.testing.assert_array_equal(concat(builder, [np.arange(2), np.arange(3)], 0), [0, 1, 0, 1, 2], strict=True)
    assert not builder.layers
    monkeypatch.setattr(builder_module, "MAX_FOLDED_ELEMENTS", 4)
    assert isinstance(concat(builder, [np.arange(2), np.arange(3)], 0), Tensor)


def test_names_follow_the_modules():
    builder = NetBuilder()
    x = builder.add_input("x", draw_array(2, 4))
    for _ in range(2):
        with builder.enter_scope("block.relu"):
            builder.mark_module_output("block.relu", x := apply_unary(builder, "relu", x))
    with builder.enter_scope("block"):
        apply_unary(builder, "sin", x)  # dead
        x = apply_unary(builder, "tanh", apply_unary(builder, "tanh", x))
        first, second = split(builder, x, [1, 3], 1)
    builder.mark_module_output("block", second)
    builder.add_output("", first)
    net = build_net(builder)
    expected = ["x", "block.relu", "block.relu_1", "block.tanh", "block.tanh_1", "block.split", "block.identity"]
    assert [node.name for node in net.graph.nodes] == expected
    assert net.outputs == ["block.split"]
    net.forward(x=1)
    assert net.peek("block").shape == (2, 3)


def test_an_output_may_be_an_input_a_constant_or_a_repeat():
    builder = NetBuilder()
    x = builder.add_input("x", draw_array(2))
    y = apply_binary(builder, "mul", x, 2)
    for name, operand in {"copy": x, "indices": np.arange(3), "y": y, "mul": y, "x": x}.items():
        builder.add_output(name, operand)
    outputs = {name: array.tolist() for name, array in build_net(builder).forward(x=[1, 2]).items()}
    assert outputs == {"copy": [1, 2], "indices": [0, 1, 2], "y": [2, 4], "mul": [2, 4], "x": [1, 2]}


def test_tied_weights_are_shared_and_frozen_ones_do_not_learn():
    builder = NetBuilder()
    weight, bias = Weight("a.weight", draw_array(3, 3)), Weight("a.bias", draw_array(3), trainable=False)
    x = builder.add_input("x", draw_array(2, 3))
    builder.add_output("y", apply_linear(builder, apply_linear(builder, x, weight, bias), weight))
    _, first, second = build_net(builder).graph.nodes
    assert first.slots[0] == second.slots[0]
    assert [entry.lr_mult for entry in first.spec.param] == [1, 0]


def test_a_weight_of_the_wrong_shape_is_an_error():
    builder = NetBuilder()
    with pytest.raises(caffe.CaffeLabError, match="needs weights of 3×4, but got 3×5"):
        apply_linear(builder, builder.add_input("x", draw_array(2, 4)), Weight("w", draw_array(3, 5)))


MASK_WITH_EMPTY_ROW = np.tri(5, 7, -1, dtype=bool)


@pytest.mark.parametrize("is_mask_input", [False, True])
@pytest.mark.parametrize(
    ("mask", "key_head_count", "options"),
    [
        (None, 4, {"is_causal": True}),
        (None, 2, {"scale": 0.3}),
        (draw_array(4, 5, 7), 1, {}),
        (MASK_WITH_EMPTY_ROW, 4, {}),
        (np.where(MASK_WITH_EMPTY_ROW, 0, -np.inf).astype(np.float32), 2, {}),
    ],
)
def test_attention_equals_pytorch(mask, key_head_count, options, is_mask_input):
    torch = pytest.importorskip("torch")
    arrays = {"q": draw_array(2, 4, 5, 3), "k": draw_array(2, key_head_count, 7, 3)}
    arrays |= {"v": draw_array(2, key_head_count, 7, 6)} | ({"mask": mask} if mask is not None else {})
    tensors = [torch.tensor(array, requires_grad=name != "mask") for name, array in arrays.items()]
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, **options, enable_gqa=True)
    expected.sum().backward()
    builder = NetBuilder()
    inputs = {name: array for name, array in arrays.items() if name != "mask" or is_mask_input}
    operands = arrays | {name: builder.add_input(name, array) for name, array in inputs.items()}
    builder.add_output("y", attend(builder, *operands.values(), **options)[0])
    net = build_net(builder)
    np.testing.assert_allclose(net.forward(**inputs)["y"], expected.detach(), atol=1e-5)
    gradients = net.backward(y=1)
    for name, tensor in zip("qkv", tensors):
        np.testing.assert_allclose(gradients[name], tensor.grad, atol=1e-5)
