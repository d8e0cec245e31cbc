"""Breakpoints, and exceptions in a layer while stepping."""

import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.custom_layers import Square
from tests.support.nets import build_linear_net, define_inputs, define_layer


def test_each_breakpoint_type_stops_the_run():
    net = caffe.Net.from_text(
        define_inputs(x=(2,))
        + define_layer("a", "AllPass", "x", "a")
        + define_layer("lg", "Log", "a", "b")
        + define_layer("t", "TanH", "b", "y")
    )
    net.blobs["x"].data[...] = [1, -1]
    stepper = caffe.Stepper(net)
    stepper.break_on_nan()
    stepper.run()
    assert stepper.layer == "lg"
    assert "'lg' is the first layer with a value that is not finite" in stepper.stopped
    assert caffe.health(net).findings[0].name == "lg"
    stepper.clear_breakpoints()
    net.blobs["x"].data[...] = [1, 9]
    stepper.reset()
    stepper.break_at("a")
    stepper.break_at("lg", backward=True)
    stepper.break_when(
        lambda name, array: name != "x" and (array == 0).any() and stepper.direction == "forward" and name == "t"
    )
    stops = []
    for _ in range(4):
        stepper.run_to("x", backward=True)
        stops.append((stepper.layer, stepper.direction, bool(stepper.stopped)))
    assert stops == [("a", "forward", True), ("t", "forward", True), ("lg", "backward", True), ("x", "backward", False)]


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_exception_keeps_its_type_and_the_run_resumes_after_the_fix(register, method):
    def broken(self, *arguments):
        raise ZeroDivisionError("mine")

    register("Mine", type("Broken", (Square,), {method: broken}))
    net = build_linear_net(
        [[2]], extra_layers=define_layer("it", "Mine", "y", "z") + define_layer("act", "ReLU", "z", "out")
    )
    net.blobs["x"].data[...] = 1
    stepper = caffe.Stepper(net)
    with pytest.raises(ZeroDivisionError, match="mine") as error:
        stepper.run_to("x", backward=True)
    assert error.traceback[-1].name == "broken"
    assert (stepper.failed_node.name, stepper.layer, net.peek("ip")) == (
        "it",
        "ip" if method == "forward" else "act",
        2,
    )
    register("Mine", Square)
    stepper.sync_with_net()
    assert (stepper.failure, stepper.layer) == (None, "ip" if method == "forward" else "act")
    stepper.run_to("x", backward=True)
    assert_array_equal([net.blobs["x"].diff, net.params["ip"][0].diff], [[[24]], [[12]]])
