"""Accepting a PyTorch tensor wherever an array is expected, without importing PyTorch."""

from typing import Any


def unwrap_tensor(values: Any, keeps_cuda: bool = False) -> Any:
    """Return a tensor, or a list of them, as NumPy arrays that may share its memory. Return anything else unchanged.

    A float dtype that NumPy lacks, such as bfloat16, becomes float32. With `keeps_cuda`, a CUDA tensor stays one.
    """
    if isinstance(values, list | tuple) and values and _is_tensor(values[0]):
        return [unwrap_tensor(item) for item in values]
    if not _is_tensor(values):
        return values
    tensor = values.detach().to_dense()
    if tensor.is_floating_point() and str(tensor.dtype) not in ("torch.float16", "torch.float32", "torch.float64"):
        tensor = tensor.float()
    return tensor if keeps_cuda and tensor.is_cuda else tensor.numpy(force=True)


def _is_tensor(values: object) -> bool:
    return hasattr(values, "__torch_function__") and hasattr(values, "detach")
