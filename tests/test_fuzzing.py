"""A short run of the fuzzer in tests/support/fuzzing.py."""

import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's RLIMIT_AS")


def test_fuzzed_inputs_load_or_are_rejected_without_out_of_bounds_access():
    lines = [line.split() for line in run_python("-m", "tests.support.fuzzing", "0", "1")]
    attempts, accepted = Counter(line[0] for line in lines), Counter(line[0] for line in lines if line[2:])
    assert len(attempts) == (15 if find_spec("h5py") else 13)
    assert all(0 < accepted[target] < count for target, count in attempts.items()), accepted


def test_guard_pages_stop_an_out_of_bounds_read():
    code = (
        "import ctypes, tests.support.fuzzing as f; f.allocate_guarded(1); "
        "a = f.allocate_guarded(16); ctypes.string_at(a.ctypes.data, 65)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, capture_output=True).returncode == -11
