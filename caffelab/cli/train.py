"""`caffelab train` and `caffelab test`."""

import argparse
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..backends.device import mode
from ..errors import CaffeLabError
from ..net.glog import GlogHandler, logger
from ..net.net import Net
from ..training.outputs import OutputAverager, compute_loss, format_output_lines, read_outputs
from .device import add_gpu_flag, select_device
from .options import Commands, add_state_flags, get_state_arguments, parse_comma_list, redirect_log

if TYPE_CHECKING:
    from ..training.solver import Solver

_DEFAULT_SIGNAL_EFFECTS = {"SIGINT": "stop", "SIGHUP": "snapshot", "SIGTERM": "stop"}


def add_commands(commands: Commands) -> None:
    train_parser = commands.add_parser(
        "train", help="train or fine-tune a net", description="Train or fine-tune a net."
    )
    train_parser.add_argument("--solver", required=True, metavar="FILE")
    train_parser.add_argument(
        "--weights", type=parse_comma_list, metavar="FILES", help="caffemodels to start from, with commas"
    )
    train_parser.add_argument("--snapshot", metavar="FILE", help="a solver state to resume from")
    for name, effect in _DEFAULT_SIGNAL_EFFECTS.items():
        choices = ("stop", "snapshot", "none")
        train_parser.add_argument(
            f"--{name.lower()}_effect", choices=choices, default=effect, help="default: %(default)s"
        )
    train_parser.set_defaults(run=train_net)
    test_parser = commands.add_parser("test", help="score a net on its data", description="Score a net on its data.")
    test_parser.add_argument("--model", required=True, metavar="FILE")
    test_parser.add_argument("--weights", required=True, metavar="FILE")
    test_parser.add_argument("--iterations", type=int, default=50, metavar="N", help="batches; default: %(default)s")
    test_parser.set_defaults(run=test_net)
    for parser in (train_parser, test_parser):
        add_gpu_flag(parser)
        add_state_flags(parser, phase=None)


def train_net(options: argparse.Namespace) -> None:
    from ..training.progress import ProgressBar
    from ..training.settings import read_settings
    from ..training.solver import Solver

    if options.weights and options.snapshot:
        raise CaffeLabError("give -snapshot to resume a run, or -weights to start one, but not both.")
    select_device(options)
    fields: dict[str, Any] = {"weights": options.weights or []} if options.weights or options.snapshot else {}
    if options.level or options.stage:
        state = read_settings(options.solver, {}).message.train_state
        fields["train_state"] = {"level": options.level or state.level, "stage": [*state.stage, *options.stage]}
    with redirect_log(_TqdmLogHandler()):
        solver = Solver(options.solver, **fields)
        if options.snapshot:
            logger.info("Resuming from %s", options.snapshot)
            solver.restore(options.snapshot)
        logger.info("Starting Optimization")
        with ProgressBar(solver), _SignalHandler(solver, options).install():
            solver.solve()


def test_net(options: argparse.Namespace) -> None:
    from tqdm import trange

    if options.iterations < 1:
        raise CaffeLabError(f"-iterations must be at least 1, not {options.iterations}.")
    select_device(options)
    with redirect_log(_TqdmLogHandler()):
        logger.info("Use %s.", mode.device.describe())
        net, averager = Net(options.model, weights=options.weights, **get_state_arguments(options)), OutputAverager()
        logger.info("Running for %d iterations.", options.iterations)
        for batch in trange(options.iterations, disable=None, leave=False):
            net.forward()
            averager.add(compute_loss(net.runtime), outputs := read_outputs(net.runtime))
            for line in format_output_lines(net.graph, outputs, weighted=False):
                logger.info("Batch %d, %s", batch, line)
        logger.info("Loss: %g", averager.loss)
        for line in format_output_lines(net.graph, averager.outputs):
            logger.info("%s", line)


class _TqdmLogHandler(GlogHandler):
    """Writes log lines above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stderr)


class _SignalHandler:
    """Applies each signal's effect between iterations. A second request to stop exits immediately."""

    def __init__(self, solver: "Solver", options: argparse.Namespace) -> None:
        signal_names = [name for name in _DEFAULT_SIGNAL_EFFECTS if hasattr(signal, name)]  # Windows has no SIGHUP.
        self._effects = {getattr(signal, name): vars(options)[f"{name.lower()}_effect"] for name in signal_names}
        self._solver = solver
        self._requested_effects: set[str] = set()
        solver.add_observer(self._apply_effects)

    @contextmanager
    def install(self) -> Iterator["_SignalHandler"]:
        previous_handlers = {number: signal.signal(number, self._record_signal) for number in self._effects}
        try:
            yield self
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def _record_signal(self, number: int, frame: object) -> None:
        if self._effects[number] == "stop" and "stop" in self._requested_effects:
            sys.exit(128 + number)
        self._requested_effects.add(self._effects[number])

    def _apply_effects(self, is_at_rest: bool) -> None:
        if "snapshot" in self._requested_effects:
            self._requested_effects.remove("snapshot")
            self._solver.snapshot()
        if "stop" in self._requested_effects:
            self._solver.stop()
