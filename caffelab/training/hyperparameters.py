"""Hyperparameters that are changed during a run, such as by `solver.learning_rate`, and their record in a snapshot."""

import json
from copy import deepcopy
from typing import Any

from ..errors import CaffeLabError
from ..formats.schema import Message
from .settings import set_field

# The SolverParameter fields that determine an update.
_FIELD_NAMES = (
    *("base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue", "max_iter"),
    *("rampup_interval", "rampup_lr", "warmup_iter", "warmup_start_lr", "larc", "larc_eta", "larc_policy"),
    *("momentum", "momentum2", "rms_decay", "delta"),
    *("weight_decay", "regularization_type", "clip_gradients", "iter_size"),
)


class HyperparameterTracker:
    """Tracks how `param` differs from the values that the solver was constructed with."""

    def __init__(self, param: Message) -> None:
        self._param = param
        self._initial_values = self._used_values = _get_values(param)

    def mark_used(self) -> None:
        """Record the current values as those of the latest update."""
        self._used_values = _get_values(self._param)

    def encode_changes(self) -> bytes:
        """Return a JSON object of [initial value, current value] for each field that has changed."""
        initial, current = self._initial_values, _get_values(self._param)
        changes = {name: [initial[name], value] for name, value in current.items() if value != initial[name]}
        return json.dumps(changes).encode()

    def merge_changes(self, encoded_changes: bytes) -> Message:
        """Return a copy of `param` with the values that were in effect when `encoded_changes` was saved.

        A newer choice takes precedence: a field that this solver was constructed with another value for than the
        saved run was, or one that has been assigned since the latest update.
        """
        merged = deepcopy(self._param)
        if not encoded_changes:
            return merged
        changes = _decode_changes(encoded_changes)
        for name, current in _get_values(self._param).items():
            initial = self._initial_values[name]
            saved_initial, saved = changes.get(name, (initial, initial))
            restored = saved if saved_initial == initial else initial
            if current == self._used_values[name] and current != restored:
                set_field(merged, name, restored)
        return merged


def _get_values(param: Message) -> dict[str, Any]:
    return {name: getattr(param, name) for name in _FIELD_NAMES} | {"stepvalue": list(param.stepvalue)}


def _decode_changes(encoded_changes: bytes) -> dict[str, tuple[Any, Any]]:
    try:
        return {name: (initial, saved) for name, (initial, saved) in json.loads(encoded_changes).items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise CaffeLabError("its record of changed settings is corrupt. Restore another snapshot.") from None
