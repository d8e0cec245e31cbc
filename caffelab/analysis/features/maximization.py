"""Activation maximization: optimizing an image for a class or a channel.

The image is parameterized by its spectrum, with low frequencies weighted up and colors correlated as in
photographs, and is shifted randomly at each step. Gradient ascent on the pixels themselves gives noise.
"""

import numpy as np

from ...arrays import Array
from ...formats.images.decoding import ImageSource
from ...net.net import Net
from .attribution import check_steps, create_generator
from .probe import Job, Objective, copy_with_picture, run_job
from .targets import Target, Unit, convert_to_image, require_image_input, resolve_value

DEFAULT_STEPS = 128
_LEARNING_RATE, _BETA_1, _BETA_2 = 0.05, 0.9, 0.999  # Adam's
_EPSILON = 0.02  # keeps Adam from amplifying frequencies that have almost no gradient
# The weight of negative target elements. An edge filter's unweighted mean is the same for any pattern.
_NEGATIVE_WEIGHT = 0.1
# Columns: brightness, red against blue, and green against both. Brightness varies most.
_COLOR_BASIS = np.array([[0.58, 0.2, -0.07], [0.58, 0.0, 0.14], [0.58, -0.2, -0.07]])


def maximise(
    net: Net, target: Target = None, steps: int = DEFAULT_STEPS, seed: int = 0, *, picture: ImageSource | None = None
) -> Array:
    """Optimize an image to maximize a target.

    Args:
        net: The net. It is not modified.
        target: As for `input_gradient`. For a rectifier, its bottom is maximized, which always has a gradient.
        steps: The number of Adam steps.
        seed: The seed of the initial image and of the shifts.
        picture: The initial image. By default, faint noise.

    Returns:
        An image of H×W×3 bytes.
    """
    return run_job(iterate_maximization(net, target, steps, seed, picture))


def iterate_maximization(
    net: Net, target: Target = None, steps: int = DEFAULT_STEPS, seed: int = 0, picture: ImageSource | None = None
) -> Job[Array]:
    """Compute `maximise` one step at a time."""
    check_steps(steps)
    require_image_input(net)
    if (
        isinstance(target, tuple)
        and len(target) > 1
        and (node := resolve_value(net, target[0]).producer).layer.is_rectifier
    ):
        target = Unit(node.bottoms[0], *target[1:])
    objective, random = Objective(copy_with_picture(net, picture), target), create_generator(seed)
    channels, *size = objective.x.shape
    low, high = _get_input_range(net, objective.x)
    color_basis = _COLOR_BASIS if channels == 3 else np.eye(channels)
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1]))
    gain = 0.25 / np.maximum(frequency, 1 / max(size))
    # Real and imaginary parts side by side, so that Adam treats them separately.
    spectrum = 0.01 * random.standard_normal((channels, size[0], 2 * frequency.shape[1]))
    if picture is not None:  # Invert `compute_intensities`.
        logits = 2 * np.arctanh((2 * (objective.x - low) / (high - low) - 1).clip(-0.99, 0.99))
        unmixed = np.einsum("ij,jyx->iyx", np.linalg.inv(color_basis), logits)
        spectrum = np.ascontiguousarray(np.fft.rfft2(unmixed, norm="ortho") / gain).view(float)
    first_moment, second_moment = np.zeros((2, *spectrum.shape))
    max_shift = 0 if objective.unit.cell else min(size) // 28

    def compute_intensities() -> Array:
        mixed = np.einsum("ij,jyx->iyx", color_basis, np.fft.irfft2(spectrum.view(complex) * gain, size, norm="ortho"))
        return 0.5 + 0.5 * np.tanh(mixed / 2)

    intensities = compute_intensities()
    for step in range(1, steps + 1):
        shift = random.integers(-max_shift, max_shift + 1, 2)
        objective.run(np.roll(low + (high - low) * intensities, shift, (1, 2))[None])
        gradient = np.roll(
            np.nan_to_num(objective.compute_score_gradient(objective.source, _NEGATIVE_WEIGHT)[0]), -shift, (1, 2)
        )
        gradient = np.einsum("ij,iyx->jyx", color_basis, gradient * (high - low) * intensities * (1 - intensities))
        gradient = np.ascontiguousarray(np.fft.rfft2(gradient, norm="ortho") * gain).view(float)
        gradient /= gradient.std() or 1
        first_moment, second_moment = (
            _BETA_1 * first_moment + (1 - _BETA_1) * gradient,
            _BETA_2 * second_moment + (1 - _BETA_2) * gradient**2,
        )
        spectrum += (
            _LEARNING_RATE
            * first_moment
            / (1 - _BETA_1**step)
            / (np.sqrt(second_moment / (1 - _BETA_2**step)) + _EPSILON)
        )
        intensities = compute_intensities()
        yield step / steps, convert_to_image(net, low + (high - low) * intensities)


def _get_input_range(net: Net, x: Array) -> tuple[Array, Array]:
    """Return each channel's input value for black and for white, or without preprocessing the range of `x`."""
    if (preprocessing := net.preprocessing) and preprocessing.accepts_shape((1, *x.shape)):
        low, high = (
            np.reshape(np.subtract(pixel, preprocessing.mean) * preprocessing.scale, (-1, 1, 1)) for pixel in (0, 255)
        )
        return low, high
    return (x.min(), x.max()) if x.min() < x.max() else (np.array(-1), np.array(1))
