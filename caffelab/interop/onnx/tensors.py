"""Reading a TensorProto as an array. This is the only module that opens the files that a model refers to."""

import os
from math import prod
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from ...arrays import Array, Shape, format_shape, validate_shape
from ...errors import CaffeLabError, prefix_errors
from ...formats.files import HEADER_SIZE, read_file
from ...layer_types.base import require
from ...machine import MAX_UNCHECKED_BYTES, check_array, check_memory

MODEL_FILE = "\0model"  # the external data location that means the model's own file; no path contains NUL
_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"
_PACKED_BIT_COUNTS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


class DataRange(NamedTuple):
    """The bytes of one tensor in a file that the model may read."""

    path: Path
    offset: int
    size: int


class FileVersion(NamedTuple):
    size: int
    modification_time: int


def get_type_name(data_type: int) -> str:
    require(data_type and data_type in TensorProto.DataType.values(), f"the element type {data_type} is not ONNX's.")
    return str(TensorProto.DataType.Name(data_type))


def get_storage_dtype(data_type: int) -> np.dtype:
    """Return the NumPy dtype of the ONNX element type `data_type`."""
    get_type_name(data_type)
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(data_type))


def get_working_dtype(data_type: int) -> np.dtype:
    """Return the dtype in which `data_type` is read: float32 for narrower floats, a byte for narrower integers."""
    name = get_type_name(data_type)
    require(not name.startswith(("STRING", "COMPLEX")), f"{name.lower()} tensors are not supported.")
    if "FLOAT" in name:
        return np.dtype(np.float32)
    if name in _PACKED_BIT_COUNTS:
        return np.dtype(np.uint8 if name.startswith("U") else np.int8)
    return get_storage_dtype(data_type)


class TensorReader:
    """Reads the tensors of the model at `path`. With None, the model is in memory, and may refer to no file."""

    def __init__(self, path: Path | None) -> None:
        self.read_size = 0  # the bytes of all the arrays that `read_array` has returned
        self._path = path
        self._files: dict[str, tuple[Path, FileVersion]] = {}  # by location
        if path:
            self._files[MODEL_FILE] = path, _read_version(path)

    def read_array(self, tensor: TensorProto) -> Array:
        """Return the values of `tensor` in their working dtype."""
        with prefix_errors(f"tensor {tensor.name!r:.100}"):
            dtype, shape = get_working_dtype(tensor.data_type), get_shape(tensor)
            try:
                if tensor.data_location != TensorProto.EXTERNAL:
                    if get_type_name(tensor.data_type) in _PACKED_BIT_COUNTS:
                        check_array(shape, dtype, "it")
                    array = onnx.numpy_helper.to_array(tensor)
                elif get_type_name(tensor.data_type) in _PACKED_BIT_COUNTS:
                    content = self.read_bytes(tensor).tobytes()
                    array = onnx.numpy_helper.to_array(
                        TensorProto(dims=shape, data_type=tensor.data_type, raw_data=content)
                    )
                else:
                    array = self.read_bytes(tensor).view(get_storage_dtype(tensor.data_type)).reshape(shape)
            except (ValueError, TypeError, OverflowError):
                raise CaffeLabError(
                    f"its data does not fill its shape, {format_shape(shape)}. The file is damaged."
                ) from None
            if (self.read_size + array.nbytes) // MAX_UNCHECKED_BYTES > self.read_size // MAX_UNCHECKED_BYTES:
                check_memory(2 * MAX_UNCHECKED_BYTES, "Reading more tensors")  # Many may share one range of a file.
            self.read_size += array.nbytes
            if array.dtype == dtype:
                return array != 0 if dtype.kind == "b" else array
            check_array(shape, dtype, "it")
            return array.astype(dtype)

    def read_sparse_array(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices, shape = self.read_array(tensor.values), self.read_array(tensor.indices), get_shape(tensor)
        check_array(shape, values.dtype, f"the sparse tensor {tensor.values.name!r:.100}")
        result = np.zeros(shape, values.dtype)
        try:
            result.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
        except (ValueError, IndexError, TypeError):
            raise CaffeLabError(f"the sparse tensor {tensor.values.name!r:.100} has invalid indices.") from None
        return result

    def read_bytes(self, tensor: TensorProto) -> Array:
        path, offset, size = self.find_data(tensor)
        check_array((size,), np.uint8, "it")
        return np.fromfile(path, np.uint8, size, offset=offset)

    def find_data(self, tensor: TensorProto) -> DataRange:
        """Return the location of the external data of `tensor`. Raise CaffeLabError if the model may not read it."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = (path := self._resolve_location(location)), _read_version(path)
        bit_count = _PACKED_BIT_COUNTS.get(get_type_name(tensor.data_type))
        size = -(-prod(get_shape(tensor)) * (bit_count or 8 * get_storage_dtype(tensor.data_type).itemsize) // 8)
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError:
            raise CaffeLabError("the offset and length of its external data must be integers.") from None
        require(length == size, f"it has {length:,} bytes, but its shape needs {size:,}. The file is damaged.")
        path, version = self._files[location]
        if _read_version(path) != version:  # A new input size reads the tensors again.
            raise CaffeLabError(f"{path} has changed since the model was opened, or is gone. Open the model again.")
        if not 0 <= offset <= version.size - size:
            raise CaffeLabError(f"its data lies beyond the end of {location!r:.200}. Download or export that again.")
        return DataRange(path, offset, size)

    def _resolve_location(self, location: str) -> Path:
        if self._path is None:
            raise CaffeLabError(
                "its data is in another file. Pass the model's path, or call onnx.load to read all data."
            )
        outside = (
            f"its data file {location!r:.200} is outside the model's directory, which an ONNX file may not read. "
            "Put the data file itself next to the model."
        )
        require(location and "\0" not in location, "its data file has no valid name.")
        windows_path = PureWindowsPath(location)  # It splits at both types of slash.
        require(not windows_path.anchor and ".." not in windows_path.parts, outside)
        link = self._path.parent / PurePosixPath(*windows_path.parts)
        path = Path(os.path.realpath(link))
        require(any(map(path.is_relative_to, _list_data_directories(self._path))), outside)
        require(os.path.exists(path), f"its data file {os.fspath(link)!r:.300} is missing. Copy it with the model.")
        read_file(link, None, HEADER_SIZE)  # Rejects a device, a Git LFS pointer or a web page.
        return path


def get_shape(tensor: TensorProto | onnx.SparseTensorProto) -> Shape:
    return validate_shape(tuple(tensor.dims), "it")


def _read_version(path: Path) -> FileVersion:
    try:
        status = path.stat()
    except OSError:
        return FileVersion(0, 0)
    return FileVersion(status.st_size, status.st_mtime_ns)


def _list_data_directories(model_path: Path) -> list[Path]:
    """Return the real directories in which the external data of the model at `model_path` may be.

    In the Hugging Face cache, a model and its data are links into the repository's `blobs` directory, whose entries
    may in turn be links into the cache's shared store.
    """
    directories = [Path(os.path.realpath(model_path.parent))]
    if model_path.is_symlink():
        directories.append(blobs := Path(os.path.realpath(model_path.parent / model_path.readlink().parent)))
        if blobs.name == "blobs" and ((store := blobs.parent.parent / "blobs") / _SHARED_BLOBS_MARKER).exists():
            directories.append(Path(os.path.realpath(store)))
    return directories
