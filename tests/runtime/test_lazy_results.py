import numpy as np
import pytest

import caffelab as caffe
from caffelab.layer_types.routing import ParameterLayer
from caffelab.runtime.lazy_dict import LazyDict

INVARIANT_NET = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 6 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param { num_output: 6 weight_filler { type: "xavier" } } }
layer { name: "table" type: "Parameter" top: "table" parameter_param { shape { dim: 4 dim: 3 } } }
layer { name: "index" type: "Constant" top: "index"
        constant_param { shape { dim: 4 } dtype: INT64 value: [3, 0, 0, 2] } }
layer { name: "rows" type: "Gather" bottom: "table" bottom: "index" top: "rows" gather_param { axis: 0 } }
layer { name: "bias" type: "Reshape" bottom: "rows" top: "bias" reshape_param { shape { dim: 2 dim: 6 } } }
layer { name: "sum" type: "Eltwise" bottom: "fc" bottom: "bias" top: "sum" }
"""


def test_a_lazy_dict_equals_a_dict_after_random_operations():
    rng, key_sets = np.random.default_rng(0), [dict.fromkeys(range(start, start + 5)) for start in (0, 3, 4)]
    actual, expected, copies = LazyDict(), {}, []
    for step in range(500):
        key, operation = int(rng.integers(10)), rng.integers(6)
        if operation < 2:
            entries = {key: (step, key) for key in key_sets[key % 3]}
            actual.defer_entries(key_sets[key % 3], entries.__getitem__)
            expected.update(entries)
        elif operation == 2:
            actual[key] = expected[key] = step
        elif operation == 3:
            assert actual.pop(key, None) == expected.pop(key, None)
        elif operation == 4:
            copies.append((actual.copy(), dict(expected)))
        assert (actual.get(key), key in actual, len(actual)) == (expected.get(key), key in expected, len(expected))
        assert dict(actual) == expected
    assert all(copy == original for copy, original in copies)
    with pytest.raises(KeyError):
        actual[10]


def test_layers_that_depend_on_parameters_alone_rerun_only_when_those_change(monkeypatch):
    calls, forward = [], ParameterLayer.forward
    monkeypatch.setattr(ParameterLayer, "forward", lambda layer, run: calls.append(1) or forward(layer, run))
    net, rng = caffe.Net.from_text(INVARIANT_NET), np.random.default_rng(0)
    for expected_calls in (1, 2):
        net.params["table"][0].data = table = rng.standard_normal((4, 3), np.float32)
        for _ in range(2):
            net.blobs["bias"].data = 7
            result = net.forward(x=rng.standard_normal((2, 6)))["sum"]
            np.testing.assert_array_equal(net.blobs["bias"].data, table[[3, 0, 0, 2]].reshape(2, 6))
            np.testing.assert_array_equal(result, net.blobs["fc"].data + net.blobs["bias"].data)
        assert len(calls) == expected_calls
    net.backward(sum=np.ones((2, 6)))
    np.testing.assert_array_equal(net.params["table"][0].diff[:, 0], [2, 0, 1, 1])
