"""Nets, strategies and assertions for the tests of the CPU and GPU kernels."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import caffelab as caffe
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net
from tests.support.paths import REPOSITORY_ROOT

FUSED_LAYERS = (
    define_layer("bn", "BatchNorm", "x", "h")
    + define_layer("scale", "Scale", "h", "h", "scale_param { bias_term: true }")
    + define_layer("relu", "ReLU", "h", "h")
)


# Large enough for worker threads, and for a weight gradient in several blocks.
LARGE_NET = define_inputs(x=(2, 24, 40, 40)) + FUSED_LAYERS
LARGE_NET += define_layer(
    "conv", "Convolution", "h", "c", "convolution_param { num_output: 40 kernel_size: 3 pad: 1 group: 2 }"
)
LARGE_NET += define_layer("pool", "Pooling", "c", "y", "pooling_param { kernel_size: 3 stride: 2 }")


def integer_pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def format_sizes(**fields):
    return " ".join(f"{name}_{axis}: {n}" for name, pair in fields.items() for axis, n in zip("hw", pair))


def run_both_passes(text, engine, seed=0, has_nan=False):
    """Return the data and diff of every blob, and the diff of every parameter, after a forward and a backward pass."""
    net = randomize_net(caffe.Net.from_text(text, engine=engine), seed)
    rng = np.random.default_rng(seed)
    if has_nan:
        net.blobs["x"].data.flat[rng.integers(net.blobs["x"].count)] = np.nan
    net.forward()
    net.backward(**{name: rng.standard_normal(net.blobs[name].shape) for name in net.outputs})
    arrays = {(name, field): getattr(blob, field) for name, blob in net.blobs.items() for field in ("data", "diff")}
    return arrays | {(name, i): blob.diff for name, blobs in net.params.items() for i, blob in enumerate(blobs)}


def assert_engines_agree(text, **options):
    try:
        expected = run_both_passes(text, "plain", **options)
    except caffe.CaffeLabError as error:
        assume("does not fit" not in str(error) and "less padding" not in str(error))
        raise
    for key, actual in run_both_passes(text, "tuned", **options).items():
        assert_close(actual, expected[key], context=key)


def assert_threads_can_share_a_net():
    net = randomize_net(caffe.Net.from_text(LARGE_NET), 0)
    xs = np.random.default_rng(0).standard_normal((16, *net.blobs["x"].shape))
    expected = [net.forward(x=x)["y"] for x in xs]
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda x: net.forward(x=x)["y"], xs)), expected)


def run_in_subprocess(code, **environment):
    """Run `code` in a new interpreter, which has the names of this module and of `tests.support.nets`."""
    prelude = "from tests.support.nets import *\nfrom tests.support.kernel_cases import *\n"
    subprocess.run(
        [sys.executable, "-c", prelude + code],
        env=os.environ | environment,
        cwd=REPOSITORY_ROOT,
        check=True,
        timeout=300,
    )
