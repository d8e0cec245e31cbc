"""Random edits, undos, edit_count and passes on random nets, against nets reopened from the saved files."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import caffelab as caffe
from tests.support.nets import assert_close, assume_same_branches, generate_random_prototxt, randomize_net

choices = st.integers(0, 10**6)
FILLER = {"type": "xavier"}
SETTINGS = {
    "Convolution": {
        "kernel_size": [1, 2, 3, 5, (1, 3)],
        "pad": [0, 1, 2],
        "stride": [1, 2],
        "dilation": [1, 2],
        "num_output": [1, 2, 4, 6],
        "group": [1, 2],
        "bias_term": [False, True],
        "type": ["Deconvolution", "InnerProduct", "Pooling"],
    },
    "Pooling": {"kernel_size": [1, 2, 3], "stride": [1, 2], "pool": ["MAX", "AVE"], "round_mode": ["CEIL", "FLOOR"]},
    "ReLU": {"negative_slope": [0, 0.3], "type": ["TanH", "Scale"]},
    "BatchNorm": {"eps": [0.1, 0.5], "use_global_stats": [False, True, None]},
    "Scale": {"bias_term": [False, True]},
    "Eltwise": {"type": ["Concat"]},
}
NEW_LAYERS = [
    ("ReLU", {}),
    ("Scale", {"bias_term": True}),
    ("BatchNorm", {}),
    ("Convolution", {"num_output": 3, "kernel_size": 3, "pad": 1, "weight_filler": FILLER}),
    ("Pooling", {"kernel_size": 2, "stride": 2, "pool": "AVE"}),
]


class RandomEdits(RuleBasedStateMachine):
    @initialize(seed=choices)
    def build_net(self, seed):
        text = generate_random_prototxt(seed).replace(
            "convolution_param {", 'convolution_param { weight_filler { type: "xavier" }'
        )
        self.net, self.random = randomize_net(caffe.Net.from_text(text), seed), np.random.default_rng(seed)
        self.stepper = caffe.Stepper(self.net)
        self.net.forward()
        self.undo_states, self.redo_states = (
            [],
            [],
        )  # the definitions that undo and redo must restore; None after a direct write

    def choose_randomly(self, options):
        return list(options)[self.random.integers(len(options))]

    def capture_model(self):
        weights = {
            (name, i): blob.data.tobytes() for name, blobs in self.net.params.items() for i, blob in enumerate(blobs)
        }
        return self.net.to_text(), self.net.phase, weights, self.net.peek("x").tobytes()

    def capture_blobs(self):
        return [
            self.net.peek(index, diff=diff).tobytes() for index in range(len(self.net.layers)) for diff in (False, True)
        ]

    def try_edit(self, edit):
        before, values, edit_count = self.capture_model(), self.capture_blobs(), len(self.net.history)
        try:
            edit()
        except caffe.CaffeLabError:
            assert (self.capture_model(), self.capture_blobs(), len(self.net.history)) == (before, values, edit_count)
            return
        if len(self.net.history) > edit_count:
            self.undo_states, self.redo_states = [*self.undo_states, before], []
        self.compare_with_reopened_net()

    def compare_with_reopened_net(self):
        net = self.net
        self.stepper.sync_with_net()
        with tempfile.TemporaryDirectory() as directory:
            reopened = caffe.Net(*net.save_model(Path(directory, "net.prototxt")), net.phase, engine="plain")
        reopened.forward(x=net.peek("x"))
        assume_same_branches(net, reopened)
        for index in range(len(net.layers)):
            assert_close(net.peek(index), reopened.peek(index), 2e-3, index)
        for name, blob in reopened.blobs.items():
            assert_close(net.blobs[name].data, blob.data, 2e-3, name)
        if self.stepper.position == 2 * len(net.layers):
            reopened.backward(**{value.name: net.peek(value.producer.index, diff=True) for value in net.graph.outputs})
            for index in range(len(net.layers)):
                assert_close(net.peek(index, diff=True), reopened.peek(index, diff=True), 5e-3, index)
            for name, blobs in reopened.params.items():
                for actual, expected in zip(net.params[name], blobs, strict=True):
                    assert_close(actual.diff, expected.diff, 5e-3, name)

    def invalidate_history_if_changed(self, before):
        if self.capture_model() != before:
            self.undo_states, self.redo_states = [None] * len(self.undo_states), [None] * len(self.redo_states)

    @rule(count=st.integers(1, 2), keep_size=st.booleans())
    def edit_layers(self, count, keep_size):
        def edit():
            with self.net.edits():
                for view in [self.choose_randomly(views) for _ in range(count)]:
                    name = self.choose_randomly(SETTINGS[view.type])
                    self.net.edit(
                        view.name, keep_size=keep_size, **{name: self.choose_randomly(SETTINGS[view.type][name])}
                    )

        if views := [view for view in self.net.layers if view.type in SETTINGS]:
            self.try_edit(edit)

    @rule(operation=st.sampled_from(["insert", "remove", "bypass", "restore"]))
    def edit_structure(self, operation):
        net, name, (layer_type, options) = (
            self.net,
            self.choose_randomly(self.net.layer_dict),
            self.choose_randomly(NEW_LAYERS),
        )
        bypassed_names = [node.name for node in net.graph.nodes if node.key in net.graph.bypassed] or [name]
        edits = {
            "insert": lambda: net.insert(name, layer_type, **options),
            "remove": lambda: net.remove(name),
            "bypass": lambda: net.bypass(name),
            "restore": lambda: net.bypass(bypassed_names[0], False),
        }
        self.try_edit(edits[operation])

    @rule(name=st.sampled_from(["size", "batch", "phase"]))
    def edit_net(self, name):
        self.try_edit(
            lambda: self.net.edit(
                **{name: self.choose_randomly({"size": [5, (9, 6)], "batch": [2, 3], "phase": [0, 1]}[name])}
            )
        )

    @rule()
    def set_weights(self):
        if self.net.params:
            self.try_edit(lambda: self.net.set_weights(self.choose_randomly(self.net.params), 0.5, at=0))

    @rule()
    def write_directly(self):
        before = self.capture_model()
        self.choose_randomly([self.net.blobs["x"], *(blobs[0] for blobs in self.net.params.values())]).data[0] *= 0.5
        self.try_edit(lambda: self.net.edit(phase=self.net.phase)) if self.random.random() < 0.5 else self.run_passes(
            False
        )
        self.invalidate_history_if_changed(before)

    @precondition(lambda self: self.undo_states or self.redo_states)
    @rule(is_undo=st.booleans())
    def undo_or_redo(self, is_undo):
        is_undo = bool(self.undo_states) and (is_undo or not self.redo_states)
        source, other = (self.undo_states, self.redo_states) if is_undo else (self.redo_states, self.undo_states)
        expected = source.pop()
        other.append(expected and self.capture_model())
        self.net.undo() if is_undo else self.net.redo()
        assert expected in (None, self.capture_model())
        self.compare_with_reopened_net()

    @rule(choice=choices)
    def move_stepper(self, choice):
        before = self.capture_model()
        self.stepper.go_to(choice % (2 * len(self.net.layers) + 1))
        self.invalidate_history_if_changed(before)

    @rule(backward=st.booleans())
    def run_passes(self, backward):
        before, net = self.capture_model(), self.net
        net.forward(
            x=self.random.standard_normal(net.blobs["x"].shape) if self.random.random() < 0.3 else net.peek("x")
        )
        if backward:
            net.clear_param_diffs()
            net.backward(**{name: self.random.standard_normal(net.blobs[name].shape) for name in net.outputs})
        self.compare_with_reopened_net()
        self.invalidate_history_if_changed(before)


TestRandomEdits = RandomEdits.TestCase
TestRandomEdits.settings = settings(stateful_step_count=12)
