"""What a pycaffe layer writes to its diffs and parameters lasts as in Caffe, where its blobs are the net's memory."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffelab as caffe
from caffelab import _caffe
from caffelab.proto.caffe_pb2 import SolverParameter
from tests.support.nets import build_linear_net, define_inputs, define_layer

METHODS = ["setup", "reshape", "forward", "backward"]


class EagerLoss(caffe.Layer):
    """sum(x²) / 2, with the gradient computed in forward."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        bottom[0].diff[...] = bottom[0].data
        top[0].data[...] = (bottom[0].data ** 2).sum() / 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] *= top[0].diff


class EagerGpuLoss(EagerLoss):
    def backward_gpu(self, top, propagate_down, bottom):
        bottom[0].gpu_diff[...] *= top[0].gpu_diff


class LossWeightInForward(EagerLoss):
    def forward(self, bottom, top):
        super().forward(bottom, top)
        bottom[0].diff[...] *= top[0].diff

    def backward(self, top, propagate_down, bottom):
        pass


class HeldDiff(EagerLoss):
    def setup(self, bottom, top):
        self.gradient = bottom[0].diff

    def forward(self, bottom, top):
        self.gradient[...] = bottom[0].data
        top[0].data[...] = (bottom[0].data ** 2).sum() / 2


class EagerGain(EagerLoss):
    """sum(w · x), with both gradients computed in forward."""

    def setup(self, bottom, top):
        self.blobs.add_blob(2)
        self.blobs[0].data[...] = 1

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data @ bottom[0].data
        self.blobs[0].diff[...] += bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] *= top[0].diff


class EagerGpuGain(EagerGain):
    def backward_gpu(self, top, propagate_down, bottom):
        self.blobs[0].gpu_diff[...] *= top[0].gpu_diff


def build_net(register, layer_class, settings="loss_weight: 2", **options):
    register("Mine", layer_class)
    return caffe.Net.from_text(define_inputs(x=(2,)) + define_layer("mine", "Mine", "x", "y", settings), **options)


def build_solver(net, directory, header=""):
    (directory / "net.prototxt").write_text(f"{header}\n{net.to_text()}")
    return caffe.SGDSolver(SolverParameter(net=str(directory / "net.prototxt"), base_lr=0.25, lr_policy="fixed"))


def make_writer(method_name, write):
    """Return a class for y = x with one parameter, which calls `write(self, bottom, top)` in `method_name`."""

    class Writer(caffe.Layer):
        def setup(self, bottom, top):
            self.blobs.add_blob(2)
            top[0].reshape(*bottom[0].shape)
            self.run_write("setup", bottom, top)

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)
            self.run_write("reshape", bottom, top)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data
            self.run_write("forward", bottom, top)

        def backward(self, top, propagate_down, bottom):
            self.run_write("backward", bottom, top)

        def run_write(self, name, bottom, top):
            if name == method_name:
                write(self, bottom, top)

    return Writer


@pytest.mark.parametrize("layer_class", [EagerLoss, LossWeightInForward, HeldDiff])
def test_gradient_computed_in_forward_reaches_the_bottom(register, layer_class):
    net = build_net(register, layer_class)
    for x in ([3, -1], [3, -1], [1, 4]):
        net.forward(x=x)
        twin = copy.copy(net)
        assert_array_equal(net.backward()["x"], 2 * np.array(x))
        twin.forward(x=[5, 6])
        assert_array_equal(twin.backward()["x"], [10, 12])
    assert (report := caffe.check_gradient(net, "mine")).ok, report


@pytest.mark.parametrize("layer_class", [EagerLoss, EagerGpuLoss])
def test_bottom_diff_persists_in_a_gpu_net(cupy, register, layer_class):
    net = build_net(register, layer_class, device="gpu")
    for x in ([3, -1], [1, 4]):
        net.forward(x=x)
        assert_array_equal(net.backward()["x"], 2 * np.array(x))


@pytest.mark.parametrize("layer_class", [EagerGain, EagerGpuGain])
def test_parameter_diff_persists_in_a_gpu_net(cupy, register, layer_class):
    net = build_net(register, layer_class, device="gpu")
    for expected in ([6, -2], [18, -6], [42, -14]):
        net.forward(x=[3, -1])
        net.backward()
        assert_array_equal(net.params["mine"][0].diff, expected)


def test_solver_learns_from_a_gradient_computed_in_forward(register, tmp_path):
    register("Mine", EagerLoss)
    solver = build_solver(
        build_linear_net([[4]], extra_layers=define_layer("loss", "Mine", "y", "loss", "loss_weight: 2")), tmp_path
    )
    solver.net.params["ip"][0].data[...], solver.net.blobs["x"].data[...] = 4, 1
    solver.step(2)
    assert_allclose(solver.net.params["ip"][0].data, [[1]])


