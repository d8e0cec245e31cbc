"""The last batch of forward_all and forward_backward_all gives what a net of that batch size would."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.datasets import format_dense_layer, get_flat_weights
from tests.support.nets import define_inputs, define_layer

ACCURACY = define_layer("accuracy", "Accuracy", "data label", "accuracy")


def create_perfect_samples(count, class_count=3):
    labels = np.arange(count) % class_count
    return {"data": np.eye(class_count)[labels], "label": labels}


def test_accuracy_ignores_padding():
    net = caffe.Net.from_text(define_inputs(data=(64, 3), label=(64,)) + ACCURACY)
    mirror = net.blobs["data"].data
    samples = create_perfect_samples(70)
    assert net.forward_all(**samples)["accuracy"].tolist() == [1, 1]
    assert mirror.tolist() == [*samples["data"][64:].tolist(), *[[0, 0, 0]] * 58]
    mirror[...] = [1, 0, 0]
    assert net.forward(label=0)["accuracy"] == 1


def test_a_result_as_long_as_the_batch_is_not_trimmed():
    net = caffe.Net.from_text(
        define_inputs(data=(4, 4), label=(4,)) + define_layer("a", "Accuracy", "data label", "mean by_class")
    )
    assert net.forward_all(**create_perfect_samples(6, 4))["by_class"].tolist() == [1, 1, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("sample_count", [2, 5, 11])
@pytest.mark.parametrize(
    "middle",
    [
        define_layer("middle", "BatchNorm", "ip", "middle"),
        define_layer("middle", "Softmax", "ip", "middle", "softmax_param { axis: 0 }"),
        define_layer("middle", "TanH", "ip", "middle"),
    ],
)
@pytest.mark.parametrize(
    "head",
    [
        define_layer("loss", "SoftmaxWithLoss", "middle label", "loss"),
        define_layer("loss", "Power", "middle", "loss", "loss_weight: 2"),
        define_layer("loss", "Power", "middle", "loss"),
    ],
)
def test_results_gradients_and_statistics_match_reshaped_batches(sample_count, middle, head):
    text = define_inputs(data=(4, 3), label=(4,)) + format_dense_layer("ip", "data", 3) + middle + head
    net, reference = (caffe.Net.from_text(text, caffe.TRAIN) for _ in range(2))
    reference.params["ip"][0].data[...] = net.params["ip"][0].data
    random = np.random.default_rng(sample_count)
    data, labels = random.standard_normal((sample_count, 3)), random.integers(3, size=sample_count)
    expected_losses, expected_diffs = [], []
    for start in range(0, sample_count, 4):
        reference.blobs["data"].reshape(*data[start : start + 4].shape)
        reference.blobs["label"].reshape(len(labels[start : start + 4]))
        outputs = reference.forward(data=data[start : start + 4], label=labels[start : start + 4])
        expected_losses.append(np.atleast_1d(outputs["loss"]))
        expected_diffs.append(reference.backward()["data"])
    results, diffs = net.forward_backward_all(data=data, label=labels)
    for actual, expected in [
        (results["loss"], np.concatenate(expected_losses)),
        (diffs["data"], np.concatenate(expected_diffs)),
        (get_flat_weights(net), get_flat_weights(reference)),
        (net.params["ip"][1].diff, reference.params["ip"][1].diff),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert net.blobs["middle"].shape == (4, 3)
    assert net.backward()["data"].shape == (4, 3)


def test_an_input_that_is_not_given_keeps_its_values():
    net = caffe.Net.from_text(define_inputs(data=(4, 3), label=(4,)) + ACCURACY)
    net.blobs["label"].data[...] = 2
    assert net.forward_all(data=np.eye(3)[[2] * 6])["accuracy"].tolist() == [1, 1]


def test_callbacks_run_once_on_each_batch_and_their_writes_take_effect():
    net = caffe.Net.from_text(define_inputs(data=(4, 3), label=(4,)) + ACCURACY)
    batch_sizes = []

    def negate_scores(index):
        if net.layers[index].type == "Accuracy":
            batch_sizes.append(len(net.blobs["data"].data))
            net.blobs["data"].data[...] *= -1

    net.before_forward(negate_scores)
    assert net.forward_all(**create_perfect_samples(6))["accuracy"].tolist() == [0, 0]
    assert batch_sizes == [4, 2]


def test_a_net_with_a_fixed_batch_size():
    text = define_inputs(raw=(4, 3), label=(4,)) + define_layer(
        "r", "Reshape", "raw", "data", "reshape_param { shape { dim: [4, -1] } }"
    )
    samples = create_perfect_samples(6)
    arrays = {"raw": samples["data"], "label": samples["label"]}
    results = caffe.Net.from_text(text + ACCURACY).forward_all(["data"], **arrays)
    assert (results["accuracy"].tolist(), results["data"].tolist()) == ([1, 1], samples["data"].tolist())
    for suffix in (
        define_layer("bn", "BatchNorm", "data", "bn"),
        define_layer("bn", "SoftmaxWithLoss", "data label", "bn"),
    ):
        with pytest.raises(caffe.CaffeLabError, match=r"'bn'.*multiple of 4"):
            caffe.Net.from_text(text + suffix, caffe.TRAIN).forward_backward_all(**arrays)
