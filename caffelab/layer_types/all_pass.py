"""AllPass: the smallest layer with a parameter message of its own."""

import logging

from ..arrays import Array
from .base import ArrayLayer, Gradients, Run
from .registry import register_layer


@register_layer("AllPass")
class AllPass(ArrayLayer):
    """Data passes forward and diffs backward, unchanged."""

    family = "routing"
    param_number = 155
    is_elementwise = preserves_positions = True

    class Param:
        key: float = 0

    def forward(self, run: Run) -> list[Array]:
        logging.getLogger("caffelab").info("AllPass %s, forward: key = %g", self.spec.name, self.param.key)
        return run.bottoms

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        logging.getLogger("caffelab").info("AllPass %s, backward: key = %g", self.spec.name, self.param.key)
        return top_diffs
