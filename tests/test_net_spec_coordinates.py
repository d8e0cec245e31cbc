"""`coord_map` on the tops of a NetSpec."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab import coord_map
from caffelab import layers as L


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(1, 2)), min_size=1, max_size=3), st.booleans()
)
def test_coordinate_map_matches_the_impulse_response(steps, is_wide):
    """Symmetric kernels preserve the centroid, so the forward pass shows where a coordinate maps."""
    ones = {"num_output": 1, "bias_term": False, "weight_filler": {"value": 1}}
    data = top = L.Input(shape={"dim": [1, 1, 61, 61]})
    for kernel, pad, dilation in steps:
        top = L.ReLU(L.Convolution(top, kernel_size=kernel, pad=pad, dilation=dilation, **ones))
    top = L.Deconvolution(top, kernel_h=4, kernel_w=2 + is_wide, stride=2, pad=1, **ones)
    top = L.Crop(top, L.Input(shape={"dim": [1, 1, 80, 80]}), offset=[1, 3])
    net = caffe.Net.from_text(str(top.to_proto()))
    net.blobs["Input1"].data[0, 0, 22, 21] = 1
    response = net.forward()["Crop1"][0, 0]
    centroid = (np.indices(response.shape) * response).sum(axis=(1, 2)) / response.sum()
    axis, scale, shift = coord_map.coord_map_from_to(data, top)
    assert axis == 1
    np.testing.assert_allclose(scale * np.array([22, 21]) + shift, centroid, atol=1e-3)


def build_upsampling_net(pool, stride, pad=0):
    data = L.Input()
    pooled = L.Pooling(L.Convolution(data, kernel_size=3, pad=10), kernel_size=pool, stride=pool)
    return L.Deconvolution(pooled, kernel_size=2 * stride, stride=stride, pad=pad), data


def test_crop_aligns_tops_or_raises_with_the_cause():
    # The pad moves it by 10 - 1, and the wider kernel of the Deconvolution by half its stride.
    assert coord_map.crop(*build_upsampling_net(4, 4)).fn.params == {"crop_param": {"axis": 2, "offset": [11]}}
    for tops, cause in (
        (build_upsampling_net(3, 2), "scale"),
        (build_upsampling_net(2, 2, 20), "negative"),
        (build_upsampling_net(3, 3), "whole"),
    ):
        with pytest.raises(AssertionError, match=cause):
            coord_map.crop(*tops)
    top, data = build_upsampling_net(2, 2)
    with pytest.raises(RuntimeError, match="do not come from one blob"):
        coord_map.crop(L.InnerProduct(top), data)
