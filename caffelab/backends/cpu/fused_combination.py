"""Running up to two elementwise operations on each block of a convolution, while that block is in the cache.

They are typically a residual sum, a gated unit's product, or a scale for each channel and then a sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..memory import TensorView, may_overlap
from . import blocking
from .arguments import TaskGrid
from .broadcasting import CombineArguments, combine_block
from .convolution import ConvolveArguments, convolve_block
from .jit import inline


class ConvolveAndCombineArguments(NamedTuple):
    product: ConvolveArguments
    combination: CombineArguments  # with the product's grid. One of its inputs is the product.

    @property
    def grid(self) -> TaskGrid:
        return self.product.grid


class ConvolveAndCombineTwiceArguments(NamedTuple):
    product: ConvolveArguments
    first: CombineArguments
    combination: CombineArguments  # One of its inputs is the result of `first`.

    @property
    def grid(self) -> TaskGrid:
        return self.product.grid


@inline
def _convolve_and_prefetch(
    product: ConvolveArguments, last: CombineArguments, source: int, task: int, scratch: int
) -> None:
    """Compute a block of `product`. Meanwhile prefetch the result of `last`, and its input that is not at `source`."""
    x, operand, y = last.x, last.operand, last.y
    operand_pitch = operand.pitch if last.pattern.inner_rows == last.grid.row_count else 0  # Repeated rows are cached.
    other = (operand.address, operand_pitch) if x.address == source else (x.address, x.pitch)
    convolve_block(product, task, (other[0], other[1], y.address, y.pitch), scratch)


def convolve_and_combine(args: ConvolveAndCombineArguments, task: int, scratch: int) -> None:
    _convolve_and_prefetch(args.product, args.combination, args.product.y.address, task, scratch)
    combine_block(args.combination, task, True, scratch)


def convolve_and_combine_twice(args: ConvolveAndCombineTwiceArguments, task: int, scratch: int) -> None:
    _convolve_and_prefetch(args.product, args.combination, args.first.y.address, task, scratch)
    combine_block(args.first, task, True, scratch)
    combine_block(args.combination, task, True, scratch)


def fuse_combination(
    previous: Any, combination: CombineArguments, x: TensorView, operand: TensorView
) -> tuple[Callable[..., None], Any] | None:
    """Return one kernel and its arguments for the call with `previous` and for `combination` of `x` and `operand`.

    Return None unless one of these is the result of `previous`, and the other overlaps no result of its stages.
    """
    if not isinstance(previous, ConvolveArguments | ConvolveAndCombineArguments):
        return None
    product, *earlier = previous if isinstance(previous, ConvolveAndCombineArguments) else [previous]
    size = (product.grid.row_count, product.grid.column_count)
    results = [TensorView(stage.y.address, x.shape, stage.y.pitch) for stage in (product, *earlier)]
    if (x.pixel_count, x.channels) != size or results[-1] not in (x, operand):
        return None
    other = (operand if x == results[-1] else x).as_array()
    if any(may_overlap(result.as_array(), other) for result in results):
        return None
    grid = blocking.split_tails(blocking.make_convolution_grid(*size, False, product.is_in_place))
    stages: list[Any] = [stage._replace(grid=grid) for stage in (product, *earlier, combination)]
    if earlier:
        return convolve_and_combine_twice, ConvolveAndCombineTwiceArguments(*stages)
    return convolve_and_combine, ConvolveAndCombineArguments(*stages)
