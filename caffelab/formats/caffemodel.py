"""Saved weights: caffemodels of any version or fork, and HDF5.

Forks give the same field numbers different meanings, so only the layers' names and blobs are read. Large arrays are
read and written without an intermediate copy.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import CaffeLabError, prefix_errors
from ..machine import check_memory
from .blobs import MAX_MESSAGE_BYTES, OutputLayer, SavedBlob, SavedLayer, WireBlob, decode_blob, encode_blob
from .encoding import decode_text, encode_text
from .files import HEADER_SIZE, FilePath, check_not_archive, read_file, write_file
from .hdf5 import HDF5_SIGNATURE, read_hdf5_weights
from .suffixes import get_suffix_format
from .wire import Extent, encode_delimited_field, get_file_extent, iterate_fields, read_extent

# Each format version is identified by the field number of its layers in the enclosing message.
_V0, _V1, _V2 = 1, 2, 100
_NAME_AND_BLOBS = {_V0: (1, 50), _V1: (4, 6), _V2: (1, 7)}  # field numbers in a layer
_VALUE_FIELDS = {5: "data", 8: "double_data", 12: "raw_data"}
_LARGE_BLOB_SIZE = 1 << 16  # bytes
_MAX_FIELDS = 1_000_000  # in a net or a layer
_MAX_PACKED_BLOB_FIELDS = 20  # A blob with this many fields has unpacked values.
_CHECKPOINT_ADVICE = 'Open a PyTorch checkpoint with caffe.zoo.load(path, architecture="resnet50") or the like.'
_FOREIGN_WEIGHTS_ADVICE = {
    "PyTorch": _CHECKPOINT_ADVICE,
    "safetensors": _CHECKPOINT_ADVICE,
    "ONNX": "An ONNX file holds a whole model: open it with caffe.load_model(path).",
}


def read_weights(path: FilePath) -> list[SavedLayer]:
    """Return the layers that have parameters, in file order. The format is detected from the content."""
    if (header := read_file(path, None, HEADER_SIZE)).startswith(HDF5_SIGNATURE):
        return read_hdf5_weights(path)
    advice = _FOREIGN_WEIGHTS_ADVICE.get(get_suffix_format(path) or "")
    if not advice:  # A checkpoint is a zip archive, which is not to be unpacked.
        check_not_archive(path, header)
    with open(path, "rb") as file, prefix_errors(os.fspath(path)):
        check_memory(get_file_extent(file).size, "its weights")
        try:
            layers = [
                _read_layer(file, extent, version)
                for version, extent in _iterate_delimited_fields(file, get_file_extent(file))
                if version in (_V1, _V2)
            ]
        except DecodeError:
            layers = []
        if not layers:
            raise CaffeLabError(
                f"it is not a caffemodel. {advice}"
                if advice
                else "it is not a caffemodel, or it is empty or truncated. Check that the prototxt comes first "
                "and the weights second, or download the file again."
            )
    return [layer for layer in layers if layer.blobs]


def _iterate_delimited_fields(file: BinaryIO, message: Extent) -> Iterator[tuple[int, Extent]]:
    for count, (field_number, extent) in enumerate(iterate_fields(file, message)):
        if count > _MAX_FIELDS:
            raise DecodeError
        if extent:
            yield field_number, extent


def _read_layer(file: BinaryIO, message: Extent, version: int) -> SavedLayer:
    fields, (name_field, blob_field) = list(_iterate_delimited_fields(file, message)), _NAME_AND_BLOBS[version]
    last_extents = dict(fields)
    if version == _V1 and _V0 in last_extents:
        return _read_layer(file, last_extents[_V0], _V0)
    name = decode_text(read_extent(file, last_extents.get(name_field, Extent(0, 0))))
    with prefix_errors(f"layer {name!r}"):
        return SavedLayer(
            name, [_read_blob(file, extent) for field_number, extent in fields if field_number == blob_field]
        )


def _read_blob(file: BinaryIO, message: Extent) -> SavedBlob:
    fields = (
        list(islice(iterate_fields(file, message), _MAX_PACKED_BLOB_FIELDS)) if message.size > _LARGE_BLOB_SIZE else []
    )
    value_fields = [(field_number, extent) for field_number, extent in fields if field_number in _VALUE_FIELDS]
    if len(fields) == _MAX_PACKED_BLOB_FIELDS or len(value_fields) != 1 or not (extent := value_fields[0][1]):
        return decode_blob(WireBlob.FromString(read_extent(file, message)))
    metadata = read_extent(file, Extent(message.start, extent.tag_start)) + read_extent(
        file, Extent(extent.stop, message.stop)
    )
    file.seek(extent.start)
    return decode_blob(
        WireBlob.FromString(metadata), (_VALUE_FIELDS[value_fields[0][0]], np.fromfile(file, np.uint8, extent.size))
    )


def write_weights(path: FilePath, net_name: str, layers: Iterable[OutputLayer]) -> None:
    """Write a NetParameter named `net_name` with each layer's settings, blobs and diffs, as Caffe does."""
    name_field, blob_field = _NAME_AND_BLOBS[_V2]
    chunks = encode_delimited_field(1, [encode_text(net_name)])
    for spec, blobs, diffs in layers:
        settings = type(spec)()
        settings.CopyFrom(spec)
        settings.ClearField("name")
        settings.ClearField("blobs")
        layer_chunks = [
            *encode_delimited_field(name_field, [encode_text(spec.name)]),
            settings.SerializePartialToString(),
        ]
        for blob, diff in zip_longest(blobs, diffs):
            layer_chunks += encode_delimited_field(blob_field, encode_blob(blob.values, diff, blob.legacy))
        chunks += encode_delimited_field(_V2, layer_chunks)
    if sum(map(len, chunks)) > MAX_MESSAGE_BYTES:
        raise CaffeLabError("A caffemodel holds at most 2 GB, and this net's weights are larger. Use save_hdf5.")
    write_file(path, *chunks)
