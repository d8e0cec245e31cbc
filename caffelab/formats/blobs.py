"""Arrays in and out of BlobProto and Datum messages."""

import os
from math import prod
from typing import NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from ..arrays import Array, Shape, format_shape, validate_shape
from ..errors import CaffeLabError, prefix_errors
from ..proto import caffe_pb2
from .files import FilePath, read_file
from .schema import Message
from .tensors import unwrap_tensor
from .wire import encode_delimited_field

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit
_LEGACY_AXES = ("num", "channels", "height", "width")
_VIDEO_AXES = ("num", "channels", "length", "height", "width")
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2", 3: "<i4", 4: "<u4", 5: "?"}  # NVCaffe's


def _create_wire_blob_class() -> Message:
    """Create a BlobProto class with the forks' fields, whose packed values are bytes that NumPy can view."""
    schema = descriptor_pb2.FileDescriptorProto(name="blob.proto")
    schema.message_type.add(name="Shape").field.add(name="dim", number=1, type="TYPE_INT64", label="LABEL_REPEATED")
    add = schema.message_type.add(name="Blob").field.add
    add(name="shape", number=7, type="TYPE_MESSAGE", type_name=".Shape", label="LABEL_OPTIONAL")
    for name, number in zip((*_LEGACY_AXES, "raw_data_type", "length"), (1, 2, 3, 4, 10, 7777)):
        add(name=name, number=number, type="TYPE_INT32", label="LABEL_OPTIONAL")
    for name, number in (("data", 5), ("double_data", 8), ("raw_data", 12)):
        add(name=name, number=number, type="TYPE_BYTES", label="LABEL_REPEATED")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Blob"))


WireBlob = _create_wire_blob_class()


class InvalidValueError(CaffeLabError, ValueError):
    """An array or message has an invalid shape or type. It is also a ValueError, as in pycaffe."""


class SavedBlob(NamedTuple):
    """A parameter's values as read from a weights file."""

    values: Array
    legacy: bool = False  # True if the shape is padded to four axes, or to a video fork's five.
    parameter_index: int | None = None  # Set by HDF5, which omits shared parameters.

    def matches_shape(self, shape: Shape) -> bool:
        padding = (1,) * (self.values.ndim - len(shape)) if self.legacy else ()
        return self.values.shape == padding + shape


class SavedLayer(NamedTuple):
    name: str
    blobs: list[SavedBlob]


class OutputLayer(NamedTuple):
    """A layer to write to a weights file."""

    spec: Message
    blobs: list[SavedBlob]
    diffs: list[Array]  # empty, or one for each blob


def decode_blob(blob: Message, packed: tuple[str, Array] | None = None) -> SavedBlob:
    """Return the read-only array in a BlobProto. `packed` is a field name and its bytes, if those were read apart."""
    if not isinstance(blob, WireBlob):
        blob = WireBlob.FromString(blob.SerializeToString())
    axes = _VIDEO_AXES if blob.HasField("length") else _LEGACY_AXES
    legacy = any(map(blob.HasField, axes))
    shape = validate_shape(tuple(getattr(blob, axis) for axis in axes) if legacy else tuple(blob.shape.dim), "a blob")
    field, content = packed or _get_packed_values(blob)
    dtype = {"double_data": "<f8", "data": "<f4"}.get(field) or _RAW_TYPES.get(blob.raw_data_type)
    if dtype is None:
        raise CaffeLabError(f"a blob has the unknown raw_data_type {blob.raw_data_type}. Save it as floats.")
    count = len(content) / np.dtype(dtype).itemsize
    if count != prod(shape):
        raise InvalidValueError(
            f"a blob of shape {format_shape(shape)} holds {count:.0f} values. The file is damaged, "
            "or was saved in a fork's own numeric format."
        )
    values = content.view(dtype).reshape(shape)
    values.flags.writeable = False
    return SavedBlob(values, legacy)


def _get_packed_values(blob: Message) -> tuple[str, Array]:
    if not (blob.double_data or blob.data or blob.raw_data):  # The repeated field may be unpacked.
        try:
            blob = WireBlob.FromString(caffe_pb2.BlobProto.FromString(blob.SerializeToString()).SerializeToString())
        except DecodeError:
            raise CaffeLabError("a blob is damaged. Download the file again.") from None
    field = next((name for name in ("double_data", "data", "raw_data") if getattr(blob, name)), "data")
    return field, np.frombuffer(b"".join(getattr(blob, field)), np.uint8)


