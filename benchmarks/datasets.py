"""DenseNet-121's features of JPEG files, against PyTorch with a DataLoader: python -m benchmarks.datasets [COUNT]

Each measurement has a process of its own. Its time includes all but importing the library and loading the weights.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import caffelab as caffe
from caffelab.zoo import densenet, hub

from .features import encode_test_image
from .timing import get_peak_memory

IMAGE_SIZE = (500, 375)  # ImageNet's most common
PEER_SAMPLE_COUNT = 64  # of the run that chooses PyTorch's settings


def write_images(directory, count):
    for index in range(count):
        (subdirectory := directory / str(index % 10)).mkdir(parents=True, exist_ok=True)
        (subdirectory / f"{index:05}.jpg").write_bytes(encode_test_image(index, IMAGE_SIZE))
    return directory


def load_net():
    """Return DenseNet with torchvision's evaluation transform."""
    preset = caffe.Preprocessing.preset("pytorch-imagenet")
    preprocessing = caffe.Preprocessing(preset.mean, preset.scale, crop_fraction=0.875, interpolation="bilinear")
    return caffe.zoo.load("densenet121", preprocessing=preprocessing)


def run_caffelab(directory, executor=None):
    net = load_net()
    start = time.perf_counter()
    values = caffe.extract_features(net, "pool5", directory, executor=executor, progress=False).values
    return time.perf_counter() - start, get_peak_memory(), values


def run_dask(directory):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        return run_caffelab(directory, client.get_executor())


def run_pytorch(directory, batch_size, worker_count, is_channels_last):
    import timm
    import torch
    from torchvision import datasets, models

    memory_format = torch.channels_last if is_channels_last else torch.contiguous_format
    model = timm.create_model("densenet121").eval()
    model.load_state_dict({key: torch.tensor(array) for key, array in hub.fetch_tensors(densenet.REPOSITORY).items()})
    model.to(memory_format=memory_format).reset_classifier(0)
    start = time.perf_counter()
    dataset = datasets.ImageFolder(directory, models.DenseNet121_Weights.DEFAULT.transforms())
    context = "fork" if worker_count else None
    loader = torch.utils.data.DataLoader(dataset, batch_size, num_workers=worker_count, multiprocessing_context=context)
    with torch.inference_mode():
        values = torch.cat([model(x.contiguous(memory_format=memory_format)) for x, _ in loader]).numpy()
    return time.perf_counter() - start, get_peak_memory(), values


def run_in_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("--tuned-peer", action="store_true", help="also time PyTorch with its fastest settings")
    arguments = parser.parse_args()
    count, small_count = arguments.count, max(arguments.count // 10, 1)
    with tempfile.TemporaryDirectory() as name:
        directory, small = write_images(Path(name, "all"), count), write_images(Path(name, "small"), small_count)
        small_memory = run_in_process(run_caffelab, small)[1]
        seconds, memory, values = run_in_process(run_caffelab, directory)
        print(f"caffelab: {count:,} images in {seconds:.1f} s")
        print(f"peak memory: {memory / 1e6:.0f} MB, and {small_memory / 1e6:.0f} MB for {small_count:,} images")
        peers = [(32, min(psutil.cpu_count(), 2), False)]
        if arguments.tuned_peer:
            sample = write_images(Path(name, "sample"), PEER_SAMPLE_COUNT)
            candidates = [(size, workers, True) for size in (1, 4, 16) for workers in (0, 1)]
            peers.append(min(candidates, key=lambda settings: run_in_process(run_pytorch, sample, *settings)[0]))
        for settings in peers:
            peer_seconds, _, expected = run_in_process(run_pytorch, directory, *settings)
            error = np.linalg.norm(values - expected) / np.linalg.norm(expected)
            assert error < 1e-3, f"the features differ by {error:.1e}"
            label = "PyTorch (batch {}, {} workers, channels-last {})".format(*settings)
            print(f"{label}: {peer_seconds:.1f} s, {peer_seconds / seconds:.2f} times as long; error {error:.0e}")
        dask_seconds, _, dask_values = run_in_process(run_dask, directory)
        print(f"Dask: {dask_seconds:.1f} s; largest difference {abs(dask_values - values).max():.1g}")


if __name__ == "__main__":
    main()
