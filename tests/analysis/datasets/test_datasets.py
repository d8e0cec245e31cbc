"""Features, predictions and metrics of a dataset, against PyTorch and scikit-learn."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import metrics

import caffelab as caffe
from caffelab.analysis.datasets.class_matching import match_classes
from tests.support.image_datasets import build_color_net, write_color_images


def test_token_features_and_probabilities_match_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from tests.support.token_nets import import_vision_transformer, record_outputs, to_numpy

    model, _, net = import_vision_transformer(0)
    (net := copy.copy(net)).preprocessing = "0 to 1"
    dataset = caffe.ImageDataset(write_color_images(tmp_path, 3))
    x = torch.tensor(np.array([Image.open(path) for path in dataset])).permute(0, 3, 1, 2) / 255
    logits, tokens = map(to_numpy, record_outputs(model, x, "blocks.1"))
    expected = {
        None: tokens,
        "mean": tokens[:, 1:].mean(axis=1),
        "max": tokens[:, 1:].max(axis=1),
        "token": tokens[:, 0],
    }
    for pool, values in expected.items():
        assert_allclose(caffe.extract_features(net, "blocks.1", dataset, pool, progress=False), values, atol=1e-4)
    result = caffe.predict_dataset(net, dataset.paths, progress=False)
    assert_allclose(result.probabilities, torch.tensor(logits).softmax(1), atol=1e-5)
    assert np.isnan(result.accuracy)


def test_unreadable_files_are_skipped_and_executors_agree(tmp_path):
    net, directory = build_color_net(), write_color_images(tmp_path, 100)
    (directory / "green/broken.jpg").write_bytes(b"\xff\xd8\xff")
    result = caffe.extract_features(net, "pool", directory, progress=False)
    assert list(result.unreadable) == [str(directory / "green/broken.jpg")]
    assert_allclose(result.values, [np.mean(Image.open(path), (0, 1)) / 127.5 - 1 for path in result.paths], atol=1e-5)
    assert np.bincount(result.labels).tolist() == [100] * 3
    with ThreadPoolExecutor(3) as executor:
        other = caffe.extract_features(net, "pool", directory, executor=executor, progress=False)
    assert other.paths == result.paths
    assert_array_equal(other.values, result.values)
    with pytest.raises(caffe.CaffeLabError, match="None of the 1 files"):
        caffe.extract_features(net, "pool", list(result.unreadable), progress=False)


def test_metrics_match_scikit_learn(tmp_path):
    net, paths = build_color_net(), caffe.ImageDataset(write_color_images(tmp_path)).paths
    result = caffe.predict_dataset(net, tmp_path, progress=False)
    assert result.accuracy == 0.9
    assert [mistake[:3] for mistake in result.mistakes[:2]] == [
        (str(tmp_path / "red/0.png"), "red", "green"),
        (str(tmp_path / "green/0.png"), "green", "blue"),
    ]
    random = np.random.default_rng(1)
    labels = random.integers(3, size=30)
    result = caffe.predict_dataset(net, caffe.ImageDataset(paths, labels), progress=False)
    assert_array_equal(result.confusion, metrics.confusion_matrix(labels, result.predicted))
    assert result.compute_top_k_accuracy(2) == metrics.top_k_accuracy_score(labels, result.probabilities, k=2)
    net.remove("prob")
    matrix = random.random((30, 3)) < 0.5
    multi_label = caffe.predict_dataset(net, caffe.ImageDataset(paths, matrix), progress=False)
    assert_array_equal(multi_label.confusion, metrics.multilabel_confusion_matrix(matrix, multi_label.predicted))
    assert multi_label.mean_average_precision == pytest.approx(
        metrics.average_precision_score(matrix, multi_label.probabilities)
    )
    for each, truth in ((result, labels), (multi_label, matrix)):
        assert each.accuracy == metrics.accuracy_score(truth, each.predicted)
        assert_allclose(
            [each.precision, each.recall],
            metrics.precision_recall_fscore_support(truth, each.predicted, average=None)[:2],
        )


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (["Tabby_Cat", "crane", "dog"], ["crane", "tabby, tabby cat", "crane"], [1, -1, -1]),
        (["Cardigan", "cardigan"], ["cardigan", "x", "Cardigan, Cardigan Welsh corgi"], [2, 0]),
        (["n01440764", "Tench"], ["x", "y", "n01440764 tench, Tinca tinca"], [2, 2]),
        (["0", "2"], ["a", "b", "c"], [0, 2]),
        (["1", "2", "3"], ["a", "b", "c"], [-1, -1, -1]),
        (["1", "2"], ["2", "3", "1"], [2, 0]),
        (["x", "y", "z"], ["a", "b", "c"], [-1, -1, -1]),
        (["x", "y", "z"], None, [0, 1, 2]),
        (["x", "y"], None, [-1, -1]),
    ],
)
def test_class_matching(names, labels, expected):
    match = match_classes(names, labels, 3)
    assert (match.indices.tolist(), bool(match.mismatch)) == (expected, -1 in expected)


def test_a_mismatch_is_reported_and_not_scored(tmp_path):
    net = build_color_net(["crimson", "green", "blue"])
    with pytest.warns(caffe.CaffeLabWarning, match=r"1 of the dataset's 3 classes \('red'\)"):
        assert caffe.predict_dataset(net, write_color_images(tmp_path), progress=False).confusion.sum() == 20
    assert caffe.predict_dataset(net, tmp_path, {"red": "crimson"}, progress=False).confusion.trace() == 27
