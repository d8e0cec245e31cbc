"""Labeled image files, and a small classifier of them."""

import numpy as np
from PIL import Image

import caffelab as caffe
from tests.support.nets import define_layer

COLORS = ("red", "green", "blue")


def write_color_images(directory, count=10, size=(16, 24)):
    """Write `count` noisy images for each of COLORS. In each class, image 0 has the color of the next."""
    random = np.random.default_rng(0)
    for channel, name in enumerate(COLORS):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 128, (*size, 3), np.uint8)
            pixels[..., (channel + (index == 0)) % 3] += 127 - 20 * channel
            Image.fromarray(pixels).save(directory / name / f"{index}.png")
    return directory


def build_color_net(labels=COLORS):
    """Return a net whose first three classes score the means of red, green and blue."""
    net = caffe.Net.from_text(
        define_layer("data", "Input", "", "data", "input_param { shape { dim: [1, 3, 16, 24] } }")
        + define_layer("conv", "Convolution", "data", "conv", "convolution_param { num_output: 3 kernel_size: 1 }")
        + define_layer("pool", "Pooling", "conv", "pool", "pooling_param { pool: AVE global_pooling: true }")
        + define_layer("fc", "InnerProduct", "pool", "fc", f"inner_product_param {{ num_output: {len(labels)} }}")
        + define_layer("prob", "Softmax", "fc", "prob")
    )
    net.params["conv"][0].data[..., 0, 0] = np.eye(3)
    net.params["fc"][0].data[...] = 4 * np.eye(len(labels), 3)
    net.preprocessing, net.labels = "-1 to 1", list(labels)
    return net
