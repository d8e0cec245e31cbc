"""Classification losses and metrics."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.blobs import SavedBlob, SavedLayer, array_to_blobproto
from tests.support.layer_cases import Case
from tests.support.nets import define_inputs, define_layer, randomize_net


def assert_gradients(net, seeds, blobs):
    random, step = np.random.default_rng(3), 1e-6
    for blob, gradient in [(blob, blob.diff.copy()) for blob in blobs]:
        start, direction, sides = blob.data.copy(), random.standard_normal(blob.shape), []
        for sign in (1, -1):
            blob.data[...] = start + sign * step * direction
            sides.append(sum((top * seeds[name]).sum() for name, top in net.forward().items()))
        blob.data[...] = start
        assert (gradient * direction).sum() == pytest.approx((sides[0] - sides[1]) / (2 * step), rel=1e-5, abs=1e-7)


def test_softmax_loss_skips_ignored_labels():
    text = define_inputs(x=(3, 4), label=(3,)) + define_layer(
        "it", "SoftmaxWithLoss", "x label", "y p", "loss_param { ignore_label: 9 }"
    )
    net = randomize_net(caffe.Net.from_text(text, dtype=np.float64), 0)
    p = np.exp(net.blobs["x"].data) / np.exp(net.blobs["x"].data).sum(axis=1, keepdims=True)
    assert net.forward(label=[2, 9, 0])["y"] == pytest.approx(-np.log(p[0, 2] * p[2, 0]) / 2)
    seeds = {"y": 1.0, "p": np.arange(12.0).reshape(3, 4)}
    net.backward(p=seeds["p"])
    assert_gradients(net, seeds, [net.blobs["x"]])
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*label 4.*4 classes"):
        net.forward(label=[0, 4, 0])


def test_ties_and_nan_in_accuracy_and_argmax():
    scores, labels = np.array([[1, 1, 0], [0, 2, 1], [np.nan, 0, 0], [0, 0, 5]]), np.array([0, 1, 0, 1])
    tops = Case("Accuracy", "", [scores, labels], tops="y z").build_net().forward()
    assert (tops["y"], tops["z"].tolist()) == (0.25, [0, 0.5, 0])
    assert Case("Accuracy", "accuracy_param { top_k: 2 }", [scores, labels]).build_net().forward()["y"] == 0.5
    assert Case("ArgMax", "", [scores[:2]]).build_net().forward()["y"].tolist() == [[[1]], [[1]]]
    assert Case("ArgMax", "argmax_param { top_k: 2 }", [scores[:1]]).build_net().forward()["y"].tolist() == [[[1, 0]]]


def saved(*values):
    return [SavedLayer("it", [SavedBlob(np.full((1, 1, 1, 1), value, "f4")) for value in values])]


def test_infogain_reads_its_matrix_from_a_file(tmp_path):
    matrix, labels = np.arange(9, dtype="f4").reshape(1, 1, 3, 3), np.array([2, 0])
    (path := tmp_path / "gain.binaryproto").write_bytes(array_to_blobproto(matrix).SerializeToString())
    saved = Case("InfogainLoss", f'infogain_loss_param {{ source: "{path.as_posix()}" }}', [(2, 3), labels])
    assert saved.build_net().forward() == Case("InfogainLoss", "", [(2, 3), labels, matrix]).build_net().forward()
