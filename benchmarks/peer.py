"""DenseNet and ResNet-18 in PyTorch, and the usual way to inspect them: hooks that retain every activation."""

import torch
from torch import nn


class DenseUnit(nn.Module):
    def __init__(self, channels, growth):
        super().__init__()
        self.norm1, self.relu1 = nn.BatchNorm2d(channels), nn.ReLU()
        self.conv1 = nn.Conv2d(channels, 4 * growth, 1, bias=False)
        self.norm2, self.relu2 = nn.BatchNorm2d(4 * growth), nn.ReLU()
        self.conv2 = nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False)

    def forward(self, x):
        new_features = self.conv2(self.relu2(self.norm2(self.conv1(self.relu1(self.norm1(x))))))
        return torch.cat([x, new_features], 1)


class ResidualUnit(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        stride = width // channels
        self.conv1, self.bn1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        projection = [nn.Conv2d(channels, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample, self.relu = nn.Sequential(*projection), nn.ReLU()

    def forward(self, x):
        return self.relu(self.downsample(x) + self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


def _make_sequential(**modules):
    sequence = nn.Sequential()
    for name, module in modules.items():
        sequence.add_module(name, module)
    return sequence


def _load_tensors(model, tensors):
    model.load_state_dict({key: torch.tensor(value) for key, value in tensors.items()})
    return model.eval()


def build_densenet(blocks=(6, 12, 24, 16), growth=32, classes=1000, inputs=3, small=False):
    """Return an untrained model. `model[:-1]` gives the logits."""
    channels = 2 * growth
    features = _make_sequential(conv0=nn.Conv2d(inputs, channels, 3, 1, 1, bias=False))
    if not small:
        stem = nn.Conv2d(inputs, channels, 7, 2, 3, bias=False)
        features = _make_sequential(
            conv0=stem, norm0=nn.BatchNorm2d(channels), relu0=nn.ReLU(), pool0=nn.MaxPool2d(3, 2, 1)
        )
    for block, units in enumerate(blocks, 1):
        layers = {f"denselayer{unit + 1}": DenseUnit(channels + growth * unit, growth) for unit in range(units)}
        features.add_module(f"denseblock{block}", _make_sequential(**layers))
        channels += growth * units
        if block < len(blocks):
            conv = nn.Conv2d(channels, channels // 2, 1, bias=False)
            transition = _make_sequential(
                norm=nn.BatchNorm2d(channels), relu=nn.ReLU(), conv=conv, pool=nn.AvgPool2d(2)
            )
            features.add_module(f"transition{block}", transition)
            channels //= 2
    features.add_module("norm5", nn.BatchNorm2d(channels))
    head = {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "classifier": nn.Linear(channels, classes)}
    return _make_sequential(features=features, relu=nn.ReLU(), **head, prob=nn.Softmax(1))


def load_densenet121(tensors):
    return _load_tensors(build_densenet(), tensors)


def build_cifar_resnet18():
    """Return an untrained ResNet-18 for 32×32 images: it has a 3×3 stem with no stride and no pooling."""
    stem = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.ReLU()
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(*stem, *map(ResidualUnit, widths, widths[1:]), *head)


def load_resnet18(tensors):
    model = _make_sequential(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), relu=nn.ReLU())
    model.add_module("maxpool", nn.MaxPool2d(3, 2, 1))
    for block, width in enumerate((64, 128, 256, 512), 1):
        units = ResidualUnit(max(width // 2, 64), width), ResidualUnit(width, width)
        model.add_module(f"layer{block}", nn.Sequential(*units))
    for name, module in {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}.items():
        model.add_module(name, module)
    return _load_tensors(model, tensors)


def compute_grad_cam(model, module, x, target=None, whole_backward=False):
    """Return Grad-CAM by a hook on `module`. With `whole_backward`, backward goes on past it, as is usual."""
    activations = []

    def record_output(module, inputs, maps):
        activations.append(maps if maps.requires_grad else maps.requires_grad_())
        activations[0].retain_grad()

    model.requires_grad_(whole_backward).zero_grad()
    with module.register_forward_hook(record_output):
        logits = model[:-1](x)[0]
    logits[logits.argmax() if target is None else target].backward()
    return (activations[0].grad.mean((2, 3), keepdim=True) * activations[0]).sum(1).relu()[0].detach().numpy()


def retain_activations(model):
    """Return the dictionary of activations that each pass fills. Its tensors retain their gradients."""
    activations = {}

    def record_output(module, inputs, output):
        activations[module] = output
        if output.requires_grad:
            output.retain_grad()

    for module in model.modules():
        if not list(module.children()):
            module.inplace = False
            module.register_forward_hook(record_output)
    return activations
