"""The table of layer_cases.py, for the pointwise, normalization, matrix and reduction types beyond Caffe's."""

import numpy as np

from caffelab.layer_types.base import get_settings_field
from tests.support.layer_cases import MAPS, Case

TOKENS = (2, 3, 5)
POSITIVE = np.random.default_rng(3).uniform(0.5, 2, TOKENS)
WIDE = np.random.default_rng(4).uniform(-5, 5, TOKENS)


def create_case(layer_type, fields, bottoms, reference, tops="y"):
    """Return a Case that has `fields` in the type's own settings."""
    field = "softmax_param" if layer_type == "LogSoftmax" else get_settings_field(layer_type)
    return Case(layer_type, f"{field} {{ {fields} }}" if fields else "", bottoms, reference, tops)


def compute_channel_layer_norm(f, x, weight, bias):
    return f.layer_norm(x.movedim(1, -1), weight.shape, weight, bias).movedim(-1, 1)


MATH_CASES = [
    create_case("Add", "", [MAPS, (4, 1, 6)], lambda f, a, b: a + b),
    create_case("Sub", "scalar: 1.5 scalar_first: true", [MAPS], lambda f, x: 1.5 - x),
    create_case("Mul", "", [(2, 4, 1, 1), MAPS], lambda f, a, b: a * b),
    create_case("Div", "", [(2, 3, 1), POSITIVE], lambda f, a, b: a / b),
    create_case("Mod", "", [WIDE, POSITIVE], lambda f, a, b: a % b),
    create_case("Pow", "", [POSITIVE, (5,)], lambda f, a, b: a**b),
    create_case("Maximum", "", [TOKENS, (5,)], lambda f, a, b: a.maximum(b)),
    create_case("Minimum", "scalar: 0.25", [MAPS], lambda f, x: x.clamp(max=0.25)),
    create_case("Atan2", "", [TOKENS, POSITIVE], lambda f, a, b: a.atan2(b)),
    create_case("Compare", "operation: LESS", [TOKENS, (5,)], lambda f, a, b: a < b),
    create_case("Logical", "operation: XOR", [WIDE > 0, POSITIVE > 1], lambda f, a, b: a.logical_xor(b)),
    create_case("Bitwise", "operation: AND scalar: 6", [WIDE], lambda f, x: x.long() & 6),
    create_case("Where", "", [WIDE > 0, TOKENS, (5,)], lambda f, c, a, b: a.where(c.bool(), b)),
    create_case("GELU", "", [WIDE], lambda f, x: f.gelu(x)),
    create_case("GELU", "approximate: TANH", [MAPS], lambda f, x: f.gelu(x, approximate="tanh")),
    create_case("HardSigmoid", "", [WIDE], lambda f, x: f.hardsigmoid(x)),
    create_case("HardSwish", "", [WIDE], lambda f, x: f.hardswish(x)),
    create_case("Mish", "", [WIDE], lambda f, x: f.mish(x)),
    create_case("Softplus", "beta: 2", [WIDE], lambda f, x: f.softplus(x, 2)),
    create_case("Unary", "operation: ERF", [MAPS], lambda f, x: x.erf()),
    create_case("LogSoftmax", "", [MAPS], lambda f, x: x.log_softmax(1)),
    create_case("LayerNorm", "", [MAPS], compute_channel_layer_norm),
    create_case("LayerNorm", "axis: -2", [TOKENS], lambda f, x, w, b: f.layer_norm(x, (3, 5), w, b)),
    create_case("LayerNorm", "rms: true bias_term: false", [TOKENS], lambda f, x, w: f.rms_norm(x, (5,), w, 1e-5)),
    create_case("GroupNorm", "group: 2", [MAPS], lambda f, x, w, b: f.group_norm(x, 2, w, b)),
    create_case("GroupNorm", "group: 0 scale_term: false", [TOKENS], lambda f, x, b: f.instance_norm(x) + b[:, None]),
    create_case(
        "BatchNormalization", "", [MAPS], lambda f, x, w, b, m, v: f.batch_norm(x, m.detach(), v.detach(), w, b)
    ),
    create_case(
        "BatchNormalization",
        "track_running_stats: false",
        [MAPS],
        lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True),
    ),
    create_case("MatMul", "transpose_b: true scale: 0.5", [MAPS, (2, 1, 3, 6)], lambda f, a, b: a @ b.mT / 2),
    create_case(
        "Einsum", 'equation: "bij,bkj->bik"', [TOKENS, TOKENS], lambda f, *a: f.torch.einsum("bij,bkj->bik", *a)
    ),
    create_case("Reduce", "", [MAPS], lambda f, x: x.mean((2, 3), keepdim=True)),
    create_case(
        "Reduce", "operation: STD axis: [1, -1] keep_dims: false correction: 1", [MAPS], lambda f, x: x.std((1, 3))
    ),
    create_case("ArgReduce", "operation: MIN", [MAPS], lambda f, x: x.argmin(1, keepdim=True)),
    create_case("CumSum", "exclusive: true reverse: true", [MAPS], lambda f, x: x.flip(1).cumsum(1).flip(1) - x),
    create_case("TopK", "k: 2", [MAPS], lambda f, x: tuple(x.topk(2, 1)), "y z"),
]
