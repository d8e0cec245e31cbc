"""The zoo's trained ViT, whose weights not every mirror of the hub serves."""

import pytest

import caffelab as caffe


def load_vit_or_skip(**options):
    try:
        return caffe.zoo.load("vit_tiny", **options)
    except caffe.CaffeLabError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("the weights of vit_tiny cannot be downloaded")
