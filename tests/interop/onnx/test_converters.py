import numpy as np
import onnx
import pytest

import caffelab as caffe
from tests.support.onnx_models import (
    IMAGE,
    MODELS,
    TOKENS,
    assert_same_outputs,
    create_inputs,
    parse_model,
    run_onnx_runtime,
)

pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("example_batch_size", [1, 2])
def test_outputs_equal_onnx_runtime_at_any_batch_size(name, example_batch_size):
    model = parse_model(*MODELS[name])
    net = caffe.load_model(model, create_inputs(model, example_batch_size), engine="plain")
    net.source = None
    for batch_size in (example_batch_size, 3):
        inputs = create_inputs(model, batch_size, seed=2)
        for input_name, array in inputs.items():
            net.blobs[input_name].reshape(*array.shape)
        assert_same_outputs(net.forward(**inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "embedding"])
def test_input_gradient_equals_finite_differences(name):
    model, generator = parse_model(*MODELS[name]), np.random.default_rng(0)
    inputs = create_inputs(model)
    net = caffe.load_model(model, inputs, engine="plain", dtype=np.float64)
    x, direction = inputs["x"].astype(float), generator.standard_normal(inputs["x"].shape)
    output_gradient = generator.standard_normal(net.forward(x=x)["y"].shape)
    derivative = np.vdot(net.backward(y=output_gradient)["x"], direction)
    high, low = (np.vdot(net.forward(x=x + step * direction)["y"], output_gradient) for step in (1e-6, -1e-6))
    assert derivative == pytest.approx((high - low) / 2e-6, rel=1e-4)


def test_unsorted_nodes_and_initializers_listed_as_inputs():
    model = parse_model(*MODELS["convolutional"])
    inputs = create_inputs(model)
    expected = run_onnx_runtime(model, inputs)
    model.graph.node.reverse()
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    net = caffe.load_model(model, inputs["x"])
    assert net.inputs == ["x"]
    assert_same_outputs(net.forward(), expected)


def test_constant_nodes_become_learned_weights():
    net = caffe.load_model(parse_model(*MODELS["weights_from_constants"]), engine="plain")
    net.forward()
    net.backward(y=1)
    ((weight, bias),) = net.params.values()
    assert weight.diff.any()
    np.testing.assert_array_equal(bias.diff, [5, 5])


def test_float16_model_keeps_its_interface_and_computes_in_float32():
    model = parse_model("(float16[N,8] x) => (float16[] y)", "a = MatMul(x, w) y = Tanh(a)")
    weight = np.random.default_rng(0).standard_normal((8, 200)).astype(np.float16)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    inputs = create_inputs(model)
    net = caffe.load_model(model, inputs)
    assert net.blobs["x"].data.dtype == np.float16
    assert [blobs[0].data.dtype for blobs in net.params.values()] == [np.float32]
    assert_same_outputs(net.forward(), run_onnx_runtime(model, inputs), tolerance=5e-3)


def test_bfloat16_weights_are_widened():
    model = parse_model("(float[1,2] x) => (float[] y)", "v = Cast<to=1>(w) y = MatMul(x, v)")
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.BFLOAT16, [2, 2], [1.5, -2, 256, 0.125])
    )
    assert caffe.load_model(model, np.float32([[1, 2]])).forward()["y"].tolist() == [[513.5, -1.75]]


def test_quantized_weights_and_activations():
    model = parse_model(
        "(float[N,3] x) => (float[] y) <int8[3,2] q = {1,-7,100,3,-128,9}, float[2] scales = {0.1,0.02}, "
        "float scale = {0.01}, uint8 offset = {128}>",
        """w = DequantizeLinear(q, scales) a = QuantizeLinear(x, scale, offset) b = DequantizeLinear(a, scale, offset)
        y = MatMul(b, w)""",
    )
    inputs = create_inputs(model, 20)
    quantized = (np.clip(np.round(inputs["x"] / np.float32(0.01)) + 128, 0, 255) - 128) * 0.01
    expected = quantized @ (np.array([[1, -7], [100, 3], [-128, 9]]) * [0.1, 0.02])
    assert_same_outputs(caffe.load_model(model, inputs).forward(), {"y": expected.astype(np.float32)})


