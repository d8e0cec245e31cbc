"""A small ResNet, MobileNet and ViT that take the name of one fault, and their ports."""

import io
import warnings
from functools import cache

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

import caffelab as caffe

EXAMPLE = np.random.default_rng(0).standard_normal((2, 3, 16, 16), np.float32)


class ResidualBlock(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        mode = "reflect" if fault == "reflect padding" else "zeros"
        self.conv1, self.bn1 = nn.Conv2d(8, 8, 3, padding=1, bias=False, padding_mode=mode), nn.BatchNorm2d(8)
        self.relu1 = {"leaky relu": nn.LeakyReLU(), "missing relu": nn.Identity()}.get(fault, nn.ReLU())
        self.conv2 = nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(8, eps=1e-3 if fault == "batch norm epsilon" else 1e-5)
        self.shortcut, self.relu2 = nn.Conv2d(8, 8, 1), nn.ReLU()

    def forward(self, x):
        y = self.conv1(x)
        y = self.bn1(self.relu1(y)) if self.fault == "swapped layers" else self.relu1(self.bn1(y))
        y = self.bn2(self.conv2(y))
        y = torch.tanh(y) if self.fault == "extra activation" else y
        return self.relu2(y + self.shortcut(x.detach() if self.fault == "detached branch" else x))


class ResNet(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.stem = nn.Conv2d(3, 8, 3, padding=0 if fault == "no padding" else 1, bias=False)
        self.bn, self.relu = nn.BatchNorm2d(8), nn.ReLU()
        self.pool = nn.MaxPool2d(3, 2, 1, ceil_mode=fault == "ceil mode")
        self.first, self.second, self.fc = ResidualBlock(), ResidualBlock(fault), nn.Linear(8, 8)

    def forward(self, x):
        x = x.flip(1) if self.fault == "bgr input" else x * 255 if self.fault == "input scale" else x
        x = self.second(self.first(self.pool(self.relu(self.bn(self.stem(x))))))
        x = self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return x.softmax(1) if self.fault == "final softmax" else x


class InvertedResidual(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.expand, self.bn1, self.act1 = nn.Conv2d(8, 16, 1, bias=False), nn.BatchNorm2d(16), nn.Hardswish()
        self.depthwise, self.bn2 = nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False), nn.BatchNorm2d(16)
        self.squeeze, self.gate = nn.Conv2d(16, 16, 1), nn.Sigmoid() if fault == "sigmoid gate" else nn.Hardsigmoid()
        self.project, self.bn3 = nn.Conv2d(16, 8, 1, bias=False), nn.BatchNorm2d(8)

    def forward(self, x):
        y = functional.relu6(self.bn2(self.depthwise(self.act1(self.bn1(self.expand(x))))))
        y = self.bn3(self.project(y * self.gate(self.squeeze(functional.adaptive_avg_pool2d(y, 1)))))
        return y if self.fault == "missing residual" else x + y


class MobileNet(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.stem, self.first, self.second = nn.Conv2d(3, 8, 3, 2, 1), InvertedResidual(), InvertedResidual(fault)
        self.head = nn.Conv2d(8, 4, 1)
        self.resize = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=fault == "align corners")

    def forward(self, x):
        return self.resize(self.head(self.second(self.first(self.stem(x)))))


class EncoderBlock(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.norm1, self.qkv, self.proj = nn.LayerNorm(16, 1e-6), nn.Linear(16, 48), nn.Linear(16, 16)
        self.norm2 = nn.LayerNorm(16, 1e-5 if fault == "layer norm epsilon" else 1e-6)
        self.fc1, self.fc2 = nn.Linear(16, 32), nn.Linear(32, 16)
        self.act = nn.GELU("tanh" if fault == "tanh gelu" else "none")

    def forward(self, x):
        batch_size, length, _ = x.shape
        qkv = self.qkv(self.norm1(x))
        if self.fault == "head order":
            q, k, v = qkv.reshape(batch_size, length, 2, 3, 8).permute(3, 0, 2, 1, 4)
        else:
            q, k, v = qkv.reshape(batch_size, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(2, 3) * (16 if self.fault == "attention scale" else 8) ** -0.5
        y = scores.softmax(2 if self.fault == "softmax axis" else 3) @ v
        x = x + self.proj((y if self.fault == "heads not merged" else y.transpose(1, 2)).reshape(x.shape))
        return x + self.fc2(self.act(self.fc1(self.norm2(x))))


class ViT(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.patches, self.positions = nn.Conv2d(3, 16, 4, 4), nn.Parameter(torch.randn(1, 16, 16))
        self.first, self.second, self.head = EncoderBlock(), EncoderBlock(fault), nn.Linear(16, 4)

    def forward(self, x):
        return self.head(self.second(self.first(self.patches(x).flatten(2).transpose(1, 2) + self.positions))[:, 0])


def create_module(module_class, fault=None):
    """Return the module in eval mode. Its seeded weights do not depend on `fault`, unless that is one of them."""
    torch.manual_seed(0)
    module = module_class(fault).eval().requires_grad_(False)
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d | nn.LayerNorm):
            for tensor in (*norm.parameters(), *(buffer for buffer in norm.buffers() if buffer.ndim)):
                tensor.uniform_(0.3, 1.2)
    match (fault or "").split(":"):
        case ["transposed", path]:
            weight = module.get_parameter(f"{path}.weight")
            weight.copy_(weight.transpose(0, 1).clone())
        case ["swapped", first, second]:
            first, second = module.get_submodule(first), module.get_submodule(second)
            first.weight, second.weight = second.weight, first.weight
        case ["one element", key]:
            module.state_dict()[key].view(-1)[1] += 0.05
        case ["training", path]:
            module.get_submodule(path).train()
    return module.requires_grad_()


@cache
def import_module(module_class, fault=None):
    return caffe.load_model(create_module(module_class, fault), EXAMPLE)


@cache
def import_onnx_export(module_class, fault=None):
    """The exporter folds each batch normalization into its convolution."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            create_module(module_class, fault), torch.from_numpy(EXAMPLE), file := io.BytesIO(), dynamo=False
        )
    return caffe.load_model(onnx.load_from_string(file.getvalue()), EXAMPLE)


def create_port(net, is_caffe_style=False):
    """Return `net` with other names, and each layer's old name by its new one.

    With `is_caffe_style`, a batch normalization becomes an in-place BatchNorm and a Scale, as NAME and NAME/scale.
    """
    texts, params, old_names = [], {}, {}
    for node in net.graph.nodes:
        spec, name, arrays = type(node.spec)(), f"n{node.index}", net.runtime.get_params(node)
        spec.CopyFrom(node.spec)
        for field in ("scope", "output_of", "param", "bottom", "top"):
            spec.ClearField(field)
        spec.name, old_names[name] = name, node.name
        spec.bottom.extend(f"b{bottom.index}" for bottom in node.bottoms)
        spec.top.extend(f"b{top.index}" for top in node.tops)
        if is_caffe_style and node.type == "BatchNormalization":
            weight, bias, mean, variance = arrays
            top, old_names[f"{name}/scale"] = spec.top[0], f"{node.name}/scale"
            texts += [
                f'name: "{name}" type: "BatchNorm" bottom: "{spec.bottom[0]}" top: "{top}" '
                f"batch_norm_param {{ eps: {node.layer.eps} use_global_stats: {node.layer.uses_stored_statistics} }}",
                f'name: "{name}/scale" type: "Scale" bottom: "{top}" top: "{top}" scale_param {{ bias_term: true }}',
            ]
            params |= {name: [999 * mean, 999 * variance, 999], f"{name}/scale": [weight, bias]}
        else:
            texts.append(str(spec))
            params[name] = arrays
    port = caffe.Net.from_text("".join(f"layer {{ {text} }}" for text in texts), net.phase)
    for name, blobs in port.params.items():
        for blob, array in zip(blobs, params[name]):
            blob.data[...] = array
    return port, old_names
