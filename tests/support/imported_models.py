"""Small PyTorch models, one of each kind that the lab must handle, and the nets that are imported from them."""

import copy
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

import caffelab as caffe


def create_unit(inputs, outputs, activation=nn.ReLU, **options):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False, **options), nn.BatchNorm2d(outputs), activation()
    )


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.body, self.act = nn.Sequential(*layers), nn.Tanh()

    def forward(self, x):
        return self.act(x + self.body(x))


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = nn.Conv2d(channels, channels, 1)

    def forward(self, x):
        return x * F.hardsigmoid(self.gate(x.mean((2, 3), keepdim=True)))


def create_classifier(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


class Transformer(nn.Module):
    """Its position table is interpolated and its mask is built for the number of patches, so both follow the size."""

    def __init__(self):
        super().__init__()
        self.patches, self.norm, self.head = nn.Conv2d(3, 8, 4, 4), nn.LayerNorm(8), nn.Linear(8, 3)
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, 8)), nn.Parameter(torch.randn(1, 8, 2, 2))
        self.qkv = nn.Linear(8, 24)
        self.mlp = nn.Sequential(nn.Linear(8, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 8))

    def forward(self, image):
        x = self.patches(image)
        x = (x + F.interpolate(self.positions, x.shape[2:], mode="bilinear")).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)
        batch_size, length, _ = x.shape
        query, key, value = self.qkv(self.norm(x)).reshape(batch_size, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mask = torch.ones(length, length, dtype=torch.bool).tril(1)
        x = x + F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
        return self.head((x + self.mlp(x))[:, 0])


class UNet(nn.Module):
    """An odd size makes it pad, so that its layers differ from size to size."""

    def __init__(self):
        super().__init__()
        self.down, self.middle = (
            create_unit(3, 4),
            nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.GroupNorm(2, 4)),
        )
        self.up, self.head = nn.ConvTranspose2d(4, 2, 2, 2), nn.Conv2d(6, 3, 1)

    def forward(self, image):
        skip = self.down(image)
        x = self.up(self.middle(skip))
        if x.shape != (*skip.shape[:1], 2, *skip.shape[2:]):
            x = F.pad(x, (0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]), "replicate")
        return F.interpolate(self.head(torch.cat([skip, x], 1)), (2 * image.shape[2], 2 * image.shape[3]))


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.head = nn.Linear(5, 4), nn.Linear(2, 4), nn.Linear(4, 3)

    def forward(self, left, right):
        features = self.left(left) * self.right(right).sigmoid()
        return self.head(features), features


class TokenModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(3, 4), nn.LayerNorm(4), nn.Linear(4, 3, bias=False)
        self.head.weight, self.unused = self.embedding.weight, nn.Linear(2, 2)

    def forward(self, ids):
        x = self.norm(self.embedding(ids)) * (ids > 0).unsqueeze(2)
        return self.head(x.mean(1))


IMAGE = (3, 8, 8)
# By name: the constructor, and the shape of one sample of each input.
MODELS = {
    "resnet": (lambda: create_classifier(create_unit(3, 4), Residual(create_unit(4, 4))), [IMAGE]),
    "mobilenet": (
        lambda: create_classifier(
            create_unit(3, 4, nn.Hardswish), create_unit(4, 4, nn.ReLU6, groups=4), SqueezeExcite(4)
        ),
        [IMAGE],
    ),
    "vit": (Transformer, [IMAGE]),
    "unet": (UNet, [IMAGE]),
    "1d": (
        lambda: nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(12, 3)),
        [(2, 8)],
    ),
    "3d": (
        lambda: nn.Sequential(nn.Conv3d(1, 2, 2), nn.BatchNorm3d(2), nn.AvgPool3d(2), nn.Flatten(), nn.Linear(16, 3)),
        [(1, 5, 5, 5)],
    ),
    "two_towers": (TwoTowers, [(5,), (2,)]),
    "tokens": (TokenModel, [(6,)]),
}


def create_inputs(name, batch_size=1, shapes=None):
    generator, shapes = torch.Generator().manual_seed(batch_size), shapes or MODELS[name][1]
    if name == "tokens":
        return tuple(torch.randint(3, (batch_size, *shape), generator=generator) for shape in shapes)
    return tuple(torch.randn(batch_size, *shape, generator=generator) for shape in shapes)


@cache
def _import_once(name):
    torch.manual_seed(0)
    module = MODELS[name][0]()
    with torch.no_grad():
        module(*create_inputs(name, 4))  # This moves the running statistics.
    net = caffe.load_model(module.eval(), create_inputs(name))
    net.forward()
    return module, net


def import_model(name):
    """Return a new copy of the module `name`, and one of its net after a forward pass."""
    module, net = _import_once(name)
    return copy.deepcopy(module), copy.copy(net)


def run_module(module, net):
    """Return the outputs of `module` for the present inputs of `net`, as arrays under the names of its outputs."""
    with torch.no_grad():
        outputs = module(*(torch.tensor(net.blobs[name].data) for name in net.inputs))
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    return {name: output.numpy() for name, output in zip(net.outputs, outputs, strict=True)}
