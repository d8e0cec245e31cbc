"""Winograd's F(2×2, 3×3): a 2×2 patch of outputs from 16 products, where im2col takes 36."""

import numpy as np

from ..arrays import Array, Shape
from ..backends.columns import im2col
from ..backends.window import Window
from .base import require
from .convolution import Convolution
from .registry import register_layer

# Along one axis: the transforms of 4 inputs, of 3 weights, and of their 4 products into 2 outputs.
_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


@register_layer("Convolution", implementation="winograd")
class Winograd(Convolution):
    """Forward only: the gradients are im2col's."""

    def get_output_size(self, window: Window, size: Shape) -> Shape:
        is_supported = window.kernel == (3, 3) and window.stride == window.dilation == (1, 1)
        require(is_supported, f"Winograd needs a 3×3 kernel with stride and dilation 1, and this is {window}.")
        return window.get_output_size(size)

    def forward_sample(self, x: Array, weights: Array, window: Window, top_shape: Shape) -> Array:
        input_transform, weight_transform, output_transform = (
            self.xp.asarray(np.kron(side, side), x.dtype) for side in (_INPUT, _WEIGHTS, _OUTPUT)
        )
        filter_count, height, width = top_shape
        groups, (top, left), (bottom, right) = len(weights), window.pad, window.pad_end
        padded = self.xp.pad(x, [(0, 0), (top, bottom + height % 2), (left, right + width % 2)])
        patches = input_transform @ im2col(padded[:, None], 4, stride=2)  # channels × 16 × patches
        kernels = weights.reshape(groups, filter_count // groups, -1, 9) @ weight_transform.T
        by_tap = patches.reshape(groups, -1, *patches.shape[1:]).transpose(2, 0, 1, 3)
        products = self.xp.ascontiguousarray(kernels.transpose(3, 0, 1, 2)) @ by_tap  # one GEMM for each of 16 taps
        outputs = (output_transform @ products.reshape(16, -1)).reshape(
            2, 2, filter_count, -(-height // 2), -(-width // 2)
        )
        return outputs.transpose(2, 3, 0, 4, 1).reshape(filter_count, height + height % 2, -1)[:, :height, :width]
