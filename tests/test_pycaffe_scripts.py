"""The idioms of published pycaffe scripts."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.model_files import CONVOLUTION_NET
from tests.support.nets import define_inputs, define_layer

DEEPDREAM_NET = """input: "data" input_shape { dim: 1 dim: 3 dim: 6 dim: 6 }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 bias_term: false weight_filler { type: "xavier" } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc" inner_product_param { num_output: 2 } }"""


@pytest.mark.parametrize("engine", ["tuned", "plain"])
def test_deepdream_changes_the_size_and_stops_before_an_in_place_layer(engine):
    torch = pytest.importorskip("torch")
    net = caffe.Net.from_text(DEEPDREAM_NET, engine=engine)
    source, target, weights = net.blobs["data"], net.blobs["conv"], torch.tensor(net.params["conv"][0].data)
    for size in (9, 12, 6, 9):
        source.reshape(1, 3, size, size)
        source.data[...] = x = np.random.default_rng(size).random((1, 3, size, size), np.float32)
        net.forward(end="conv")
        target.diff[:] = target.data
        net.backward(start="conv")
        expected = torch.conv_transpose2d(torch.conv2d(torch.tensor(x), weights), weights)
        np.testing.assert_allclose(source.diff, expected, atol=1e-5)


def test_the_phase_may_come_from_numpy_and_the_weights_may_be_none(tmp_path):
    (path := tmp_path / "n.prototxt").write_text(DEEPDREAM_NET)
    assert caffe.Net(path, np.int64(0)).phase == caffe.Net(path, None, caffe.TRAIN).phase == caffe.TRAIN


def test_a_star_import_gives_the_modules_that_pycaffes_does():
    assert {"io", "layers", "params", "NetSpec"} <= set(caffe.__all__)


class ProposalLayer(caffe.Layer):
    def setup(self, bottom, top):
        self.count = int(self.param_str_)
        top[0].reshape(1, 5)

    def forward(self, bottom, top):
        top[0].reshape(self.count, 5)
        top[0].data[...] = {"TRAIN": 2000, "TEST": 300}[str(self.phase)] + (self.phase == caffe.TEST)


@pytest.mark.parametrize(("phase", "value"), [(caffe.TRAIN, 2000), (caffe.TEST, 301)])
def test_a_python_layer_written_for_faster_rcnn(phase, value):
    settings = f'python_param {{ module: "{__name__}" layer: "ProposalLayer" param_str: "2" }}'
    net = caffe.Net.from_text(define_inputs(x=(1,)) + define_layer("it", "Python", "x", "y", settings), phase)
    assert net.forward()["y"].tolist() == [[value] * 5] * 2
    net.layers[1].instance.count = 4 / 2
    with pytest.raises(caffe.CaffeLabError, match=r"'it'.*whole numbers"):
        net.forward()


def test_has_key_works_and_unknown_layer_attribute_gets_a_hint():
    net = caffe.Net.from_text(CONVOLUTION_NET)
    assert net.blobs.has_key("y")
    assert not net.params.has_key("y")
    with pytest.raises(AttributeError, match=r"`blobs`, but no 'weights'"):
        net.layers[1].weights  # noqa: B018


def test_blob_references_follow_an_edit():
    net = caffe.Net.from_text(DEEPDREAM_NET)
    weights, scores = net.params["conv"][0], net.blobs["fc"]
    net.edit("conv", num_output=6)
    assert weights.shape == weights.data.shape == weights.diff.shape == (6, 3, 3, 3)
    net.remove("fc")
    for name in ("shape", "data"):
        with pytest.raises(caffe.CaffeLabError, match="removed the blob 'fc'"):
            getattr(scores, name)
