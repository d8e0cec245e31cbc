"""Errors for unknown layer types and missing bottoms."""

import re

import pytest

import caffelab as caffe
from tests.support.model_files import format_net_with_layer
from tests.support.nets import define_layer


def test_unknown_type_error_lists_the_known_types():
    text = format_net_with_layer("Wobble", "wobble_param { amount: 2 }") + define_layer("act", "ReLU", "y", "z")
    with pytest.raises(caffe.CaffeLabError, match=r"'odd'.*'Wobble'.*nearest first") as error:
        caffe.Net.from_text(text)
    assert set(re.findall(r"\w+", str(error.value))) >= set(caffe.layer_type_list())


@pytest.mark.parametrize(
    ("writer", "message"),
    [("", "'b' does, but comes later.*cycle"), ('include { stage: "test-on-test" }', "'b' would, .* stages")],
)
def test_missing_bottom_error_names_its_intended_producer(writer, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.Net.from_text(
            'layer { name: "a" type: "ReLU" bottom: "b" top: "a" }'
            f'layer {{ name: "b" type: "ReLU" bottom: "a" top: "b" {writer} }}'
        )
