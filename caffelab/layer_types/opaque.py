"""Opaque: a part of an imported model that its own framework runs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol
from uuid import uuid4

import numpy as np

from ..arrays import Array, Shape
from ..errors import CaffeLabError
from ..proto.caffe_pb2 import TRAIN
from .base import UNLIMITED, ArrayLayer, Gradients, Parameter, Run, require
from .randomness import get_generator
from .registry import register_layer


class InvalidBackwardError(CaffeLabError):
    """The framework rejects the result of a custom backward. `mistake` is the gradient check's name for that."""

    def __init__(self, mistake: str, message: str) -> None:
        super().__init__(message)
        self.mistake = mistake


class OpaqueFunction(Protocol):
    """The code of an Opaque layer. It holds no weights. `inputs` are the bottoms, then the parameters."""

    holds_sizes: bool  # whether it has the example's sizes as arguments
    parameters: list[Parameter]
    top_dtypes: list[np.dtype | None]  # None is the net's
    revision: int  # the number of times that its definitions have changed

    def update_definitions(self) -> bool:
        """Use the latest definitions of the user's classes, and return whether any has changed."""

    def is_random(self, is_training: bool) -> bool: ...

    def can_run_on_gpu(self) -> bool: ...

    def infer_shapes(self, bottoms: list[Shape], is_training: bool) -> list[Shape]: ...

    def run_forward(self, inputs: Sequence[Array], layer: "Opaque", seed: int) -> tuple[list[Array], list[Array]]:
        """Return the tops and the parameters. A parameter that it did not update is the same object."""

    def run_backward(
        self,
        inputs: Sequence[Array],
        layer: "Opaque",
        seed: int,
        top_diffs: list[Array],
        needs_gradient: Sequence[bool],
    ) -> Gradients: ...


_functions: dict[str, OpaqueFunction] = {}


def register_opaque_function(function: OpaqueFunction) -> str:
    """Return the `function_id` by which Opaque layers in this process find `function`."""
    function_id = uuid4().hex
    _functions[function_id] = function
    return function_id


@register_layer("Opaque")
class Opaque(ArrayLayer):
    """A module, an operator or an autograd function that PyTorch runs. Only `load_model` creates it."""

    family = "opaque"
    bottom_count, top_count = (0, UNLIMITED), (1, UNLIMITED)
    channel_relation = None
    is_opaque = may_reshape = True

    class Param:
        label: str  # the name of the class or the operator
        function_id: str  # identifies the code in the process that imported the model

    def setup(self) -> None:
        require(
            self.param.function_id in _functions,
            f"it is an opaque layer ({self.param.label or 'unnamed'}), whose PyTorch code is not saved with a net. "
            "Import the module again with caffelab.load_model and load these weights with net.copy_from, or open the "
            "net with partial=True to run up to this layer.",
        )
        self.function = _functions[self.param.function_id]
        # Like a user's layer, it is trusted with any batch size, unless that may be among its arguments.
        vars(self)["is_built_in"] = self.function.holds_sizes
        self._revision = self.function.revision
        self.is_training = self.phase == TRAIN
        self.is_stochastic = self.function.is_random(self.is_training)

    def poll_definitions(self) -> None:
        """Make nets reload their layers if a class that it runs was defined again. Nothing registers such a class."""
        ArrayLayer.registry_version += self.function.update_definitions()

    def is_outdated(self) -> bool:
        return self._revision != self.function.revision

    def get_gpu_method(self, direction: str) -> Callable[..., Any] | None:
        """Random code stays on the CPU, so that a seed gives the same numbers on each device."""
        return getattr(self, direction) if self.function.can_run_on_gpu() and not self.is_stochastic else None

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return self.function.infer_shapes(bottoms, self.is_training)

    def top_dtypes(self, bottoms: list[np.dtype]) -> list[np.dtype]:
        return [self.dtype if dtype is None else dtype for dtype in self.function.top_dtypes]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        return self.function.parameters

    def forward(self, run: Run) -> list[Array]:
        if self.is_stochastic:
            run.memo["seed"] = int(get_generator().integers(1 << 31))
        tops, run.params[:] = self.function.run_forward([*run.bottoms, *run.params], self, run.memo.get("seed", 0))
        return tops

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        inputs, seed = [*run.bottoms, *run.params], run.memo.get("seed", 0)
        return self.function.run_backward(inputs, self, seed, top_diffs, run.needs_gradient)

    def mixes_samples(self, bottoms: list[Shape]) -> bool:
        return True

    def describe(self, bottoms: list[Shape]) -> str:
        return self.param.label
