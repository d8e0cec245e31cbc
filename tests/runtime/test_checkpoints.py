"""A checkpoint restores the whole state, although for a backward step it saves only the entries of its span."""

import pytest

import caffelab as caffe
from caffelab.runtime.state import State
from tests.support.nets import generate_random_prototxt, randomize_net


def capture_identities(state):
    """Return the identity of each field and container entry of `state`."""

    def capture_field(field):
        if isinstance(field, dict | list):
            return {key: id(item) for key, item in (field.items() if isinstance(field, dict) else enumerate(field))}
        return field if isinstance(field, set | int) else id(field)

    return {name: capture_field(field) for name, field in vars(state).items()}


@pytest.mark.parametrize("engine", ["tuned", "plain"])
@pytest.mark.parametrize("seed", range(5))
def test_undoing_a_backward_step_restores_every_entry_of_the_state(seed, engine):
    net = randomize_net(caffe.Net.from_text(generate_random_prototxt(seed), engine=engine), seed)
    stepper, earlier_states = caffe.Stepper(net), []
    stepper.go_to(stepper.layer_count)
    for _ in range(stepper.layer_count):
        earlier_states.append(net.runtime._store.state.copy())
        stepper.backward()
    for expected in reversed(earlier_states):
        stepper.undo()
        assert capture_identities(net.runtime._store.state) == capture_identities(expected)


def test_a_backward_step_after_the_first_does_not_copy_the_state(monkeypatch):
    stepper = caffe.Stepper(caffe.Net.from_text(generate_random_prototxt(0)))
    stepper.go_to(stepper.layer_count + 1)
    monkeypatch.delattr(State, "copy")
    for _ in range(stepper.layer_count - 1):
        stepper.backward()
    assert stepper.position == 2 * stepper.layer_count
