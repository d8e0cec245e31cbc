"""HEIC files are read upright, in sRGB and at their own depth. They are encoded losslessly here."""

import io

import numpy as np
import pillow_heif
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

import caffelab as caffe
from tests.support.image_files import convert_p3_to_srgb, create_samples

LOSSLESS = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "enc_params": {"preset": "ultrafast"}}


def write_heif(path, samples, mode, **options):
    pillow_heif.encode(mode, samples.shape[1::-1], samples.tobytes(), path, **LOSSLESS | options)
    return path


@pytest.mark.parametrize("orientation", [1, 2, 3, 5, 6, 8])
def test_the_orientation_is_applied_once(tmp_path, orientation):
    image = Image.fromarray(samples := create_samples((21, 34, 3), 255, np.uint8))
    image.getexif()[0x0112] = orientation
    path = write_heif(tmp_path / "photo.heic", samples, "RGB", exif=image.getexif().tobytes())
    assert_allclose(caffe.io.load_image(path) * 255, np.asarray(ImageOps.exif_transpose(image)), atol=1e-3)


@pytest.mark.parametrize(("mode", "shape"), [("RGB;10", (20, 33, 3)), ("RGB;12", (20, 33, 3)), ("I;10", (20, 33))])
def test_deep_samples_keep_their_precision(tmp_path, mode, shape):
    samples = create_samples(shape, maximum := 2 ** int(mode[-2:]) - 1)
    actual = caffe.io.load_image(write_heif(tmp_path / "deep.heic", samples, mode))
    assert_allclose(actual, np.broadcast_to(np.atleast_3d(samples / maximum), actual.shape), atol=1e-6)


def test_display_p3_is_converted_and_alpha_is_composited(tmp_path):
    samples = create_samples((16, 16, 4), 255, np.uint8)
    path = write_heif(tmp_path / "p3.heic", samples, "RGBA", color_primaries=12, transfer_characteristics=13)
    alpha = samples[..., 3:] / 255
    expected = alpha * convert_p3_to_srgb(samples[..., :3] / 255) + 1 - alpha
    assert_allclose(caffe.Preprocessing(scale=1 / 255).apply(path, (3, 16, 16)).transpose(1, 2, 0), expected, atol=0.01)


def test_a_truncated_file_is_refused_by_name(tmp_path):
    content = write_heif(io.BytesIO(), create_samples((32, 32, 3), 255, np.uint8), "RGB").getvalue()
    (path := tmp_path / "cut.heic").write_bytes(content[: len(content) // 2])
    with pytest.raises(caffe.CaffeLabError, match=r"Cannot read .*cut\.heic"):
        caffe.io.load_image(path)
