"""timm's models by name, and their preprocessing against timm's own transform."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import caffelab as caffe
from caffelab.zoo import hub, timm_models
from tests.support.nets import assert_close

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")
NAME = "test_resnet.r160_in1k"


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A small model of timm's, whose random weights lie where the zoo looks before it downloads."""
    from safetensors.torch import save_file

    monkeypatch.setenv("CAFFELAB_HOME", str(tmp_path))
    module = timm.create_model(NAME, zero_init_last=False).eval()
    (directory := hub.get_cache_directory() / "timm" / NAME).mkdir(parents=True)
    save_file(module.state_dict(), directory / "model.safetensors")
    return module


def test_a_timm_model_has_its_weights_preprocessing_and_labels(module, tmp_path):
    net = caffe.zoo.load(f"timm/{NAME}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    x = transform(Image.open(caffe.zoo.SAMPLE_PICTURE).convert("RGB"))[None]
    assert_close(net.blobs[net.inputs[0]].data, x.numpy(), 1e-6)
    assert_close(net.forward()["prob"], module(x).softmax(1).detach().numpy(), 1e-6)
    assert_close(net.peek("fc"), module(x).detach().numpy())
    assert (net.name, net.labels[285]) == (f"timm/{NAME}", "Egyptian cat")
    assert net.get_state_dict().keys() == module.state_dict().keys()
    assert caffe.Net(*net.save_model(tmp_path / "saved.prototxt")).preprocessing == net.preprocessing


def test_classes_channels_size_output_and_phase(module):
    net = caffe.load_model(f"timm/{NAME}", phase=caffe.TRAIN, classes=3, channels=1, size=64, output="logits")
    assert (net.blobs[net.inputs[0]].shape, net.blobs[net.outputs[0]].shape) == ((1, 1, 64, 64), (1, 3))
    assert (net.outputs, net.labels, net.phase) == (["fc"], None, caffe.TRAIN)
    assert_close(net.params["conv1.0"][0].data, module.conv1[0].weight.detach().sum(1, keepdim=True).numpy())
    assert "classifier is new" in net.load_note


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_preprocessing_equals_timms_transform(crop_mode):
    random, base = np.random.default_rng(0), timm.get_pretrained_cfg(NAME)
    for _ in range(25):
        settings = {
            "input_size": (3, *random.choice([32, 37], 2).tolist()),
            "crop_pct": float(random.choice([0.875, 0.95, 1, 1.15])),
            "crop_mode": crop_mode,
            "interpolation": str(random.choice(["bilinear", "bicubic", "lanczos", "nearest"])),
        }
        if settings["crop_pct"] > 1 and crop_mode != "border":  # timm has such fractions only with borders.
            continue
        image = Image.fromarray(random.integers(0, 256, (*random.integers(10, 90, 2), 3), np.uint8))
        expected = timm.data.create_transform(**settings, mean=base.mean, std=base.std)(image)
        preprocessing = timm_models.create_preprocessing(dataclasses.replace(base, **settings), 3)
        assert_close(preprocessing.apply(image, settings["input_size"]), expected.numpy(), 1e-6, settings)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet50", {}, "timm/resnet50.a1_in1k"),
        ("model.onnx", {}, "load_model"),
        ("timm/resnte50", {}, "no architecture 'resnte50'.*resnet50"),
        ("timm/resnet50.unknown", {}, "no weights 'resnet50.unknown'.*resnet50.a1_in1k"),
        ("timm/resnet200", {}, "trained=False"),
        (f"timm/{NAME}", {"classes": 0}, "classes must be"),
        (f"timm/{NAME}", {"depth": 3}, "no option 'depth'"),
    ],
)
def test_errors_name_the_route(name, options, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.zoo.load(name, **options)


def test_net_points_to_the_functions_that_open_other_formats(tmp_path):
    torch.save({}, checkpoint := tmp_path / "model.pth")
    for source in ("model.onnx", "timm/resnet50", torch.nn.ReLU()):
        with pytest.raises(caffe.CaffeLabError, match=r"caffe\.load_model\("):
            caffe.Net(source)
    for open_checkpoint in (caffe.Net, caffe.zoo.load("filters").copy_from):
        with pytest.raises(caffe.CaffeLabError, match="architecture="):
            open_checkpoint(checkpoint)
