"""The thread count, and the kernels' results with concurrent callers and after a fork."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from caffelab.backends.cpu.thread_pool import choose_thread_count
from tests.support.kernel_cases import LARGE_NET, assert_threads_can_share_a_net, run_both_passes, run_in_subprocess


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_thread_count_is_limited_by_the_cgroup_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 64)
    monkeypatch.setattr("caffelab.machine.FILESYSTEM_ROOT", tmp_path)
    for directory in ("proc/self", "sys/fs/cgroup/cpu"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/\n" if "cpu.max" in files else "3:cpu,cpuacct:/docker/abc\n")
    for name, text in files.items():
        (tmp_path / "sys/fs/cgroup" / name).write_text(text + "\n")
    assert choose_thread_count() == cores


def test_threads_with_their_own_nets_get_identical_results():
    expected = run_both_passes(LARGE_NET, "tuned")
    with ThreadPoolExecutor(3) as pool:
        for actual in pool.map(lambda _: run_both_passes(LARGE_NET, "tuned"), range(12)):
            for key in expected:
                np.testing.assert_array_equal(actual[key], expected[key])


def test_threads_can_share_a_net():
    assert_threads_can_share_a_net()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")
@pytest.mark.parametrize("threading_layer", ["workqueue", "omp", "tbb"])
def test_threads_and_fork_with_each_numba_threading_layer(threading_layer):
    code = """
assert_threads_can_share_a_net()
net, pool = randomize_net(caffe.Net.from_text(LARGE_NET), 0), ThreadPoolExecutor(1)
expected = net.forward()["y"]
pool.submit(lambda: [net.forward() for _ in range(300)])
if (child := os.fork()) == 0:
    np.testing.assert_array_equal(net.forward()["y"], expected)
    assert_engines_agree(LARGE_NET)
    assert_threads_can_share_a_net()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    run_in_subprocess(code, NUMBA_THREADING_LAYER=threading_layer, NUMBA_NUM_THREADS="3")
