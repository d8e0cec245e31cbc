"""Keeping one in-memory checkpoint from before a run began to diverge."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass
from math import inf, sqrt

from ..arrays import Array
from ..errors import CaffeLabError
from ..formats.schema import Message
from . import policies
from .divergence import DivergenceError
from .optimizer import History, LearnableParameter
from .trainer import Trainer

_WINDOW_LENGTH = 10  # iterations: the span of the mean loss, and the minimum interval between regular checkpoints
_RATE_DIVISOR = 10


@dataclass
class Checkpoint:
    """The state before `iteration`. Its arrays are immutable, so it copies none."""

    iteration: int
    current_step: int
    params: tuple[Array, ...]
    history: History
    learnables: list[LearnableParameter]
    base_lr: float  # of the update before it
    loss: float  # the mean over the window that ends with `iteration`


class CheckpointTracker:
    """Renews the checkpoint while the mean loss is near its minimum, and just before a raised `base_lr` applies."""

    def __init__(self, trainer: Trainer, param: Message) -> None:
        self._trainer, self._param = trainer, param
        self.reset()

    def reset(self) -> None:
        """Discard the checkpoint and the losses."""
        self._checkpoint: Checkpoint | None = None
        self._losses: deque[float] = deque(maxlen=_WINDOW_LENGTH)
        self._initial_loss = self._minimum_loss = inf
        self._last_base_lr = self._maximum_base_lr = self._param.base_lr  # The maximum is since the checkpoint.
        self._raised_iteration = -_WINDOW_LENGTH  # the latest one at which `base_lr` rose
        self._diverged_params: tuple[Array, ...] | None = None
        self._diverged_clipping = 0.0

    @property
    def checkpoint(self) -> Checkpoint | None:
        """None before the first iteration, and after an edit that added, removed or resized a parameter."""
        checkpoint, learnables = self._checkpoint, self._trainer.optimizer.learnables
        if checkpoint and checkpoint.learnables is not learnables:
            if [(item.key, item.slot) for item in checkpoint.learnables] != [
                (item.key, item.slot) for item in learnables
            ]:
                return None
            checkpoint.learnables = learnables
        return checkpoint

    @property
    def has_diverged(self) -> bool:
        """Whether the latest iteration was not finite."""
        return self._diverged_params is not None

    @property
    def mean_loss(self) -> float:
        return sum(self._losses) / max(len(self._losses), 1)

    @property
    def has_loss_risen(self) -> bool:
        """Whether the mean loss exceeds the checkpoint's by far more than batches differ."""
        checkpoint = self.checkpoint
        margin = max(abs(self._initial_loss), abs(checkpoint.loss)) / 2 if checkpoint else inf
        return checkpoint is not None and self.mean_loss > checkpoint.loss + margin

    def record_loss(self, loss: float, params: tuple[Array, ...]) -> None:
        """Take the finite `loss` that `params` gave, before the iteration's update."""
        trainer, base_lr = self._trainer, self._param.base_lr
        iteration, is_raised = trainer.iteration, base_lr > self._last_base_lr
        if (checkpoint := self.checkpoint) is None:
            self._losses.clear()
            self._initial_loss = self._minimum_loss = loss
        self._losses.append(loss)
        is_due = checkpoint is None or is_raised or iteration >= checkpoint.iteration + _WINDOW_LENGTH
        # A raised rate is in the momentum before it shows in the loss.
        if checkpoint is None or (is_due and iteration >= self._raised_iteration + _WINDOW_LENGTH):
            mean_loss = self.mean_loss
            # The geometric mean keeps the margin above the batches' noise as the loss approaches 0.
            if mean_loss <= self._minimum_loss + sqrt(abs(self._minimum_loss * self._initial_loss)) / 10:
                optimizer, self._maximum_base_lr = trainer.optimizer, self._last_base_lr
                state = (iteration, trainer.current_step, params, optimizer.history, optimizer.learnables)
                self._checkpoint = Checkpoint(*state, self._last_base_lr, mean_loss)
                self._minimum_loss = min(self._minimum_loss, mean_loss)
        if is_raised:
            self._raised_iteration = iteration
        self._last_base_lr, self._maximum_base_lr = base_lr, max(self._maximum_base_lr, base_lr)
        self._diverged_params = None

    def record_divergence(self, error: DivergenceError) -> None:
        """Remember the parameters and settings that gave `error`, and add a note to it on how to continue."""
        checkpoint = self.checkpoint
        if checkpoint is None or error.is_caused_by_data:
            error.add_note("That iteration did not change the weights.")
            return
        self._diverged_params = self._trainer.optimizer.runtime.view.params
        self._diverged_clipping = self._param.clip_gradients
        error.add_note(
            f"{self.describe_checkpoint(checkpoint)} solver.roll_back() returns there, and sets the learning rate to "
            f"{self.compute_restored_rate(checkpoint):.4g}. If you lower it yourself, the next step returns there."
        )

    def describe_checkpoint(self, checkpoint: Checkpoint) -> str:
        """Return a sentence that relates the current weights to those of `checkpoint`."""
        if checkpoint.iteration == self._trainer.iteration:
            return f"The weights are still those of iteration {checkpoint.iteration:,}."
        return (
            f"The updates since iteration {checkpoint.iteration:,}, where the mean loss was {checkpoint.loss:.3g}, "
            "may have damaged the weights."
        )

    def compute_restored_rate(self, checkpoint: Checkpoint) -> float:
        """Return the learning rate of the first iteration after a rollback to `checkpoint`."""
        param, iteration = deepcopy(self._param), checkpoint.iteration
        param.base_lr = self._choose_base_lr(checkpoint)
        return policies.compute_learning_rate(
            param, iteration, policies.advance_step(param, iteration, checkpoint.current_step)
        )

    def is_rollback_due(self) -> bool:
        """Return whether the user answered a divergence with smaller updates, and has not replaced any parameter."""
        if self._diverged_params is None:
            return False
        params = self._trainer.optimizer.runtime.read(run_pending=False).params
        self._trainer.optimizer.refresh_parameters()
        is_unchanged = all(old is new for old, new in zip(self._diverged_params, params))
        return is_unchanged and self.checkpoint is not None and self._has_reduced_updates()

    def _has_reduced_updates(self) -> bool:
        """Return whether the user has lowered `base_lr` or `clip_gradients` since the latest iteration."""
        clipping = self._param.clip_gradients
        is_clipped = self.has_diverged and clipping >= 0 and not 0 <= self._diverged_clipping <= clipping
        return is_clipped or self._param.base_lr < self._last_base_lr

    def _choose_base_lr(self, checkpoint: Checkpoint) -> float:
        """Return the user's new choice, or else a `base_lr` below the highest one used since `checkpoint`."""
        base_lr = self._param.base_lr
        if self._has_reduced_updates():
            return base_lr
        base_lr = min(base_lr, checkpoint.base_lr)
        return base_lr if base_lr < self._maximum_base_lr else base_lr / _RATE_DIVISOR

    def restore_checkpoint(self) -> int:
        """Reinstate the checkpoint's parameters, history and `current_step`; set `base_lr`. Return its iteration."""
        trainer = self._trainer
        trainer.optimizer.refresh_parameters()
        if (checkpoint := self.checkpoint) is None:
            raise CaffeLabError(
                "There is no checkpoint: no iteration has run since the solver was created or restored, or since an "
                "edit changed the parameters' shapes. To load a snapshot, use solver.restore(path)."
            )
        with trainer.optimizer.runtime.write() as writer:
            writer.set_params(dict(enumerate(checkpoint.params)))
        trainer.optimizer.history, trainer.current_step, trainer.step_norms = (
            checkpoint.history,
            checkpoint.current_step,
            [],
        )
        self._param.base_lr = self._choose_base_lr(checkpoint)
        checkpoint.base_lr = self._last_base_lr = self._maximum_base_lr = self._param.base_lr
        self._losses.extend([checkpoint.loss] * _WINDOW_LENGTH)
        self._raised_iteration, self._diverged_params = checkpoint.iteration, None
        return checkpoint.iteration
