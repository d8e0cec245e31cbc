"""load_model: its sources, its forms of example, its options and its errors."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import caffelab as caffe
from tests.support.built_models import draw_array
from tests.support.paths import REPOSITORY_ROOT


def create_onnx_model(shape="N, 3, H, W"):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        model (float[{shape}] image) => (float[N, 3] scores) {{
            pooled = GlobalAveragePool(image)
            scores = Flatten(pooled)
        }}""")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_every_form_of_example(torch):
    class Sum(torch.nn.Module):
        def forward(self, a, b):
            return a + 2 * b

    a, b = draw_array(2, 3), torch.ones(2, 3, requires_grad=True)
    for example in ((a, b), {"b": b, "a": a}):
        net = caffe.load_model(Sum(), example, engine="plain")
        np.testing.assert_allclose(net.forward()[net.outputs[0]], a + 2)
    first, second = (caffe.load_model(Sum(), ((2, 3), torch.Size([2, 3]))) for _ in range(2))
    np.testing.assert_array_equal(first.blobs["a"].data, second.blobs["a"].data)
    assert len(np.unique([first.blobs["a"].data, first.blobs["b"].data])) == 12


@pytest.mark.parametrize(("shape", "size"), [("N, 3, H, W", 224), ("1, 3, 20, 20", 20)])
@pytest.mark.parametrize("convert", [str, Image.open, lambda path: np.asarray(Image.open(path))])
def test_an_image_as_the_example(shape, size, convert):
    image = convert(caffe.zoo.SAMPLE_PICTURE)
    net = caffe.load_model(
        create_onnx_model(shape), image, preprocessing="0 to 1", labels=["red", "green", "blue"], engine="plain"
    )
    expected = net.preprocessing.apply(caffe.zoo.SAMPLE_PICTURE, (3, size, size))
    np.testing.assert_allclose(net.blobs["image"].data[0], expected, atol=1e-6)
    assert net.labels[net.forward()["scores"].argmax()] == "red"


def test_net_options_reach_the_net():
    net = caffe.load_model(create_onnx_model(), (2, 3, 4, 4), dtype=np.float64, phase=caffe.TRAIN)
    assert (net.phase, net.forward()["scores"].dtype) == (caffe.TRAIN, np.float64)


def test_a_zoo_name_and_a_prototxt(tmp_path):
    x = draw_array(2, 1, 28, 28)
    net = caffe.load_model("lenet", x, engine="plain")
    prototxt, weights = net.save_model(tmp_path / "lenet.prototxt")
    reopened = caffe.load_model(prototxt, {"data": x[:1]}, weights=weights, engine="plain")
    np.testing.assert_allclose(reopened.forward()["prob"], net.forward()["prob"][:1], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({"weight": np.ones(2)},), {}, "call load_state_dict"),
        ((b"\x08\x07",), {}, "onnx.load_from_string"),
        ((lambda x: x,), {}, "wrap it in a torch.nn.Module"),
        (("model.caffemodel",), {}, "as weights="),
        (("model.tflite",), {}, "Export the model to ONNX"),
        (("model.pt2",), {}, "torch.export.load"),
        (("lenett",), {}, "no net 'lenett'"),
        (("lenet", {"image": (1, 1, 28, 28)}), {}, r"inputs are \['data'\]"),
        (("lenet",), {"opaque": ["conv1"]}, "applies to PyTorch modules"),
        ((create_onnx_model(), "photo.jpg"), {}, "also pass preprocessing="),
        ((create_onnx_model(), (1, 3, -4, 4)), {}, "cannot be negative"),
        ((create_onnx_model(), (1, 3, 4, 4)), {"label": ["a"]}, "no option 'label'. It takes labels"),
        ((create_onnx_model(), (1, 3, 4, 4)), {"labels": ["a"]}, "3 classes"),
    ],
)
def test_errors_give_the_fix(arguments, options, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.load_model(*arguments, **options)


def test_an_onnx_file_opens_without_pytorch(tmp_path):
    onnx.save(create_onnx_model("1, 3, 4, 4"), path := tmp_path / "model.onnx")
    code = "import sys, caffelab; caffelab.load_model(sys.argv[1]); print('torch' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, path], cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.stdout == "False\n", result.stderr


def test_a_new_size_traces_a_private_copy(torch):
    class Mirror(torch.nn.Module):
        def forward(self, x):
            return x.reshape(len(x), -1, x.shape[2]).flip(2) * x.shape[3] * self.factor

    module = Mirror()
    module.factor = 3
    net = caffe.load_model(module, (1, 2, 4, 4), engine="plain")
    module.factor = 5
    net.edit(size=6)
    x = draw_array(1, 2, 6, 6)
    np.testing.assert_allclose(net.forward(x=x)[net.outputs[0]], x.reshape(1, 12, 6)[..., ::-1] * 18, rtol=1e-6)
