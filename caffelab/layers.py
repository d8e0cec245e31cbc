"""A function for each layer type, for NetSpec: `layers.Convolution(bottom, num_output=8, kernel_size=3)`."""

from collections import abc
from typing import Any as _Any

from . import _net_spec
from .layer_types.registry import layer_type_list as __dir__  # noqa: F401


def __getattr__(name: str) -> abc.Callable[..., _Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    return _net_spec.create_layer_function(name)
