"""The profile, the lab's report tabs, and the side effects of reports."""

from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.nets import define_layer


def test_profile_counts_memory_and_arithmetic_and_lab_tabs_show_the_reports():
    lab = caffe.Lab(net := caffe.zoo.load("filters"))
    _, conv, relu, *_ = caffe.profile(net).layers
    assert (conv.stored_bytes, conv.multiply_adds, relu.stored_bytes, relu.fused) == (
        8 * 112 * 112 * 4,
        8 * 112 * 112 * 27,
        0,
        "into pool1",
    )
    assert min(conv.forward, conv.backward) > 0
    for lab.tab, message in (("Check", "passes"), ("Health", "0 findings"), ("Profile", "1 of 8 layers fused")):
        assert message in lab.reports.view_state["html"]
    lab.close()


def test_reports_consume_neither_data_nor_random_numbers(register):
    class Queue(caffe.Layer):
        def setup(self, bottom, top):
            self.pending = list(range(1, 100))
            top[0].reshape(50)

        def forward(self, bottom, top):
            top[0].data[...] = self.pending.pop(0)

    register("Queue", Queue)
    runs = []
    for report in (str, caffe.health, caffe.profile):
        caffe.set_random_seed(0)
        net = caffe.Net.from_text(
            define_layer("q", "Queue", "", "x") + define_layer("d", "Dropout", "x", "y"), caffe.TRAIN
        )
        report(net)
        runs.append(net.forward()["y"])
    assert_array_equal(runs[1:], runs[:1] * 2)
