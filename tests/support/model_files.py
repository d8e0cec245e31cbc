"""Small prototxts and blobs for the tests of file formats and commands."""

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

INPUT_LAYER = define_inputs(x=(1, 4, 8, 8))
CONVOLUTION_NET = INPUT_LAYER + define_layer(
    "conv", "Convolution", "x", "y", "convolution_param { num_output: 2 kernel_size: 3 pad: 1 }"
)
V1_NET = """input: "x" input_dim: 1 input_dim: 4 input_dim: 8 input_dim: 8
layers { name: "conv" type: CONVOLUTION bottom: "x" top: "y" blobs_lr: 1 blobs_lr: 2 weight_decay: 1
  convolution_param { num_output: 2 kernel_size: 3 pad: 1 } }"""
V0_NET = """input: "x" input_shape { dim: [1, 4, 8, 8] }
layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "x" top: "padded" }
layers { layer { name: "conv" type: "conv" num_output: 2 kernelsize: 3 blobs_lr: 1 } bottom: "padded" top: "y" }"""
LEGACY_BLOB = {"num": 1, "channels": 1, "height": 3, "width": 4, "data": range(12)}
_SCORE_LAYER = define_layer(
    "conv", "Convolution", "data", "scores", "convolution_param { num_output: 2 kernel_size: 1 }"
)
CROPPED_DATA_SETTINGS = (
    'transform_param { crop_size: 5 mean_value: [1, 2, 3] scale: 0.5 } data_param { source: "gone" batch_size: 9 }'
)


def write_test_file(tmp_path, content, name="net.prototxt"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def format_net_with_layer(layer_type, settings="", bottoms="x", tops="y"):
    """Return a prototxt whose line 2 is a layer named "odd" of this type."""
    return INPUT_LAYER + define_layer("odd", layer_type, bottoms, tops, settings)


def format_training_net(layer_type="Data", settings=CROPPED_DATA_SETTINGS, loss="SoftmaxWithLoss"):
    return (
        define_layer("in", layer_type, "", "data label", settings)
        + _SCORE_LAYER
        + define_layer("loss", loss, "scores label", "loss")
    )


def build_two_layer_net(first="a/b", second="c", shared=""):
    settings = f"{shared} inner_product_param {{ num_output: 2 }}"
    text = define_layer(first, "InnerProduct", "x", "h", settings) + define_layer(
        second, "InnerProduct", "h", "y", settings
    )
    return caffe.Net.from_text(define_inputs(x=(1, 2)) + text)
