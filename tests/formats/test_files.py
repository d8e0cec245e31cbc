"""Errors for a wrong path, a file of the wrong format and a corrupt file."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest

import caffelab as caffe
from tests.support.model_files import CONVOLUTION_NET, build_two_layer_net, write_test_file
from tests.support.nets import build_linear_net, define_layer, randomize_net


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no layers"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_file_that_is_not_a_prototxt_is_identified(tmp_path, content, cause):
    with pytest.raises(caffe.CaffeLabError, match=cause):
        caffe.Net(write_test_file(tmp_path, content), caffe.TEST)


def create_archive(variant):
    with (buffer := io.BytesIO()):
        if variant == "zip":
            with zipfile.ZipFile(buffer, "w") as file:
                file.writestr("deploy.prototxt", CONVOLUTION_NET)
        else:
            with tarfile.open(fileobj=buffer, mode=variant) as file:
                file.addfile(tarfile.TarInfo("deploy.prototxt"))
        return buffer.getvalue()


WRONG_DOWNLOADS = {
    "marked page": (b"\xef\xbb\xbf<!DOCTYPE html>", "web page"),
    "spaced page": (b"\n" * 300 + b"<html>", "web page"),
    "access denied": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "web page"),
    "missing": (b"404: Not Found", "web page"),
    "gzip": (gzip.compress(CONVOLUTION_NET.encode()), "Unpack"),
    **{variant: (create_archive(variant), "Unpack") for variant in ("zip", "w", "w:bz2", "w:xz")},
}


@pytest.mark.parametrize("variant", WRONG_DOWNLOADS)
def test_wrong_download_is_identified_as_prototxt_or_weights(variant, tmp_path):
    (path := tmp_path / "file").write_bytes(WRONG_DOWNLOADS[variant][0])
    for load in (caffe.Net, caffe.Net.from_text(CONVOLUTION_NET).copy_from):
        with pytest.raises(caffe.CaffeLabError, match=WRONG_DOWNLOADS[variant][1]):
            load(path)


def test_swapped_prototxt_and_weights_are_detected(tmp_path):
    build_linear_net([[1.3, 2.7]]).save(tmp_path / "w.caffemodel")
    with pytest.raises(caffe.CaffeLabError, match="swapped") as error:
        caffe.Net(tmp_path / "w.caffemodel", write_test_file(tmp_path, CONVOLUTION_NET), caffe.TEST)
    assert str(error.value).isprintable()


def test_hdf5_weights_passed_as_prototxt_are_detected(tmp_path):
    h5py = pytest.importorskip("h5py")
    h5py.File(tmp_path / "w.h5", "w").close()
    with pytest.raises(caffe.CaffeLabError, match="swapped"):
        caffe.Net(tmp_path / "w.h5")


def test_backslash_escapes_in_a_path_get_a_hint():
    with pytest.raises(caffe.CaffeLabError, match=r"D:\\new\\train.*write / or"):
        caffe.Net("D:\new\train.prototxt", caffe.TEST)


@pytest.mark.parametrize("variant", ["Data", "ImageData", "HDF5Data", "WindowData"])
def test_backslash_escapes_in_a_data_source_get_a_hint(variant):
    field = {"Data": "data", "ImageData": "image_data", "HDF5Data": "hdf5_data", "WindowData": "window_data"}[variant]
    settings = rf'{field}_param {{ source: "D:\new\train.txt" batch_size: 1 }}'
    settings += " transform_param { crop_size: 2 }" * (variant == "WindowData")
    with pytest.raises(caffe.CaffeLabError, match=r"'D:\\new\\train\.txt'.*write / or \\\\"):
        caffe.Net.from_text(define_layer("in", variant, "", "x label", settings))


@pytest.mark.filterwarnings("ignore::caffelab.CaffeLabWarning")
@pytest.mark.parametrize("variant", ["save", "save_hdf5", "mean"])
def test_corrupt_binary_file_loads_or_gives_a_located_error(tmp_path, variant):
    if variant == "save_hdf5":
        pytest.importorskip("h5py")
    net, path, random = randomize_net(build_two_layer_net(), 0), tmp_path / "file", np.random.default_rng(0)
    if variant == "mean":
        path.write_bytes(caffe.io.array_to_blobproto(np.ones((1, 2, 3, 4))).SerializeToString())
    else:
        getattr(net, variant)(path)
    read, original, rejected_count = caffe.io.read_mean if variant == "mean" else net.copy_from, path.read_bytes(), 0
    for _ in range(300):
        content = bytearray(original)
        for offset in random.integers(len(original), size=random.integers(1, 4)):
            content[offset] = random.choice([0, 255, 128, random.integers(256)])
        path.write_bytes(content[: random.choice([None, None, random.integers(len(original))])])
        try:
            read(path)
        except caffe.CaffeLabError as error:
            rejected_count += 1
            assert str(path) in str(error)
    assert 0 < rejected_count < 300
