"""Updating the running statistics of fused batch normalizations after a forward pass in TRAIN."""

from ..backends.elementwise import ElementwiseCall
from ..compiler.memory_plan import DATA_BUFFER
from ..compiler.steps import StatisticsUpdate
from .plan import Frame


def update_running_statistics(updates: list[StatisticsUpdate], frame: Frame) -> None:
    """Apply `updates` to `frame.params`. They run on the frame's device, and the new parameters stay there."""
    arena, params, to_device = frame.buffers[DATA_BUFFER], frame.params, frame.device.to_device
    frame.has_new_params = True
    calls = [
        ElementwiseCall(
            update,
            [arena[update.mean_range], arena[update.variance_range], *[to_device(params[i]) for i in update.slots]],
        )
        for update in updates
    ]
    for update, outputs in zip(updates, frame.device.map_elementwise(calls)):
        for position, index in enumerate(update.statistic_indices):
            new, old = outputs[position], params[slot := update.slots[index]]
            # A GPU gives each output the shape of the mean, even BatchNorm's single factor.
            params[slot] = new if new.shape == old.shape else new[: old.size].reshape(old.shape)
