"""Scopes, module outputs, declared outputs and dtypes: what a definition needs to hold an imported model."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.schema import new_message

NET = """
output: "z" output: "fc" output: "ids2"
layer { name: "in" type: "Input" top: "x" top: "ids" top: "s"
        input_param { shape { dim: 2 dim: 3 } shape { dim: 2 } shape {} dtype: FLOAT dtype: INT64 dtype: FLOAT16 } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" scope: "head.linear" param { name: "head.linear.weight" }
        inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "z" type: "TanH" bottom: "fc" top: "z" scope: "head" output_of: "head" }
layer { name: "c" type: "Constant" top: "c" constant_param { shape { dim: 1 } dtype: INT64 value: 7 } }
layer { name: "ids2" type: "Concat" bottom: "ids" bottom: "c" top: "ids2" concat_param { axis: 0 } }
layer { name: "flag" type: "Cast" bottom: "s" top: "flag" cast_param { dtype: BOOL } }
layer { name: "sigmoid" type: "Sigmoid" bottom: "flag" top: "sigmoid" }
"""


def test_module_paths_select_layers_blobs_and_parameters():
    net = caffe.Net.from_text(NET)
    assert net.graph.get_node("fc").scope == ("head", "linear")
    assert net.graph.get_node("head").name == "z"
    assert net.blobs["head"] is net.blobs["z"]
    assert net.params["head.linear"] is net.params["fc"]


def test_declared_outputs_keep_their_order_and_dtypes():
    net = caffe.Net.from_text(NET)
    outputs = net.forward(x=1, ids=[2**60 + 1, 3], s=0.5)
    assert list(outputs) == net.outputs == ["z", "fc", "ids2"]
    assert outputs["ids2"].tolist() == [2**60 + 1, 3, 7]
    assert [net.blobs[name].data.dtype for name in ("s", "flag", "sigmoid")] == [np.float16, bool, np.float32]
    assert net.blobs["sigmoid"].data == pytest.approx(1 / (1 + np.exp(-1)))
    gradients = net.backward(z=1)
    assert gradients["x"].any()
    assert not gradients["ids"].any()


def test_an_unknown_output_is_an_error():
    with pytest.raises(caffe.CaffeLabError, match="no layer writes its `output` 'zz'"):
        caffe.Net.from_text(NET.replace('output: "z"', 'output: "zz"'))


def test_a_users_class_may_take_a_built_in_name_with_its_own_settings(register):
    class GELU(caffe.ArrayLayer):
        class Param:
            slope: float = 1

        def forward(self, run):
            return [run.bottoms[0] * self.param.slope]

    register("GELU", GELU)
    net = caffe.Net.from_text(NET + 'layer { name: "g" type: "GELU" bottom: "x" top: "g" gelu_param { slope: 3 } }')
    assert (net.forward("g", x=2)["g"] == 6).all()


def test_field_numbers_do_not_depend_on_registration_order():
    fields = new_message("LayerParameter").DESCRIPTOR.fields_by_name
    assert fields["bn_param"].number == 20_061
    assert fields["yolov3_detection_output_param"].number == 20_085
    assert fields["cast_param"].number >= 30_000
