"""The state that recurrent layers keep between passes."""

import copy

import numpy as np
import pytest

from tests.support.layer_cases import Case
from tests.support.nets import assert_close

X = np.random.default_rng(0).standard_normal((6, 2, 4))
RECURRENT = [
    Case("LSTM", "recurrent_param { num_output: 3 }", [X, np.ones((6, 2))]),
    Case("RNN", "recurrent_param { num_output: 3 }", [X, np.ones((6, 2))]),
    Case("Lstm", "lstm_param { num_output: 3 batch_size: 2 }", [X.reshape(12, 4), np.ones(12)]),
]


@pytest.mark.parametrize("case", RECURRENT, ids=str)
def test_state_carries_over_between_passes(case):
    expected, (x, cont) = case.build_net().forward()["y"], case.bottoms
    half = len(x) // 2
    net = case._replace(bottoms=[x[:half], cont[:half]]).build_net()
    assert_close(net.forward()["y"], expected[:half], 1e-6)
    net_copy = copy.copy(net)
    for current_net in (net, net_copy):  # Neither advances the other's state.
        assert_close(current_net.forward(x0=x[half:])["y"], expected[half:], 1e-6)
    net.forward(x0=np.nan)
    restart = cont[:half].copy()
    restart.flat[:2] = 0
    assert_close(net.forward(x0=x[:half], x1=restart)["y"], expected[:half], 1e-6)


def test_steps_and_streams_may_change():
    expected = (net := RECURRENT[0].build_net()).forward()["y"]
    net.blobs["x0"].reshape(2, 1, 4)
    net.blobs["x1"].reshape(2, 1)
    assert_close(net.forward(x0=X[:2, :1], x1=1)["y"], expected[:2, :1], 1e-6)


def test_lstm_clips_the_gradient_of_its_gates():
    net = Case("Lstm", "lstm_param { num_output: 3 clipping_threshold: 0.5 }", [(1, 4)]).build_net()
    net.forward()
    net.backward(y=1000)
    assert abs(net.params["it"][2].diff).max() == 0.5
