"""Nets and edits for the tests of editing."""

import numpy as np

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer, randomize_net


def define_convolution(name, bottom, filters=4, settings="kernel_size: 3 pad: 1", layer_type="Convolution", extra=""):
    filler = 'weight_filler { type: "constant" value: 7 }'
    return define_layer(
        name, layer_type, bottom, name, f"{extra} convolution_param {{ num_output: {filters} {settings} {filler} }}"
    )


def build_and_run_net(text, **options):
    net = randomize_net(caffe.Net.from_text(text, **options), 0)
    net.forward()
    return net


DENSE_BLOCK = (
    define_inputs(x=(2, 3, 8, 8))
    + define_convolution("a", "x")
    + define_layer("cat1", "Concat", "x a", "cat1")
    + define_convolution("b", "cat1", 2)
    + define_layer("cat2", "Concat", "cat1 b", "cat2")
    + define_layer("bn", "BatchNorm", "cat2", "bn")
    + define_layer("scale", "Scale", "bn", "bn", "scale_param { bias_term: true }")
    + define_layer("relu", "ReLU", "bn", "bn")
    + define_convolution("c", "bn")
    + define_layer("pool", "Pooling", "c", "pool", "pooling_param { kernel_size: 3 stride: 2 round_mode: FLOOR }")
    + define_layer("fc", "InnerProduct", "pool", "y", "inner_product_param { num_output: 5 }")
)


def capture_net_state(net):
    arrays = {
        (name, attribute): getattr(blob, attribute).tobytes()
        for name, blob in net.blobs.items()
        for attribute in ("data", "diff")
    }
    arrays |= {(name, i): blob.data.tobytes() for name, blobs in net.params.items() for i, blob in enumerate(blobs)}
    return arrays, net.to_text(), net.phase, net.pinned


EDITS = [
    lambda net: net.edit("b", kernel_size=1, pad=0),
    lambda net: net.edit("a", num_output=1, bias_term=False),
    lambda net: net.edit("pool", round_mode="CEIL", kernel_size=(2, 3)),
    lambda net: net.edit(size=(6, 11), batch=3),
    lambda net: net.edit("x", shape=(1, 1, 9, 9)),
    lambda net: net.edit(phase=caffe.TRAIN),
    lambda net: net.insert("c", "TanH"),
    lambda net: net.insert("bn", "Pooling", kernel_size=2, stride=2),
    lambda net: net.remove("bn"),
    lambda net: net.bypass("c"),
    lambda net: net.edit("relu", type="ELU", alpha=2, name="elu"),
    lambda net: net.set_weights("a", 3, at=np.s_[0, :, 1, ::2]),
    lambda net: net.set_values("x", np.nan, at=(0, 0, 0, 0)),
    lambda net: net.scale_channel("a", 1, 2.5),
    lambda net: net.pin("bn", 0, at=np.s_[:, 3]),
    lambda net: net.pin("a", [np.inf, 0.1], at=np.s_[:, 0, 0, 0]),
    lambda net: net.edit_text(net.to_text().replace("num_output: 2", "num_output: 3")),
]


LSTM_NET = define_inputs(x=(4, 2, 3), cont=(4, 2), fixed=(2, 5)) + define_layer(
    "lstm", "LSTM", "x cont fixed", "h", "recurrent_param { num_output: 3 }"
)
