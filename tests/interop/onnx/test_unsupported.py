import numpy as np
import pytest

import caffelab as caffe
from tests.support.onnx_models import TOKENS, parse_model

MODEL = (
    "(float[1,4,4] x) => (float[] y, float[] z)",
    """[first] a = Relu(x) [odd] b = local.Odd(a) [again] c = local.Odd(b) [late] d = MatMul(c, $w[7,2])
    s = Shape(d) e = Reshape(x, s) [det] f = Det(e) [elu] y = Elu<sharpness=2.0>(f) [branch] z = Sigmoid(a)""",
)


def test_one_error_lists_every_unsupported_operator_and_attribute():
    with pytest.raises(caffe.CaffeLabError, match="partial=True") as raised:
        caffe.load_model(parse_model(*MODEL))
    assert str(raised.value).splitlines()[1:-1] == [
        "  Det: 1 node, 'det'",
        "  Elu with the attribute `sharpness`: 1 node, 'elu'",
        "  local.Odd: 2 nodes, such as 'odd'",
    ]


def test_partial_net_runs_every_independent_branch_and_is_drawn():
    x = np.random.default_rng(0).standard_normal((1, 4, 4), np.float32)
    net = caffe.load_model(parse_model(*MODEL), x, partial=True)
    with pytest.raises(caffe.CaffeLabError, match="layer 'odd'"):
        net.forward()
    np.testing.assert_allclose(net.blobs["z"].data, 1 / (1 + np.exp(-np.maximum(x, 0))), rtol=1e-5)
    assert "local.Odd" in net._repr_svg_()


def test_layers_after_an_unsupported_node_keep_their_types():
    net = caffe.load_model(parse_model(TOKENS, "a = local.Odd(x) b = MatMul(a, $w[8,2]) y = Relu(b)"), partial=True)
    assert [node.type for node in net.graph.nodes] == ["Input", "local.Odd", "InnerProduct", "ReLU"]


def test_setting_that_depends_on_an_input_is_unsupported():
    model = parse_model("(float[6] x, int64[2] s) => (float[] y)", "y = Reshape(x, s)")
    with pytest.raises(caffe.CaffeLabError, match="Reshape with `shape` computed from the model's inputs: 1 node"):
        caffe.load_model(model)


def test_unsupported_nodes_that_no_output_needs_are_ignored():
    assert caffe.load_model(parse_model(TOKENS, "a = local.Odd(x) y = Relu(x)")).outputs == ["y"]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Relu(x)", 6, "opset 6.*version_converter"),
        ("y = Relu(x)", 999, "opset 999.*Upgrade the onnx package"),
        ("y = Relu(missing)", 21, "defines 'missing'"),
        ("a = Add(x, y) y = Relu(a)", 21, "cycle"),
        ("y = Relu(x) y = Tanh(x)", 21, "two nodes write 'y'"),
        ("[sum] y = Add(x)", 21, "Add node 'sum': its inputs or attributes are invalid"),
        ("[product] y = MatMul(x, $w[3,3])", 21, "MatMul node 'product'"),
    ],
)
def test_invalid_graph_is_rejected(body, opset, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.load_model(parse_model(TOKENS, body, opset))
