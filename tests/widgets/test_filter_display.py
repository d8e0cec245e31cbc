"""BlobView with filters of unusual shapes."""

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import build_linear_net, define_inputs, define_layer


@pytest.mark.parametrize("shape", [(5, 3, 3, 3), (5, 7, 3, 3), (5, 1, 1, 1), (5, 12)])
def test_filters_of_any_shape_are_displayed_and_not_modified(shape):
    weights = np.random.default_rng(0).standard_normal(shape).astype("f")
    if len(shape) == 2:
        net = build_linear_net(weights, "it")
    else:
        settings = f"convolution_param {{ num_output: 5 kernel_size: {shape[2]} }}"
        net = caffe.Net.from_text(
            define_inputs(x=(1, shape[1], 4, 4)) + define_layer("it", "Convolution", "x", "y", settings)
        )
        net.params["it"][0].data[...] = weights
    net.forward()
    view = caffe.BlobView(net, "it")
    for role, values in (("top", net.blobs["y"].data.copy()), ("param", weights)):
        view.stepper.select(role=role)
        np.testing.assert_array_equal(view.arrays()["values"].ravel(), values.ravel())
        assert view.render_static_preview()["image/png"]
    np.testing.assert_array_equal(net.params["it"][0].data, weights)
    assert not net.blobs["y"].data.any()
