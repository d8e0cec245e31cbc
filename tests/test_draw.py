"""pycaffe's `draw`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.commands import read_node_labels
from tests.support.model_files import LEGACY_BLOB
from tests.support.nets import define_layer


@given(st.text(st.sampled_from('a N\\"<>&{}|;:%é\n\x01'), min_size=1, max_size=8))
def test_any_name_is_drawn_as_text(name):
    net = caffe_pb2.NetParameter(name=name, layer=[{"name": name, "type": name, "top": [name, "b"]}])
    net.layer.add(name="", type="ReLU", bottom=["b", name], blobs=[LEGACY_BLOB])
    first = read_node_labels(caffe.draw.draw_net(net, "TB", "svg"))[0]
    assert first[0].replace("\xa0", " ") == name.replace("\n", "\\n").replace("\x01", "\\x01")


@pytest.mark.parametrize("title", ['name: "R-CNN"', ""])
def test_special_and_duplicate_names_get_one_node_each(title):
    names = ["a/b", "p:q", "<i>&", "dup", "dup"]
    text = title + define_layer(names[0], "Input", "", "x", "input_param { shape { dim: 1 } }")
    net = caffe.Net.from_text(text + "".join(define_layer(name, "ReLU", "x", "x") for name in names[1:]))
    assert [box[0] for box in read_node_labels(caffe.draw.draw_net(net, "LR", "svg"))] == names
    assert caffe.GraphView(net).visible == names
