"""The gradient check names common mistakes, passes correct layers, and has no side effects."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.custom_layers import Square, create_dense_class
from tests.support.fork_cases import FORKS
from tests.support.layer_cases import BVLC, Case
from tests.support.math_cases import MATH_CASES
from tests.support.nets import build_linear_net, define_inputs, define_layer
from tests.support.spatial_cases import SPATIAL

MISTAKES = ["wrong sign", "constant factor", "transposed", "top diff ignored", "parameter diff overwritten"]
MISTAKES += ["bottom changed by forward", "propagate_down ignored", "top never written", "empty reshape"]


@pytest.mark.parametrize("dtype", [None, np.float32])
@pytest.mark.parametrize(
    ("injected", "expected_name"),
    [*zip(MISTAKES, MISTAKES), ("transposed weights", "transposed"), ("2% off", "constant factor")],
)
def test_each_injected_mistake_is_named(injected, expected_name, dtype):
    report = caffe.check_gradient(create_dense_class(injected, dtype), (3, 4))
    assert not report.ok
    assert report.mistakes[0].name == expected_name
    assert expected_name in str(report)
    assert expected_name in report._repr_html_()


@pytest.mark.parametrize("dtype", [None, np.float32])
@pytest.mark.parametrize("size", [1, 4, 60])
def test_correct_layer_passes_and_2_percent_error_fails(dtype, size):
    for seed in range(4):
        x = np.random.default_rng(seed).standard_normal((5, size)) / size**0.5
        report = caffe.check_gradient(create_dense_class(None, dtype, size), x)
        assert report.ok, report
        assert report.precision == np.dtype(dtype).name
        assert not caffe.check_gradient(create_dense_class("2% off", dtype, size), x).ok


def test_one_wrong_element_of_many_is_detected():
    class OneWrongElement(Square):
        def backward(self, top, propagate_down, bottom):
            super().backward(top, propagate_down, bottom)
            bottom[0].diff[17, 23] = 0

    assert not caffe.check_gradient(OneWrongElement, np.ones((100, 100))).ok


EVERY_LAYER = [
    *BVLC,
    *FORKS,
    *MATH_CASES,
    *SPATIAL,
    Case("Cast", "cast_param { dtype: FLOAT16 }", [(2, 3)]),
    Case("Constant", "constant_param { dtype: INT64 value: 2 }", []),
    Case("FixedBatch", "", [(1, 3)]),
    Case("FixedSize", "", [(1, 3)]),
    Case("RepeatBatch", "", [(1, 3), (2, 4)]),
]


PASS_NO_GRADIENT = {
    "Accuracy",
    "ArgMax",
    "ArgReduce",
    "Bitwise",
    "Compare",
    "Constant",
    "Logical",
    "DetectionOutput",
    "PriorBox",
    "Silence",
    "Threshold",
    "YoloDetectionOutput",
    "Yolov3DetectionOutput",
}


def test_cases_cover_every_layer_type():
    data_layers = {"Data", "DummyData", "HDF5Data", "HDF5Output", "ImageData", "MemoryData", "WindowData"}
    assert {case.layer_type for case in EVERY_LAYER} == set(caffe.layer_type_list()) - data_layers - {
        "Input",
        "Python",
        "Opaque",
    }


@pytest.mark.parametrize("case", EVERY_LAYER, ids=str)
def test_built_in_layers_pass(case, request):
    for seed in range(24) if request.config.getoption("hypothesis_profile") == "long" else [1]:
        net = case.build_net(seed, dtype=[np.float32, np.float64][seed % 2])
        if seed % 3 == 1 and case.bottoms and isinstance(case.bottoms[0], tuple):  # Kinks and ties, as after a ReLU.
            net.blobs["x0"].data[...] = np.maximum(net.blobs["x0"].data, 0).round(1)
        report = caffe.check_gradient(net, "it")
        assert report.ok, f"seed {seed}: {report}"
        assert report.gradients or case.layer_type in PASS_NO_GRADIENT


def test_stochastic_layer_passes_and_net_and_generators_are_unchanged(register):
    class Noisy(Square):
        def setup(self, bottom, top):
            self.random = np.random.default_rng()

        def forward(self, bottom, top):
            self.k = self.random.random() + np.random.rand()
            super().forward(bottom, top)

    register("Noisy", Noisy)
    net = build_linear_net([[1], [2]], extra_layers=define_layer("it", "Noisy", "y", "z"))
    net.forward(x=1)
    net.backward(z=1)

    def copy_state():
        arrays = [array.copy() for blob in [*net.blobs.values(), *net.params["ip"]] for array in (blob.data, blob.diff)]
        return arrays, net.layers[2].k, net.layers[2].random.bit_generator.state, np.random.get_state()

    before = copy_state()
    assert caffe.check_gradient(net, "it").ok
    np.testing.assert_equal(copy_state(), before)


def test_report_gives_the_analytic_and_numeric_values(register):
    class Halved(Square):
        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = self.k * bottom[0].data * top[0].diff

    class Loss(Square):
        def setup(self, bottom, top):
            self.k = 0.5

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = bottom[0].data

    for layer_class, settings, x, message in (
        (Halved, "", 2, "6 against 12"),
        (Loss, "loss_weight: 0.5", 3, "3 against 1.5"),
    ):
        register("Mine", layer_class)
        net = caffe.Net.from_text(define_inputs(x=(1,)) + define_layer("it", "Mine", "x", "y", settings))
        net.blobs["x"].data[...] = x
        assert message in str(caffe.check_gradient(net, "it"))
    assert "top diff ignored" in str(caffe.check_gradient(net, "it"))


def test_layers_in_the_middle_of_densenet_pass(densenet):
    for name in ("conv3_4/x2", "relu4_2/x1", "conv4_9/x1/scale", "pool1", "concat_4_3"):
        assert (report := caffe.check_gradient(densenet, name)).ok, report


def make_elementwise(value, slope, factor=1):
    class Function(Square):
        def forward(self, bottom, top):
            top[0].data[...] = value(bottom[0].data)

        def backward(self, top, propagate_down, bottom):
            if propagate_down[0]:
                bottom[0].diff[...] = factor * slope(bottom[0].data) * top[0].diff

    return Function


NORMAL = np.random.default_rng(0).standard_normal((10, 20))


ILL_CONDITIONED = {
    "near an edge": (lambda x: np.log(x.astype("f4")), np.reciprocal, [[0.001, 0.3, 0.699]]),
    "near an edge in float64": (np.log, np.reciprocal, [[1e-7, 0.5, 0.9]]),
    "sharp bends": (lambda x: np.log(abs(x.astype("f4"))), np.reciprocal, NORMAL),
    "large inputs": (lambda x: np.tanh(x.astype("f4")), lambda x: 1 - np.tanh(x) ** 2, 100 * NORMAL),
    "tiny inputs": (lambda x: np.logaddexp(0, x.astype("f4")), lambda x: 1 / (1 + np.exp(-x)), 1e-4 * NORMAL),
    "partly float32": (lambda x: x + np.tanh(x.astype("f4")), lambda x: 2 - np.tanh(x) ** 2, NORMAL),
}


@pytest.mark.parametrize("case", ILL_CONDITIONED)
def test_ill_conditioned_functions_pass_and_2_percent_error_fails(case):
    value, slope, x = ILL_CONDITIONED[case]
    assert (report := caffe.check_gradient(make_elementwise(value, slope), x)).ok, report
    assert not caffe.check_gradient(make_elementwise(value, slope, 1.02), x).ok


@pytest.mark.parametrize("shape", [(3, 4), (20, 20), (64, 1000)])
def test_float32_loss_over_many_values(shape):
    class Euclid(caffe.Layer):
        factor = 1

        def reshape(self, bottom, top):
            self.diff = np.zeros(bottom[0].shape, np.float32)
            top[0].reshape(1)

        def forward(self, bottom, top):
            self.diff[...] = bottom[0].data - bottom[1].data
            top[0].data[...] = np.sum(self.diff**2) / bottom[0].num / 2

        def backward(self, top, propagate_down, bottom):
            for blob, sign, needs_gradient in zip(bottom, (1, -1), propagate_down):
                if needs_gradient:
                    blob.diff[...] = self.factor * sign * self.diff / blob.num * top[0].diff

    assert (report := caffe.check_gradient(Euclid, shape, shape)).ok, report
    Euclid.factor = 1.02
    assert not caffe.check_gradient(Euclid, shape, shape).ok


def test_array_layer_that_writes_to_its_bottom_or_returns_no_list():
    class Doubling(caffe.ArrayLayer):
        def forward(self, run):
            run.bottoms[0] *= 2
            return run.bottoms

    assert "bottom changed by forward" in str(caffe.check_gradient(Doubling, (2, 3)))
    Doubling.forward = lambda self, run: None
    with pytest.raises(caffe.CaffeLabError, match="must return a list of 1"):
        caffe.check_gradient(Doubling, (2, 3))
