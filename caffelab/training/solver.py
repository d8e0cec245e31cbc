"""Solver: the schedule of iterations, tests and snapshots."""

import threading
import time
import warnings
from collections.abc import Callable
from math import inf
from numbers import Integral, Real
from typing import Any, ClassVar, NoReturn

import numpy as np

from ..arrays import Shape
from ..backends.device import CPU, mode
from ..debugger.observers import WeakObservers
from ..debugger.stepper import Stepper
from ..errors import CaffeLabError, CaffeLabWarning, prefix_errors
from ..formats.files import FilePath
from ..formats.schema import Message
from ..formats.solverstate import SolverState, read_solver_state
from ..interrupts import defer_interrupts
from ..layer_types.data.stream import RandomPurpose, create_generator
from ..layer_types.randomness import get_generator, use_generator
from ..net.glog import logger
from ..net.net import Net
from . import policies, settings, snapshots
from .curves import Curves
from .divergence import DivergenceError
from .hyperparameters import HyperparameterTracker
from .optimizer import LearnableParameter, StepNorms
from .outputs import ProgressLogger, log_outputs, read_outputs, select_scalars
from .recovery import CheckpointTracker
from .runners import Runner
from .trainer import Trainer


class Solver:
    """Trains the net that `source`, a solver file's path or a SolverParameter, names. Keywords replace its fields.

    `inputs` is the option of `Net` that replaces data layers by Input layers.
    An iteration is atomic, so training can continue after an error or an interrupt.
    """

    solver_type: ClassVar[str] = ""  # the update rule, if the class determines it and not the file

    def __init__(self, source: FilePath | Message, /, *, inputs: dict[str, Shape] | None = None, **fields: Any) -> None:
        self._settings = settings.read_settings(source, fields)
        param = self.param
        if self.solver_type and param.HasField("type") and param.type != self.solver_type:
            message = f"{type(self).__name__} ignores `type: {param.type!r}`, as in Caffe. get_solver uses it."
            warnings.warn(message, CaffeLabWarning, stacklevel=2)
        param.type = self.solver_type or param.type
        settings.check_settings(self._settings)
        logger.info("Initializing solver from parameters: \n%s", param)
        is_ignored = (param.solver_mode == param.GPU) == (mode.device is CPU)
        note = f" `solver_mode: {param.SolverMode.Name(param.solver_mode)}` does not choose the device."
        logger.info("Use %s.%s", mode.device.describe(), note * is_ignored)
        with use_generator(np.random.default_rng(param.random_seed) if param.random_seed >= 0 else get_generator()):
            self._seed = int(get_generator().integers(2**63))
            train_runner, *self._test_runners = self._create_runners(inputs)
        self.net, self.test_nets = train_runner.net, [runner.net for runner in self._test_runners]
        for net in self.test_nets:
            net.share_with(self.net)
        snapshots.load_initial_weights(self._settings, train_runner, self._test_runners)
        self._trainer = Trainer(train_runner, param)
        self._hyperparameters = HyperparameterTracker(param)
        self.recovery = CheckpointTracker(self._trainer, param)
        self.curves = Curves()
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self._observers = WeakObservers()
        self.is_stopped = False  # whether `stop` ended the last run
        self._run_lock = threading.RLock()  # Jupyter can run a view's clicks and a cell at the same time.
        self._reset_to_iteration(0)
        logger.info("Solver scaffolding done.")

    @property
    def param(self) -> Message:
        """The SolverParameter. A change applies from the next step, except to the nets; the type is fixed."""
        return self._settings.message

    @property
    def iter(self) -> int:
        """The number of weight updates so far."""
        return self._trainer.iteration

    @property
    def loss(self) -> float:
        """The mean over the last `average_loss` iterations; NaN before the first."""
        return sum(self._losses) / len(self._losses) if self._losses else float("nan")

    @property
    def learning_rate(self) -> float:
        """The rate of the next iteration. Assigning to it scales `base_lr`, so the policy continues from there."""
        return policies.compute_learning_rate(self.param, self.iter, self._trainer.get_next_step())

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not isinstance(rate, Real) or not 0 <= rate < 1e30:
            raise CaffeLabError(f"The learning rate must be a number of at least 0, such as 0.01, not {rate!r}.")
        self.param.base_lr = policies.compute_base_lr(self.param, self.iter, self._trainer.get_next_step(), rate)

    def step(self, count: int = 1, seconds: float = inf) -> None:
        """Run `count` iterations, with the tests and snapshots that are due. No iteration starts after `seconds`."""
        if not isinstance(count, Integral) or not isinstance(seconds, Real):
            raise CaffeLabError(f"count must be an integer and seconds a number, got {count!r} and {seconds!r}.")
        with self._run_lock:
            self._roll_back_if_due()
            param, end, deadline = self.param, self.iter + count, time.perf_counter() + seconds
            self.is_stopped = False
            self._check_settings()
            if param.snapshot and end // param.snapshot > self.iter // param.snapshot:
                snapshots.prepare_directory(self._settings)
            try:
                while self.iter < end and not self.is_stopped and time.perf_counter() < deadline:
                    if self._trainer.stepper is None:
                        self._begin_iteration()
                    self._run_iteration()
                    if param.snapshot and self.iter % param.snapshot == 0:
                        self.snapshot()
                    self._observers.call_observers(False)
            except DivergenceError as error:
                self.recovery.record_divergence(error)
                raise
            finally:
                self._observers.call_observers(True)

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Restore `resume_file`, if any, run to `max_iter`, and take the final snapshot and test if configured."""
        param = self.param
        logger.info("Solving %s", self.net.name)
        logger.info("Learning Rate Policy: %s", param.lr_policy)
        if resume_file is not None:
            self.restore(resume_file)
        if param.snapshot_after_train:
            snapshots.prepare_directory(self._settings)
        self._roll_back_if_due()
        self.step(param.max_iter - self.iter)
        self.finish_run()

    def finish_run(self) -> None:
        """Take the final snapshot and test, as `solve` does after its last iteration."""
        param = self.param
        self._calibrate_statistics()
        if param.snapshot_after_train and self._saved_iteration != self.iter:
            self.snapshot()
        if self.is_stopped:
            logger.info("Optimization stopped early.")
            return
        if param.display and self.iter % param.display == 0:
            with self._trainer.open_transaction(commit=False), use_generator(self._create_generator()):
                self._trainer.runner.run_forward()
                losses = [*self._losses, self._trainer.runner.compute_loss()][-param.average_loss :]
            logger.info("Iteration %d, loss = %g", self.iter, sum(losses) / len(losses))
        if self._ends_with_test():
            self._run_tests()
        logger.info("Optimization Done.")
        self._observers.call_observers(True)

    def stop(self) -> None:
        """End `step` or `solve` after this iteration. It is for callbacks and signal handlers."""
        self.is_stopped = True

    def walk(self) -> Stepper:
        """Begin the next iteration, and return the net's stepper with that iteration's batch loaded.

        `step()` then runs the rest of the two passes, and updates the weights with their gradients.
        """
        self._roll_back_if_due()
        if (stepper := self._trainer.stepper) is None:
            self._check_settings()
            self._begin_iteration()
            stepper = self._trainer.start_stepping()
            self._observers.call_observers(True)
        return stepper

    @property
    def active_stepper(self) -> Stepper | None:
        """The stepper that `walk` returned, until its iteration is complete."""
        return self._trainer.stepper

    @property
    def step_norms(self) -> list[tuple[LearnableParameter, StepNorms]]:
        """The L2 norms in the latest update of each learned parameter."""
        return self._trainer.step_norms

    @defer_interrupts()
    def test(self, index: int = 0) -> dict[str, float]:
        """Run the test net at `index` for its `test_iter` batches. Return the means of its scalar outputs by name."""
        if index not in range(len(self._test_runners)):
            raise CaffeLabError(f"The solver has {len(self._test_runners)} test nets, so none has the index {index!r}.")
        logger.info("Iteration %d, Testing net (#%d)", self.iter, index)
        self._calibrate_statistics()
        runner = self._test_runners[index]
        runner.sync_with(self._trainer.runner)
        self.test_nets[index] = runner.net
        with use_generator(self._create_generator(1 + index)):
            averager = runner.evaluate_batches(self.param.test_iter[index])
        if self.param.test_compute_loss:
            logger.info("Test loss: %g", averager.loss)
        log_outputs("Test", runner.net.graph, averager.outputs)
        scalars = select_scalars(averager.outputs)
        self.curves.add_points(self.iter, f"test{index or ''}", runner.select_curve_values(scalars, averager.loss))
        return scalars

    def apply_update(self) -> None:
        """Update the weights with the gradients that the net holds now, and count an iteration."""
        self._check_settings()
        with self._trainer.open_transaction():
            self._update_parameters()
        self._observers.call_observers(True)

    def add_callback(self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]) -> None:
        """Have each iteration call `on_start()` before forward, and `on_gradients_ready()` before the update."""
        if not callable(on_start) or not callable(on_gradients_ready):
            raise CaffeLabError("add_callback takes two functions: on_start and on_gradients_ready.")
        self._callbacks.append((on_start, on_gradients_ready))

    def add_observer(self, method: Callable[[bool], None]) -> None:
        """While its object lives, call `method(is_idle)`: with False after each iteration, and True after each run."""
        self._observers.add_observer(method)

    def share_weights(self, net: Net) -> None:
        """Make the training net use the parameters of the layers of `net` that have the same names."""
        self.net.share_with(net)

    def snapshot(self) -> str:
        """Save the weights and the solver's state. Return the state's path, which `restore` takes."""
        with self.net.runtime.lock:
            self._calibrate_statistics()
            self._trainer.optimizer.refresh_parameters()
            history = snapshots.get_history_blobs(self._trainer.optimizer)
            changes = self._hyperparameters.encode_changes()
            state = SolverState(self.iter, "", self._trainer.current_step, history, self._seed, changes)
            path = snapshots.save_snapshot(self._settings, self.net, state)
        self._saved_iteration = self.iter
        return path

    @defer_interrupts()
    def restore(self, path: FilePath) -> None:
        """Resume from the solver state at `path`. File-based data layers seek to where that run would be."""
        logger.info("Restoring previous solver status from %s", path)
        state = read_solver_state(path)
        self._trainer.optimizer.refresh_parameters()
        history = snapshots.convert_history(path, state, self._trainer.optimizer)
        with prefix_errors(str(path)):
            if state.current_step < 0:
                raise CaffeLabError(f"`current_step` must be at least 0, got {state.current_step}.")
            param = self._hyperparameters.merge_changes(state.setting_changes)
        if state.learned_net:
            self.net.copy_from(snapshots.find_weights_file(path, state))
        self._trainer.optimizer.history, self._trainer.current_step = history, state.current_step
        self.param.CopyFrom(param)
        self._hyperparameters.mark_used()
        if state.seed is not None and self.param.random_seed < 0:
            self._seed = state.seed
        self._reset_to_iteration(state.iter)
        self.recovery.reset()
        self._observers.call_observers(True)

    @defer_interrupts()
    def roll_back(self) -> None:
        """Return to the latest checkpoint at which the loss was low, with a learning rate below the one that failed."""
        with self._run_lock:
            self._reset_to_iteration(self.recovery.restore_checkpoint())
            logger.info("Rolled back to iteration %d, lr = %g", self.iter, self.learning_rate)
            self._observers.call_observers(True)

    def __reduce__(self) -> NoReturn:
        raise CaffeLabError("A solver cannot be copied or pickled. Use snapshot(), and restore() in another.")

    def __repr__(self) -> str:
        last_values = "".join(
            f", {name} {curve.last:.4g}" for name, curve in self.curves.items() if name != "learning rate"
        )
        return f"<{self.param.type} solver of {self.net.name!r} at iteration {self.iter}{last_values}>"

    def _roll_back_if_due(self) -> None:
        if self.recovery.is_rollback_due():
            self.roll_back()

    def _check_settings(self) -> None:
        settings.check_settings(self._settings)
        if self.param.type != self._trainer.optimizer.solver_type:
            raise CaffeLabError(
                f"A solver keeps its type, {self._trainer.optimizer.solver_type}. For another, make a new solver."
            )

    def _create_runners(self, inputs: dict[str, Shape] | None) -> list[Runner]:
        return [Runner.from_config(config, inputs) for config in settings.list_net_configs(self._settings)]

    def _calibrate_statistics(self) -> None:
        """Called before the weights are tested, saved or final. Caffe's solvers keep the moving averages."""

    def _ends_with_test(self) -> bool:
        return bool(self.param.test_interval) and self.iter % self.param.test_interval == 0

    def _reset_to_iteration(self, iteration: int) -> None:
        param, self._trainer.iteration = self.param, iteration
        self._trainer.stepper = None
        self._saved_iteration = self._tested_iteration = -1
        self._losses: list[float] = []
        self._progress_logger = ProgressLogger(iteration)
        self.curves.truncate(iteration)
        self._trainer.runner.seek_batch(iteration * param.iter_size, (self._seed, 0))
        for index, runner in enumerate(self._test_runners):
            test_count = max(-(-iteration // param.test_interval) - (not param.test_initialization), 0)
            runner.seek_batch(test_count * param.test_iter[index], (self._seed, 1 + index))

    def _create_generator(self, stream_index: int = 0) -> np.random.Generator:
        """Each iteration has its own random numbers, so a resumed run gets the same Dropout masks."""
        return create_generator((self._seed,), RandomPurpose.LAYERS, stream_index, self.iter)

    def _begin_iteration(self) -> None:
        interval = self.param.test_interval
        if interval and self.iter % interval == 0 and (self.iter or self.param.test_initialization):
            self._run_tests()
        for on_start, _ in self._callbacks:
            on_start()

    @defer_interrupts()
    def _run_tests(self) -> None:
        if self._tested_iteration != self.iter:
            for index in range(len(self._test_runners)):
                self.test(index)
            self._tested_iteration = self.iter

    @defer_interrupts()
    def _run_iteration(self) -> None:
        param, iteration, runtime = self.param, self.iter, self.net.runtime
        with self._trainer.open_transaction(), use_generator(self._create_generator()):
            params = runtime.view.params
            loss = self._trainer.compute_gradients()
            self.recovery.record_loss(loss, params)
            losses = [*self._losses, loss][-param.average_loss :]
            outputs = read_outputs(runtime)
            if param.display and iteration % param.display == 0:
                self._progress_logger.log_iteration(runtime, param, iteration, sum(losses) / len(losses))
            for _, on_gradients_ready in self._callbacks:
                on_gradients_ready()
            self._update_parameters()
        self._losses = losses
        curve_values = self._trainer.runner.select_curve_values(select_scalars(outputs), loss)
        self.curves.add_points(iteration, "train", curve_values)

    def _update_parameters(self) -> None:
        iteration = self.iter
        rate = self._trainer.update_parameters()
        self._hyperparameters.mark_used()
        self.curves.add_points(iteration, "learning", {"rate": rate})