def encode_blob(array: Array, diff: Array | None = None, legacy: bool = False) -> list[bytes | memoryview]:
    """Return the chunks of a serialized BlobProto, without copying `array`. Any dtype but float64 becomes float32."""
    legacy_sizes = dict(zip(_VIDEO_AXES if array.ndim == 5 else _LEGACY_AXES, array.shape))
    header = WireBlob(**legacy_sizes) if legacy else WireBlob(shape={"dim": array.shape})
    chunks: list[bytes | memoryview] = [header.SerializeToString()]
    field_numbers, dtype = ((8, 9), "<f8") if array.dtype == np.float64 else ((5, 6), "<f4")
    for field_number, values in zip(field_numbers, (array, diff)):
        if values is not None:
            chunks += encode_delimited_field(
                field_number, [values.astype(dtype, copy=False).ravel().view(np.uint8).data]
            )
    return chunks


def fill_blob(blob: Message, array: Array, diff: Array | None = None) -> None:
    """Store `array` and `diff` in `blob`, an empty BlobProto."""
    blob.MergeFromString(b"".join(encode_blob(array, diff)))


def read_mean(path: FilePath) -> Array:
    """Return the read-only array in the `.binaryproto` file at `path`, in its saved shape: usually 1×C×H×W."""
    content = read_file(path, MAX_MESSAGE_BYTES)
    with prefix_errors(os.fspath(path)):
        try:
            blob = WireBlob.FromString(content)
        except DecodeError:
            blob = WireBlob()
        if not any(map(blob.HasField, ("shape", *_LEGACY_AXES))):
            raise CaffeLabError("it is not a .binaryproto file, or it is empty or truncated. Compute the mean again.")
        return decode_blob(blob).values


def blobproto_to_array(blob: Message, return_diff: bool = False) -> Array:
    """Return the data of the BlobProto `blob` as a float64 array, or its diff if `return_diff` is true."""
    _check_message_type(blob, "BlobProto")
    if return_diff:
        sizes = {axis: getattr(blob, axis) for axis in _LEGACY_AXES if blob.HasField(axis)}
        blob = type(blob)(shape=blob.shape, data=blob.diff, double_data=blob.double_diff, **sizes)
    return decode_blob(blob).values.astype(float)


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> Message:
    """Return a BlobProto with `arr` as its float32 data, and with `diff` if that is not None."""
    blob = caffe_pb2.BlobProto()
    fill_blob(
        blob, np.asarray(unwrap_tensor(arr), np.float32), None if diff is None else np.asarray(unwrap_tensor(diff))
    )
    return blob


def array_to_datum(arr: ArrayLike, label: int | None = None) -> Message:
    """Return a Datum with `label` and the C×H×W array `arr`: as bytes if it is uint8, and otherwise as floats."""
    array = np.asarray(unwrap_tensor(arr))
    if array.ndim != 3:
        raise InvalidValueError(f"A Datum holds a C×H×W array, but arr has shape {format_shape(array.shape)}.")
    datum = caffe_pb2.Datum(label=None if label is None else int(label))
    datum.channels, datum.height, datum.width = array.shape
    if array.dtype == np.uint8:
        datum.data = array.tobytes()
    else:
        datum.float_data.extend(array.astype(float).ravel().tolist())
    return datum


def datum_to_array(datum: Message) -> Array:
    """Return the C×H×W array in `datum`: uint8 if it holds bytes, and otherwise float64."""
    _check_message_type(datum, "Datum")
    if datum.encoded:
        raise InvalidValueError(
            "This Datum holds an encoded image. Open it with PIL.Image.open(io.BytesIO(datum.data))."
        )
    content, shape = datum.data, (datum.channels, datum.height, datum.width)
    values = np.frombuffer(bytearray(content), np.uint8) if content else np.array(datum.float_data, float)
    if min(shape) < 0 or values.size != prod(shape):
        raise InvalidValueError(f"A Datum of shape {format_shape(shape)} holds {values.size} values, so it is damaged.")
    return values.reshape(shape)


def _check_message_type(message: object, type_name: str) -> None:
    if type(message).__name__ != type_name:
        raise InvalidValueError(
            f"Expected a {type_name}, not {type(message).__name__}. For bytes, use caffe_pb2.{type_name}.FromString."
        )
