"""A damaged or unwritable cache of compiled functions costs a compilation, and never an error or a wrong result."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from caffelab.backends.cpu.jit import jit_with_cache
from tests.support.paths import REPOSITORY_ROOT


def double(x):
    return 2 * x


def flip_middle_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


def replace_with_directory(path):
    path.unlink()
    path.mkdir()


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped byte": flip_middle_byte,
    "deleted": Path.unlink,
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def is_loaded_from_cache(argument=21):
    """Call `double` through a new dispatcher, as a new process would."""
    dispatcher = jit_with_cache(numba.njit)(double)
    assert dispatcher(argument) == 2 * argument
    return bool(dispatcher.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_replaced(damage, suffix, cache_directory):
    assert not is_loaded_from_cache()
    (path,) = cache_directory.rglob(f"*.{suffix}")
    DAMAGES[damage](path)
    assert not is_loaded_from_cache() or (damage, suffix) == ("flipped byte", "nbi")  # An index has no checksum.
    assert is_loaded_from_cache()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_can_be_neither_read_nor_replaced_is_skipped(suffix, cache_directory):
    is_loaded_from_cache()
    replace_with_directory(next(cache_directory.rglob(f"*.{suffix}")))
    assert [is_loaded_from_cache() for _ in range(2)] == [False, False]


def test_the_code_of_another_signature_is_not_loaded(cache_directory):
    is_loaded_from_cache(21), is_loaded_from_cache(0.25)
    integer_path, float_path = sorted(cache_directory.rglob("*.nbc"))
    float_path.write_bytes(integer_path.read_bytes())
    assert not is_loaded_from_cache(0.25)


@pytest.mark.skipif(sys.platform == "win32", reason="no RLIMIT_FSIZE")
def test_a_net_runs_with_a_truncated_cache_on_a_full_disk(tmp_path):
    code = """
import resource, sys
import caffelab as caffe
from tests.support.nets import define_inputs, define_layer
if sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
net = caffe.Net.from_text(define_inputs(x=(1, 1, 2, 2)) + define_layer("relu", "ReLU", "x", "y"))
assert net.forward(x=[[-1, 2], [3, -4]])["y"].sum() == 5
"""
    options = {"cwd": REPOSITORY_ROOT, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    subprocess.run([sys.executable, "-B", "-c", code], check=True, timeout=300, **options)
    paths = sorted(tmp_path.rglob("*.nb?"))
    assert paths
    for path in paths:
        DAMAGES["truncated"](path)
    subprocess.run([sys.executable, "-B", "-c", code, "full"], check=True, timeout=300, **options)
    assert sorted(tmp_path.rglob("*.nb*")) == paths


def test_kernels_run_without_a_writable_cache_directory():
    code = """
import numba.core.caching
numba.core.caching.CacheImpl._locator_classes = []
import caffelab as caffe
from tests.support.nets import define_inputs, define_layer
net = caffe.Net.from_text(define_inputs(x=(1, 1, 2, 2)) + define_layer("relu", "ReLU", "x", "y"))
assert net.forward(x=[[-1, 2], [3, -4]])["y"].sum() == 5
"""
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, check=True, timeout=300)
