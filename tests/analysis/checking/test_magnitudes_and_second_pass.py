"""The gradient check at several magnitudes and in a second pass: mistakes fail it, and correct layers do not."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.layer_types.registry import get_layer_class
from tests.support.layer_cases import BVLC
from tests.support.nets import define_inputs, define_layer

RANDOM = np.random.default_rng(0)
NORMAL, PROBABILITIES = RANDOM.standard_normal((4, 5)), RANDOM.uniform(0.05, 0.95, (4, 5))
LABELS = np.array([0, 3, 1, 2])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hard_swish(x):
    return x * np.clip(x + 3, 0, 6) / 6


def make_elementwise(function, derivative, dtype=np.float64):
    class Elementwise(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = function(bottom[0].data.astype(dtype))

        def backward(self, top, propagate_down, bottom):
            if propagate_down[0]:
                self.write_diff(bottom[0], derivative(bottom[0].data.astype(dtype)) * top[0].diff)

        def write_diff(self, blob, gradient):
            blob.diff[...] = gradient

    return Elementwise


Tanh = make_elementwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2)
ReLU = make_elementwise(lambda x: np.maximum(x, 0), lambda x: x > 0)

# The function, its derivative, and a derivative that lacks a branch.
PIECEWISE = {
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6), lambda x: x > 0),
    "hard swish": (hard_swish, lambda x: np.where(abs(x) < 3, (2 * x + 3) / 6, x > 0), lambda x: (2 * x + 3) / 6),
    "lower clip": (lambda x: np.maximum(x, -20), lambda x: x > -20, np.ones_like),
    "byte clip": (lambda x: np.minimum(x, 255), lambda x: x < 255, np.ones_like),
    "soft shrink": (lambda x: x - np.clip(x, -0.02, 0.02), lambda x: abs(x) > 0.02, np.ones_like),
    "huber": (lambda x: np.where(abs(x) < 5, x * x / 2, 5 * abs(x) - 12.5), lambda x: np.clip(x, -5, 5), lambda x: x),
    "clipped elu": (
        lambda x: np.where(x > 0, np.minimum(x, 6), np.exp(x) - 1),
        lambda x: np.where(x > 0, x < 6, np.exp(x)),
        lambda x: np.where(x > 0, 1, np.exp(x)),
    ),
}
# The function, its derivative, and inputs in its domain.
CORRECT = {
    "log": (np.log, np.reciprocal, PROBABILITIES),
    "log of a shape": (np.log, np.reciprocal, (4, 5)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x), 3 * PROBABILITIES),
    "arccosh": (np.arccosh, lambda x: (x * x - 1) ** -0.5, 1.5 + PROBABILITIES),
    "guarded logit": (
        lambda x: np.log(1 - x.clip(0, 1 - 1e-6)),
        lambda x: 1 / (x.clip(0, 1 - 1e-6) - 1),
        PROBABILITIES,
    ),
    "sigmoid": (sigmoid, lambda x: np.exp(-x) / (1 + np.exp(-x)) ** 2, (4, 5)),
    "guarded log sigmoid": (lambda x: np.log(sigmoid(x) + 1e-8), lambda x: 1 - sigmoid(x), (4, 5)),
    "softplus": (lambda x: np.log(1 + np.exp(x)), sigmoid, (4, 5)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2, (4, 5)),
    "exp": (np.exp, np.exp, (4, 5)),
    "sine": (lambda x: np.sin(5 * x), lambda x: 5 * np.cos(5 * x), (4, 5)),
    "sawtooth": (lambda x: x - np.floor(x), np.ones_like, (4, 5)),
    "floor": (np.floor, np.zeros_like, (4, 5)),
    "reciprocal": (np.reciprocal, lambda x: -1 / x**2, (4, 5)),
    "gaussian": (lambda x: np.exp(-x * x), lambda x: -2 * x * np.exp(-x * x), (4, 5)),
}


def get_mistake_names(report):
    return [mistake.name for mistake in report.mistakes]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", PIECEWISE)
def test_missing_branch_fails_and_complete_derivative_passes(name, dtype):
    function, derivative, incomplete_derivative = PIECEWISE[name]
    for bottom in ((1,), (2, 3), 0.2 * NORMAL):
        assert (report := caffe.check_gradient(make_elementwise(function, derivative, dtype), bottom)).ok, report
        assert not caffe.check_gradient(make_elementwise(function, incomplete_derivative, dtype), bottom).ok


def test_report_gives_the_range_and_the_failing_input(register):
    function, derivative, incomplete_derivative = PIECEWISE["relu6"]
    report = caffe.check_gradient(make_elementwise(function, derivative), (4, 5))
    assert report.input_range[0] < -1000 < 1000 < report.input_range[1]
    assert "Inputs from −" in str(report)
    register("Clip6", make_elementwise(function, incomplete_derivative))
    report = caffe.check_gradient(
        caffe.Net.from_text(define_inputs(x=(2, 3, 8, 8)) + define_layer("it", "Clip6", "x", "y")), "it"
    )
    assert get_mistake_names(report) == ["wrong branch"]
    assert report.input_range[1] > 6
    assert "against 0 measured" in report._repr_html_()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", CORRECT)
def test_restricted_saturating_and_discontinuous_functions_pass(name, dtype):
    function, derivative, bottom = CORRECT[name]
    assert (report := caffe.check_gradient(make_elementwise(function, derivative, dtype), bottom)).ok, report


class SoftmaxLoss(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def encode_labels(self, bottom):
        return np.eye(bottom[0].channels)[bottom[1].data.astype(int)]

    def forward(self, bottom, top):
        exponentials = np.exp(bottom[0].data - bottom[0].data.max(axis=1, keepdims=True))
        self.probabilities, self.targets = exponentials / exponentials.sum(axis=1)[:, None], self.encode_labels(bottom)
        top[0].data[...] = -(self.targets * np.log(self.probabilities + 1e-8)).sum()

    def backward(self, top, propagate_down, bottom):
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * (self.probabilities - self.targets)


def test_loss_with_an_epsilon_passes():
    assert (report := caffe.check_gradient(SoftmaxLoss, (4, 5), LABELS)).ok, report


@pytest.mark.parametrize("case", BVLC[::6], ids=str)
def test_subclasses_of_built_in_layers_pass(case, register):
    register(case.layer_type, type(case.layer_type, (get_layer_class(case.layer_type),), {}))
    assert (report := caffe.check_gradient(case.build_net(1), "it")).ok, report


class CachedOutput(Tanh):
    def forward(self, bottom, top):
        if not hasattr(self, "tanh"):
            self.tanh = np.tanh(bottom[0].data)
        top[0].data[...] = self.tanh

    def backward(self, top, propagate_down, bottom):
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * (1 - self.tanh**2)


class CachedForBackward(CachedOutput):
    def forward(self, bottom, top):
        super().forward(bottom, top)
        top[0].data[...] = np.tanh(bottom[0].data)


class CachedMask(ReLU):
    def write_diff(self, blob, gradient):
        blob.diff[...] = gradient * vars(self).setdefault("mask", blob.data > 0)


class CachedArrayLayer(caffe.ArrayLayer):
    def forward(self, run):
        return [vars(self).setdefault("tanh", np.tanh(run.bottoms[0]))]

    def backward(self, run, top_diffs):
        return [top_diffs[0] * (1 - self.tanh**2)]


class Accumulating(Tanh):
    def write_diff(self, blob, gradient):
        blob.diff += gradient


class AccumulatingInForward(Tanh):
    def forward(self, bottom, top):
        super().forward(bottom, top)
        bottom[0].diff += 0

    write_diff = Accumulating.write_diff


class MaskedAssignment(ReLU):
    def write_diff(self, blob, gradient):
        blob.diff[blob.data > 0] = gradient[blob.data > 0]


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        *((subject, "stale cache") for subject in (CachedOutput, CachedForBackward, CachedMask, CachedArrayLayer)),
        *((subject, "bottom diff accumulated") for subject in (Accumulating, AccumulatingInForward)),
        (MaskedAssignment, "bottom diff partly written"),
    ],
)
def test_second_pass_mistakes_are_named(subject, expected):
    assert get_mistake_names(caffe.check_gradient(subject, (4, 5))) == [expected]


@pytest.mark.parametrize("top_name", ["x", "y"])
def test_accumulation_is_named_in_a_net(register, top_name):
    register("Mine", Accumulating)
    net = caffe.Net.from_text(define_inputs(x=(2, 3)) + define_layer("it", "Mine", "x", top_name))
    assert get_mistake_names(caffe.check_gradient(net, "it")) == ["bottom diff accumulated"]


def test_cached_labels_are_named():
    class CachedLabels(SoftmaxLoss):
        def encode_labels(self, bottom):
            return vars(self).setdefault("first_targets", super().encode_labels(bottom))

    assert get_mistake_names(caffe.check_gradient(CachedLabels, (4, 5), LABELS)) == ["stale cache"]


class RunningMean(Tanh):
    mean = 0

    def forward(self, bottom, top):
        top[0].data[...] = np.tanh(bottom[0].data) - self.mean
        self.mean = 0.9 * self.mean + 0.1 * bottom[0].data.mean()


class RandomSchedule(Tanh):
    def setup(self, bottom, top):
        self.random, self.pass_count = np.random.default_rng(), 0

    def forward(self, bottom, top):
        self.pass_count += 1
        self.gain = self.pass_count * (self.random.random(bottom[0].shape) > np.random.rand() / 2)
        top[0].data[...] = self.gain * np.tanh(bottom[0].data)

    def write_diff(self, blob, gradient):
        blob.diff[...] = self.gain * gradient


class ClearedThenAccumulated(Tanh):
    def write_diff(self, blob, gradient):
        blob.diff.fill(0)
        blob.diff += gradient


class FirstColumn(make_elementwise(lambda x: x * (np.arange(5) == 0), np.ones_like)):
    def write_diff(self, blob, gradient):
        blob.diff[:, 0] = gradient[:, 0]


@pytest.mark.parametrize("subject", [RunningMean, RandomSchedule, ClearedThenAccumulated, FirstColumn])
def test_legitimate_state_passes(subject):
    assert (report := caffe.check_gradient(subject, (4, 5))).ok, report


def test_kernels_of_a_gpu_layer_are_checked_in_a_second_pass(cupy, register):
    class GpuAccumulating(Tanh):
        def backward_gpu(self, top, propagate_down, bottom):
            if propagate_down[0]:
                bottom[0].gpu_diff += top[0].gpu_diff * (1 - top[0].gpu_data ** 2)

    register("Mine", GpuAccumulating)
    net = caffe.Net.from_text(define_inputs(x=(2, 3)) + define_layer("it", "Mine", "x", "y"), device="gpu")
    assert get_mistake_names(caffe.check_gradient(net, "it")) == ["bottom diff accumulated"]
