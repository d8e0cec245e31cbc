"""caffe.io's conversions between arrays and BlobProto or Datum messages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import caffelab as caffe
from caffelab.proto import caffe_pb2


@given(st.lists(st.integers(0, 3), max_size=5), st.sampled_from(["f4", "f8", "u1"]))
def test_arrays_round_trip_through_blobproto(shape, dtype):
    array = (np.random.default_rng(0).random(shape) * np.array(200)).astype(dtype)
    blob = caffe_pb2.BlobProto.FromString(caffe.io.array_to_blobproto(array, array // 2).SerializeToString())
    assert (list(blob.shape.dim), list(blob.data)) == (shape, np.ravel(array).astype("f").tolist())
    assert_allclose(caffe.io.blobproto_to_array(blob), array, 1e-6, strict=False)
    assert_array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), array // 2)
    (decoded,) = caffe.io.blobprotovector_str_to_arraylist(caffe.io.arraylist_to_blobprotovector_str([array]))
    assert (decoded.shape, decoded.dtype, decoded.flags.writeable) == (tuple(shape), float, True)


def test_blobs_with_a_legacy_shape_or_none():
    legacy = caffe_pb2.BlobProto(num=1, channels=1, height=2, width=1, shape={"dim": [2]}, data=[3, 4])
    assert caffe.io.blobproto_to_array(legacy).tolist() == [[[[3], [4]]]]
    assert caffe.io.blobproto_to_array(caffe_pb2.BlobProto(data=[5])) == 5
    with pytest.raises(ValueError, match="holds 2 values"):
        caffe.io.blobproto_to_array(caffe_pb2.BlobProto(data=[3, 4]))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_arrays_round_trip_through_datum(dtype):
    array = np.arange(6, dtype=dtype).reshape(3, 2, 1).T
    datum = caffe.io.array_to_datum(array, np.int64(0))
    assert list(datum.data or datum.float_data) == [0, 2, 4, 1, 3, 5]
    assert (bool(datum.data), datum.HasField("label")) == (dtype == np.uint8, True)
    assert not caffe.io.array_to_datum(array).HasField("label")
    assert_array_equal(caffe.io.datum_to_array(datum), array)
    datum.width = 4
    with pytest.raises(ValueError, match="1×2×4 holds 6"):
        caffe.io.datum_to_array(datum)
