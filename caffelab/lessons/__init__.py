"""Checks for the exercises in the notebooks, and their examples. A check returns a Verdict, which displays itself."""

from .attention import (
    check_attention,
    check_attention_weights,
    check_patches,
    check_shuffle_prediction,
    check_token_shape,
)
from .deep_nets import (
    build_deep_net,
    check_batch_norm,
    check_dense_channels,
    check_gradient_trend,
    check_residual_gradient,
)
from .exercises import check_col2im, check_im2col, check_shape, check_weight_gradient
from .receptive_fields import (
    check_dilations,
    check_field_formula,
    check_field_size,
    check_path_counts,
    count_paths,
    plot_paths,
)
from .worksheets.files import create_worksheets

__all__ = [
    "build_deep_net",
    "check_attention",
    "check_attention_weights",
    "check_batch_norm",
    "check_col2im",
    "check_dense_channels",
    "check_dilations",
    "check_field_formula",
    "check_field_size",
    "check_gradient_trend",
    "check_im2col",
    "check_patches",
    "check_path_counts",
    "check_residual_gradient",
    "check_shape",
    "check_shuffle_prediction",
    "check_token_shape",
    "check_weight_gradient",
    "count_paths",
    "create_worksheets",
    "plot_paths",
]
