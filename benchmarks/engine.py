"""The engine against its peers, as one table: python -m benchmarks.engine [PART ...]"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median

from . import architectures, memory, training, zoo

LARGE_BATCH_MODELS = ["resnet50", "efficientnet_b0", "vit_tiny_patch16_224"]
MODELS = [
    *LARGE_BATCH_MODELS,
    *("densenet121", "resnext50_32x4d", "mobilenet_v2", "mobilenet_v3_large", "regnet_y_400mf", "shufflenet_v2_x1_0"),
    *("inception_v3", "convnext_tiny", "vit_b_32", "swin_t", "lraspp_mobilenet_v3_large", "r3d_18"),
]
MEMORY_TARGETS = dict.fromkeys(LARGE_BATCH_MODELS, 2) | {"densenet121": 5}
# For each pass, the target for one model and that for the geometric mean.
PASS_TARGETS = {
    "forward, against ONNX Runtime": (0.9, 1.25),
    "forward and a read of one inner blob, against ONNX Runtime": (0.9, 1),
    "forward and backward, against PyTorch": (1.2, 2),
}
STARTUP_CODE = "import sys, time, caffelab; caffelab.load_model(sys.argv[1]).forward(); print(time.time())"


def print_row(workload, cost, peer_cost, target, unit="ms"):
    """`target` is the minimum ratio or, if `peer_cost` is None, the maximum cost."""
    if peer_cost is None:
        cells = ["", "", f"{target:g} {unit}{', missed' * (cost > target)}"]
    else:
        ratio = peer_cost / cost
        cells = [f"{peer_cost:.4g} {unit}", f"{ratio:.2f}×", f"{target:g}×{', missed' * (ratio < target)}"]
    print(f"| {workload} | {cost:.4g} {unit} | {' | '.join(cells)} |", flush=True)


def call_in_process(function, *arguments):
    """Return the result of a call in a new process, which takes its memory and its threads with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_passes(names, batch_size, directory, rounds):
    results = []
    for name in names:
        results.append(architectures.time_passes(name, batch_size, directory, rounds))
        for (workload, (target, _)), times in zip(PASS_TARGETS.items(), results[-1]):
            print_row(f"{name}, batch {batch_size}: {workload}", *times, target)
    for (workload, (_, target)), times in zip(PASS_TARGETS.items(), zip(*results)):
        means = map(geometric_mean, zip(*times))
        print_row(f"**Geometric mean of {len(names)}, batch {batch_size}: {workload}**", *means, target)


def benchmark_passes(options):
    call_in_process(print_passes, options.models or MODELS, 1, options.directory, options.rounds)


def benchmark_batches(options):
    names, rounds = options.models or LARGE_BATCH_MODELS, min(options.rounds, 2)
    call_in_process(print_passes, names, options.batch_size, options.directory, rounds)


def benchmark_memory(options):
    for name in options.models or MEMORY_TARGETS:
        with tempfile.TemporaryDirectory() as directory:
            paths = call_in_process(memory.save_net, name, options.batch_size, Path(directory, "net.prototxt"))
            peak = call_in_process(memory.measure_caffelab, name, options.batch_size, *paths)
        peer_peak = call_in_process(memory.measure_pytorch, name, options.batch_size)
        workload = f"{name}, batch {options.batch_size}: peak memory, against PyTorch retaining all"
        print_row(workload, peak / 1e6, peer_peak / 1e6, MEMORY_TARGETS.get(name, 2), "MB")


def print_training(options):
    for row in training.time_training_steps(rounds=options.rounds, batch=4 * options.batch_size):
        print_row(*row, 1.5)


def benchmark_training(options):
    call_in_process(print_training, options)


def benchmark_mtcnn(options):
    for name, *times in zoo.time_models(name_filter="mtcnn", rounds=options.rounds):
        print_row(f"{name}: forward, against OpenCV", *times, 1)


def time_startup(source, cache_directory):
    """Return the seconds until a new process has the model's result. Its exit is not included."""
    command, start = [sys.executable, "-c", STARTUP_CODE, source], time.time()
    return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory})) - start


def benchmark_startup(options):
    names = options.models or LARGE_BATCH_MODELS[1:]
    sources = [(f"{x}.onnx", call_in_process(architectures.export_onnx, x, 1, options.directory), 15) for x in names]
    for name, source, cold_target in [*sources, ("The zoo's densenet121", "densenet121", 10)]:
        with tempfile.TemporaryDirectory() as cache:
            for condition, target, count in (("nothing compiled", cold_target, 1), ("afterwards", 2, options.rounds)):
                workload = f"{name}: from starting Python to the first result, {condition}"
                print_row(workload, median(time_startup(source, cache) for _ in range(count)), None, target, "s")


def print_interfaces(options):
    from .interfaces import time_interfaces

    for name in options.models or MEMORY_TARGETS:
        for workload, *row in time_interfaces(name, min(options.rounds, 2)):
            print_row(f"{name}: {workload}", *row)


def benchmark_interfaces(options):
    call_in_process(print_interfaces, options)


PARTS = {
    "passes": benchmark_passes,
    "batches": benchmark_batches,
    "memory": benchmark_memory,
    "training": benchmark_training,
    "mtcnn": benchmark_mtcnn,
    "start": benchmark_startup,
    "interfaces": benchmark_interfaces,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--models", nargs="+", help="names in torchvision or timm, in place of each part's own")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--batch-size", type=int, default=16, help="of `batches` and `memory`; training takes 4 times it"
    )
    parser.add_argument("--directory", type=Path, help="where to keep the ONNX files, so that later runs reuse them")
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    print("| Work | caffelab | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        options.directory = options.directory or Path(directory)
        options.directory.mkdir(parents=True, exist_ok=True)
        for name in options.parts or PARTS:
            PARTS[name](options)


if __name__ == "__main__":
    main()
