"""Verification finds the first wrong layer, and tolerates rounding."""

from functools import partial

import numpy as np
import onnx
import pytest

import caffelab as caffe
from caffelab.interop.onnx.converters.registry import CONVERTERS
from caffelab.interop.operations.activations import apply_dropout
from caffelab.interop.operations.matrices import apply_linear
from caffelab.interop.operations.pointwise import apply_binary, apply_unary
from tests.support.built_models import create_weight, draw_array, import_function


def apply_blocks(b, x, activations, rounding_error=0.0):
    for index, activation in enumerate(activations):
        with b.enter_scope(f"fc{index}"):
            x = apply_linear(b, x, create_weight(b, f"fc{index}.weight", 16, 16))
            b.mark_module_output(f"fc{index}", x)
        with b.enter_scope(f"act{index}"):
            x = apply_binary(b, "mul", apply_unary(b, activation, x), 1 + rounding_error)
            b.mark_module_output(f"act{index}", x)
    return x


@pytest.mark.parametrize("example", [(2, 16), np.zeros((2, 16), np.float32), draw_array(2, 16) * 1e-3])
def test_mismatch_names_the_first_layer_that_differs(example):
    faulty, correct = (partial(apply_blocks, activations=["tanh", name, "tanh"]) for name in ("softsign", "tanh"))
    with pytest.raises(caffe.CaffeLabError, match="first layer that differs is 'act1'"):
        import_function(faulty, example, reference=correct)


def test_wrong_shape_is_a_mismatch():
    with pytest.raises(caffe.CaffeLabError, match="its top is 1×16, but the source's is 16"):
        import_function(lambda b, x: apply_unary(b, "relu", x), (1, 16), reference=lambda b, x: x[0].clip(0))


def test_nan_is_a_mismatch_only_on_one_side():
    import_function(lambda b, x: apply_unary(b, "log", x), (2, 16))
    with pytest.raises(caffe.CaffeLabError, match="first layer that differs is 'log'"):
        import_function(lambda b, x: apply_unary(b, "log", x), (2, 16), reference=lambda b, x: np.log(abs(x)))


def test_rounding_that_a_chaotic_net_amplifies_is_no_mismatch():
    model = partial(apply_blocks, activations=["sin"] * 20)
    import_function(model, (2, 16), reference=partial(model, rounding_error=2e-7))
    with pytest.raises(caffe.CaffeLabError, match="first layer that differs is 'act0'"):
        import_function(model, (2, 16), reference=partial(model, rounding_error=1e-3))


def test_dropout_is_compared_as_the_identity():
    def model(b, x):
        b.phase = caffe.TRAIN
        return apply_dropout(b, x, 0.5)

    net = import_function(model, (4, 16), reference=lambda b, x: x)
    assert net.phase == caffe.TRAIN
    assert (net.forward()["y"] == 0).any()


def test_a_faulty_pytorch_converter_is_caught(monkeypatch):
    nn = pytest.importorskip("torch").nn
    from caffelab.interop.pytorch.converters import table

    monkeypatch.setitem(table._converters, "leaky_relu", lambda builder, x: apply_unary(builder, "relu", x))
    model = nn.Sequential(nn.Linear(16, 16), nn.Sequential(nn.LeakyReLU(), nn.Linear(16, 16)), nn.Tanh())
    with pytest.raises(caffe.CaffeLabError, match=r"first layer that differs is '1\.0' \(ReLU\)"):
        caffe.load_model(model, np.zeros((1, 16), np.float32))


def test_a_faulty_onnx_converter_is_caught(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setitem(CONVERTERS, "Softsign", CONVERTERS["Tanh"])
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        model (float[1, 16] x) => (float[1, 16] y) {
            [first] a = Sin(x)
            [second] b = Softsign(a)
            [third] y = Exp(b)
        }""")
    with pytest.raises(caffe.CaffeLabError, match="first layer that differs is 'second'"):
        caffe.load_model(model)
