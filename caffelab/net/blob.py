"""pycaffe's Blob."""

from math import prod
from typing import NoReturn

from numpy.typing import ArrayLike

from ..arrays import Array, Shape, format_shape, validate_shape
from ..backends.device import CPU, as_array, get_array_device, to_host
from ..backends.host_memory import is_on_gpu
from ..backends.protocol import Device
from ..errors import CaffeLabError, UnknownNameError
from ..formats.tensors import unwrap_tensor
from ..layer_types.work_blobs import parse_shape_arguments
from ..runtime.host_mirrors import TensorKey
from ..runtime.runtime import Runtime


class Blob:
    """A blob or a parameter of a net. Writes to `data` and `diff` reach the net, and both reflect later passes."""

    def __init__(self, runtime: Runtime, data_key: TensorKey, diff_key: TensorKey, shape: Shape | None = None) -> None:
        self._runtime, self._data_key, self._diff_key = runtime, data_key, diff_key
        self._parameter_shape = shape  # as its layer declares it; None for a blob

    @property
    def data(self) -> Array:
        """The values, as a writable NumPy array."""
        return self._get_mirror(self._data_key)

    @data.setter
    def data(self, values: ArrayLike) -> None:
        _assign_values(self.data, values)

    @property
    def diff(self) -> Array:
        """The gradient, as a writable NumPy array."""
        return self._get_mirror(self._diff_key)

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        _assign_values(self.diff, values)

    @property
    def gpu_data(self) -> Array:
        """As `data`, but a CuPy array."""
        return self._get_mirror(self._data_key, self._get_gpu_device())

    @gpu_data.setter
    def gpu_data(self, values: ArrayLike) -> None:
        _assign_values(self.gpu_data, values)

    @property
    def gpu_diff(self) -> Array:
        """As `diff`, but a CuPy array."""
        return self._get_mirror(self._diff_key, self._get_gpu_device())

    @gpu_diff.setter
    def gpu_diff(self, values: ArrayLike) -> None:
        _assign_values(self.gpu_diff, values)

    @property
    def shape(self) -> Shape:
        self._runtime.read_graph()
        self._check_exists()
        return self._resolve_shape(self._runtime.view.get_tensor(self._data_key).shape)

    @property
    def count(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    num = property(lambda self: self._get_legacy_size(0))
    channels = property(lambda self: self._get_legacy_size(1))
    height = property(lambda self: self._get_legacy_size(2))
    width = property(lambda self: self._get_legacy_size(3))

    def reshape(self, *sizes: int) -> None:
        """Set the shape to `sizes`. The next forward pass, or `net.reshape()`, propagates it to later layers."""
        shape, name = parse_shape_arguments(sizes), self._data_key[1]
        if isinstance(name, str):
            self._runtime.reshape_blob(name, validate_shape(shape, f"The blob {name!r}"))
        elif shape != self.shape:
            raise CaffeLabError("A parameter's shape follows from its layer. Change the layer's settings instead.")

    def _get_gpu_device(self) -> Device:
        if (device := self._runtime.device) is CPU:
            raise CaffeLabError('This net is on the CPU. Use `data` and `diff`, or first set net.device = "gpu".')
        return device

    def _get_mirror(self, key: TensorKey, device: Device = CPU) -> Array:
        self._check_exists()
        array = self._runtime.get_mirror(key, device)
        return array if self._parameter_shape is None else array.reshape(self._resolve_shape(array.shape))

    def _resolve_shape(self, stored_shape: Shape) -> Shape:
        """Return the declared shape for a shared parameter, and otherwise the stored one, which an edit can change."""
        shape, slot = self._parameter_shape, self._data_key[1]
        is_shared = isinstance(slot, int) and len(self._runtime.view.param_users[slot]) > 1
        return shape if shape is not None and is_shared and prod(shape) == prod(stored_shape) else stored_shape

    def _check_exists(self) -> None:
        if isinstance(name := self._data_key[1], str) and name not in self._runtime.graph.versions:
            raise UnknownNameError(f"An edit has removed the blob {name!r}.")

    def _get_legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise CaffeLabError(f"A {format_shape(self.shape)} blob has more than four axes. Use its `shape`.")
        return (*self.shape, 1, 1, 1, 1)[axis]

    def __repr__(self) -> str:
        return f"<Blob {format_shape(self.shape)}>"

    def __reduce__(self) -> NoReturn:
        raise CaffeLabError("A blob belongs to its net. Copy its array with blob.data.copy(), or the whole net.")


def _assign_values(array: Array, values: ArrayLike) -> None:
    values = unwrap_tensor(values, keeps_cuda=True)
    try:
        with (device := get_array_device(array)):
            array[...] = device.xp.asarray(as_array(values)) if is_on_gpu(array) else to_host(as_array(values))
    except (TypeError, ValueError) as error:
        raise CaffeLabError(f"These values do not suit a {format_shape(array.shape)} blob: {error}") from None
