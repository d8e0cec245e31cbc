"""Blocks of published architectures run entirely as kernels, and match PyTorch in float64."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

import caffelab as caffe
from tests.support.nets import assert_close

CHANNELS = 12


class Block(nn.Module):
    """`function` between two convolutions, which give its input and its result their layout."""

    def __init__(self, function, inner=None, output_channels=CHANNELS):
        super().__init__()
        self.function, self.inner = function, inner
        self.first, self.last = nn.Conv2d(3, CHANNELS, 1), nn.Conv2d(output_channels, 2, 1)

    def forward(self, x):
        return self.last(self.function(self.first(x), self.inner))


def apply_inner(x, inner):
    return inner(x)


def normalize_response(x, _):
    norms = x.norm(p=2, dim=(2, 3), keepdim=True)
    return x + x * (norms / (norms.mean(1, keepdim=True) + 1e-6))


def normalize_channels(x, _):
    centered = x - x.mean(1, keepdim=True)
    return centered / torch.sqrt(centered.pow(2).mean(1, keepdim=True) + 1e-2)


def apply_cosine_attention(x, _):
    heads = x.flatten(2).unflatten(1, (3, -1)).transpose(2, 3)
    unit = functional.normalize(heads, dim=-1)
    return ((unit @ unit.transpose(2, 3)).softmax(-1) @ heads).transpose(2, 3).reshape(x.shape)


def select_kernels(x, inner):
    branches = torch.stack([x, inner(x)], 1)
    weights = branches.mean((3, 4), keepdim=True).softmax(1)
    return (branches * weights).sum(1)


def mix_heads(x, inner):
    return inner((x @ x.transpose(2, 3)).softmax(-1)) @ x


def create_grouped(filters, groups, **options):
    return Block(apply_inner, nn.Conv2d(CHANNELS, filters, groups=groups, **options), filters)


BLOCKS = {
    "global response normalization": lambda: Block(normalize_response),
    "channel normalization": lambda: Block(normalize_channels),
    "cosine attention": lambda: Block(apply_cosine_attention),
    "spatial gate": lambda: Block(lambda x, inner: x * inner(x).sigmoid(), nn.Conv2d(CHANNELS, 1, 3, padding=1)),
    "selective kernels": lambda: Block(select_kernels, nn.Conv2d(CHANNELS, CHANNELS, 1)),
    "talking heads": lambda: Block(mix_heads, nn.Conv2d(CHANNELS, CHANNELS, 1)),
    "depthwise multiplier": lambda: create_grouped(3 * CHANNELS, CHANNELS, kernel_size=5, stride=2, padding=2),
    "grouped multiplier": lambda: create_grouped(2 * CHANNELS, CHANNELS // 4, kernel_size=3),
    "dilated depthwise": lambda: create_grouped(CHANNELS, CHANNELS, kernel_size=3, dilation=3, padding=3),
    "weight normalization": lambda: Block(apply_inner, parametrizations.weight_norm(nn.Conv2d(CHANNELS, CHANNELS, 3))),
    "enlarged output": lambda: nn.Sequential(nn.Conv2d(3, 5, 1), nn.Upsample(size=(31, 20), mode="bilinear")),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    torch.manual_seed(0)
    module, x = BLOCKS[name]().eval(), torch.randn(2, 3, 9, 11)
    net, exact, exact_x = caffe.load_model(module, x, device="cpu"), deepcopy(module).double(), x.double()
    (source,), (output,) = net.inputs, net.outputs
    y = exact(exact_x.requires_grad_())
    y.backward(dy := torch.randn_like(y))
    assert_close(net.forward(**{source: x})[output], y.detach().numpy(), 1e-5)
    net.clear_param_diffs()
    assert_close(net.backward(**{output: dy})[source], exact_x.grad.numpy(), 1e-5)
    actual = [np.ravel(blob.diff) for layer in net.layers for blob in layer.blobs]
    for key, parameter in exact.named_parameters():
        expected = parameter.grad.numpy().ravel()
        assert any(len(diff) == len(expected) and np.allclose(diff, expected, 1e-4, 1e-3) for diff in actual), key
    layout = net.runtime.get_layout()
    assert not [node.name for node in layout.span.nodes if node not in {*layout.rules, *layout.invariant_nodes}]
