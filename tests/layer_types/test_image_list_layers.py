"""ImageData and WindowData, which read lists of image files."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffelab as caffe
from caffelab.formats.images.resizing import resize_bilinear
from tests.support.datasets import create_pixels, read_labels
from tests.support.nets import define_layer

X = create_pixels(5, 3, 6, 7)


def build_image_net(directory, listing, settings=""):
    (directory / "list.txt").write_bytes(listing)
    settings = (
        f'image_data_param {{ source: "{directory}/list.txt" root_folder: "{directory}/" batch_size: 2 {settings} }}'
    )
    return caffe.Net.from_text(define_layer("data", "ImageData", "", "data label", settings))


@pytest.fixture
def image_directory(tmp_path):
    for name, array in zip(("a.png", "b c.png"), X):
        Image.fromarray(array[::-1].transpose(1, 2, 0)).save(tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    "listing",
    [b"a.png 4\nb c.png 2", b"\xef\xbb\xbfa.png\t4 \r\n\r\nb c.png  2\r\n", "a.png 4\r\nb c.png 2".encode("utf-16")],
)
def test_listed_images_are_in_bgr_order(image_directory, listing):
    out = build_image_net(image_directory, listing).forward()
    np.testing.assert_array_equal(out["data"], X[:2])
    assert out["label"].tolist() == [4, 2]


def test_images_are_converted_to_grayscale_and_resized(image_directory):
    actual = build_image_net(image_directory, b"a.png 0", "is_color: false").forward()["data"]
    np.testing.assert_allclose(actual[0, 0], np.tensordot([0.114, 0.587, 0.299], X[0], 1), atol=0.51)
    actual = build_image_net(image_directory, b"a.png 0", "new_height: 3 new_width: 9").forward()["data"]
    np.testing.assert_array_equal(actual[1], resize_bilinear(X[0], 3, 9))


@given(st.integers(1, 15), st.integers(1, 15))
def test_resizing_is_bilinear_without_smoothing(height, width):
    torch = pytest.importorskip("torch")
    expected = torch.nn.functional.interpolate(torch.tensor(X[:1]).float(), (height, width), mode="bilinear")
    np.testing.assert_allclose(resize_bilinear(X[0], height, width), expected[0], atol=0.501)


def test_image_created_after_a_failed_prefetch_is_read(image_directory):
    net = build_image_net(image_directory, b"a.png 0\na.png 1\nlate.png 2\na.png 3")
    net.forward()
    with pytest.raises(caffe.CaffeLabError, match=r"late\.png"):
        copy.copy(net).forward()
    (image_directory / "b c.png").rename(image_directory / "late.png")
    assert read_labels(net, 3) == [2, 3, 0, 1, 2, 3]


def test_invalid_image_or_line_is_reported(image_directory):
    (image_directory / "cut.png").write_bytes((image_directory / "a.png").read_bytes()[:90])
    for listing, message in [
        (b"a.png 0\n\ngone.png 1", "list.txt, line 3: .*gone.png"),
        (b"a.png 0\ncut.png 1", "list.txt, line 2: cut.png: the image is damaged"),
        (b"a.png 0\nlist.txt 1", "line 2: list.txt: it is not an image"),
        (b"a.png 0\na.png", "line 2: expected a path, a space and an integer"),
        (b"a.png 0.5", "line 1: expected"),
        (b"\n", "is empty"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            build_image_net(image_directory, listing).forward()


def build_window_net(directory, windows, settings="", transform="crop_size: 4"):
    (directory / "windows.txt").write_text(f"# 0\n{directory}/b c.png\n3\n6\n7\n{len(windows)}\n" + "\n".join(windows))
    settings = f'window_data_param {{ source: "{directory}/windows.txt" batch_size: 8 {settings} }}'
    return caffe.Net.from_text(
        define_layer("w", "WindowData", "", "data label", f"{settings} transform_param {{ {transform} }}")
    )


def test_windows_are_background_and_then_objects(image_directory):
    windows = ["3 0.9 1 2 4 5", "5 0.1 0 0 6 5", "7 0.4 0 0 1 1"]
    out = build_window_net(
        image_directory, windows, "bg_threshold: 0.3 scale: 2", "crop_size: 4 mean_value: 10"
    ).forward()
    assert out["label"].tolist() == [0] * 6 + [3] * 2
    np.testing.assert_array_equal(out["data"][0], 2 * (resize_bilinear(X[1], 4, 4) - 10.0))
    np.testing.assert_array_equal(out["data"][7], 2 * (X[1, :, 2:6, 1:5] - 10.0))


def test_context_beyond_the_edge_is_zero_and_is_mirrored_too(image_directory):
    # The 2×2 window has its centre at (1, 3). Grown three times, it runs from -2 to 4 across and 0 to 6 down.
    net = build_window_net(
        image_directory, ["1 1 0 2 1 3"], "context_pad: 2 fg_fraction: 1", "crop_size: 6 mirror: true"
    )
    expected = np.zeros((3, 6, 6))
    expected[:, :5, 2:] = resize_bilinear(X[1, :, :, :5], 5, 4)
    flipped = np.zeros((3, 6, 6))
    flipped[..., :4] = expected[..., :1:-1]
    actual = net.forward()["data"]
    assert {
        next(i for i, variant in enumerate((expected, flipped)) if np.array_equal(sample, variant)) for sample in actual
    } == {0, 1}


def test_invalid_windows_are_reported(image_directory):
    for windows, message in [
        (["1 1 0 0 9 9"], "line 7: the window .* does not lie in"),
        (["0 1 0 0 1 1"], "line 7: an object's label"),
        (["1 0 0 0 1 1"], "no window with an overlap of at least"),
        (["1 1 0 0 1"], "ends after line 7"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            build_window_net(image_directory, windows, "fg_fraction: 1").forward()
