"""After an edit, the blobs, the mirrors and the stepper are current."""

import copy

import numpy as np
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.edited_nets import DENSE_BLOCK, build_and_run_net, capture_net_state, define_convolution
from tests.support.nets import assert_close, build_linear_net, define_inputs, define_layer


def test_only_downstream_layers_rerun(register):
    runs = []

    class Recorder(caffe.ArrayLayer):
        def forward(self, run):
            runs.append(self.spec.name)
            return run.bottoms

    register("Recorder", Recorder)
    recorders = [("first", "x"), ("left", "first"), ("right", "first"), ("far", "right")]
    text = "".join(define_layer(name, "Recorder", bottom, name) for name, bottom in recorders) + define_layer(
        "relu", "ReLU", "left", "y"
    )
    net = build_and_run_net(define_inputs(x=(1, 2)) + text + define_layer("last", "Recorder", "y", "last"))
    for slope in range(20):
        runs.clear()
        net.edit("relu", negative_slope=slope + 1)
        assert runs == ["last"]
    runs.clear()
    net.blobs["right"].data[...] = 5
    net.edit("relu", negative_slope=0)
    assert runs == ["far", "last"]
    assert (net.blobs["far"].data == 5).all()


def test_an_edit_keeps_dropouts_mask_and_batch_norms_statistics():
    text = (
        define_inputs(x=(4, 3, 4, 4))
        + define_convolution("a", "x")
        + define_layer("bn", "BatchNorm", "a", "a")
        + define_layer("d", "Dropout", "a", "y")
    )
    net = build_and_run_net(text, phase=caffe.TRAIN)
    before, mask = capture_net_state(net), net.blobs["y"].data == 0
    net.set_weights("a", 1, at=0)
    assert_array_equal(net.blobs["y"].data == 0, mask)
    net.edit(batch=2)
    net.undo(), net.undo()
    assert capture_net_state(net) == before


def test_mirrors_stay_synchronised():
    net = build_and_run_net(DENSE_BLOCK)
    weights, y = net.params["c"][0].data, net.blobs["y"].data
    net.remove("scale")
    assert_array_equal(y, net.peek("fc"))
    weights[...] = 0
    net.edit("pool", pool="AVE")
    assert not net.blobs["c"].data.std(axis=(2, 3)).round(5).any()


def test_the_stepper_stays_with_its_layer():
    net = build_and_run_net(DENSE_BLOCK)
    stepper = caffe.Stepper(net)
    stepper.break_at("pool")
    stepper.go_to(0)
    stepper.run_to("c")
    net.remove("bn")
    stepper.sync_with_net()
    assert (stepper.layer, net.layers[stepper.cursor.layer].name) == ("c", "c")
    stepper.run()
    assert stepper.layer == "pool"
    stepper.run_to("a", backward=True)
    stepper.run_to("a", backward=True)
    net.edit("fc", num_output=9)
    stepper.sync_with_net()
    fresh = copy.copy(net)
    fresh.backward(y=np.eye(9)[net.blobs["y"].data.argmax(axis=1)])
    assert (stepper.layer, stepper.direction) == ("a", "backward")
    assert_close(net.blobs["x"].diff, fresh.blobs["x"].diff)


def test_the_result_has_shapes_that_depend_on_the_data(register):
    class Positive(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(1)

        def forward(self, bottom, top):
            positive = bottom[0].data[bottom[0].data > 0]
            top[0].reshape(len(positive))
            top[0].data[...] = positive

    register("Positive", Positive)
    net = build_linear_net([[1], [1], [-1]], extra_layers=define_layer("pick", "Positive", "y", "z"))
    net.forward(x=1)
    assert net.set_weights("ip", 1).shapes == {"z": ((2,), (3,))}
