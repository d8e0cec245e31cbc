"""Nets and image files for the tests of feature maps and their views."""

import numpy as np
from PIL import Image

import caffelab as caffe
from tests.support.nets import define_layer


def define_convolution(name, bottom, settings, layer_type="Convolution"):
    return define_layer(name, layer_type, bottom, name, f"convolution_param {{ {settings} }}")


def build_scan_net():
    net = caffe.zoo.load("filters")
    net.blobs["data"].reshape(1, 3, 16, 16)
    return net


def write_images(directory, count):
    random = np.random.default_rng(0)
    for index in range(count):
        (directory / f"{index // 100:02}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).save(
            directory / f"{index // 100:02}/é {index:04}.bmp"
        )
    return directory
