"""InnerProduct: the fully connected layer."""

from math import prod

from ..arrays import Array, Shape
from ..backends.primitives import add_matrix_product, multiply_matrices
from ..backends.summation import compute_sum
from .base import ArrayLayer, Gradients, Parameter, Run, normalize_axis, require
from .mappings import FilterLayout
from .registry import register_layer


@register_layer("InnerProduct")
class InnerProduct(ArrayLayer):
    """y = x · weightsᵀ + bias, where x is the bottom flattened from `axis` on."""

    family = "convolution"
    param_field = "inner_product_param"
    channel_relation = None

    def setup(self) -> None:
        require(self.param.num_output, "it has no `num_output`. Give one in `inner_product_param`.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [(*bottoms[0][: normalize_axis(bottoms[0], self.param.axis)], self.param.num_output)]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape = (self.param.num_output, prod(bottoms[0][self.param.axis :]))
        weights = Parameter("weights", shape[::-1] if self.param.transpose else shape, self.param.weight_filler)
        bias = Parameter("bias", shape[:1], self.param.bias_filler)
        return [weights, bias] if self.param.bias_term else [weights]

    def forward(self, run: Run) -> list[Array]:
        x, weights = self._get_matrices(run)
        y = multiply_matrices(x, weights.T)
        if self.param.bias_term:
            y += run.params[1]
        return [y.reshape(self.top_shapes([run.bottoms[0].shape])[0])]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, weights = self._get_matrices(run)
        dy = top_diffs[0].reshape(len(x), len(weights))
        dx = multiply_matrices(dy, weights).reshape(run.bottoms[0].shape) if run.needs_gradient[0] else None
        dw = None
        if run.needs_gradient[1] and run.param_diffs:
            add_matrix_product(run.param_diffs[0].T if self.param.transpose else run.param_diffs[0], dy.T, x)
        elif run.needs_gradient[1]:
            dw = multiply_matrices(x.T, dy) if self.param.transpose else multiply_matrices(dy.T, x)
        return [dx, dw, compute_sum(dy, 0)] if self.param.bias_term else [dx, dw]

    def get_filter_layout(self, bottoms: list[Shape]) -> FilterLayout | None:
        return FilterLayout(1, self.param.axis, self.param.transpose, is_dense=True)

    def _get_matrices(self, run: Run) -> tuple[Array, Array]:
        (x,), axis = run.bottoms, self.param.axis
        weights = run.params[0].T if self.param.transpose else run.params[0]
        return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])), weights

    def count_multiply_adds(self, bottoms: list[Shape], tops: list[Shape]) -> int:
        return prod(bottoms[0]) * self.param.num_output
