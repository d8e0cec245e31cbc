"""The interface that each importer implements."""

from collections.abc import Collection, Mapping
from typing import Protocol

from numpy.typing import DTypeLike

from ..arrays import Array
from .builder import NetBuilder
from .examples import Example


class ModelSource(Protocol):
    """A model in another framework's format."""

    name: str
    default_dtype: DTypeLike  # of the net

    def bind_example(self, example: Example | None) -> dict[str, Array]:
        """Return the model's inputs by name, in order. It is called before the other methods."""

    def add_layers(self, builder: NetBuilder, inputs: Mapping[str, Array]) -> None:
        """Add the model's inputs, layers and outputs to `builder`, for `inputs` of these shapes."""

    def run_reference(
        self, inputs: Mapping[str, Array], keys: Collection[str]
    ) -> tuple[list[Array], dict[str, Array]] | None:
        """Return the outputs, and the marked values among `keys`, or None if the source's runtime is not installed.

        Dropout is inactive.
        """

    def run_resized(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the outputs for `inputs`, whose shapes need not be the example's. Raise if the model rejects them.

        It is called only if `add_layers` has set `builder.may_hold_sizes`.
        """
