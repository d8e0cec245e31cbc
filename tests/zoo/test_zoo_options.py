"""The options of zoo.load: other classes and channels, and the user's own weights and labels."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.zoo import hub
from tests.support.nets import assert_close

REPOSITORIES = {"densenet121": "timm/densenet121.tv_in1k", "resnet18": "timm/resnet18.a1_in1k"}


@pytest.mark.parametrize("name", REPOSITORIES)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_other_classes_and_channels_keep_the_trained_backbone(densenet, name, channels):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    overlay = {"file": str(hub.fetch_file(REPOSITORIES[name], "model.safetensors"))}
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, in_chans=channels, num_classes=0)
    net = caffe.zoo.load(name, classes=3, channels=channels, size=64)
    assert net.labels is None
    assert "classifier is new" in net.summary()
    assert net.blobs["data"].data.any() == (channels != 4)
    x = np.random.default_rng(0).standard_normal((1, channels, 64, 64), np.float32)
    assert net.forward(data=x)["prob"].shape[:2] == (1, 3)
    assert_close(net.blobs["pool5"].data.ravel(), model.eval()(torch.tensor(x)).detach().numpy()[0])


def test_a_grey_input_keeps_imagenets_head_and_labels(densenet):
    assert "cat" in caffe.top_classes(caffe.zoo.load("densenet121", channels=1, classes=1000))[0].label


@pytest.fixture
def downloads(monkeypatch):
    """Make each download fail, and list the repositories that were requested."""
    requested = []

    def fetch(repository, filename):
        requested.append(repository)
        raise caffe.CaffeLabError(f"Cannot download {filename}.")

    monkeypatch.setattr(hub, "fetch_file", fetch)
    return requested


@pytest.mark.parametrize("name", REPOSITORIES)
@pytest.mark.parametrize("classes", [1000, 3])
def test_own_weights_and_labels_need_no_download(tmp_path, downloads, name, classes):
    options = {"classes": classes, "size": 32, "preprocessing": "0 to 1"}
    original, labels = caffe.zoo.load(name, trained=False, **options), list(map(str, range(classes)))
    assert "untrained" in original.name
    original.save(path := tmp_path / "own.caffemodel")
    net = caffe.zoo.load(name, weights=path, labels=labels, **options)
    assert (net.labels, downloads) == (labels, [])
    assert_close(net.forward()["prob"], original.forward()["prob"])
    assert caffe.zoo.load(name, weights=path, **options).labels is None


@pytest.mark.parametrize("options", [{"classes": 3}, {"labels": ["a"] * 1000}])
def test_imagenets_labels_are_requested_only_when_used(downloads, options):
    with pytest.raises(caffe.CaffeLabError, match="Cannot download"):
        caffe.zoo.load("resnet18", **options)
    assert downloads == [REPOSITORIES["resnet18"]]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet18", {"num_classes": 3}, "no option 'num_classes' for resnet18. It takes classes"),
        ("lenet", {"classes": 3}, "no option 'classes' for lenet"),
        ("model.pth", {"strides": 1}, "no option 'strides' for a checkpoint.*stem_strides"),
        ("densenet121", {"classes": 0}, "classes must be an integer"),
        ("resnet18", {"channels": "3"}, "channels must be an integer"),
        ("densenet_bc", {"depth": 10, "output": "tanh"}, "output must be"),
    ],
)
def test_invalid_options_are_named(downloads, name, options, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.zoo.load(name, **options)


def test_weights_none_keeps_the_zoos_weights():
    assert_close(caffe.zoo.load("filters", weights=None).forward()["prob"], caffe.zoo.load("filters").forward()["prob"])
