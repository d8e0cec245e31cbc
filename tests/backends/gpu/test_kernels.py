"""The CUDA kernels: NVRTC compiles them, and their results equal those of the reference code on the CPU."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.backends.gpu import arguments
from tests.support.kernel_cases import FUSED_LAYERS, format_sizes, integer_pairs
from tests.support.nets import (
    assert_close,
    assume_same_branches,
    define_inputs,
    define_layer,
    generate_random_prototxt,
    randomize_net,
)
from tests.support.paths import REPOSITORY_ROOT

half_examples = settings(max_examples=settings().max_examples // 2)


def run_cupy_check(name):
    command = [sys.executable, "-m", "tests.support.cupy_checks", name]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    if "No module named 'cupy" in result.stderr:
        pytest.skip("CuPy is not installed")
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.compile_only
def test_nvrtc_turns_every_kernel_into_machine_code_with_no_warning():
    result = run_cupy_check("compile")
    assert len(result.stdout.split()) > 40
    assert "warning" not in result.stderr


@pytest.mark.compile_only
def test_the_fake_cupy_offers_nothing_that_cupy_lacks():
    assert run_cupy_check("names").stdout.split() == ["CompileException"]  # CuPy has it in cuda.compiler only.


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_division_by_multiplying(value, number):
    _, multiplier, shift = arguments.make_divisor(value)
    assert multiplier < 2**32
    assert ((number * multiplier >> 32) + number) >> shift == number // value


def assert_devices_agree(text, phase=caffe.TEST, nan=False, tolerance=2e-4, **options):
    nets = []
    for engine_options in ({"device": "cpu", "engine": "plain"}, {"device": "gpu"} | options):
        try:
            nets.append(net := randomize_net(caffe.Net.from_text(text, phase, **engine_options), 0))
        except caffe.CaffeLabError as error:
            assume("does not fit" not in str(error) and "less padding" not in str(error))
            raise
        random = np.random.default_rng(0)
        if nan:
            net.blobs["x"].data.flat[random.integers(net.blobs["x"].count)] = np.nan
        net.forward()
        net.backward(**{name: random.standard_normal(net.blobs[name].shape) for name in net.outputs})
    if not nan:
        assume_same_branches(*nets)
    for expected, actual in zip(
        *([*net.blobs.values(), *(b for each in net.params.values() for b in each)] for net in nets)
    ):
        assert_close(actual.data, expected.data, tolerance)
        assert_close(actual.diff, expected.diff, tolerance)
    return nets


@half_examples
@given(
    batch=st.sampled_from([1, 2, 5]),
    channels=st.sampled_from([1, 3, 4, 16, 33]),
    filters=st.sampled_from([1, 5, 32, 70]),
    groups=st.sampled_from([1, 1, 2, 3]),
    size=integer_pairs(1, 13),
    kernel=integer_pairs(1, 4),
    stride=integer_pairs(1, 3) | st.just((1, 1)),
    pad=integer_pairs(0, 3),
    dilation=integer_pairs(1, 3) | st.just((1, 1)),
    is_fused=st.booleans(),
    nan=st.booleans(),
    engine=st.sampled_from(["tuned", "tuned", "plain"]),
)
@pytest.mark.parametrize("layer_type", ["Convolution", "Deconvolution"])
def test_convolution(
    cupy, layer_type, batch, channels, filters, groups, size, kernel, stride, pad, dilation, is_fused, nan, engine
):
    window = f"{format_sizes(kernel=kernel, stride=stride, pad=pad)} dilation: {list(dilation)}"
    text = define_inputs(x=(batch, channels * groups, *size)) + FUSED_LAYERS * is_fused
    text += define_layer(
        "conv",
        layer_type,
        "h" if is_fused else "x",
        "y",
        f"convolution_param {{ num_output: {filters * groups} group: {groups} {window} }}",
    )
    assert_devices_agree(text, nan=nan, engine=engine)


@half_examples
@given(
    channels=st.sampled_from([1, 3, 20, 70]),
    size=integer_pairs(1, 9),
    kernel=integer_pairs(2, 4),
    stride=integer_pairs(1, 3),
    pad=integer_pairs(0, 1),
    method=st.sampled_from(["MAX", "AVE"]),
    is_fused=st.booleans(),
    phase=st.sampled_from([caffe.TRAIN, caffe.TEST]),
)
def test_pooling(cupy, channels, size, kernel, stride, pad, method, is_fused, phase):
    window = f"pooling_param {{ pool: {method} {format_sizes(kernel=kernel, stride=stride, pad=pad)} }}"
    text = (
        define_inputs(x=(3, channels, *size))
        + FUSED_LAYERS * is_fused
        + define_layer("pool", "Pooling", "h" if is_fused else "x", "y", window)
    )
    assert_devices_agree(text, phase, tolerance=1e-3)


@half_examples
@given(seed=st.integers(0, 10**6))
def test_random_nets(cupy, seed):
    assert_devices_agree(generate_random_prototxt(seed, vary_shapes=True), tolerance=1e-3)


WIDE_CONVOLUTION = define_inputs(x=(2, 32, 9, 9)) + define_layer(
    "conv", "Convolution", "x", "y", "convolution_param { num_output: 40 kernel_size: 3 }"
)


def test_float32_is_full_unless_tf32_is_asked_for(cupy):
    def compute_error():
        return max(
            np.abs(expected.data - actual.data).max() for expected, actual in zip(*(net.blobs.values() for net in nets))
        )

    nets = assert_devices_agree(WIDE_CONVOLUTION)
    assert compute_error() < 1e-5
    caffe.set_tf32(True)
    nets = assert_devices_agree(WIDE_CONVOLUTION, tolerance=3e-3)
    assert 1e-4 < compute_error() < 1e-2


def test_float64(cupy):
    on_cpu, on_gpu = (
        randomize_net(caffe.Net.from_text(WIDE_CONVOLUTION, dtype=np.float64, device=name), 0)
        for name in ("cpu", "gpu")
    )
    assert on_gpu.blobs["y"].gpu_data.dtype == np.float64
    assert_close(on_gpu.forward()["y"], on_cpu.forward()["y"], 1e-13)
    assert_close(on_gpu.backward(y=1)["x"], on_cpu.backward(y=1)["x"], 1e-13)
