"""`caffelab time`."""

import argparse
from typing import Any

from ..analysis.timing import profile
from ..interop.loading import is_onnx_model
from ..net.net import Net
from .device import add_gpu_flag, select_device
from .loading import (
    MODEL_HELP,
    add_loading_flags,
    get_net_arguments,
    is_zoo_model,
    load_any_model,
    require_no_checkpoint_settings,
)
from .options import Commands, add_file_arguments, get_file_arguments, redirect_log


def add_commands(commands: Commands) -> None:
    timing = commands.add_parser("time", help="time each layer, forward and backward")
    add_file_arguments(timing, MODEL_HELP)
    timing.add_argument("--iterations", type=int, default=10, metavar="N", help="default: %(default)s")
    add_gpu_flag(timing)
    add_loading_flags(timing)
    timing.set_defaults(run=time_net)


def _load_whole_model(model: str, settings: dict[str, Any]) -> Net:
    """Return the net with all its layers, data layers included."""
    if is_zoo_model(model) or is_onnx_model(model):
        return load_any_model(model, settings, allows_partial=False)
    require_no_checkpoint_settings(model, settings)
    return Net(model, **settings)


def time_net(options: argparse.Namespace) -> None:
    select_device(options)
    with redirect_log():  # Only here, since layers that log would do so at each iteration.
        net = _load_whole_model(get_file_arguments(options)[0], get_net_arguments(options))
        print("Performing Forward")
        net.forward()
    print(f"*** Benchmark begins ***\nTesting for {options.iterations} iterations.", flush=True)
    print(profile(net, options.iterations), "*** Benchmark ends ***", sep="\n")
