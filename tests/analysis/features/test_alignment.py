"""The cache of what depends only on a net's shapes."""

import caffelab as caffe
from caffelab.analysis.features.alignment import trace_layouts


def test_layouts_are_traced_again_for_a_new_size_but_not_for_a_step():
    stepper = caffe.Stepper(net := caffe.zoo.load("filters"))
    net.forward()
    trace = trace_layouts(net)
    for position in range(2 * stepper.layer_count):
        stepper.go_to(position)
        assert trace_layouts(net) is trace
    net.blobs["data"].reshape(1, 3, 20, 24)
    net.reshape()
    assert trace_layouts(net) is not trace
