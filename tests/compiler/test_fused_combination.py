"""Elementwise operations that run in the tasks of the convolution before them, against the reference engine."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import caffelab as caffe
from caffelab.backends.cpu import strided_program
from caffelab.compiler import compaction
from caffelab.runtime.repeated_forward import MIN_UNINSPECTED_COUNT
from tests.support.engine_comparison import TunedAgainstPlain
from tests.support.nets import define_inputs, define_layer, randomize_net
from tests.support.strided_nets import assert_engines_agree


@pytest.fixture
def fused_kernels(monkeypatch):
    """The name of the kernel for each elementwise operation that was fused."""
    names, fuse = [], strided_program.fuse_combination

    def record_kernel(*arguments):
        if result := fuse(*arguments):
            names.append(result[0].__name__)
        return result

    monkeypatch.setattr(strided_program, "fuse_combination", record_kernel)
    return names


def define_convolution(name, bottom, filters, kernel_size=1):
    parameters = f"convolution_param {{ num_output: {filters} kernel_size: {kernel_size} pad: {kernel_size // 2} }}"
    return define_layer(name, "Convolution", bottom, name, parameters)


def generate_chain(seed, channel_counts=(3, 8, 24, 50, 264), maximum_size=16):
    """Return a convolution and three operations. Their other operands are whole, or have one row or one per sample."""
    random = np.random.default_rng(seed)
    shape = (random.integers(1, 3), random.choice(channel_counts), *random.integers(2, maximum_size, 2))
    text = define_inputs(x=shape)
    text += define_layer("row", "Parameter", "", "row", f"parameter_param {{ shape {{ dim: [{shape[1]}, 1, 1] }} }}")
    text += define_layer(
        "sample_rows", "Pooling", "x", "sample_rows", "pooling_param { pool: AVE global_pooling: true }"
    )
    text += define_convolution("other", "x", shape[1]) + define_convolution("h0", "x", shape[1], random.choice([1, 5]))
    for index in range(3):
        operands = [f"h{index}", random.choice(["other", "other", "row", "sample_rows"])]
        if random.random() < 0.3:
            text += define_layer(f"a{index}", random.choice(["Swish", "PReLU"]), operands[0], f"a{index}")
            operands[0] = f"a{index}"
        name = f"h{index + 1}"
        text += define_layer(name, random.choice(["Add", "Mul"]), " ".join(random.permutation(operands)), name)
    text += define_convolution("y", "h3", 4)
    return text + define_convolution("second_reader", f"h{seed % 2}", 4) * (seed % 3 == 0)


def test_random_chains(fused_kernels):
    for seed in range(30):
        assert_engines_agree(generate_chain(seed), None if seed % 4 else seed)
    assert fused_kernels.count("convolve_and_combine_twice") >= 10


def test_a_compact_pass_gives_identical_results(monkeypatch):
    monkeypatch.setattr(compaction, "MIN_SAVED_SIZE", 1)
    for seed in range(30):
        net = randomize_net(caffe.Net.from_text(generate_chain(seed), device="cpu"), seed)
        inputs = {name: net.blobs[name].data.copy() for name in net.inputs}
        results = [net.forward(**inputs) for _ in range(MIN_UNINSPECTED_COUNT + 2)]
        assert net.runtime._store.last_forward.plan.compact_pass
        np.testing.assert_equal(results[-1], results[0], err_msg=str(seed))


@pytest.mark.parametrize(("operands", "expected_count"), [("h h", 0), ("h other", 1)])
def test_an_operand_that_overlaps_the_product_is_not_fused(operands, expected_count, fused_kernels):
    text = define_inputs(x=(1, 4, 15, 15)) + define_convolution("other", "x", 16) + define_convolution("h", "x", 16)
    assert_engines_agree(text + define_layer("y", "Mul", operands, "y"))
    assert len(fused_kernels) == expected_count


def test_nothing_goes_stale():
    class ChainAgainstPlain(TunedAgainstPlain):
        def generate_prototxt(self, seed):
            return generate_chain(seed, (3, 8), 5)

    run_state_machine_as_test(ChainAgainstPlain, settings=settings(max_examples=8, stateful_step_count=15))
