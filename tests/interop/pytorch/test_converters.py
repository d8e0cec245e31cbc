"""Each case compares the outputs and the gradients with PyTorch's, at two batch sizes, with no opaque layer."""

# ruff: noqa: E501
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from tests.support.pytorch_import import Lambda, check_import

MAPS, TOKENS, VOLUMES = (2, 4, 6, 6), (2, 5, 8), (2, 4, 4, 5, 6)
IDS, INDEX = torch.tensor([[3, 0, 2, 2, 1], [1, 4, 0, 3, 3]]), torch.tensor([2, 0])


def apply_each(*modules):
    """Return a module with one output for each of `modules`, whose parameters are random."""
    module = Lambda(lambda self, x: [branch(x) for branch in self.branches], branches=nn.ModuleList(modules)).eval()
    for tensor in (*module.parameters(), *filter(torch.is_floating_point, module.buffers())):
        tensor.detach().uniform_(0.2, 1)
    return module


def call_each(names, *args):
    return lambda x: [getattr(torch, name)(x, *args) for name in names.split()]


def attend(x, **options):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads.cos(), heads.sin(), **options)


# fmt: off
CASES = {
    "unary": (call_each("abs neg exp sin cos atan erf sign floor ceil round square sigmoid tanh frac deg2rad"),),
    "positive unary": (lambda x: call_each("log sqrt rsqrt reciprocal log1p log2 logit")(x.sigmoid()),),
    "binary": (lambda x, y: [x + y, x.sub(y, alpha=2), 1 - x, x * y, x / (y * y + 1), 2**x, x**2, x.atan2(y), x.max(y)], MAPS, (2, 4, 1, 1)),
    "rounding division": (lambda x: [x.div(0.7, rounding_mode='floor'), x % 0.7, x.fmod(0.7), x.div(0.3, rounding_mode="trunc")],),
    "ternary": (lambda x: [x.addcmul(x, x, value=2), x.addcdiv(x, x.exp()), x.lerp(x.cos(), 0.3), x.clamp(max=x.cos())],),
    "masks": (lambda x: [(x > 0) & (x < 1), ~(x >= 0), x.masked_fill(x < 0, 3), torch.where(x > 0, x, 0.5), x.tril(1)],),
    "non-finite": (lambda x: x.masked_fill(x > 1, torch.inf).masked_fill(x < -1, torch.nan).nan_to_num(1, 2),),
    "casts": (lambda x: [(x * 3).long() * 0.5, x.bool(), (x > 0).type_as(x), x.double().float(), (x * 3).int() // 2],),
    "activations": (apply_each(nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(4), nn.ELU(0.5), nn.SELU(), nn.CELU(2), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.Hardsigmoid()),),
    "more activations": (apply_each(nn.Softplus(2), nn.Softsign(), nn.LogSigmoid(), nn.Hardtanh(), nn.Threshold(0.1, 2), nn.Hardshrink(), nn.Softshrink(), nn.GLU(1), nn.Softmax(1), nn.LogSoftmax(-1)),),
    "normalization": (apply_each(nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False), nn.BatchNorm2d(4, track_running_stats=False), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm([6, 6]), nn.RMSNorm(6), nn.LocalResponseNorm(3)),),
    "computed weights": (apply_each(parametrizations.weight_norm(nn.Conv2d(4, 2, 3)), parametrizations.spectral_norm(nn.Linear(6, 2))),),
    "norms": (lambda x: [F.normalize(x), x.norm(1, -1), x.norm(3, 1), x.norm(torch.inf, 2), F.cosine_similarity(x, x.cos())],),
    "reductions": (lambda x: [x.sum(1), x.mean((2, 3), True), x.amax(1), x.prod(1), x.logsumexp(1), x.var(1, False), *torch.std_mean(x, 2), (x > 0).any(1)],),
    "ranking": (lambda x: [*x.max(1), x.min(2).values, x.argmax(1), *x.topk(2), x.sort(1).values, x.argsort(), x.cumsum(2)],),
    "products": (lambda x: [x @ x.mT, x.bmm(x.mT), torch.einsum("btc,bsc->bts", x, x), (x @ x.mT).baddbmm(x, x.mT, alpha=2), torch.tensordot(x, torch.ones(8, 2), 1)], TOKENS),
    "bilinear": (Lambda(lambda self, x: self.bilinear(x, x.cos()), bilinear=nn.Bilinear(8, 8, 3)), TOKENS),
    "attention": (lambda x: [attend(x), attend(x, is_causal=True), attend(x, attn_mask=torch.eye(5), scale=0.3)], TOKENS),
    "transformer": (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), (1, 5, 8)),
    "multi-head attention": (Lambda(lambda self, x: self.attention(x, x, x), attention=nn.MultiheadAttention(8, 2, batch_first=True)).eval(), (1, 5, 8)),
    "views": (lambda x: [x.view(len(x), -1), x.flatten(2).mT, x.movedim(1, -1), x[:, None].squeeze(1), x.unflatten(1, (2, 2)), F.channel_shuffle(x, 2)],),
    "joins": (lambda x: [torch.cat([x, x.cos()], 1), torch.stack(x.unbind(1), -1), *x.chunk(3, 1), x.split([1, 5], 2)[1], x.tensor_split(4, 3)[2]],),
    "repeats": (lambda x: [x[:, :1].expand_as(x), x[:, :1].expand(-1, 3, -1, -1), x.repeat(1, 2, 1, 1), x.repeat_interleave(2, 1)],),
    "slices": (lambda x: [x[:, 1:, ::2, -1], x.flip(1, 2), x.roll((1, -2), (2, 3)), x.narrow(1, -2, 2), x.unfold(2, 3, 2), x.diff(dim=2)],),
    "gathers": (lambda x: [x[:, INDEX], x[:, INDEX, INDEX], x.index_select(2, INDEX), x.gather(1, x.argsort(1)), x[:, torch.arange(4) > 1]],),
    "rows": (lambda x: [x[torch.arange(len(x)), x[:, :, 0].argmax(1)], x[torch.arange(len(x))[:, None], INDEX]], (1, 5, 8)),
    "scatters": (lambda x: [x.scatter(1, x.argsort(1), x.cos()), x.scatter(1, x.argmax(1, True), 2), x.index_add(1, INDEX, x[:, :2]), x.index_fill(2, INDEX, 1)],),
    "embedding": (apply_each(nn.Embedding(5, 3), nn.Embedding(5, 3, padding_idx=0), Lambda(lambda x: F.one_hot(x, 5))), IDS),
    "convolution": (apply_each(nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2), nn.Conv2d(4, 2, 2, padding="same"), nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)),),
    "pooling": (apply_each(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AdaptiveAvgPool2d((4, None)), nn.AdaptiveMaxPool2d(1), nn.LPPool2d(2, 2)),),
    "unpooling": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),),
    "1-D windows": (apply_each(nn.Conv1d(5, 2, 3, dilation=2), nn.ConvTranspose1d(5, 2, 2, 2), nn.MaxPool1d(2), nn.AvgPool1d(3), nn.AdaptiveAvgPool1d(3), nn.Upsample(scale_factor=2, mode="linear")), TOKENS),
    "3-D windows": (apply_each(nn.Conv3d(4, 2, 3), nn.ConvTranspose3d(4, 2, 2, 2), nn.MaxPool3d(2), nn.AdaptiveAvgPool3d(1), nn.Upsample(scale_factor=2, mode="trilinear")), VOLUMES),
    "padding": (lambda x: [F.pad(x, (1, 2, 0, -1), value=2), F.pad(x, (1, 1, 2, 0), "replicate"), F.pad(x, (1, 1, 1, 1), "circular")],),
    "interpolation": (lambda x: [F.interpolate(x, scale_factor=1.5), F.interpolate(x, (7, 9), mode="bilinear", align_corners=True), F.interpolate(x, 4, mode="bicubic", antialias=True), F.interpolate(x, 4, mode="area")],),
    "rearranging": (lambda x: [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3), F.fold(F.unfold(x, 3), 6, 3), F.grid_sample(x, x[..., :2], align_corners=False)],),
    "decomposed": (lambda x: [x.rot90(1, (2, 3)), x.inner(torch.ones(2, 6)), F.pairwise_distance(x, x.cos()), F.mse_loss(x, x.cos(), reduction="none")],),
    "constants": (lambda x: x * torch.fft.fft(torch.arange(6.0)).real + torch.ones_like(x) + x.new_zeros(6),),
    "stop gradient": (lambda x: [x + (x.round() - x).detach(), x * x.data],),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_converter(name):
    check_import(*CASES[name])
