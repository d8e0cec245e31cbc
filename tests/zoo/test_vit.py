"""The zoo's ViT, which is built without PyTorch, against timm's."""

import numpy as np
import pytest
import timm
import torch

import caffelab as caffe
from caffelab.zoo import hub, vit
from tests.support.nets import assert_close
from tests.support.trained_vit import load_vit_or_skip


def test_values_and_gradients_match_timm():
    net = load_vit_or_skip(output="logits")
    overlay = {"file": str(hub.fetch_file(vit.REPOSITORY, "model.safetensors")), "custom_load": False}
    model = timm.create_model(vit.REPOSITORY.removeprefix("timm/"), pretrained=True, pretrained_cfg_overlay=overlay)
    configuration = model.pretrained_cfg
    assert (configuration["mean"], configuration["crop_pct"]) == ((0.5,) * 3, net.preprocessing.crop_fraction)
    net.edit(batch=2)
    x = torch.tensor(net.blobs["data"].data)
    x[1] = x[1].flip(1)
    outputs = {}
    for path in ("patch_embed", "blocks.0.attn", "blocks.3.mlp", "blocks.7", "blocks"):
        model.get_submodule(path).register_forward_hook(lambda _, __, y, path=path: outputs.update({path: y.detach()}))
    logits = model.eval().requires_grad_(False)(x.requires_grad_())
    assert_close(net.forward(data=x.detach())["head"], logits.detach().numpy())
    for path, expected in outputs.items():
        assert_close(net.peek(path), expected.numpy(), context=path)
    logits[1, 285].backward()
    assert_close(caffe.input_gradient(net, 285, sample=1), x.grad[1].numpy(), 1e-3)


def test_own_weights_load_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "fetch_file", lambda *_: pytest.fail("unexpected download"))
    options = {"classes": 3, "channels": 1, "preprocessing": "0 to 1"}
    original = caffe.zoo.load("vit_tiny", trained=False, **options)
    assert "untrained" in original.name
    original.save(path := tmp_path / "own.caffemodel")
    probabilities = caffe.zoo.load("vit_tiny", weights=path, **options).forward()["prob"]
    assert probabilities.shape == (1, 3) and np.ptp(probabilities) > 0
    assert_close(probabilities, original.forward()["prob"])
    with pytest.raises(caffe.CaffeLabError, match="no option 'size' for vit_tiny"):
        caffe.zoo.load("vit_tiny", size=96)
