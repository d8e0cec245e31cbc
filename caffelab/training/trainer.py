"""One training iteration: computing the gradients and updating the parameters, as a transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite, isnan

import numpy as np

from ..debugger.stepper import Stepper
from ..formats.schema import Message
from ..interrupts import defer_interrupts
from ..net.glog import logger
from . import policies
from .divergence import create_divergence_error
from .optimizer import LearnableParameter, Optimizer, StepNorms
from .runners import Runner


class Trainer:
    """Owns the state that an iteration changes. `param` is the solver's SolverParameter, which may change."""

    def __init__(self, runner: Runner, param: Message) -> None:
        self.runner, self._param = runner, param
        self.optimizer = Optimizer(runner.net.runtime, param.type)
        self.iteration = 0  # the number of updates so far
        self.current_step = 0  # Caffe's counter for `step` and `multistep`, as of the latest update
        self.stepper: Stepper | None = None  # while the user steps through the next iteration's first batch
        self.step_norms: list[tuple[LearnableParameter, StepNorms]] = []  # of the latest update

    def get_next_step(self) -> int:
        """Return the `current_step` that the next update uses."""
        return policies.advance_step(self._param, self.iteration, self.current_step)

    def start_stepping(self) -> Stepper:
        """Load the next batch, and return the net's shared stepper, positioned after the input layers."""
        net = self.runner.net
        with self.open_transaction():
            net.clear_param_diffs()
            self.runner.load_batch()
        self.stepper = Stepper.get_shared(net)
        self.stepper.go_to(next((node.index for node in net.graph.nodes if node.bottoms), 1))
        return self.stepper

    def compute_gradients(self) -> float:
        """Accumulate the gradients of `iter_size` batches, and return their mean loss."""
        runner, runtime = self.runner, self.runner.net.runtime
        batch_count, total_loss = self._param.iter_size, 0.0
        self.optimizer.refresh_parameters()
        if stepper := self.stepper:
            stepper.sync_with_net()
            (stepper.rerun if stepper.is_outdated else stepper.go_to)(2 * stepper.layer_count)
        else:
            runtime.clear_param_diffs()
        for batch_index in range(batch_count):
            was_stepped = stepper and not batch_index
            if not was_stepped:
                runner.run_forward()
            total_loss += (loss := runner.compute_loss())
            if not isfinite(loss):
                symptom = f"the loss is {'NaN' if isnan(loss) else 'infinite'}"
                raise create_divergence_error(runtime, self.iteration, symptom)
            if not was_stepped:
                runner.run_backward(self.optimizer.slots)
        return total_loss / batch_count

    def update_parameters(self) -> float:
        """Apply one update with the net's current gradients, and count the iteration. Return the learning rate."""
        param, iteration, runtime = self._param, self.iteration, self.runner.net.runtime
        current_step = self.get_next_step()
        rate = policies.compute_learning_rate(param, iteration, current_step)
        if param.lr_policy == "multistep" and current_step != self.current_step:
            logger.info("MultiStep Status: Iteration %d, step = %d", iteration, current_step)
        if param.display and iteration % param.display == 0:
            logger.info("Iteration %d, lr = %g", iteration, rate)
        runtime.read(run_pending=False)
        self.optimizer.refresh_parameters()
        step = self.optimizer.compute_step(param, rate, iteration)
        for learnable, norms in step.norms:
            if not isfinite(norms.weights) and not np.isfinite(step.params[learnable.slot]).all():
                raise create_divergence_error(runtime, iteration, "the update is not finite", learnable.node)
        self.optimizer.apply_step(step)
        self.iteration, self.current_step, self.stepper, self.step_norms = iteration + 1, current_step, None, step.norms
        return rate

    @contextmanager
    def open_transaction(self, commit: bool = True) -> Iterator[None]:
        """If the block raises, or `commit` is false, roll back everything but the blobs, which stay for inspection."""
        runtime = self.runner.net.runtime
        with defer_interrupts(), runtime.lock, self.runner.rewind_on_error(always=not commit):
            params, is_committed = runtime.read(run_pending=False).params, False
            saved_fields = self.optimizer.history, self.iteration, self.current_step
            try:
                yield
                is_committed = commit
            finally:
                if not is_committed:
                    with runtime.write() as writer:
                        pairs = enumerate(zip(params, writer.params))
                        writer.set_params(
                            {slot: old for slot, (old, new) in pairs if old is not new and old.shape == new.shape}
                        )
                    self.optimizer.history, self.iteration, self.current_step = saved_fields
