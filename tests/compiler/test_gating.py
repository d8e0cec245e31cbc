"""A gate that its convolution applies on load, and a residual that it adds, against the reference engine."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from caffelab.compiler import backward
from caffelab.runtime import passes
from tests.support.engine_comparison import TunedAgainstPlain
from tests.support.nets import define_inputs, define_layer
from tests.support.strided_nets import assert_engines_agree


def define_pointwise(name, bottom, filters, has_bias=True):
    settings = f"convolution_param {{ num_output: {filters} kernel_size: 1 bias_term: {has_bias} }}"
    return define_layer(name, "Convolution", bottom, name, settings)


def generate_block(seed, channel_counts=(3, 8, 21, 140), maximum_size=24):
    """Return a squeeze-excitation block with a residual."""
    random = np.random.default_rng(seed)
    channels, filters = random.choice(channel_counts, 2)
    text = define_inputs(x=(random.integers(1, 4), filters, *random.integers(2, maximum_size, 2)))
    text += define_pointwise("expanded", "x", channels)
    text += define_layer("norm", "Scale", "expanded", "norm", "scale_param { bias_term: true }")
    text += define_layer("h", random.choice(["Swish", "HardSwish", "ReLU", "PReLU"]), "norm", "h")
    text += define_layer("mean", "Pooling", "h", "mean", "pooling_param { pool: AVE global_pooling: true }")
    if random.random() < 0.3:
        text += define_layer(
            "logits", "InnerProduct", "mean", "logits", f"inner_product_param {{ num_output: {channels} }}"
        )
        product = define_layer("gated", "Scale", "h gate", "gated", "scale_param { axis: 0 }")
    else:
        text += define_pointwise("logits", "mean", channels)
        product = define_layer("gated", "Mul", random.choice(["h gate", "gate h"]), "gated")
    text += define_layer("gate", "Sigmoid", "logits", "gate") + product
    text += define_pointwise("projected", "gated", filters, random.random() < 0.5)
    text += define_layer("branch", random.choice(["Scale", "Identity", "TanH", "PReLU"]), "projected", "branch")
    return text + define_layer("y", random.choice(["Add", "Eltwise"]), random.choice(["x branch", "branch x"]), "y")


def test_random_blocks():
    for seed in range(40):
        net = assert_engines_agree(generate_block(seed), None if seed % 4 else seed)
        assert "gated" in {value.name for value in net.runtime.get_layout().fusion.unstored}


@pytest.mark.parametrize("reuses_diffs", [False, True])
def test_nothing_goes_stale(reuses_diffs, monkeypatch):
    class BlockAgainstPlain(TunedAgainstPlain):
        def generate_prototxt(self, seed):
            return generate_block(seed, (3, 9), 5)

    monkeypatch.setattr(passes, "MIN_REUSED_DIFF_SIZE", 0 if reuses_diffs else np.inf)
    run_state_machine_as_test(BlockAgainstPlain, settings=settings(max_examples=8, stateful_step_count=15))


@pytest.mark.parametrize("reuses_diffs", [False, True])
def test_interleaved_gates_and_a_pooling_that_feeds_no_gate(reuses_diffs, monkeypatch):
    monkeypatch.setattr(passes, "MIN_REUSED_DIFF_SIZE", 0 if reuses_diffs else np.inf)
    monkeypatch.setattr(backward, "SEGMENT_TO_CHECKPOINT_RATIO", 0)
    text, pooling = define_inputs(x=(2, 5, 7, 6)), "pooling_param { pool: AVE global_pooling: true }"
    for name in "abc":
        text += define_pointwise(f"{name}0", "x", 11) + define_layer(name, "Swish", f"{name}0", name)
        text += define_layer(f"{name}_mean", "Pooling", name, f"{name}_mean", pooling)
    text += define_layer("unused", "Silence", "c_mean", "")
    for name, gate in (("a", "b_mean"), ("b", "a_mean"), ("c", "a_mean"), ("a", "a_mean")):
        text += define_layer(product := f"{name}_{gate}", "Mul", f"{name} {gate}", product)
        text += define_pointwise(f"{product}_projected", product, 4)
    terms = "a_b_mean_projected b_a_mean_projected c_a_mean_projected a_a_mean_projected"
    assert_engines_agree(text + define_layer("y", "Eltwise", terms, "y"), None)
