"""Converting images of every mode and orientation to a net's input."""

import struct

import numpy as np
import pytest
from PIL import Image

import caffelab as caffe
from tests.support.nets import assert_close


def test_images_are_oriented_and_scaled(tmp_path):
    grey = np.array([[0, 255], [0, 255]], np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(grey[:, ::-1]).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    transparent = Image.fromarray(np.dstack([grey * 0] * 3 + [255 - grey]))
    for image in (
        tmp_path / "turned.png",
        tmp_path / "deep.png",
        transparent,
        grey / 255,
        Image.fromarray(grey).convert("CMYK"),
    ):
        assert_close(caffe.Preprocessing(mean=55, scale=0.5).apply(image, (3, 2, 2)), np.tile([-27.5, 100], (3, 2, 1)))
    with pytest.raises(caffe.CaffeLabError, match="as an image"):
        caffe.Preprocessing().apply(__file__, (3, 2, 2))


def test_palette_integer_and_cmyk_images_are_converted(tmp_path):
    colours = np.array([[[255, 0, 0], [0, 102, 255]]], np.uint8)
    palette = Image.fromarray(colours).quantize(2)
    Image.fromarray(colours).convert("CMYK").save(tmp_path / "print.tif")
    for image in (palette, colours.astype(int), colours.astype(">u2") * np.uint16(257), tmp_path / "print.tif"):
        assert_close(caffe.Preprocessing().apply(image, (3, 1, 2)), colours.transpose(2, 0, 1))
    palette.save(tmp_path / "clear.gif", transparency=palette.getpixel((0, 0)))
    assert caffe.Preprocessing().apply((tmp_path / "clear.gif").read_bytes(), (3, 1, 2))[:, 0, 0].tolist() == [255] * 3
    for invalid in (np.zeros((3, 8, 8)), np.full((2, 2), 300), np.full((2, 2), np.nan), b"GIF89a", None):
        with pytest.raises(caffe.CaffeLabError, match="as an image"):
            caffe.Preprocessing().apply(invalid, (3, 2, 2))


def test_a_cmyk_file_follows_its_profile(tmp_path):
    """An ICC profile in which the paper is white, black is black, and any other ink gives mid-grey."""
    ramp, lightness = bytes(range(256)), [255, 0] + [137, 0] * 7  # 137 of 255 is L* 53.7, which is 128 in sRGB
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    corners = b"".join(bytes([value, 128, 128]) for value in lightness)
    table = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + identity + 4 * ramp + corners + 3 * ramp
    header = struct.pack(">I4xI4s4s4s12x4s88x", 144 + len(table), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "print.jpg", icc_profile=profile, quality=100)
    assert_close(caffe.Preprocessing().apply(tmp_path / "print.jpg", (3, 1, 1)).ravel(), [128] * 3, 0.03)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_large_jpeg_follows_its_exif_orientation(tmp_path, orientation, turns):
    upright, exif = np.zeros((600, 600, 3), np.uint8), Image.Exif()
    upright[:300, :300, 0], exif[0x0112] = 255, orientation
    Image.fromarray(np.rot90(upright, turns)).save(tmp_path / "photo.jpg", exif=exif)
    red = caffe.Preprocessing().apply(tmp_path / "photo.jpg", (3, 16, 16))[0, ::15, ::15]
    assert_close(red, [[255, 0], [0, 0]], 0.02)


def test_caffe_densenet_preset_and_invalid_settings():
    values = caffe.Preprocessing.preset("caffe-densenet").apply(Image.new("RGB", (1, 1), (10, 20, 30)), (3, 1, 1))
    assert_close(values.ravel(), (np.array([30, 20, 10]) - [103.94, 116.78, 123.68]) * 0.017)
    for invalid in ({"scale": 0}, {"mean": "104"}, {"mean": [1, np.nan, 3]}, {"mean": np.zeros((3, 2, 2))}):
        with pytest.raises(caffe.CaffeLabError, match=r"mean|scale"):
            caffe.Preprocessing(**invalid)
