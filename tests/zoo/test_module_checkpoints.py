"""Checkpoints of named architectures, and PyTorch's module paths on the zoo's own nets."""

import argparse

import numpy as np
import pytest
from google.protobuf import text_format

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.nets import assert_close

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")
models = pytest.importorskip("torchvision.models")
nn = torch.nn


@pytest.fixture
def load(tmp_path):
    def load(checkpoint, **options):
        torch.save(checkpoint, tmp_path / "model.pth")
        return caffe.zoo.load(tmp_path / "model.pth", **options)

    return load


def add_prefix(prefix, module):
    return {prefix + key: tensor for key, tensor in module.state_dict().items()}


def assert_same_outputs(net, module, activation=lambda scores: scores.softmax(1)):
    x = torch.randn(net.blobs[net.inputs[0]].shape)
    (actual,) = net.forward(**{net.inputs[0]: x}).values()
    assert_close(actual, activation(module.eval()(x)).detach().numpy(), 1e-5)


def test_classes_and_channels_come_from_a_lightning_checkpoint(load):
    module = models.squeezenet1_1(num_classes=5)
    module.features[0] = nn.Conv2d(1, 64, 3, 2)
    state = add_prefix("model.module.", module) | {"criterion.weight": torch.ones(5)}
    checkpoint = {"state_dict": state, "hyper_parameters": argparse.Namespace(lr=1)}
    net = load(checkpoint, architecture="squeezenet1_1", size=32, labels=list("abcde"))
    assert_same_outputs(net, module)
    assert net.blobs[net.inputs[0]].shape == (1, 1, 32, 32)
    assert "criterion.weight" in net.load_note


def test_a_replaced_head_a_moving_average_and_new_classes(load):
    module, average = (timm.create_model("test_vit", img_size=32, num_classes=4) for _ in range(2))
    module.head = nn.Sequential(nn.Dropout(), module.head)
    checkpoint = {"state_dict": add_prefix("module.", module), "state_dict_ema": average.state_dict()}
    options = {"architecture": "test_vit", "size": 32}
    with pytest.raises(caffe.CaffeLabError, match=r"ambiguous.*head\.1"):
        load(checkpoint, **options)
    assert_same_outputs(load(checkpoint, output="sigmoid", **options), module, torch.sigmoid)
    net = load(checkpoint, prefix="state_dict_ema", classes=7, **options)
    assert net.blobs["prob"].shape == (1, 7)
    assert_close(net.params["blocks.0.attn.qkv"][0].data, average.blocks[0].attn.qkv.weight.detach().numpy(), 0)


def test_checkpoints_that_do_not_fit(load):
    state = timm.create_model("test_vit", img_size=32).state_dict()
    headless = {key: tensor for key, tensor in state.items() if not key.startswith("head.")}
    for checkpoint, options, message in [
        (state, {"architecture": None}, "architecture="),
        (state, {"architecture": "test_resnet"}, "holds no timm/test_resnet"),
        (state, {"architecture": "squeezenet"}, "no.* architecture 'squeezenet'.*squeezenet1_"),
        (state, {"size": 64}, "'pos_embed' is 1×5×64, expected 1×17×64.*size="),
        (state | {"temperature": torch.ones(1)}, {}, "'temperature'.*no layer"),
        (headless, {}, "classes="),
        (nn.Sequential(nn.Linear(1, 1)), {}, "whole pickled model"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            load(checkpoint, **{"architecture": "test_vit", "size": 32} | options)


@pytest.mark.parametrize(
    "create", [lambda: models.DenseNet(4, (2, 2), 8, num_classes=3), lambda: models.resnet18(num_classes=3)]
)
def test_module_paths_name_the_layers_of_the_zoos_own_nets(load, create):
    module, outputs = create().eval(), {}
    for path, child in module.named_modules():
        child.register_forward_hook(
            lambda child, _, y, path=path: outputs.update({path: outputs.get(path, y.detach().clone())})
        )
    net = load(add_prefix("backbone.", module), size=32)
    module(x := torch.randn(1, 3, 32, 32))
    net.forward(data=x)
    del outputs[""]
    for path, expected in outputs.items():
        assert_close(net.peek(path).reshape(expected.shape), expected.numpy(), context=path)
        np.testing.assert_array_equal(net.peek(f"backbone.{path}"), net.peek(path))
    for key, parameter in module.named_parameters():
        path, _, name = key.rpartition(".")
        assert_close(net.params[path][name == "bias"].data.reshape(parameter.shape), parameter.detach().numpy(), 0)


def test_module_paths_survive_saving_in_a_prototxt_that_caffe_reads(tmp_path):
    net = caffe.zoo.load("densenet_bc", depth=10, growth=2)
    net.edit_text(net.to_text().replace('"pool2"', '"renamed"'))
    prototxt, weights = net.save_model(tmp_path / "net.prototxt")
    definition = text_format.Parse((tmp_path / "net.prototxt").read_text(), caffe_pb2.NetParameter())
    assert not any(layer.output_of for layer in definition.layer)
    assert caffe.Net(prototxt, weights).graph.get_node("features.transition1").name == "renamed"
