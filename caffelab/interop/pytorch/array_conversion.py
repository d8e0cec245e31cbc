"""Converting between PyTorch's tensors and the arrays of NumPy or CuPy. On a GPU, DLPack avoids a host copy."""

from typing import Any

import numpy as np
import torch

from ...arrays import Array
from ...backends.device import to_host


def has_cuda() -> bool:
    return torch.cuda.is_available()


def to_numpy_dtype(dtype: torch.dtype) -> np.dtype:
    """Return the NumPy dtype for `dtype`, with float32 for the floating-point types of fewer bits."""
    return np.dtype("float32" if _is_narrow_float(dtype) else str(dtype).removeprefix("torch."))


def to_host_array(tensor: torch.Tensor) -> Array:
    return _widen_float(tensor).numpy(force=True)


def copy_to_tensor(array: Array, xp: Any) -> torch.Tensor:
    """Return a contiguous copy of `array` on the device of `xp`, since PyTorch code may write to its arguments."""
    return torch.from_numpy(np.array(to_host(array), order="C")) if xp is np else torch.from_dlpack(array.copy())


def convert_to_array(tensor: torch.Tensor, xp: Any) -> Array:
    """Return `tensor` as a contiguous array of `xp`."""
    tensor = tensor.detach().to_dense().contiguous()
    return to_host_array(tensor) if xp is np else xp.from_dlpack(_widen_float(tensor))


def _is_narrow_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4


def _widen_float(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if _is_narrow_float(tensor.dtype) else tensor
