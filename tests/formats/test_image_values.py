"""Images reach the net at full precision, with the range and colors that their files declare."""

import io
import pickle
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import caffelab as caffe
from tests.support.image_files import (
    convert_p3_to_srgb,
    create_samples,
    encode_png,
    encode_srgb,
    encode_tiff,
    encode_with_pillow,
)
from tests.support.nets import define_inputs, define_layer

imagecodecs = pytest.importorskip("imagecodecs")
SIZE = (6, 8)
XRAY = create_samples(SIZE, 4095)
RGB_8, RGB_12 = create_samples((*SIZE, 3), 255, np.uint8), create_samples((*SIZE, 3), 4095)
RGB_16 = create_samples((*SIZE, 3), 65535)
CT_SLICE = np.resize(np.int16([-1000, -700, -100, 60]), SIZE)
FLOATS = np.random.default_rng(0).random((*SIZE, 3), np.float32)
P3_PROFILE = imagecodecs.cms_profile("displayp3")


def preprocess(source, value_range=None, size=SIZE):
    """Return the H×W×3 input of a net that takes values in [0, 1]."""
    return caffe.Preprocessing(scale=1 / 255, value_range=value_range).apply(source, (3, *size)).transpose(1, 2, 0)


def assert_pixels(actual, expected, tolerance=1e-6):
    assert_allclose(actual, np.broadcast_to(np.atleast_3d(expected), actual.shape), atol=tolerance, rtol=0)


def encode_netpbm(magic, samples, maxval):
    is_plain, dtype = magic in ("P2", "P3"), ">u2" if maxval > 255 else "u1"
    body = " ".join(map(str, samples.flat)).encode() if is_plain else samples.astype(dtype).tobytes()
    return f"{magic}\n# 9 9\n{SIZE[1]} {SIZE[0]}\n{maxval}\n".encode() + body


def create_range_tags(codes, dtype, low, high):
    return [(code, dtype, 1, value, True) for code, value in zip(codes, (low, high))]


