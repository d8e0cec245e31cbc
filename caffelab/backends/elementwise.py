"""A request to apply an elementwise function. A GPU runs hundreds of them in one launch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..arrays import Array


class ElementwiseCall(NamedTuple):
    """`function(*arrays, *scalars)`, which returns a sequence of outputs.

    A GPU traces `function` once for as long as that object lives, so it must not branch on its arguments' values.
    `arrays[0]` may have any strides. Each other array has as many elements as that, in C order, or has one element.
    The result has the shape (output_count, *arrays[0].shape). With `row_padding`, it is flat, and that many zeros
    follow each `row_length` elements.
    """

    function: Callable[..., Sequence[Any]]
    arrays: Sequence[Array]
    scalars: Sequence[float] = ()
    row_length: int = 1
    row_padding: int = 0
