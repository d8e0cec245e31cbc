"""Loading a net from its two files, against PyTorch loading the same weights: python -m benchmarks.loading

Each load is the first in a new process, after its imports. The files are in the system's cache. The peak is the
whole process's, with Python and its libraries.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from .timing import get_peak_memory

VGG_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def build_vgg16():
    import caffelab as caffe

    layers, filler = caffe.layers, {"weight_filler": {"type": "xavier"}}
    top = layers.Input(shape={"dim": [1, 3, 224, 224]})
    for width, depth in VGG_STAGES:
        for _ in range(depth):
            top = layers.ReLU(layers.Convolution(top, num_output=width, kernel_size=3, pad=1, **filler), in_place=True)
        top = layers.Pooling(top, kernel_size=2, stride=2)
    for _ in range(2):
        top = layers.ReLU(layers.InnerProduct(top, num_output=4096, **filler), in_place=True)
    return caffe.Net.from_text(str(layers.Softmax(layers.InnerProduct(top, num_output=1000, **filler)).to_proto()))


def write_files(name, directory):
    import torch

    import caffelab as caffe

    net = build_vgg16() if name == "VGG-16" else caffe.zoo.load("densenet121")
    (directory / "net.prototxt").write_text(net.to_text())
    net.save(directory / "caffemodel")
    net.save_hdf5(directory / "HDF5")
    arrays = {f"{layer}.{i}": blob.data for layer, blobs in net.params.items() for i, blob in enumerate(blobs)}
    torch.save({key: torch.from_numpy(array) for key, array in arrays.items()}, directory / "torch.load")
    return {"bytes": sum(array.nbytes for array in arrays.values()), "sum": compute_checksum(arrays.values())}


def load_weights(file_format, directory):
    if file_format == "torch.load":
        import torch

        start = time.perf_counter()
        arrays = [tensor.numpy() for tensor in torch.load(directory / file_format).values()]
    else:
        from caffelab import TEST, Net  # The package imports a name's module on first use.

        start = time.perf_counter()
        net = Net(directory / "net.prototxt", TEST, weights=directory / file_format)
        arrays = (blob.data for blobs in net.params.values() for blob in blobs)
    return {"seconds": time.perf_counter() - start, "peak": get_peak_memory(), "sum": compute_checksum(arrays)}


def compute_checksum(arrays):
    return sum(float(array.sum(dtype=float)) for array in arrays)


def run_in_subprocess(*arguments):
    """This process stays small, since Linux starts a child's peak at its parent's."""
    command = [sys.executable, "-m", "benchmarks.loading", "--step", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", dest="rounds", type=int, default=5)
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        step, subject, directory = options.step
        print(json.dumps({"write": write_files, "load": load_weights}[step](subject, Path(directory))))
        return
    print("| Net | Read from | Seconds | Against torch.load | Peak, MB | Peak over weights |\n" + "|---" * 6 + "|")
    for name in ("DenseNet-121", "VGG-16"):
        with tempfile.TemporaryDirectory() as directory:
            saved = run_in_subprocess("write", name, directory)
            runs = {file_format: [] for file_format in ("caffemodel", "HDF5", "torch.load")}
            for _ in range(options.rounds):
                for file_format, results in runs.items():
                    results.append(run_in_subprocess("load", file_format, directory))
                    assert abs(results[-1]["sum"] - saved["sum"]) < 1e-3, f"{file_format} loaded different weights"
        seconds = {file_format: median(run["seconds"] for run in results) for file_format, results in runs.items()}
        for file_format, results in runs.items():
            peak, ratio = max(run["peak"] for run in results), seconds[file_format] / seconds["torch.load"]
            columns = f"{seconds[file_format]:.2f} | {ratio:.1f}× | {peak / 1e6:.0f} | {peak / saved['bytes']:.2f}×"
            print(f"| {name}, {saved['bytes'] / 1e6:.0f} MB | {file_format} | {columns} |")


if __name__ == "__main__":
    main()