def test_interface_names_may_have_any_characters():
    names = ["input:0", 'a "b"\n<c>', "名前/1"]
    model = parse_model("(float[2,3] x) => (float[] y, float[] z, float[] x)", "y = Relu(x) z = Identity(y)")
    renamed = dict(zip("xyz", names))
    for value in (*model.graph.input, *model.graph.output):
        value.name = renamed[value.name]
    for node in model.graph.node:
        node.input[0], node.output[0] = renamed[node.input[0]], renamed[node.output[0]]
    inputs = create_inputs(model)
    net = caffe.load_model(model)
    assert_same_outputs(net.forward(**inputs), run_onnx_runtime(model, inputs))


def test_example_is_needed_only_for_sizes_other_than_the_batch():
    assert caffe.load_model(parse_model(IMAGE, "y = Relu(x)")).blobs["x"].shape == (1, 4, 6, 5)
    model = parse_model("(float[N,3,height,?] x) => (float[] y)", "y = Relu(x)")
    with pytest.raises(caffe.CaffeLabError, match=r"'x': its shape is N×3×height×\?.*\(1, 3, 224, 224\)"):
        caffe.load_model(model)
    with pytest.raises(caffe.CaffeLabError, match="but its example is 3×4×4"):
        caffe.load_model(model, (3, 4, 4))
    assert caffe.load_model(model, (2, 3, 4, 5)).blobs["y"].shape == (2, 3, 4, 5)


def test_file_with_fixed_batch_takes_a_larger_example():
    body = "s = Constant<value_ints=[1,40]>() a = Reshape(x, s) y = Gemm(a, $w[40,3])"
    model, x = parse_model(TOKENS.replace("N", "1"), body), np.random.default_rng(0).random((3, 5, 8), np.float32)
    expected = np.concatenate([run_onnx_runtime(model, {"x": sample[None]})["y"] for sample in x])
    assert_same_outputs(caffe.load_model(model, x).forward(), {"y": expected})


def test_new_input_size_recomputes_shape_arithmetic():
    model = parse_model("(float[N,4,H,W] x) => (float[] y)", MODELS["shape_arithmetic"][1])
    net = caffe.load_model(model, (1, 4, 6, 5))
    net.edit(size=(3, 7))
    x = np.random.default_rng(0).random((1, 4, 3, 7), np.float32)
    assert_same_outputs(net.forward(x=x), run_onnx_runtime(model, {"x": x}))


def test_assignment_to_a_slice_takes_any_batch_size():
    model = parse_model("(float[1,5,8] x, float[1,5,2] part) => (float[] y)", "y = ScatterND(x, indices, part)")
    indices = np.stack(np.meshgrid([0], range(5), [3, 6], indexing="ij"), -1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(indices, "indices"))
    x, part = (np.random.default_rng(0).random((3, 5, size), np.float32) for size in (8, 2))
    y = caffe.load_model(model, (x, part)).forward()["y"]
    x[..., 3::3] = part
    np.testing.assert_array_equal(y, x)


def test_local_response_with_an_even_size_on_one_spatial_axis():
    model = parse_model("(float[2,5,3] x) => (float[] y)", "y = LRN<size=2, alpha=0.5>(x)")
    x = create_inputs(model)["x"]
    sums = x**2 + np.pad(x[:, 1:] ** 2, [(0, 0), (0, 1), (0, 0)])
    with pytest.warns(caffe.CaffeLabWarning, match="not verified"):  # ONNX Runtime takes only odd sizes.
        net = caffe.load_model(model, x)
    assert_same_outputs(net.forward(), {"y": x / (1 + 0.25 * sums) ** 0.75})
