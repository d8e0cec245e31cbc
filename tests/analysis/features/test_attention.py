"""Attention matrices and rollout, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

import caffelab as caffe
from tests.support.token_nets import GRID_SIZE, import_model, import_vision_transformer, record_outputs, to_numpy


def test_any_layer_or_module_of_an_attention_gives_its_matrices():
    model, x, net = import_vision_transformer(0)
    _, expected = record_outputs(model, x, "blocks.1.attn.softmax")
    for layer in ("blocks.1", "blocks.1.attn", "blocks.1.attn.softmax"):
        np.testing.assert_allclose(caffe.get_attention(net, layer, sample=1), to_numpy(expected[1]), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "message"), [("blocks", "contains 2 attentions"), ("head", "The nearest is 'blocks.1"), ("x", "no layer")]
)
def test_other_layers_are_rejected(layer, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.get_attention(import_vision_transformer(0)[2], layer)


def test_a_net_without_attention_is_rejected():
    for function in (caffe.attention_rollout, caffe.AttentionView):
        with pytest.raises(caffe.CaffeLabError, match="attention"):
            function(caffe.zoo.load("filters"))


def test_rollout_is_the_class_token_row_of_the_product_of_the_matrices():
    model, x, net = import_vision_transformer(2)
    _, *layers = record_outputs(model, x, "blocks.0.attn.softmax", "blocks.1.attn.softmax")
    first, second = ((matrices[1].mean(0) + torch.eye(27)) / 2 for matrices in layers)
    for layer, product in ((None, second @ first), ("blocks.0", first)):
        expected = to_numpy(product[0, 1:25].reshape(GRID_SIZE))
        np.testing.assert_allclose(caffe.attention_rollout(net, layer, sample=1), expected, atol=1e-6)


class CrossAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x):
        x = x.transpose(0, 1)
        return self.attention(x[:3], x, x, average_attn_weights=False)


def test_heads_that_are_merged_with_the_batch_and_no_image():
    model, x, net = import_model(CrossAttention, (3, 5, 8))
    np.testing.assert_allclose(caffe.get_attention(net, "attention", sample=2), to_numpy(model(x)[1][2]), atol=1e-5)
    view = caffe.AttentionView(net, head=1, query=2)
    assert len(view.attention["thumbnails"]) == 3
    assert view.figure().axes
