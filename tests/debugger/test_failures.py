"""An exception is attributed to the layer that raised it, wherever in that layer's code it arose."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.widgets.pane import format_error
from tests.support.custom_layers import Square
from tests.support.nets import define_inputs, define_layer
from tests.support.pane_requests import send_request

METHODS = ["setup", "reshape", "forward", "backward"]


def raise_fault(*arguments):
    raise ZeroDivisionError("injected fault")


def create_broken_class(method):
    return type("Broken", (Square,), {method: raise_fault})


def create_net(*layer_types):
    """Return x → first → a layer of each type, named bend0, bend1, … → last. Its output is 3·x² for one Square."""
    names = ["first", *(f"bend{index}" for index in range(len(layer_types))), "last"]
    text = define_inputs(x=(1, 2, 4, 4))
    for name, layer_type, bottom in zip(names, ["ReLU", *layer_types, "ReLU"], ["x", *names]):
        text += define_layer(name, layer_type, bottom, name)
    net = caffe.Net.from_text(text)
    net.blobs["x"].data[...] = 2
    return net


def check_failure(lab, name, previous_layer):
    assert (lab.stepper.failed_node.name, lab.stepper.layer) == (name, previous_layer)
    assert lab.stepper.graph.nodes[lab.stepper.cursor.layer].name == name
    text = lab.controls.view_state["failure"]
    assert "injected fault" in text and "in raise_fault" in text and text.count(f"layer {name!r}") == 1


@pytest.mark.parametrize("operation", ["bypass", "remove"])
@pytest.mark.parametrize("method", METHODS)
def test_a_class_that_is_registered_again_fails_at_its_own_layer(register, method, operation):
    register("Bend", Square)
    lab = caffe.Lab(net := create_net())
    lab.tab = "Params"
    net.insert("first", "Bend", name="bend")
    net.edit("bend", python_param={"param_str": "2"})
    lab.stepper.run_to("x", backward=True)
    register("Bend", create_broken_class(method))
    lab.stepper.sync_with_net()
    previous_layer = "last" if method == "backward" else "first"
    check_failure(lab, "bend", previous_layer)
    assert lab.view("Params").view_state["layer"] == "bend"

    register("Unrelated", Square)
    lab.stepper.sync_with_net()
    check_failure(lab, "bend", previous_layer)
    send_request(lab.controls, "dismiss_failure")
    assert (lab.controls.view_state["failure"], lab.stepper.failed_node.name) == ("", "bend")
    assert send_request(lab.controls, "step", move="run")["is_refused"]
    check_failure(lab, "bend", previous_layer)
    for tab in ["Maps", "Health", "Check", "Params"]:
        lab.tab = tab
        assert (lab.view(tab).error, lab.graph.error, lab.tabs.error, lab.controls.error) == ("",) * 4, tab
        assert tab != "Check" or "injected fault" in lab.reports.view_state["html"]

    send_request(lab.view("Params"), "rewire", operation=operation)
    assert (lab.view("Params").view_state["edit_error"], lab.view("Params").error) == ({}, "")
    assert lab.stepper.failure is None
    assert_array_equal(net.blobs["last"].data, 2)


@pytest.mark.parametrize("method", METHODS[:3])
def test_two_failing_layers_are_bypassed_in_turn_and_restored_after_the_fix(register, method):
    register("Bend", Square)
    lab = caffe.Lab(net := create_net("Bend", "Bend"))
    register("Bend", create_broken_class(method))
    net.bypass("bend0")
    lab.stepper.sync_with_net()
    check_failure(lab, "bend1", "bend0")
    net.bypass("bend1")
    assert_array_equal(net.forward()["last"], 2)
    register("Bend", Square)
    net.bypass("bend1", False)
    assert_array_equal(net.forward()["last"], 12)


def test_a_reshape_that_rejects_a_new_input_size(register):
    class FixedSize(Square):
        def reshape(self, bottom, top):
            if bottom[0].width != 4:
                raise_fault()
            super().reshape(bottom, top)

    register("Bend", FixedSize)
    lab = caffe.Lab(net := create_net("Bend"))
    net.blobs["x"].reshape(1, 2, 5, 5)
    net.blobs["x"].data[...] = 1
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            lab.stepper.rerun(4)
        check_failure(lab, "bend0", "first")
    net.bypass("bend0")
    assert_array_equal(net.blobs["last"].data, np.ones((1, 2, 5, 5)))


def test_a_class_whose_top_does_not_fit_the_next_layer(register):
    register("Bend", Square)
    net = create_net("Bend")
    net.insert("last", "Pooling", name="pool", kernel_size=2)
    stepper = caffe.Lab(net).stepper
    register("Bend", type("Flat", (Square,), {"reshape": lambda self, bottom, top: top[0].reshape(3)}))
    stepper.sync_with_net()
    assert stepper.failed_node.name == "bend0" and "'pool'" in str(stepper.failure)
    register("Bend", Square)
    stepper.sync_with_net()
    assert (stepper.failure, stepper.layer) == (None, "pool")


@pytest.mark.parametrize("name", ["first", "last"])
def test_a_condition_fails_at_the_layer_that_it_inspects(name):
    lab = caffe.Lab(create_net())
    lab.stepper.break_when(lambda layer, array: layer == name and raise_fault())
    send_request(lab.controls, "step", move="run")
    check_failure(lab, name, "x" if name == "first" else "first")
    assert "break_when" in lab.controls.view_state["failure"]
    lab.stepper.break_when(None)
    assert lab.controls.view_state["failure"] == ""


def test_a_failure_outside_the_layers_marks_none():
    stepper = caffe.Stepper(create_net())
    with pytest.raises(ZeroDivisionError), stepper._track_move():
        raise_fault()
    assert stepper.failure and stepper.failed_node is None


def test_an_engine_error_shows_the_line_of_the_users_layer(register):
    def reshape(self, bottom, top):
        top[0].reshape(-5)

    register("Bend", type("Broken", (Square,), {"reshape": reshape}))
    with pytest.raises(caffe.CaffeLabError) as error:
        create_net("Bend")
    assert "top[0].reshape(-5)" in format_error(error.value)
    assert "create_net" not in format_error(error.value)


@pytest.mark.parametrize("backward", [False, True])
def test_an_opaque_pytorch_layer(backward):
    torch = pytest.importorskip("torch")
    faults = []

    @torch.library.custom_op(f"caffelab_test::failing_{backward}", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return raise_fault() if faults and not backward else 2 * x

    double.register_fake(torch.empty_like)
    double.register_autograd(lambda context, gradient: raise_fault() if faults else 2 * gradient)

    class Model(torch.nn.Module):
        def forward(self, x):
            return double(x.relu()).tanh().flip(1).sigmoid()

    lab = caffe.Lab(net := caffe.load_model(Model(), torch.ones(1, 3)))
    node = next(node for node in net.graph.nodes if node.type == "Opaque")
    faults.append(True)
    with pytest.raises(Exception, match="injected fault"):
        lab.stepper.rerun(2 * lab.stepper.layer_count)
    check_failure(lab, node.name, net.graph.nodes[node.index + (1 if backward else -1)].name)
    net.bypass(node.name)
    lab.stepper.rerun(2 * lab.stepper.layer_count)
    assert lab.stepper.failure is None
