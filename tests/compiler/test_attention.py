"""Fused attention against the reference engine."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import caffelab as caffe
from caffelab.runtime import passes
from tests.support.attention_nets import generate_attention_prototxt
from tests.support.engine_comparison import TunedAgainstPlain
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net
from tests.support.strided_nets import assert_engines_agree

MASKED_ATTENTION = (
    define_layer("scores", "MatMul", "q k", "scores", "mat_mul_param { transpose_b: true }")
    + define_layer("masked", "Add", "scores mask", "masked")
    + define_layer("probabilities", "Softmax", "masked", "probabilities", "softmax_param { axis: -1 }")
    + define_layer("y", "MatMul", "probabilities v", "y")
)


def create_masked_nets(tokens):
    inputs = define_inputs(**dict.fromkeys("qkv", (2, tokens, 5)), mask=(tokens, tokens))
    return [
        randomize_net(caffe.Net.from_text(inputs + MASKED_ATTENTION, engine=engine, device="cpu"), 0)
        for engine in ("tuned", "plain")
    ]


def list_unstored_blobs(net):
    return {value.name for value in net.runtime.get_layout().fusion.unstored}


def test_random_blocks():
    fused_count = 0
    for seed in range(60):
        net = assert_engines_agree(generate_attention_prototxt(seed), None if seed % 4 else seed)
        fused_count += list_unstored_blobs(net) >= {"scores", "probabilities"}
    assert fused_count >= 55


@pytest.mark.parametrize("seed", range(8))
def test_several_blocks_of_queries_and_keys(seed):
    net = assert_engines_agree(generate_attention_prototxt(seed, (97, 129, 263), (7, 33, 128)))
    assert "scores" in list_unstored_blobs(net)


@pytest.mark.parametrize("excluded", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_a_mask_may_exclude_whole_blocks_of_keys(excluded):
    tokens, (tuned, plain) = 300, create_masked_nets(300)
    mask = np.where(np.tri(tokens, dtype=bool).T, 0, excluded)
    for net in (tuned, plain):
        net.forward(mask=mask)
        net.backward(y=np.random.default_rng(1).standard_normal(net.blobs["y"].shape))
    for name in ("q", "k", "v", "mask", "probabilities"):
        assert_close(tuned.blobs[name].diff, plain.blobs[name].diff, 1e-5, name)
    mask[7] = excluded  # That gives NaN for -inf.
    assert_close(tuned.forward(mask=mask)["y"], plain.forward(mask=mask)["y"], 1e-3)


def test_a_pinned_blob_inside_attention_is_stored_and_used():
    tuned, plain = create_masked_nets(9)
    assert list_unstored_blobs(tuned) == {"scores", "masked", "probabilities"}
    for net in (tuned, plain):
        net.scale_channel("probabilities", 3)
        net.pin("probabilities")
    assert_close(tuned.forward()["y"], plain.forward()["y"], 1e-5)
    assert not list_unstored_blobs(tuned) and not tuned.blobs["y"].data[:, 3].any()


def test_backward_after_partial_passes_restores_the_saved_statistics():
    tuned, plain = create_masked_nets(9)
    for net in (tuned, plain):
        net.forward(end="masked")
        net.forward(start="probabilities")
        net.backward(y=np.ones(net.blobs["y"].shape))
    assert_close(tuned.blobs["v"].diff, plain.blobs["v"].diff, 1e-5)


def test_inner_diffs_outlive_the_next_forward_pass():
    tuned, plain = create_masked_nets(9)
    for net in (tuned, plain):
        net.forward()
        net.backward(y=np.random.default_rng(1).standard_normal(net.blobs["y"].shape))
        randomize_net(net, 2).forward()
    assert plain.blobs["probabilities"].diff.any()
    for name in ("scores", "masked", "probabilities"):
        assert_close(tuned.blobs[name].diff, plain.blobs[name].diff, 1e-5, name)


@pytest.mark.parametrize("reuses_diffs", [False, True])
def test_nothing_goes_stale(reuses_diffs, monkeypatch):
    class AttentionAgainstPlain(TunedAgainstPlain):
        def generate_prototxt(self, seed):
            return generate_attention_prototxt(seed)

    monkeypatch.setattr(passes, "MIN_REUSED_DIFF_SIZE", 0 if reuses_diffs else np.inf)
    run_state_machine_as_test(AttentionAgainstPlain, settings=settings(max_examples=8, stateful_step_count=15))


def test_many_small_matrices():
    shapes = dict.fromkeys("qkv", (7, 11, 13, 5))
    net = assert_engines_agree(define_inputs(**shapes, mask=(11, 13, 13)) + MASKED_ATTENTION)
    assert "scores" in list_unstored_blobs(net)
