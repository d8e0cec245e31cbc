"""A state machine that reads, writes and retains arrays of a tuned net at random, and compares it with a plain net."""

import sys

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import caffelab as caffe
from tests.support.nets import (
    assert_close,
    assume_same_branches,
    generate_random_parameter,
    generate_random_prototxt,
    randomize_net,
)
from tests.support.strided_nets import generate_strided_prototxt

choices = st.integers(0, 10**6)


class TunedAgainstPlain(RuleBasedStateMachine):
    def generate_prototxt(self, seed):
        return generate_random_prototxt(seed, vary_shapes=True) if seed % 3 else generate_strided_prototxt(seed)

    @initialize(seed=choices)
    def build_nets(self, seed):
        self.text = self.generate_prototxt(seed)
        self.tuned, self.plain = (
            randomize_net(caffe.Net.from_text(self.text, engine=engine), seed) for engine in ("tuned", "plain")
        )
        self.random = np.random.default_rng(seed)
        self.retained = {}
        self.results = []
        self.keys = [(name, None, attribute) for name in self.plain.blobs for attribute in ("data", "diff")]
        self.keys += [
            (name, index, attribute)
            for name, blobs in self.plain.params.items()
            for index in range(len(blobs))
            for attribute in ("data", "diff")
        ]
        self.run_whole_pass()

    def get_array(self, net, key):
        name, index, attribute = key
        return getattr(net.blobs[name] if index is None else net.params[name][index], attribute)

    def choose_key(self, choice):
        return self.keys[choice % len(self.keys)]

    def run_both_nets(self, method, **options):
        actual, expected = (getattr(net, method)(**options) for net in (self.tuned, self.plain))
        self.results = [(array, array.copy()) for array in actual.values()]
        assume_same_branches(self.tuned, self.plain)
        for name in expected:
            assert_close(actual[name], expected[name], 1e-3, name)

    @rule(choice=choices)
    def retain_array(self, choice):
        self.retained[self.choose_key(choice)] = self.get_array(self.tuned, self.choose_key(choice))[...]

    @rule()
    def release_arrays(self):
        self.retained.clear()

    @rule(choice=choices, retained=st.booleans(), is_whole=st.booleans())
    def write_array(self, choice, retained, is_whole):
        key = (
            list(self.retained)[choice % len(self.retained)] if retained and self.retained else self.choose_key(choice)
        )
        array = self.retained[key] if key in self.retained else self.get_array(self.tuned, key)
        name, index, _ = key
        layer_type = "" if index is None else self.plain.layer_dict[name].type
        selection = ... if is_whole else (0,) * array.ndim
        array[selection] = self.get_array(self.plain, key)[selection] = generate_random_parameter(
            self.random, layer_type, index, array.shape
        )[selection]

    @rule()
    def run_whole_pass(self):
        reference = caffe.Net.from_text(self.text, engine="plain")
        reference.blobs["x"].reshape(*self.plain.blobs["x"].shape)
        for name, blobs in self.plain.params.items():
            for blob, copy in zip(blobs, reference.params[name]):
                copy.data[...] = blob.data
        reference.reshape()
        x = self.random.standard_normal(reference.blobs["x"].shape)
        seeds = {name: self.random.standard_normal(reference.blobs[name].shape) for name in reference.outputs}
        reference.forward(x=x)
        reference.backward(**seeds)
        self.run_both_nets("forward", x=x)
        self.run_both_nets("backward", **seeds)
        for name, blob in reference.blobs.items():
            assert_close(self.get_array(self.plain, (name, None, "data")), blob.data, 1e-5, name)
            assert_close(self.get_array(self.plain, (name, None, "diff")), blob.diff, 1e-5, name)

    @rule(method=st.sampled_from(["forward", "backward"]))
    def repeat_pass(self, method):
        self.run_both_nets(method)

    @rule(method=st.sampled_from(["forward", "backward"]), a=choices, b=choices)
    def run_partial_pass(self, method, a, b):
        start, end = sorted((n % len(self.plain.layers) for n in (a, b)), reverse=method == "backward")
        self.run_both_nets(method, start=start, end=end)

    @rule()
    def clear_param_diffs(self):
        self.tuned.clear_param_diffs()
        self.plain.clear_param_diffs()

    @rule(batch=st.integers(1, 3))
    def change_batch(self, batch):
        if batch != self.plain.blobs["x"].num:
            self.retained = {key: array for key, array in self.retained.items() if key[1] is not None}
        for net in (self.tuned, self.plain):
            net.blobs["x"].reshape(batch, *net.blobs["x"].shape[1:])
            net.reshape()
        self.run_whole_pass()

    @rule(choice=choices)
    def read_array(self, choice):
        key = self.choose_key(choice)
        assert_close(self.get_array(self.tuned, key), self.get_array(self.plain, key), 1e-3, key)

    @rule()
    def check_all_arrays(self):
        for key, array in self.retained.items():
            assert_close(array, self.get_array(self.plain, key), 1e-3, key)
        for array, copy in self.results:
            np.testing.assert_array_equal(array, copy)
        for index in range(len(self.plain.layers)):
            for diff in (False, True):
                assert_close(self.tuned.peek(index, diff=diff), self.plain.peek(index, diff=diff), 1e-3, (index, diff))

    def teardown(self):
        if sys.exception() is None and hasattr(self, "keys"):
            self.check_all_arrays()
            for choice in range(len(self.keys)):
                self.read_array(choice)
