"""The scan for the top patches of each channel."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.analysis.features import maps, patches
from tests.support.feature_nets import build_scan_net, write_images
from tests.support.nets import assert_close


def test_scan_matches_a_loop_and_lists_unreadable_files(tmp_path):
    net, paths = build_scan_net(), sorted(write_images(tmp_path, 70).rglob("*.bmp"))
    (tmp_path / "00/cut.bmp").write_bytes(paths[0].read_bytes()[:200])
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = patches.top_patches(net, "conv1", tmp_path, count=4, progress=False)
    assert (result.scanned, list(result.unreadable)) == (
        70,
        [str(tmp_path / "notes.txt"), str(tmp_path / "00/cut.bmp")],
    )
    all_maps = np.array([maps.feature_maps(net, "conv1", path) for path in paths])
    for channel in range(8):
        top_indices = np.argsort(-all_maps[:, channel].max(axis=(1, 2)), kind="stable")[:4]
        assert list(result.paths[channel]) == [str(paths[index]) for index in top_indices]
        assert_close(all_maps[top_indices, channel, *result.cells[channel].T], result.values[channel])
    row, column = result.cells[7, 0]
    around = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    assert_array_equal(result.pictures(7)[0], np.asarray(Image.open(result.paths[7, 0]))[around])
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(patches.top_patches(net, "conv1", paths, 4, pool, progress=False).paths, result.paths)


def test_memory_is_independent_of_the_image_count_and_dask_agrees(tmp_path):
    caffe.set_mode_cpu()  # It measures the host's memory.
    net, peaks = build_scan_net(), []
    small, large = write_images(tmp_path / "small", 200), write_images(tmp_path / "large", 2000)
    for directory in (small, small, large):
        tracemalloc.start()
        result = patches.top_patches(net, "conv2", directory, progress=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        distributed_result = patches.top_patches(net, "conv2", large, executor=client.get_executor(), progress=False)
        features = caffe.extract_features(net, "conv2", small, "mean", client.get_executor(), progress=False)
    assert_array_equal(features.values, caffe.extract_features(net, "conv2", small, "mean", progress=False).values)
    for name in ("values", "paths", "cells", "scanned"):
        assert_array_equal(getattr(distributed_result, name), getattr(result, name))
