"""File name suffixes, so that no file is written under the name of another format."""

import os
from pathlib import PurePath
from typing import Literal

from ..errors import CaffeLabError
from .files import FilePath, get_path_string

OutputFormat = Literal["caffemodel", "HDF5", "prototxt"]

_SUFFIXES = {
    "caffemodel": ".caffemodel",
    "HDF5": ".h5 .hdf5 .hdf",
    "prototxt": ".prototxt .pbtxt .txt",
    "solver state": ".solverstate",
    "BlobProto": ".binaryproto",
    "safetensors": ".safetensors",
    "PyTorch": ".pth .pt .pt2 .ptl .pte .ckpt .torchscript .t7",
    "NumPy": ".npz .npy",
    "ONNX": ".onnx .ort",
    "TensorFlow": ".pb .tflite .keras",
    "Core ML": ".mlmodel .mlpackage",
    "GGUF": ".gguf",
    "MATLAB": ".mat",
    "MessagePack": ".msgpack",
    "pickle": ".pkl .pickle .joblib",
    "text": ".json .yaml .yml .xml .csv .py .ipynb .md .html .dot",
    "archive": ".zip .tar .gz .tgz .bz2 .xz .zst .7z",
    "image": ".png .jpg .jpeg .svg .pdf",
}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def get_suffix_format(path: FilePath) -> str | None:
    """The format that the suffix of `path` stands for, or None if it is not a known one."""
    return _FORMATS.get(PurePath(get_path_string(path)).suffix.lower())


def check_suffix(path: FilePath, *formats: OutputFormat) -> None:
    """Raise CaffeLabError if the suffix of `path` stands for a format that is not among `formats`."""
    if (implied := get_suffix_format(path)) not in (None, *formats):
        supported = " or ".join(f"{name} ({_SUFFIXES[name].split()[0]})" for name in formats)
        raise CaffeLabError(
            f"Cannot write {os.fspath(path)!r:.300}: the suffix {PurePath(path).suffix} stands for the {implied} "
            f"format, but this file's format is {supported}. Change the suffix."
        )
