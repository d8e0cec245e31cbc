"""Small PyTorch models with tokens, channels-last tensors and attention, and their imported nets."""

from functools import cache

import numpy as np
import torch
from torch import nn

import caffelab as caffe

IMAGE_SIZE, PATCH_SIZE, WIDTH, HEAD_COUNT = (16, 24), 4, 12, 3
GRID_SIZE = (4, 6)


class SelfAttention(nn.Module):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.qkv, self.softmax, self.proj = nn.Linear(width, 3 * width), nn.Softmax(-1), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, HEAD_COUNT, -1).permute(2, 0, 3, 1, 4).unbind(0)
        return self.proj((self.softmax(4 * q @ k.transpose(-2, -1)) @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attn, self.fc = nn.LayerNorm(WIDTH), SelfAttention(), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + nn.functional.gelu(self.fc(x))


class VisionTransformer(nn.Module):
    """Its tokens are a class token, the patches, and `register_count` registers."""

    def __init__(self, register_count=0):
        super().__init__()
        self.embed = nn.Conv2d(3, WIDTH, PATCH_SIZE, PATCH_SIZE)
        self.class_token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.registers = nn.Parameter(torch.randn(1, register_count, WIDTH)) if register_count else None
        self.blocks, self.norm, self.head = nn.Sequential(Block(), Block()), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, image):
        parts = [self.class_token, self.embed(image).flatten(2).transpose(1, 2), self.registers]
        tokens = torch.cat([part.expand(image.shape[0], -1, -1) for part in parts if part is not None], 1)
        return self.head(self.norm(self.blocks(tokens))[:, 0])


def import_model(create_model, shape=(2, 3, *IMAGE_SIZE)):
    """Return a seeded model, a random input, and the imported net, which holds that input."""
    torch.manual_seed(0)
    model, x = create_model().eval(), torch.randn(shape)
    return model, x, caffe.load_model(model, x)


@cache
def import_vision_transformer(register_count=0):
    return import_model(lambda: VisionTransformer(register_count))


def record_outputs(model, x, *paths):
    """Run `model`, and return its output and those of the modules `paths`, which retain their gradients."""
    outputs = {}

    def create_hook(path):
        def hook(module, arguments, output):
            output.retain_grad()
            outputs[path] = output

        return hook

    handles = [model.get_submodule(path).register_forward_hook(create_hook(path)) for path in paths]
    result = model(x)
    for handle in handles:
        handle.remove()
    return result, *map(outputs.get, paths)


def to_numpy(tensor):
    return np.asarray(tensor.detach())
