"""The commands on ONNX files and timm's names, and `caffelab export`."""

import numpy as np
import onnx.parser
import pytest

import caffelab as caffe
from tests.support.commands import read_node_labels, run_command, run_lab_notebook
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net
from tests.support.processes import run_python

SYMBOLIC_MODEL = """<ir_version: 9, opset_import: ["" : 17, "vendor" : 1]>
net (float[batch, 3, height, width] image) => (float[batch, 3, 1, 1] y) {
    positive = Relu(image)
    y = GlobalAveragePool(positive)
}"""


def write_onnx_model(directory, text=SYMBOLIC_MODEL):
    onnx.save(onnx.parser.parse_model(text), path := directory / "net.onnx")
    return path


def test_summary_time_and_draw_take_symbolic_sizes(tmp_path, capsys):
    path = write_onnx_model(tmp_path)
    with pytest.raises(SystemExit, match=r"batch×3×height×width.*--input"):
        run_command("summary", path)
    with pytest.raises(SystemExit, match="only to PyTorch checkpoints"):
        run_command("summary", path, "--architecture", "resnet50")
    run_command("summary", path, "--input", "2,3,5,7")
    assert "2×3×5×7" in capsys.readouterr().out
    run_command("time", path, "--input", "image=1,3,5,7", "-iterations", 1)
    assert "Benchmark ends" in capsys.readouterr().out
    run_command("draw", path, tmp_path / "net.svg", "--input", "1,3,5,7")
    assert "3×5×7" in (drawing := (tmp_path / "net.svg").read_text("utf-8"))
    assert "ReLU" in str(read_node_labels(drawing))


def test_onnx_files_open_and_export_without_pytorch(tmp_path):
    script = """import sys
sys.modules.update(torch=None, torchvision=None, timm=None)
import caffelab as caffe
from tests.support.commands import run_command
source, copy = sys.argv[1:]
run_command("summary", source, "--input", "2,3,5,7")
run_command("export", source, copy, "--input", "2,3,5,7")
print(caffe.load_model(copy).forward()["y"].shape)"""
    assert run_python("-c", script, write_onnx_model(tmp_path), tmp_path / "copy.onnx")[-1] == "(1, 3, 1, 1)"


def test_the_lab_opens_an_onnx_file_up_to_an_unsupported_operator(tmp_path, monkeypatch, capsys):
    path = write_onnx_model(tmp_path, SYMBOLIC_MODEL.replace("GlobalAveragePool", "vendor.Wobble"))
    net = run_lab_notebook(monkeypatch, tmp_path, path, "--input", "1,3,8,8", "--phase", "TEST").net
    assert (len(net.graph.invalid_nodes), net.blobs["image"].shape) == (1, (1, 3, 8, 8))
    assert net.preprocessing == caffe.Preprocessing.preset("pytorch-imagenet")
    assert "Wobble" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="Wobble"):
        run_command("export", path, "copy.onnx", "--input", "1,3,8,8")


@pytest.mark.filterwarnings("default::caffelab.errors.CaffeLabWarning")
def test_a_checkpoint_with_an_architecture(tmp_path, capsys):
    module = pytest.importorskip("timm").create_model("test_resnet", num_classes=3)
    pytest.importorskip("safetensors.torch").save_file(module.state_dict(), path := tmp_path / "model.safetensors")
    run_command("summary", "timm/test_resnet", "-weights", path, "-input", "2,3,32,32", "-output", "sigmoid")
    summary = capsys.readouterr().out
    assert ("2×3×32×32" in summary, "Assumed output: sigmoid" in summary) == (True, True)


@pytest.mark.filterwarnings("default::caffelab.errors.CaffeLabWarning")
def test_export(tmp_path, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    text = define_inputs(x=(2, 3)) + define_layer(
        "ip", "InnerProduct", "x", "y", "inner_product_param { num_output: 4 }"
    )
    net = randomize_net(caffe.Net.from_text(text), 0)
    prototxt, weights = net.save_model(tmp_path / "net.prototxt")
    with pytest.raises(SystemExit, match=r"ends in \.onnx"):
        run_command("export", prototxt, weights)
    run_command("export", prototxt, path := tmp_path / "net.onnx")
    assert "has no weights" in capsys.readouterr().err
    run_command("export", prototxt, "-weights", weights, path)
    (actual,) = onnxruntime.InferenceSession(path).run(None, {"x": np.array(net.blobs["x"].data)})
    assert_close(actual, net.forward()["y"])