@pytest.mark.parametrize("layer_class", [EagerLoss, EagerGain])
def test_replayed_steps_give_the_same_gradients(register, layer_class):
    net = build_net(register, layer_class)
    net.blobs["x"].data[...] = [3, -1]
    stepper = caffe.Stepper(net)
    for position in (0, stepper.layer_count, 0, stepper.layer_count):
        stepper.go_to(position)
        stepper.go_to(2 * stepper.layer_count)
        assert_array_equal((net.params["mine"][0] if net.params else net.blobs["x"]).diff, [6, -2])


@pytest.mark.parametrize("method_name", METHODS)
@pytest.mark.parametrize("buffer_name", ["bottom diff", "top diff", "parameter data", "parameter diff"])
def test_each_method_can_write_each_buffer(register, method_name, buffer_name):
    def select_array(bottom, top, parameter):
        arrays = {"bottom diff": lambda: bottom.diff, "top diff": lambda: top.diff}
        return (arrays | {"parameter data": lambda: parameter.data, "parameter diff": lambda: parameter.diff})[
            buffer_name
        ]()

    def write(self, bottom, top):
        if not hasattr(self, "has_written"):
            select_array(bottom[0], top[0], self.blobs[0])[...] = [5, 7]
        self.has_written = True

    has_seed = buffer_name != "top diff" or method_name == "backward"
    net = build_net(register, make_writer(method_name, write), "loss_weight: 1" * has_seed)
    for _ in range(2):
        net.forward()
        net.backward()
        assert_array_equal(select_array(net.blobs["x"], net.blobs["y"], net.params["mine"][0]), [5, 7])


def test_forward_sees_the_diffs_of_the_previous_backward(register):
    class Monitor(make_writer("backward", lambda self, bottom, top: np.copyto(bottom[0].diff, 3 * top[0].diff))):
        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].diff + top[0].diff

    net = build_net(register, Monitor)
    assert_array_equal(net.forward()["y"], [2, 2])
    net.backward()
    assert_array_equal(net.forward()["y"], [8, 8])


@pytest.mark.parametrize("settings", ["loss_weight: 1", "loss_weight: 1 param { lr_mult: 0 }"])
def test_parameter_updated_in_backward_is_used_and_saved(register, tmp_path, settings):
    def move_centers(self, bottom, top):
        self.blobs[0].data[...] += (bottom[0].data - self.blobs[0].data) / 2

    net = build_net(register, make_writer("backward", move_centers), settings)
    solver = build_solver(net, tmp_path, "force_backward: true")
    solver.net.blobs["x"].data[...] = [8, 16]
    solver.step(2)
    solver.net.save(tmp_path / "weights")
    reopened = caffe.Net.from_text(net.to_text(), weights=tmp_path / "weights")
    assert_array_equal(reopened.params["mine"][0].data, [6, 12])


def test_parameter_written_for_a_new_shape_persists(register):
    def store_size(self, bottom, top):
        if getattr(self, "size", None) != bottom[0].count:
            self.blobs[0].data[0] = self.size = bottom[0].count

    net = build_net(register, make_writer("reshape", store_size))
    net.blobs["x"].reshape(5)
    net.reshape()
    net.forward()
    assert_array_equal(net.params["mine"][0].data, [5, 0])


def test_reshape_does_not_restore_older_weights(register):
    def clip_weights(self, bottom, top):
        self.blobs[0].data[...] = self.blobs[0].data.clip(bottom[0].count, None)

    net = build_net(register, make_writer("reshape", clip_weights))
    net.params["mine"][0].data[...] = [1, 9]
    net.blobs["x"].reshape(5)
    net.forward()
    assert_array_equal(net.params["mine"][0].data, [5, 9])


@pytest.mark.parametrize("blob_name", ["bottom", "top"])
def test_in_place_layer_scales_the_one_diff(register, blob_name):
    def scale_diff(self, bottom, top):
        (bottom if blob_name == "bottom" else top)[0].diff[...] *= [3, 0]

    register("Mine", make_writer("backward", scale_diff))
    net = build_linear_net(np.eye(2), extra_layers=define_layer("mine", "Mine", "y", "y"))
    net.forward()
    assert_array_equal(net.backward(y=[[2, 5]])["x"], [[6, 0]])


def test_pycaffe_containers_are_importable_and_are_the_argument_types(register):
    for name in ("BlobVec", "RawBlobVec", "LayerVec", "StringVec", "IntVec", "DtypeVec", "NetVec", "BoolVec"):
        assert list(getattr(_caffe, name)()) == []
    argument_types = []

    class Recorder(EagerLoss):
        def backward(self, *arguments):
            argument_types.extend(map(type, (self.blobs, *arguments)))

    net = build_net(register, Recorder)
    net.forward()
    net.backward()
    assert argument_types == [_caffe.BlobVec, _caffe.RawBlobVec, _caffe.BoolVec, _caffe.RawBlobVec]
