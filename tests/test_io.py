"""pycaffe's `io`: loading, resizing and transforming images."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab import io

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("mode", "pixel", "colour", "grey"),
    [
        ("RGB", (255, 51, 0), (1, 0.2, 0), 0.2125 + 0.2 * 0.7154),
        ("RGBA", (0, 0, 0, 51), (0, 0, 0), 0.8),
        ("L", 51, (0.2, 0.2, 0.2), 0.2),
        ("I;16", 13107, (0.2, 0.2, 0.2), 0.2),
        ("1", 1, (1, 1, 1), 1),
        ("CMYK", (255, 0, 0, 0), (0, 1, 1), 0.7154 + 0.0721),
    ],
)
def test_load_image_converts_every_mode(tmp_path, mode, pixel, colour, grey):
    Image.new(mode, (3, 2), pixel).save(path := tmp_path / "ein Bild ü.tiff")
    for image, expected in ((io.load_image(path), colour), (io.load_image(str(path), color=False), [grey])):
        assert_allclose(image, np.full((2, 3, len(expected)), expected, np.float32), atol=1e-6, strict=True)


def test_unreadable_image_raises_os_error(tmp_path):
    (tmp_path / "cut.png").write_bytes(caffe.zoo.SAMPLE_PICTURE.read_bytes()[:500])
    for name in ("cut.png", "absent.png"):
        with pytest.raises(OSError, match=name) as error:
            io.load_image(tmp_path / name)
        assert isinstance(error.value, caffe.CaffeLabError)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_upsampling_is_bilinear(channels):
    torch = pytest.importorskip("torch")
    image = RANDOM.standard_normal((5, 7, channels)).astype("f")
    planes = torch.from_numpy(image).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(planes, (10, 21), mode="bilinear", align_corners=channels == 4)
    inner = np.s_[1:-1, 1:-1]
    assert_allclose(io.resize_image(image, (10, 21))[inner], expected[0].permute(1, 2, 0)[inner], atol=1e-5)


def test_downsampling_antialiases_and_preserves_a_constant():
    stripes = np.tile(np.array([0, 0, 1], "f")[:, None], (30, 30, 1))
    assert_allclose(io.resize_image(stripes, (10, 10))[2:-2, 2:-2], 1 / 3, atol=0.01)
    assert_array_equal(io.resize_image(np.full((4, 4, 3), 7), (2, 9)), np.full((2, 9, 3), 7, "f"), strict=True)


def test_oversample_returns_ten_crops():
    crops = io.oversample([np.arange(20).reshape(4, 5, 1)] * 2, (2, 2))
    assert crops.shape == (20, 2, 2, 1)
    assert crops[10:, 0, 0, 0].tolist() == [0, 3, 10, 13, 6, 1, 4, 11, 14, 7]


@given(st.permutations([0, 1, 2]), st.sampled_from([(3,), (3, 4, 5), (1, 3, 4, 5)]))
def test_deprocess_inverts_preprocess(order, mean_shape):
    image, mean = RANDOM.random((4, 5, 3), "f"), RANDOM.random(mean_shape)
    transformer, original = io.Transformer({"x": (9, 3, 4, 5)}), image.copy()
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_channel_swap("x", order)
    transformer.set_raw_scale("x", 255)
    transformer.set_mean("x", mean)
    transformer.set_input_scale("x", 0.5)
    sample = transformer.preprocess("x", image)
    for channel, source in enumerate(order):
        assert_allclose(sample[channel], (image[..., source] * 255 - mean.squeeze()[channel]) / 2, atol=1e-4)
    assert_allclose(transformer.deprocess("x", sample[None]), original, atol=1e-6)
    assert_array_equal(image, original)


def test_transformer_resizes_images_and_means_and_validates_settings():
    transformer = io.Transformer({"x": (1, 1, 2, 2)})
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_mean("x", np.full((8, 8), 3))
    sample = transformer.preprocess("x", np.full((5, 5, 1), 4))
    assert (sample.tolist(), transformer.deprocess("x", sample).shape) == ([[[1, 1], [1, 1]]], (2, 2, 1))
    for call, cause in (
        (lambda: transformer.set_mean("x", [1, 2, 3]), "3 mean does not match"),
        (lambda: transformer.set_transpose("x", (0, 1)), "3 axes"),
        (lambda: transformer.set_channel_swap("x", (2, 1, 0)), "1 channels"),
        (lambda: transformer.preprocess("data", sample), "no input 'data'"),
    ):
        with pytest.raises(caffe.CaffeLabError, match=cause):
            call()


IMAGE = np.zeros((4, 4, 3))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda t: t.preprocess("x", "cat.jpg"), "load_image"),
        (lambda t: t.preprocess("x", None), "not None"),
        (lambda t: t.deprocess("x", np.zeros((5, 4, 4))), "5×4×4.*1×3×4×4"),
        (lambda t: t.set_channel_swap("x", (3, 2, 1)), "one of the 3 channels"),
        (lambda t: caffe.io.resize_image(IMAGE, 5), r"\(H, W\)"),
        (lambda t: caffe.io.resize_image(IMAGE, (2, 2), 9), "interp_order"),
        (lambda t: caffe.io.oversample([IMAGE], 3), r"\(H, W\)"),
        (lambda t: caffe.io.blobproto_to_array(b"\x08"), "BlobProto.FromString"),
        (lambda t: caffe.io.datum_to_array(b"\x08"), "Datum.FromString"),
    ],
)
def test_invalid_arguments_get_a_hint(call, advice):
    transformer = caffe.io.Transformer({"x": (1, 3, 4, 4)})
    transformer.set_mean("x", np.ones(3))
    with pytest.raises(caffe.CaffeLabError, match=advice):
        call(transformer)