UNAMBIGUOUS_FILES = {
    "png rgb 16": (encode_png(RGB_16), RGB_16 / 65535),
    "png gray 16": (encode_png(RGB_16[..., 0]), RGB_16[..., 0] / 65535),
    "png dark 8 as 16": (encode_png((RGB_8 // 32) * np.uint16(257)), RGB_8 // 32 / 255),
    "png sBIT shifted": (encode_png(XRAY << 4, sBIT=b"\x0c"), XRAY / 4095),
    "png sBIT replicated": (encode_png(XRAY << 4 | XRAY >> 8, sBIT=b"\x0c"), XRAY / 4095),
    "png sBIT unscaled": (encode_png(XRAY, sBIT=b"\x0c"), XRAY / 4095),
    "png sBIT dark": (encode_png(XRAY >> 5 << 4, sBIT=b"\x0c"), (XRAY >> 5) / 4095),
    "png sBIT 16": (encode_png(XRAY, sBIT=b"\x10"), XRAY / 65535),
    "png sBIT rgb": (encode_png(RGB_12 << 4, sBIT=b"\x0c" * 3), RGB_12 / 4095),
    "png sBIT 565": (encode_png(RGB_8 & np.uint8([248, 252, 248]), sBIT=b"\5\6\5"), RGB_8 // [8, 4, 8] / [31, 63, 31]),
    "pgm 4095": (encode_netpbm("P5", XRAY, 4095), XRAY / 4095),
    "pgm 100": (encode_netpbm("P5", XRAY % 101, 100), XRAY % 101 / 100),
    "ppm 4095": (encode_netpbm("P6", RGB_12, 4095), RGB_12 / 4095),
    "ppm plain": (encode_netpbm("P3", RGB_16, 65535), RGB_16 / 65535),
    "tiff rgb 16": (encode_tiff(RGB_16, compression="lzw", byteorder=">"), RGB_16 / 65535),
    "tiff planar": (encode_tiff(RGB_16.transpose(2, 0, 1), planarconfig="separate"), RGB_16 / 65535),
    "tiff packed 12": (encode_tiff(XRAY, bitspersample=12), XRAY / 4095),
    "tiff packed 4": (encode_tiff((XRAY % 16).astype(np.uint8), bitspersample=4), XRAY % 16 / 15),
    "tiff bilevel": (encode_tiff(XRAY > 2000, photometric="miniswhite"), XRAY <= 2000),
    "tiff float": (encode_tiff(FLOATS, compression="zlib", predictor=True), FLOATS),
    "tiff double": (encode_tiff(FLOATS[..., 0].astype(float)), FLOATS[..., 0]),
    "tiff half": (encode_tiff(FLOATS.astype(np.float16)), FLOATS.astype(np.float16)),
    "tiff maximum": (encode_tiff(XRAY, extratags=create_range_tags((280, 281), "H", 0, 4095)), XRAY / 4095),
    "tiff maximum 8": (
        encode_tiff(RGB_8[..., 0] % 101, extratags=create_range_tags((280, 281), "H", 0, 100)),
        RGB_8[..., 0] % 101 / 100,
    ),
    "tiff signed range": (
        encode_tiff(CT_SLICE, extratags=create_range_tags((340, 341), "h", -1000, 1000)),
        (CT_SLICE + 1000) / 2000,
    ),
    "tiff float range": (encode_tiff(FLOATS * 50, extratags=create_range_tags((340, 341), "f", 0, 100)), FLOATS / 2),
    "tiff min-is-white 8": (encode_tiff(RGB_8[..., 0], photometric="miniswhite"), 1 - RGB_8[..., 0] / 255),
    "tiff min-is-white 16": (encode_tiff(RGB_16[..., 0], photometric="miniswhite"), 1 - RGB_16[..., 0] / 65535),
    "tiff min-is-white float": (encode_tiff(FLOATS[..., 0], photometric="miniswhite"), 1 - FLOATS[..., 0]),
    "tiff cmyk 16": (encode_tiff(np.dstack([RGB_16, 0 * XRAY]), photometric="separated"), 1 - RGB_16 / 65535),
    "jpeg 2000 rgb 12": (imagecodecs.jpeg2k_encode(RGB_12, level=0, bitspersample=12), RGB_12 / 4095),
    "avif 12": (imagecodecs.avif_encode(RGB_12, level=100, bitspersample=12), RGB_12 / 4095),
}


@pytest.mark.parametrize("name", UNAMBIGUOUS_FILES)
def test_files_keep_every_level_of_their_declared_range(name):
    content, expected = UNAMBIGUOUS_FILES[name]
    assert_pixels(preprocess(content), expected)
    assert_pixels(caffe.io.load_image(io.BytesIO(content)), expected)


@pytest.mark.parametrize("name", ["png rgb 16", "png sBIT unscaled", "ppm 4095", "tiff maximum"])
def test_an_opened_pil_image_keeps_its_files_precision(name):
    content, expected = UNAMBIGUOUS_FILES[name]
    with Image.open(io.BytesIO(content)) as image:
        assert_pixels(preprocess(image), expected)
        assert_pixels(preprocess(image), expected)
        image.load()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_array_keeps_every_level_in_the_net(dtype):
    net = caffe.Net.from_text(define_inputs(x=(1, 1, 64, 64)))
    net.preprocessing = "0 to 1"
    net.set_picture(ramp := np.linspace(0, 1, 4096, dtype=dtype).reshape(64, 64))
    assert_allclose(net.blobs["x"].data[0, 0], ramp, atol=2e-7)


def test_resizing_and_luma_do_not_round_deep_images():
    torch = pytest.importorskip("torch")
    samples = 0.5 + np.random.default_rng(0).random((24, 40, 3)) / 500
    planes = torch.tensor(samples).permute(2, 0, 1)[None]
    expected = (
        torch.nn.functional.interpolate(planes, (6, 10), mode="bicubic", antialias=True)[0].permute(1, 2, 0).numpy()
    )
    assert_pixels(preprocess(samples, size=(6, 10)), expected)
    luma = caffe.Preprocessing(scale=1 / 255).apply(samples, (1, 6, 10))[0]
    assert_allclose(luma, expected @ [0.299, 0.587, 0.114], atol=1e-6)


def test_8_bit_images_are_resized_as_pillow_does():
    samples = create_samples((31, 50, 3), 255, np.uint8)
    assert_pixels(preprocess(samples), np.asarray(ImageOps.fit(Image.fromarray(samples), SIZE[::-1])) / 255)


@pytest.mark.parametrize(
    ("source", "samples", "value_range"),
    [
        (encode_png(XRAY), XRAY, (0, 4095)),
        (encode_png(RGB_12), RGB_12, (0, 4095)),
        (encode_netpbm("P5", XRAY, 65535), XRAY, (0, 4095)),
        (Image.fromarray(XRAY), XRAY, (0, 4095)),
        (XRAY >> 2, XRAY >> 2, (0, 1023)),
        (XRAY.astype(int), XRAY, (0, 4095)),
        (encode_tiff(CT_SLICE), CT_SLICE, (-1000, 60)),
        (encode_tiff(CT_SLICE.astype(np.float32)), CT_SLICE, (-1000, 60)),
        (Image.fromarray(CT_SLICE.astype(np.int32)), CT_SLICE, (-1000, 60)),
        (CT_SLICE, CT_SLICE, (-1000, 60)),
        (RGB_8.astype(float), RGB_8, (0, 255)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_ambiguous_range_is_an_error_whose_setting_works(source, samples, value_range):
    low, high = value_range
    with pytest.raises(caffe.CaffeLabError, match=rf"{low} to {high}\b.*value_range=\({low}, {high}\)") as error:
        preprocess(source)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)
    assert_pixels(preprocess(source, value_range), (samples.astype(float) - low) / (high - low))


def test_value_range_is_a_window():
    assert_pixels(preprocess(encode_tiff(CT_SLICE), (-800, 0)), np.resize([0, 0.125, 0.875, 1], SIZE))
    assert_pixels(preprocess(RGB_8, (50, 150)), ((RGB_8 - 50.0) / 100).clip(0, 1))
    assert_pixels(preprocess(UNAMBIGUOUS_FILES["tiff maximum"][0], (0, 8190)), XRAY / 8190)
    assert_pixels(preprocess(encode_tiff(XRAY, photometric="miniswhite"), (0, 4095)), 1 - XRAY / 4095)


def test_a_value_range_for_deeper_data_does_not_darken_other_images():
    assert_pixels(preprocess(encode_png(RGB_8), (0, 4095)), RGB_8 / 255)
    for value_range in ((0, 4095), (0, 65535)):
        assert_pixels(preprocess(UNAMBIGUOUS_FILES["png sBIT shifted"][0], value_range), XRAY / 4095)


@pytest.mark.parametrize(
    "value_range", [4095, (1,), (0, 1, 2), (5, 5), (9, 0), (0, np.inf), (np.nan, 1), "01", ("0", "1")]
)
def test_an_invalid_value_range_is_rejected(value_range):
    with pytest.raises(caffe.CaffeLabError, match="value_range must be two finite numbers"):
        caffe.Preprocessing(value_range=value_range)


def test_value_range_accepts_any_pair_of_numbers():
    for value_range in ([0, 4095], np.uint16([0, 4095]), (np.float32(0), np.int16(4095))):
        assert caffe.Preprocessing(value_range=value_range).value_range == (0.0, 4095.0)


def test_nan_is_an_error_with_any_range():
    for value_range in (None, (0, 1)):
        with pytest.raises(caffe.CaffeLabError, match="2 of its values are NaN"):
            preprocess(np.array([[np.nan, 0.5, np.nan]]), value_range)


def test_a_wide_gamut_jpeg_is_converted_to_srgb():
    content = encode_with_pillow(RGB_8, "JPEG", icc_profile=P3_PROFILE)
    stored = np.asarray(Image.open(io.BytesIO(content)))
    assert_pixels(preprocess(content), convert_p3_to_srgb(stored / 255), 1 / 255)


@pytest.mark.parametrize("declaration", ["iCCP", "cICP", "TIFF", "float TIFF"])
def test_deep_wide_gamut_colors_are_converted_without_rounding(declaration):
    samples = RGB_16 // 4 + 25000
    content = {
        "iCCP": encode_png(samples, iCCP=b"P3\0\0" + zlib.compress(P3_PROFILE)),
        "cICP": encode_png(samples, cICP=bytes([12, 13, 0, 1])),
        "TIFF": encode_tiff(samples, iccprofile=P3_PROFILE),
        "float TIFF": encode_tiff(samples / 65535, iccprofile=P3_PROFILE),
    }[declaration]
    assert_pixels(preprocess(content), convert_p3_to_srgb(samples / 65535), 1e-4)


def test_linear_gray_is_converted_to_srgb():
    samples, profile = RGB_16[..., 0], imagecodecs.cms_profile("gray", gamma=1.0)
    for content in (encode_tiff(samples, iccprofile=profile), encode_png(samples, gAMA=struct.pack(">I", 100_000))):
        assert_pixels(preprocess(content), encode_srgb(samples / 65535), 1e-4)
    content = encode_with_pillow(RGB_8[..., 0], "PNG", icc_profile=profile)
    assert_pixels(preprocess(content), encode_srgb(RGB_8[..., 0] / 255), 1 / 255)


def test_srgb_damaged_and_mismatched_profiles_change_nothing():
    for profile in (imagecodecs.cms_profile("srgb"), P3_PROFILE[:100], imagecodecs.cms_profile("gray", gamma=1.0)):
        assert_pixels(preprocess(encode_tiff(RGB_16, iccprofile=profile)), RGB_16 / 65535)
    assert_pixels(preprocess(encode_png(RGB_8, gAMA=struct.pack(">I", 45455))), RGB_8 / 255)
    assert_pixels(preprocess(encode_with_pillow(RGB_8[..., 0], "PNG", icc_profile=P3_PROFILE)), RGB_8[..., 0] / 255)


def test_deep_transparency_is_composited_on_white():
    colors, opacity = RGB_16 / 65535, np.flip(RGB_16[..., :1]) / 65535
    samples, expected = np.dstack([RGB_16, np.flip(RGB_16[..., :1])]), colors * opacity + 1 - opacity
    assert_pixels(preprocess(encode_png(samples)), expected)
    assert_pixels(preprocess(encode_png(samples[..., 2:])), expected[..., 2])
    assert_pixels(preprocess(encode_tiff(samples, extrasamples=["unassalpha"])), expected)
    assert_pixels(preprocess(encode_tiff(samples, extrasamples=["unspecified"])), colors)
    assert_pixels(
        preprocess(encode_tiff(np.dstack([colors * opacity, opacity]), extrasamples=["assocalpha"])), expected
    )
    colors[2, 3] = 1
    assert_pixels(preprocess(encode_png(RGB_16, tRNS=RGB_16[2, 3].astype(">u2").tobytes())), colors)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_applies_at_every_bit_depth(orientation):
    expected = np.asarray(
        ImageOps.exif_transpose(Image.open(io.BytesIO(encode_with_pillow(RGB_8, "PNG", orientation))))
    )
    exif, samples = Image.Exif(), RGB_8 * np.uint16(257)
    exif[0x0112] = orientation
    for content in (
        encode_with_pillow(RGB_8, "PNG", orientation),
        encode_with_pillow(Image.fromarray(RGB_8).quantize(), "TIFF", orientation),
        encode_png(samples, eXIf=exif.tobytes().removeprefix(b"Exif\0\0")),
        encode_tiff(samples, extratags=[(274, "H", 1, orientation, True)]),
    ):
        assert_pixels(preprocess(content, size=expected.shape[:2]), expected / 255)


def test_load_image_follows_pycaffe_unless_given_a_range():
    assert_pixels(caffe.io.load_image(io.BytesIO(encode_png(XRAY))), XRAY / 65535)
    assert_pixels(caffe.io.load_image(io.BytesIO(encode_tiff(CT_SLICE))), CT_SLICE / 32767)
    assert_pixels(caffe.io.load_image(io.BytesIO(encode_png(XRAY)), False, value_range=(0, 4095)), XRAY / 4095)


def test_the_explorer_keeps_a_photos_precision():
    with pytest.raises(caffe.CaffeLabError, match=r"ConvExplorer\(.*value_range=\(0, 4095\)"):
        caffe.ConvExplorer(input=encode_png(XRAY))
    explorer = caffe.ConvExplorer(input=encode_png(XRAY), value_range=(0, 4095))
    assert_allclose(explorer.pictures["input"][0], XRAY / 4095 * 255, atol=1e-4)


def test_a_scan_uses_the_nets_value_range(tmp_path):
    for peak in (1001, 1002):
        (tmp_path / f"{peak}.png").write_bytes(encode_png(np.full(SIZE, peak, np.uint16)))
    net = caffe.Net.from_text(define_inputs(x=(1, 1, *SIZE)) + define_layer("relu", "ReLU", "x", "y"))
    net.preprocessing = caffe.Preprocessing(scale=1 / 255, value_range=(0, 4095))
    patches = caffe.top_patches(net, "relu", tmp_path, progress=False)
    assert_allclose(patches.values[0] * 4095, [1002, 1001], rtol=1e-6)
    net.preprocessing = "0 to 1"
    with pytest.raises(caffe.CaffeLabError, match="value_range"):
        caffe.top_patches(net, "relu", tmp_path, progress=False)


@pytest.mark.parametrize("name", ["png rgb 16", "png sBIT 565", "ppm 4095", "tiff rgb 16", "tiff float", "avif 12"])
def test_damaged_files_give_finite_pixels_or_a_caffelab_error(name):
    generator, error_count = np.random.default_rng(0), 0
    for _ in range(40):
        content = np.frombuffer(UNAMBIGUOUS_FILES[name][0], np.uint8).copy()
        content[generator.integers(min(len(content), 250), size=2)] = generator.integers(256, size=2)
        try:
            pixels = preprocess(content.tobytes())
        except caffe.CaffeLabError:
            error_count += 1
        else:
            assert_array_equal(pixels, pixels.clip(0, 1))
            assert np.isfinite(pixels).all()
    assert error_count


@pytest.mark.parametrize("options", [{}, {"rowsperstrip": 2}, {"compression": "lzw"}, {"tile": (16, 16)}])
def test_a_truncated_tiff_is_an_error(options):
    content = encode_tiff(RGB_16, **options)
    assert_pixels(preprocess(content), RGB_16 / 65535)
    with pytest.raises(caffe.CaffeLabError, match="truncated"):
        preprocess(content[:-40])


def test_an_avif_files_color_codes_are_honored():
    samples = RGB_12 // 4 + 1500
    content = imagecodecs.avif_encode(samples, level=100, bitspersample=12, primaries=12, transfer=13)
    assert_pixels(preprocess(content), convert_p3_to_srgb(samples / 4095), 1e-4)


def test_a_cameras_adobe_rgb_marker_acts_as_that_profile():
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    actual = preprocess(encode_with_pillow(RGB_8, "JPEG", exif=exif))
    expected = preprocess(encode_with_pillow(RGB_8, "JPEG", icc_profile=imagecodecs.cms_profile("adobergb")))
    assert_pixels(actual, expected)
    assert abs(actual - preprocess(encode_with_pillow(RGB_8, "JPEG"))).max() > 0.02


def test_ordinary_images_import_neither_imagecodecs_nor_tifffile(tmp_path):
    chromaticities = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
    (tmp_path / "a.png").write_bytes(encode_png(RGB_8, gAMA=struct.pack(">I", 45455), cHRM=chromaticities))
    (tmp_path / "b.jpg").write_bytes(encode_with_pillow(RGB_8, "JPEG", icc_profile=P3_PROFILE))
    script = (
        "import sys, caffelab as caffe\n"
        "for path in [caffe.zoo.SAMPLE_PICTURE, *sys.argv[1:]]: caffe.Preprocessing().apply(path, (3, 4, 4))\n"
        "assert not {'imagecodecs', 'tifffile'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], check=True)


def test_a_deep_cmyk_file_matches_its_8_bit_version():
    """The profile's lightness falls linearly with the black ink."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + 4 * ramp + bytes([255, 128, 128, 0, 128, 128]) * 8 + 3 * ramp
    header = struct.pack(">I4xI4s4s4s12x4s88x", 144 + len(table), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    inks = np.full((*SIZE, 4), 102, np.uint8)
    for samples in (inks, inks * np.uint16(257)):
        content = encode_tiff(samples, photometric="separated", iccprofile=profile)
        assert_pixels(preprocess(content), encode_srgb(((60 + 16) / 116) ** 3), 2 / 255)
