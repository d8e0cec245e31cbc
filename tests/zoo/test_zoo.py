"""The zoo's nets: their outputs, sizes, downloads and preprocessing."""

import os
import subprocess
import sys

import numpy as np
import pytest

import caffelab as caffe
from caffelab.zoo import hub
from tests.support.nets import assert_close


def test_densenet_classifies_the_sample_image(densenet):
    assert densenet.labels[densenet.forward()["prob"].argmax()] == "Egyptian cat"
    names = "data conv1 conv1/bn conv1/scale relu1 pool1 conv2_1/x1/bn conv2_1/x1/scale relu2_1/x1 conv2_1/x1"
    assert list(densenet.layer_dict)[:10] == names.split()
    assert {"conv2_1/x2", "concat_2_1", "conv2_blk", "pool2", "concat_5_16", "pool5", "fc6"} < set(densenet.blobs)


def test_densenet_matches_recorded_pytorch_values(densenet, shared):
    """The recorded saliency is 0.6% from the exact one, since float32 puts a ReLU's input on the other side of zero.

    The CPU's kernels round that input as PyTorch did. test_densenet_gradient.py has a bound for any rounding.
    """
    record, densenet.device = np.load(shared / "densenet121.npz"), "cpu"
    densenet.set_picture(record["picture"])
    logits = densenet.forward(end="fc6")["fc6"].ravel()
    assert np.abs(logits - record["logits"].ravel()).max() < 1e-3
    gradient = densenet.backward(start="fc6", fc6=logits == logits.max())["data"]
    assert np.abs(np.abs(gradient[0]).max(axis=0) - record["saliency"]).max() < 2e-3 * record["saliency"].max()


def test_densenets_fused_blobs_and_gradients_match_the_plain_path(densenet):
    plain = caffe.zoo.load("densenet121", engine="plain")
    for net in (densenet, plain):
        net.forward()
        net.backward(prob=np.arange(1000) == 285)
    for name in ("conv1/bn", "concat_2_3", "conv3_4/x1/bn", "conv4_9/x2", "concat_5_16"):
        assert_close(densenet.blobs[name].data, plain.blobs[name].data)
    pairs = [(densenet.blobs[name], plain.blobs[name]) for name in ("data", "concat_2_3", "conv4_9/x1/bn")]
    for actual, expected in pairs + [
        (densenet.params[name][0], plain.params[name][0]) for name in ("conv1", "conv3_4/x2", "conv4_9/x1/scale")
    ]:
        # By norm, because rounding puts a few values on the other side of a ReLU.
        assert np.linalg.norm(actual.diff - expected.diff) < 0.01 * np.linalg.norm(expected.diff)


def test_offline_error_names_each_url_and_local_path(tmp_path):
    environment = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "CAFFELAB_HOME": str(tmp_path)}
    code = "import caffelab; caffelab.zoo.load('densenet121')"
    error = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    ).stderr
    for repository, name in (("timm/densenet121.tv_in1k", "model.safetensors"), ("microsoft/resnet-50", "config.json")):
        assert f"https://huggingface.co/{repository}/resolve/main/{name}" in error
        assert str(tmp_path / repository / name) in error


def test_local_files_take_precedence_over_the_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("CAFFELAB_HOME", str(tmp_path))
    (tmp_path / "timm/densenet121.tv_in1k").mkdir(parents=True)
    (tmp_path / "timm/densenet121.tv_in1k/model.safetensors").write_text("truncated")
    with pytest.raises(caffe.CaffeLabError, match="damaged"):
        caffe.zoo.load("densenet121")


def test_filter_net_detects_a_vertical_edge():
    net, image = caffe.zoo.load("filters"), np.zeros((112, 112, 3))
    image[:, 56:] = 1
    net.set_picture(image)
    maps = net.forward(end="conv1")["conv1"][0, :, 1:-1, 1:-1]
    assert_close(maps[0, 0], np.isin(np.arange(1, 111), [55, 56]) * 2.0)
    assert_close(maps[1], np.zeros((110, 110)))


def test_other_weights_do_not_keep_the_zoos_preprocessing(tmp_path):
    caffe.zoo.load("filters").save(path := tmp_path / "other.caffemodel")
    with pytest.warns(caffe.CaffeLabWarning, match="preprocessing"):
        net = caffe.zoo.load("filters", weights=path)
    assert net.preprocessing is None
    assert not net.blobs["data"].data.any()
    net = caffe.zoo.load("filters")
    net.copy_from(path)  # the same weights
    net.params["conv1"][0].data[...] *= 2
    with pytest.warns(caffe.CaffeLabWarning, match="preprocessing"):
        net.copy_from(path)
    assert net.preprocessing is None
    assert caffe.zoo.load("filters", weights=path, preprocessing="0 to 255").blobs["data"].data.max() > 200


def test_resnet_18_matches_pytorch(densenet):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("benchmarks.peer")
    net, model = caffe.zoo.load("resnet18"), peer.load_resnet18(hub.fetch_tensors("timm/resnet18.a1_in1k"))
    logits = net.forward(end="fc1000")["fc1000"].ravel()
    assert_close(logits, model(torch.tensor(net.blobs["data"].data)).detach().numpy()[0])
    assert "cat" in net.labels[logits.argmax()]


@pytest.mark.parametrize(
    ("name", "count"), [("densenet161", 28_681_000), ("densenet169", 14_149_480), ("densenet_bc", 769_162)]
)
def test_the_builders_give_the_published_sizes(name, count):
    net = caffe.zoo.load(name, size=32)
    assert sum(np.prod(p.shape) for node in net.graph.nodes for p in node.parameters if p.learned) == count
    assert "untrained" in net.name
    assert net.labels is None
    assert np.isfinite(net.forward(data=1)["prob"]).all()
