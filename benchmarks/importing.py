"""Opening ResNet-50 from a PyTorch module and from ONNX, verification included: python -m benchmarks.importing

Each measurement is the first load in a new process, after its imports. Memory is the rise of the resident size,
summed over the process and the child that runs ONNX Runtime. It excludes mapped files, which are in the system's
cache either way. It is sampled in a separate run, so that sampling does not affect the time. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

SHAPE = (1, 3, 224, 224)
MEMORY_TARGET = 2.5  # times the weights
CASES = ("torch.export", "module", "ONNX", "ONNX with external data")


def create_module():
    import torch
    import torchvision

    torch.manual_seed(0)
    return torchvision.models.resnet50().eval(), torch.randn(SHAPE)


def write_files(directory):
    """Write the ONNX files, and return the size of the weights."""
    import torch

    module, example = create_module()
    program = torch.onnx.export(module, (example,), verbose=False)
    for case in CASES[2:]:
        program.save(directory / f"{case}.onnx", external_data=case != "ONNX")
    return sum(tensor.nbytes for tensor in module.state_dict().values())


def prepare_case(case, directory):
    """Import what `case` needs, and return the function to measure."""
    if case == "torch.export":
        import torch

        module, example = create_module()
        return lambda: torch.export.export(module, (example,))
    from caffelab import load_model

    if case == "module":
        import caffelab.interop.pytorch.importer

        module, example = create_module()
        return lambda: load_model(module, example)
    import caffelab.interop.onnx.importer  # noqa: F401

    return lambda: load_model(directory / f"{case}.onnx")


def run_case(case, directory):
    """Wait for a line on stdin after the imports, so that the parent can read the memory before the load."""
    function = prepare_case(case, directory)
    print("ready", flush=True)
    input()
    start, start_times = time.perf_counter(), os.times()
    function()
    print(json.dumps([time.perf_counter() - start, sum(os.times()[:4]) - sum(start_times[:4])]), flush=True)
    os._exit(0)


def read_tree_memory(process):
    total = 0
    with suppress(psutil.Error):
        # A child shows its parent's memory until it executes its own program.
        for member in (process, *(child for child in process.children() if child.cmdline() != process.cmdline())):
            usage = member.memory_info()
            total += usage.rss - usage.shared
    return total


def measure_case(case, directory, samples_memory=False):
    """Return the wall time and the CPU time in seconds, and the rise of memory in bytes."""
    command = [sys.executable, "-m", __spec__.name, "--case", case, "--directory", directory]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        peak = baseline = read_tree_memory(process)
        print(file=process.stdin, flush=True)
        while samples_memory and process.poll() is None:
            peak = max(peak, read_tree_memory(process))
            time.sleep(0.002)
        return *json.loads(process.stdout.readline()), peak - baseline


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    parser.add_argument("--directory", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        run_case(arguments.case, arguments.directory)
    print("| ResNet-50 | Time | CPU time | Target | Peak memory | Target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        weight_size = write_files(Path(directory))
        for case in CASES:
            seconds, cpu_seconds, _ = map(
                median, zip(*(measure_case(case, directory) for _ in range(arguments.repeats)))
            )
            if case == "torch.export":
                module_target = 2 * seconds + 1
                print(f"| {case} | {seconds:.2f} s | {cpu_seconds:.2f} s | | | |", flush=True)
                continue
            target = module_target if case == "module" else 1
            ratio = measure_case(case, directory, samples_memory=True)[2] / weight_size
            print(
                f"| load_model: {case} | {seconds:.2f} s | {cpu_seconds:.2f} s "
                f"| {target:.2f} s{', missed' * (seconds > target)} "
                f"| {ratio:.2f}× the weights | {MEMORY_TARGET}×{', missed' * (ratio > MEMORY_TARGET)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
