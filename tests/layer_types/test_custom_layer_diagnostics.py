"""The diagnostics for common errors in a custom layer."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

SOURCE = """
class Mix(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(3, 3)
        self.blobs[0].data[...] = np.eye(3)
        self.blobs.add_blob(1)
        self.blobs[1].data[...] = 1

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[1].data * bottom[0].data @ self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        x, dy, (matrix, gain) = bottom[0].data, top[0].diff, self.blobs
        matrix.diff += gain.data * x.T @ dy
        gain.diff += (dy * (x @ matrix.data)).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = gain.data * dy @ matrix.data.T
"""


def check_modified_source(original="", replacement="", x=(2, 3)):
    assert original in SOURCE
    namespace = {"caffe": caffe, "np": np}
    exec(SOURCE.replace(original, replacement), namespace)
    return caffe.check_gradient(namespace["Mix"], x)


def test_unit_and_identity_parameters_hide_no_gradient_error():
    assert check_modified_source().ok
    assert "constant factor" in str(check_modified_source("= gain.data * dy", "= dy"))
    assert "transposed" in str(check_modified_source("matrix.data.T", "matrix.data"))
    assert not check_modified_source("x.T @ dy", "x.T**2 @ dy", np.ones((2, 3))).ok


def test_diagnosis_names_the_actual_error():
    assert "arguments swapped" in str(
        check_modified_source("top, propagate_down, bottom", "bottom, propagate_down, top")
    )
    assert "constant factor: the gradient of bottom" not in str(
        check_modified_source("top[0].diff", "top[0].data", (20, 3))
    )


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("top[0].data[...] =", "top[0] =", "replaces a blob"),
        ("bottom[0].diff[...] =", "bottom[0] =", "replaces a blob"),
        ("self.blobs[1].data[...] = 1", "self.blobs[1] = np.ones(1)", "add_blob"),
        ("def backward", "def backwards", "Name it `backward`"),
        ("def setup", "def setUp", "Name it `setup`"),
        ("def forward", "def Forward_cpu", "Name it `forward`"),
    ],
)
def test_api_misuse_is_reported(original, replacement, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        check_modified_source(original, replacement)


def test_gradient_check_takes_settings_as_keywords():
    assert caffe.check_gradient("InnerProduct", (2, 3), num_output=5).gradients[1].analytic.size == 15


def create_weighted_class(count, value):
    class Weighted(caffe.Layer):
        def setup(self, bottom, top):
            self.blobs.add_blob(count)
            self.blobs[0].data[...] = value

        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def backward(self, top, propagate_down, bottom):
            pass

        def forward(self, bottom, top):
            top[0].data[...] = 0

    return Weighted


def test_empty_parameter_fails_the_gradient_check():
    assert [mistake.name for mistake in caffe.check_gradient(create_weighted_class(0, 1), (2, 3)).mistakes] == [
        "empty parameter"
    ]


def test_uninitialized_weights_are_filled_after_setup_is_fixed(register):
    register("Weighted", create_weighted_class(2, 0))
    net = caffe.Net.from_text(define_inputs(x=(1, 2)) + define_layer("it", "Weighted", "x", "y"))
    assert "`setup`" in str(caffe.health(net))
    register("Weighted", create_weighted_class(2, 3))
    assert net.params["it"][0].data.tolist() == [3, 3]
    net.params["it"][0].data[...] = 0
    register("Weighted", create_weighted_class(2, 4))
    assert net.params["it"][0].data.tolist() == [0, 0], "these zeros are the user's"
