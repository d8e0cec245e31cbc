"""`caffelab device_query`, and the flag that chooses a GPU."""

import argparse
import platform
from typing import Any

import psutil
from llvmlite.binding import get_host_cpu_name

from ..backends.cpu.simd import LANES
from ..backends.cpu.thread_pool import THREAD_COUNT
from ..backends.device import CPU, mode, set_device, set_mode_gpu
from ..backends.gpu.opening import count_devices
from ..errors import CaffeLabError
from .options import Commands


def add_commands(commands: Commands) -> None:
    query = commands.add_parser("device_query", help="describe the processor that nets run on")
    add_gpu_flag(query)
    query.set_defaults(run=describe_device)


def add_gpu_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", metavar="ID", help="run on the GPU with this number")


def select_device(options: argparse.Namespace) -> None:
    if options.gpu is None:
        return
    device_ids = list(map(str, range(count_devices()))) if options.gpu == "all" else options.gpu.split(",")
    if len(device_ids) != 1 or not device_ids[0].isdecimal():
        raise CaffeLabError(f"a net runs on one GPU. Give its number, as in -gpu 0, not {options.gpu!r}.")
    set_device(int(device_ids[0]))
    set_mode_gpu()


def describe_device(options: argparse.Namespace) -> None:
    select_device(options)
    properties = _get_cpu_properties() if mode.device is CPU else _get_gpu_properties(mode.device)
    print(*(f"{name + ':':20}{value}" for name, value in properties.items()), sep="\n")


def _get_cpu_properties() -> dict[str, object]:
    memory = psutil.virtual_memory()
    return {
        "Device": "CPU",
        "Name": f"{get_host_cpu_name()} ({platform.machine()})",
        "Threads": THREAD_COUNT,
        "Floats in a vector": LANES,
        **_format_memory(memory.available, memory.total),
    }


def _get_gpu_properties(gpu: Any) -> dict[str, object]:
    with gpu:
        return {
            "Device": f"GPU {gpu.device_id}",
            "Name": gpu.properties["name"].decode(),
            "Compute capability": f"{gpu.properties['major']}.{gpu.properties['minor']}",
            "Multiprocessors": gpu.sm_count,
            **_format_memory(*gpu.xp.cuda.runtime.memGetInfo()),
        }


def _format_memory(available: int, total: int) -> dict[str, object]:
    return {"Total memory": f"{total / 1e9:.1f} GB", "Available memory": f"{available / 1e9:.1f} GB"}
