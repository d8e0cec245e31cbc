"""Data layers decode images as OpenCV does for Caffe, and keep the precision of deep ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.datasets import format_data_layer, write_database
from tests.support.image_files import create_samples, encode_png, encode_tiff, encode_with_pillow
from tests.support.nets import define_layer

pytest.importorskip("imagecodecs")
RGBA = create_samples((16, 24, 4), 255, np.uint8)
RGB, GRAY = RGBA[..., :3], RGBA[..., 0]
FLOATS = np.random.default_rng(0).random((4, 6), np.float32)
PALETTE_IMAGE = Image.fromarray(RGB).quantize(16)
ENCODED_IMAGES = {
    "jpeg rotated": encode_with_pillow(RGB, "JPEG", orientation=6),
    "jpeg gray rotated": encode_with_pillow(GRAY, "JPEG", orientation=5),
    "jpeg cmyk": encode_with_pillow(Image.fromarray(RGB).convert("CMYK"), "JPEG"),
    "png rotated": encode_with_pillow(RGB, "PNG", orientation=8),
    "png rgba": encode_png(RGBA),
    "png gray alpha": encode_png(RGBA[..., 2:]),
    "png gray key": encode_png(GRAY, tRNS=bytes([0, GRAY[1, 1]])),
    "png rgb key": encode_png(RGB, tRNS=RGB[1, 1].astype(">u2").tobytes()),
    "png palette": encode_with_pillow(PALETTE_IMAGE, "PNG"),
    "png palette alpha": encode_with_pillow(PALETTE_IMAGE, "PNG", transparency=3),
    "png bilevel": encode_with_pillow(GRAY > 128, "PNG"),
    "webp rgba": encode_with_pillow(RGBA, "WEBP", lossless=True),
    "bmp": encode_with_pillow(RGB, "BMP"),
    "bmp gray": encode_with_pillow(GRAY, "BMP"),
    "tiff rotated": encode_tiff(RGB, extratags=[(274, "H", 1, 3, True)]),
    "tiff min-is-white": encode_tiff(GRAY, photometric="miniswhite"),
    "tiff rgba": encode_tiff(RGBA, extrasamples=["unassalpha"]),
    "tiff rgba premultiplied": encode_tiff(RGBA // 2 + np.uint8([0, 0, 0, 128]), extrasamples=["assocalpha"]),
}


def read_record(directory, content, transform=""):
    path = write_database(directory / "db", [caffe_pb2.Datum(data=content, encoded=True).SerializeToString()])
    return caffe.Net.from_text(format_data_layer(path, 1, transform)).forward()["data"][0]


def read_listed_image(directory, content, settings="", transform=""):
    (directory / "scan.tif").write_bytes(content)
    (directory / "list.txt").write_text(f"{directory}/scan.tif 0")
    settings = f'image_data_param {{ source: "{directory}/list.txt" batch_size: 1 {settings} }}'
    text = define_layer("data", "ImageData", "", "data label", f"{settings} transform_param {{ {transform} }}")
    return caffe.Net.from_text(text).forward()["data"][0]


@pytest.mark.parametrize("name", ENCODED_IMAGES)
@pytest.mark.parametrize(("transform", "flag"), [("", -1), ("force_gray: true", 0), ("force_color: true", 1)])
def test_encoded_records_match_opencv(tmp_path, name, transform, flag):
    cv2 = pytest.importorskip("cv2")
    expected = np.atleast_3d(cv2.imdecode(np.frombuffer(ENCODED_IMAGES[name], np.uint8), flag)).transpose(2, 0, 1)
    actual = read_record(tmp_path, ENCODED_IMAGES[name], transform)
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, atol=2 if "cmyk" in name else 1)


def test_an_encoded_record_keeps_alpha_and_is_not_rotated(tmp_path):
    actual = read_record(tmp_path, encode_with_pillow(RGBA, "PNG", orientation=6))
    assert_allclose(actual, RGBA.transpose(2, 0, 1)[[2, 1, 0, 3]])


def test_a_16_bit_record_keeps_its_precision(tmp_path):
    samples = create_samples((4, 6, 4), 65535)
    assert_allclose(
        read_record(tmp_path, encode_png(samples)), samples.transpose(2, 0, 1)[[2, 1, 0, 3]] / 257, atol=1e-4
    )


def test_a_float_tiff_keeps_its_precision_through_resizing(tmp_path):
    assert_allclose(read_listed_image(tmp_path, encode_tiff(FLOATS)), [255 * FLOATS] * 3, atol=1e-4)
    actual = read_listed_image(tmp_path, encode_tiff(FLOATS), "is_color: false new_height: 2 new_width: 3")
    assert_allclose(actual[0], 255 * FLOATS.reshape(2, 2, 3, 2).mean(axis=(1, 3)), atol=1e-4)


@pytest.mark.parametrize("samples", [create_samples((2, 2), 4095), np.int16([[-1000, -700], [-100, 60]])])
def test_an_ambiguous_range_asks_for_transform_params_value_range(tmp_path, samples):
    low, high = samples.min().item(), samples.max().item()
    with pytest.raises(
        caffe.CaffeLabError, match=rf"line 1: .*scan.tif.*{low} to {high}.*value_range: \[{low}, {high}\]"
    ):
        read_listed_image(tmp_path, encode_tiff(samples))
    actual = read_listed_image(tmp_path, encode_tiff(samples), transform=f"value_range: [{low}, {high}]")
    assert_allclose(actual[0], (samples - low) / (high - low) * 255, atol=1e-4)
