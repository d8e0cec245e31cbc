"""Channels-last tensors and token sequences as maps of the image, against PyTorch's own tensors."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import swin_transformer

import caffelab as caffe
from caffelab.analysis.features.alignment import get_layout
from caffelab.analysis.features.targets import resolve_value
from tests.support.feature_nets import write_images
from tests.support.token_nets import GRID_SIZE, WIDTH, import_model, import_vision_transformer, record_outputs, to_numpy


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, to_numpy(expected), rtol=1e-3, atol=1e-5)


def to_maps(tokens):
    return tokens.T.reshape(-1, *GRID_SIZE)


@pytest.mark.parametrize("register_count", [0, 2])
def test_tokens_are_maps_without_the_extra_tokens(register_count):
    model, x, net = import_vision_transformer(register_count)
    _, tokens = record_outputs(model, x, "blocks.0")
    assert_close(caffe.feature_maps(net, "blocks.0", sample=1), to_maps(tokens[1, 1:25]))
    assert caffe.map_grid(net, "blocks.0") == caffe.map_grid(net, "embed")
    assert get_layout(net, resolve_value(net, "blocks.0")).extra_token_count == 1 + register_count
    for layer in ("blocks.0.attn.softmax", "head"):
        with pytest.raises(caffe.CaffeLabError, match="not a set of maps"):
            caffe.map_grid(net, layer)


def test_grad_cam_on_tokens_matches_hooks_and_defaults_to_a_layer_with_a_gradient():
    model, x, net = import_vision_transformer(2)
    scores, tokens = record_outputs(model, x, "blocks.1.norm1")
    scores[1, 3].backward()
    weights = to_maps(tokens.grad[1, 1:25]).mean((1, 2), keepdim=True)
    expected = (weights * to_maps(tokens[1, 1:25])).sum(0).relu()
    assert expected.max() > 0
    np.testing.assert_allclose(caffe.grad_cam(net, target=3, sample=1), to_numpy(expected), rtol=1e-3, atol=1e-7)


def test_an_element_of_a_token_map_is_a_target_and_has_a_receptive_field():
    model, x, net = import_vision_transformer(0)
    x = x.clone().requires_grad_()
    _, tokens = record_outputs(model, x, "blocks.0.norm1")
    tokens[0, 1 + 2 * 6 + 5, 7].backward()
    assert_close(caffe.input_gradient(net, ("blocks.0.norm1", 7, (2, 5))), x.grad[0])
    assert np.array_equal(caffe.receptive_field(net, "blocks.0.norm1", (2, 5)), to_numpy(x.grad[0].any(0)))
    assert caffe.receptive_field(net, "blocks.0", (2, 5)).all()


def test_logits_give_probabilities_and_switching_off_includes_the_class_token():
    model, x, net = import_vision_transformer(0)
    expected = model(x)[0].softmax(0)
    assert caffe.top_classes(net, 1)[0].probability == pytest.approx(expected.max().item(), rel=1e-4)
    mask = (torch.arange(WIDTH) != 4).float()
    handle = model.norm.register_forward_hook(lambda module, arguments, output: output * mask)
    expected = model(x)[1].softmax(0)
    handle.remove()
    assert_close(caffe.switch_off(net, "norm", 4, sample=1).after, expected)


def test_patches_figures_and_iterative_methods_on_tokens(tmp_path):
    model, x, net = import_vision_transformer(0)
    net = copy.copy(net)
    net.preprocessing = "0 to 1"
    patches = caffe.top_patches(net, "blocks.0.norm1", write_images(tmp_path, 3), count=1, progress=False)
    maps = caffe.feature_maps(net, "blocks.0.norm1", patches.paths[5, 0])
    assert maps[5][tuple(patches.cells[5, 0])] == pytest.approx(maps[5].max())
    assert patches.pictures(5)[0].shape == (4, 4, 3)
    change = model(x)[1, 2] - model(0 * x)[1, 2]
    assert caffe.integrated_gradients(net, 2, 256, sample=1).sum() == pytest.approx(change.item(), abs=0.02)
    assert caffe.maximise(net, ("blocks.0", 1), steps=2).shape == (16, 24, 3)
    assert len(caffe.plot_layers(net, count=1).axes) == 1 + 2 * 2


def test_shifted_padded_windows_and_patch_merging():
    def create_model():
        return swin_transformer.SwinTransformer([2, 2], 6, [2, 1], [2, 2], [3, 3], num_classes=4)

    model, x, net = import_model(create_model, (2, 3, 14, 20))
    _, shifted, merged = record_outputs(model, x, "features.1.1", "features.2")
    assert_close(caffe.feature_maps(net, "features.1.1", sample=1), shifted[1].permute(2, 0, 1))
    assert_close(caffe.feature_maps(net, "features.2", sample=1), merged[1].permute(2, 0, 1))
    grid = caffe.map_grid(net, "features.2")
    assert (grid.first, grid.step, grid.size) == ((1.5, 1.5), (4, 4), (4, 5))
    assert caffe.get_attention(net, "features.1.1", sample=1).shape == (12, 2, 9, 9)
    assert caffe.attention_rollout(net).shape == (7, 10)

    # Each query's window is where its output depends on the block's input.
    view = caffe.AttentionView(net, "features.1.1", query=(2, 5))
    tokens = torch.randn(1, 7, 10, 6, requires_grad=True)
    model.features[1][1](tokens)[0, 2, 5, 0].backward()
    assert np.array_equal(view.arrays()["maps"][0] > 1e-20, to_numpy(tokens.grad[0].abs().sum(-1) > 1e-20))


def test_heads_that_are_merged_with_the_batch_are_channels():
    net = caffe.Net.from_text(
        """layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [2, 6, 5, 7] } } }
        layer { name: "heads" type: "Reshape" bottom: "x" top: "heads" reshape_param { shape { dim: [-1, 2, 35] } } }
        layer { name: "tokens" type: "Permute" bottom: "heads" top: "tokens" permute_param { order: [2, 0, 1] } }"""
    )
    net.forward(x=(x := np.random.default_rng(0).random((2, 6, 5, 7), np.float32)))
    assert np.array_equal(caffe.feature_maps(net, "tokens", sample=1), x[1])


class SequenceFirstMixer(nn.Module):
    """It reads N×H×W×C images, patchifies them by reshaping, and mixes tokens that are steps × batch × features."""

    def __init__(self):
        super().__init__()
        self.embed, self.hidden, self.mix = nn.Linear(48, WIDTH), nn.Linear(24, 7), nn.Linear(7, 24)

    def forward(self, image):
        patches = image.reshape(-1, 4, 4, 6, 4, 3).permute(1, 3, 0, 2, 4, 5).reshape(24, -1, 48)
        tokens = self.embed(patches)
        return (tokens + self.mix(self.hidden(tokens.permute(1, 2, 0)).relu()).permute(2, 0, 1)).mean(0)


def test_channels_last_input_sequence_first_tokens_and_token_mixing():
    model, x, net = import_model(SequenceFirstMixer, (2, 16, 24, 3))
    x.requires_grad_()
    scores, embedded, mixed = record_outputs(model, x, "embed", "mix")
    assert_close(caffe.feature_maps(net, "embed", sample=1), to_maps(embedded[:, 1]))
    assert_close(caffe.feature_maps(net, "mix", sample=1), to_maps(mixed[1].T))
    assert caffe.map_grid(net, "embed").first == (1.5, 1.5)
    assert get_layout(net, resolve_value(net, "hidden")) is None
    scores[1, 2].backward()
    assert_close(caffe.input_gradient(net, 2, sample=1), x.grad[1].permute(2, 0, 1))
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    net.preprocessing = "pytorch-imagenet"
    net.set_picture(pixels)
    assert np.array_equal(caffe.input_picture(net), pixels)
    assert caffe.occlusion(net, size=8).shape == (16, 24)
