"""pycaffe's Classifier and Detector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

RANDOM = np.random.default_rng(0)


@pytest.fixture
def model_files(tmp_path):
    """A net whose scores are its 3×6×6 input."""
    (tmp_path / "net").write_text(define_inputs(data=(4, 3, 6, 6)) + define_layer("flat", "Flatten", "data", "prob"))
    caffe.Net(tmp_path / "net").save(tmp_path / "w")
    return tmp_path / "net", tmp_path / "w"


def test_classifier_scores_the_center_or_ten_crops(model_files):
    images = RANDOM.random((3, 8, 9, 3))
    classifier = caffe.Classifier(*model_files, (8, 9), mean=np.array([1, 2, 3]), raw_scale=10, channel_swap=(2, 1, 0))

    def compute_scores(crops):
        return (crops[..., ::-1] * 10 - [1, 2, 3]).transpose(0, 3, 1, 2).reshape(3, -1)

    assert_allclose(classifier.predict(images, oversample=False), compute_scores(images[:, 1:7, 1:7]), atol=1e-5)
    corner_mean = sum(images[:, y : y + 6, x : x + 6] for y, x in ((0, 0), (0, 3), (2, 0), (2, 3), (1, 1))) / 5
    assert_allclose(
        classifier.predict(list(images)), compute_scores((corner_mean + corner_mean[:, :, ::-1]) / 2), atol=1e-5
    )
    with pytest.raises(caffe.CaffeLabError, match=r"predict\(\[image\]\)"):
        classifier.predict(images[0])


def test_detector_scores_windows_with_and_without_context(model_files, tmp_path):
    pixels = RANDOM.integers(0, 255, (20, 30, 3), np.uint8)
    pixels[:8, :8] = 200
    Image.fromarray(pixels).save(path := tmp_path / "p.png")
    detector = caffe.Detector(*model_files, mean=np.array([50, 50, 50]), raw_scale=255)
    (detection,) = detector.detect_windows(zip([path], [[[9, 12, 15, 18]]]))
    assert (detection["filename"], detection["window"]) == (path, [9, 12, 15, 18])
    assert_allclose(detection["prediction"], pixels[9:15, 12:18].transpose(2, 0, 1).ravel() - 50.0, atol=1e-4)
    detector.configure_crop(1)
    prediction = detector.detect_windows([(path, np.array([[0, 0, 3, 3]]))])[0]["prediction"].reshape(3, 6, 6)
    expected = np.full((6, 6), 150)
    expected[0] = expected[:, 0] = 0  # outside the image
    assert_allclose(prediction[0], expected, atol=1e-4)
    with pytest.raises(caffe.CaffeLabError, match="lies outside"):
        detector.detect_windows([(path, [[40, 40, 50, 50]])])
