"""Nets and helpers for the views' tests."""

from xml.etree import ElementTree

from tests.support.nets import define_inputs, define_layer


def find_svg_texts(svg, css_class):
    return [element.text for element in ElementTree.fromstring(svg).iter() if element.get("class") == css_class]


def create_dense_block_text(units, names=lambda name: name):
    text = define_inputs(c0=(1, 4, 6, 6))
    for n in range(1, units + 1):
        text += define_layer(names(f"bn{n}"), "BatchNorm", f"c{n - 1}", f"h{n}") + define_layer(
            names(f"relu{n}"), "ReLU", f"h{n}", f"h{n}"
        )
        text += define_layer(
            names(f"conv{n}"), "Convolution", f"h{n}", f"g{n}", "convolution_param { num_output: 2 kernel_size: 1 }"
        )
        text += define_layer(names(f"cat{n}"), "Concat", f"c{n - 1} g{n}", f"c{n}")
    return text


SMALL_CLASSIFIER = (
    define_inputs(data=(2, 3, 12, 12))
    + define_layer("conv1", "Convolution", "data", "conv1", "convolution_param { num_output: 4 kernel_size: 5 pad: 2 }")
    + define_layer("relu1", "ReLU", "conv1", "conv1")
    + define_layer("conv2", "Convolution", "conv1", "conv2", "convolution_param { num_output: 3 kernel_size: 1 }")
    + define_layer("cat", "Concat", "conv1 conv2", "cat")
    + define_layer("pool", "Pooling", "cat", "pool", "pooling_param { pool: AVE global_pooling: true }")
    + define_layer("fc", "InnerProduct", "pool", "fc", "inner_product_param { num_output: 5 }")
    + define_layer("prob", "Softmax", "fc", "prob")
)
