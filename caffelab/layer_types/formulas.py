"""The value and the derivative of each activation, as pure functions of an array module and an array.

They use only elementwise primitives and never branch on a value, so a kernel generator can trace them.
"""

from math import pi, sqrt
from typing import Any

from ..arrays import Array

_GELU_CUBIC_COEFFICIENT = 0.044715
_GELU_TANH_SCALE = sqrt(2 / pi)
_MISH_SATURATION = 20.0  # From here on, tanh(softplus(x)) rounds to 1 in float64.


def compute_erf(xp: Any, x: Array) -> Array:
    """Return erf(x). SciPy's ufunc dispatches on its argument, so it accepts CuPy arrays too."""
    from scipy.special import erf  # imported here, since it would double the time of `import caffelab`

    return erf(x)


def compute_erfc(xp: Any, x: Array) -> Array:
    from scipy.special import erfc

    return erfc(x)


def differentiate_erf(xp: Any, x: Array) -> Array:
    return 2 / sqrt(pi) * xp.exp(-(x * x))


def compute_sigmoid(xp: Any, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


def differentiate_sigmoid(xp: Any, x: Array) -> Array:
    y = compute_sigmoid(xp, x)
    return y * (1 - y)


def compute_tanh(xp: Any, x: Array) -> Array:
    return xp.tanh(x)


def differentiate_tanh(xp: Any, x: Array) -> Array:
    y = xp.tanh(x)
    return 1 - y * y


def compute_elu(xp: Any, x: Array, alpha: float, gain: float) -> Array:
    return gain * xp.where(x > 0, x, alpha * xp.expm1(x))


def differentiate_elu(xp: Any, x: Array, alpha: float, gain: float) -> Array:
    return gain * xp.where(x > 0, 1, alpha * xp.exp(x))


def compute_swish(xp: Any, x: Array, beta: float) -> Array:
    return x / (1 + xp.exp(-beta * x))


def differentiate_swish(xp: Any, x: Array, beta: float) -> Array:
    z = beta * x
    sigmoid = compute_sigmoid(xp, z)
    return sigmoid * (1 + z * (1 - sigmoid))


def compute_gelu(xp: Any, x: Array) -> Array:
    return 0.5 * x * (1 + compute_erf(xp, sqrt(0.5) * x))


def differentiate_gelu(xp: Any, x: Array) -> Array:
    return 0.5 * (1 + compute_erf(xp, sqrt(0.5) * x)) + xp.exp(-0.5 * x * x) * x * (1 / sqrt(2 * pi))


def _compute_gelu_tanh_term(xp: Any, x: Array) -> Array:
    return xp.tanh((x * x * (_GELU_TANH_SCALE * _GELU_CUBIC_COEFFICIENT) + _GELU_TANH_SCALE) * x)


def compute_tanh_gelu(xp: Any, x: Array) -> Array:
    return (_compute_gelu_tanh_term(xp, x) + 1) * 0.5 * x


def differentiate_tanh_gelu(xp: Any, x: Array) -> Array:
    tanh = _compute_gelu_tanh_term(xp, x)
    inner_derivative = x * x * (3 * _GELU_TANH_SCALE * _GELU_CUBIC_COEFFICIENT) + _GELU_TANH_SCALE
    return (1 + (1 - tanh) * x * inner_derivative) * (1 + tanh) * 0.5


def compute_hard_sigmoid(xp: Any, x: Array, alpha: float, beta: float) -> Array:
    return xp.minimum(xp.maximum(alpha * x + beta, 0), 1)


def differentiate_hard_sigmoid(xp: Any, x: Array, alpha: float, beta: float) -> Array:
    z = alpha * x + beta
    return xp.where(z > 0, xp.where(z < 1, alpha, xp.zeros_like(x)), 0)


def compute_hard_swish(xp: Any, x: Array) -> Array:
    return x * compute_hard_sigmoid(xp, x, 1 / 6, 0.5)


def differentiate_hard_swish(xp: Any, x: Array) -> Array:
    return xp.where(x <= -3, 0, xp.where(x < 3, x * (1 / 3) + 0.5, 1))


def compute_softplus(xp: Any, x: Array, beta: float, threshold: float) -> Array:
    z = beta * x
    return xp.where(z > threshold, x, -compute_log_sigmoid(xp, -z) / beta)


def differentiate_softplus(xp: Any, x: Array, beta: float, threshold: float) -> Array:
    z = beta * x
    return xp.where(z > threshold, 1, compute_sigmoid(xp, z))


def compute_log_sigmoid(xp: Any, x: Array) -> Array:
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-abs(x)))


def differentiate_log_sigmoid(xp: Any, x: Array) -> Array:
    return compute_sigmoid(xp, -x)


def compute_mish(xp: Any, x: Array) -> Array:
    """Return x * tanh(softplus(x)), where tanh(softplus(x)) = n / (n + 2) with n = exp(x) * (exp(x) + 2)."""
    exponential = xp.exp(xp.minimum(x, _MISH_SATURATION))
    n = exponential * (exponential + 2)
    return n / (n + 2) * x


def differentiate_mish(xp: Any, x: Array) -> Array:
    x = xp.minimum(x, _MISH_SATURATION)
    exponential = xp.exp(x)
    n = exponential * (exponential + 2)
    denominator = n + 2
    return (n + 4 * x * exponential * (exponential + 1) / denominator) / denominator


def compute_clip(xp: Any, x: Array, minimum: float, maximum: float) -> Array:
    return xp.minimum(xp.maximum(x, minimum), maximum)


def differentiate_clip(xp: Any, x: Array, minimum: float, maximum: float) -> Array:
    return xp.where(compute_clip(xp, x, minimum, maximum) == x, 1, xp.zeros_like(x))


def compute_negative(xp: Any, x: Array) -> Array:
    return -x


def differentiate_negative(xp: Any, x: Array) -> Array:
    return xp.zeros_like(x) - 1


def compute_square(xp: Any, x: Array) -> Array:
    return x * x


def differentiate_square(xp: Any, x: Array) -> Array:
    return 2 * x


def compute_sqrt(xp: Any, x: Array) -> Array:
    return xp.sqrt(x)


def differentiate_sqrt(xp: Any, x: Array) -> Array:
    return 0.5 / xp.sqrt(x)


def compute_inverse_sqrt(xp: Any, x: Array) -> Array:
    return 1 / xp.sqrt(x)


def differentiate_inverse_sqrt(xp: Any, x: Array) -> Array:
    y = compute_inverse_sqrt(xp, x)
    return -0.5 * y * y * y


def differentiate_root(xp: Any, y: Array) -> Array:
    """Return the derivative of the square root that gave `y`. At 0 it is taken as 0, as in PyTorch's norms."""
    return xp.where(y == 0, 0, 0.5 / y)
