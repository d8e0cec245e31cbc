"""Writing nets in Python with NetSpec."""

import copy
from typing import Literal

import numpy as np
import pytest
from google.protobuf import text_format

import caffelab as caffe
from caffelab import layers as L
from caffelab import params
from caffelab.proto import caffe_pb2
from tests.support.custom_layers import Square


def test_to_proto_gives_names_settings_and_order():
    n = caffe.NetSpec()
    n.x, n.spare = L.Input(shape=[{"dim": (1, 2, 4, 4)}, {"dim": np.array([3])}], ntop=2)
    filler = caffe_pb2.FillerParameter(type="xavier")
    conv = L.Convolution(
        n.x, num_output=8 / 2, kernel_size=np.int64(3), weight_filler=filler, param=[{}, {"name": "b"}]
    )
    left, right = L.Slice(L.ReLU(conv, in_place=True), ntop=2)
    n["a/b"] = L.Eltwise(L.TanH(right), L.TanH(left), operation=params.Eltwise.MAX, loss_weight=2)
    n.up = L.Deconvolution(n["a/b"], num_output=1, kernel_size=2, bias_term=0, name="renamed")
    n.quiet = L.Silence(n.spare, ntop=0, include={"phase": caffe.TEST})
    expected = """
    layer { name: "x" type: "Input" top: ["x", "spare"] input_param { shape { dim: [1, 2, 4, 4] } shape { dim: 3 } } }
    layer { name: "Convolution1" type: "Convolution" bottom: "x" top: "Convolution1" param {} param { name: "b" }
      convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
    layer { name: "ReLU1" type: "ReLU" bottom: "Convolution1" top: "Convolution1" }
    layer { name: "Slice1" type: "Slice" bottom: "Convolution1" top: ["Slice1", "Slice2"] }
    layer { name: "TanH1" type: "TanH" bottom: "Slice2" top: "TanH1" }
    layer { name: "TanH2" type: "TanH" bottom: "Slice1" top: "TanH2" }
    layer { name: "a/b" type: "Eltwise" bottom: ["TanH1", "TanH2"] top: "a/b" loss_weight: 2
      eltwise_param { operation: MAX } }
    layer { name: "renamed" type: "Deconvolution" bottom: "a/b" top: "up"
      convolution_param { num_output: 1 kernel_size: 2 bias_term: false } }
    layer { name: "quiet" type: "Silence" bottom: "spare" include { phase: TEST } }"""
    assert n.to_proto() == copy.copy(n).to_proto() == text_format.Parse(expected, caffe_pb2.NetParameter())
    assert caffe.Net.from_text(str(n.to_proto())).forward()["up"].shape == (1, 1, 3, 3)
    assert [layer.name for layer in left.to_proto().layer] == ["Input1", "Convolution1", "ReLU1", "Slice1"]
    assert ("up" in n, hasattr(n, "down"), n.keys()[-1]) == (True, False, "quiet")


def test_net_deeper_than_the_recursion_limit():
    top = L.Input()
    for _ in range(3000):
        top = L.Eltwise(top, top)
    assert top.to_proto().layer[-1].bottom == ["Eltwise2999"] * 2


def test_fields_of_forks_and_custom_layers_are_accepted(register):
    class Mine(Square):
        class Param:
            way: Literal["UP", "DOWN"] = "UP"

    register("Mine", Mine)
    top = L.DetectionOutput(L.Mine(L.Pooling(L.Input(), ceil_mode=False), way=params.Mine.DOWN))
    top.fn.params["code_type"] = params.PriorBox.CENTER_SIZE
    assert all(line in str(top.to_proto()) for line in ("ceil_mode: false", "way: DOWN", "code_type: CENTER_SIZE"))


@pytest.mark.parametrize(
    ("build", "error_type", "cause"),
    [
        (lambda: L.ReLU(L.Input(ntop=2)), TypeError, r"ReLU input 0 is not a Top \(type is <class 'tuple'>\)"),
        (lambda: L.Pooling(kernel=3).to_proto(), AttributeError, "'Pooling1'.*'kernel'.*'kernel_"),
        (lambda: L.Pooling(pad=1.5).to_proto(), TypeError, "`pad` cannot be 1.5"),
        (lambda: L.Pooling(pad=[1, [2]]).to_proto(), TypeError, "`pad` cannot be"),
        (lambda: L.Pooling(stride=-1).to_proto(), TypeError, "`stride` cannot be -1"),
        (lambda: L.Input(shape=[1, 3]).to_proto(), TypeError, "a dict of the fields of BlobShape"),
        (lambda: L.ReLU(in_place=True).to_proto(), Exception, "needs a bottom"),
        (lambda: params.Pooling.AVG, AttributeError, "'AVE'"),
        (lambda: caffe.NetSpec()["x"], KeyError, "no top 'x'"),
    ],
)
def test_invalid_specs_raise_pycaffe_exception_types(build, error_type, cause):
    with pytest.raises(error_type, match=cause) as error:
        build()
    assert isinstance(error.value, caffe.CaffeLabError)
