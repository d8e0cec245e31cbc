"""The tops of a forward pass's kernels, as lazy tensors that are created when they are first read."""

from collections.abc import Callable
from functools import partial

from ..arrays import Array, Shape
from ..backends.device import select_device
from ..backends.memory import ArrayView
from ..backends.protocol import Device
from ..compiler.constants import build_constants
from ..compiler.memory_plan import DATA_BUFFER
from ..compiler.steps import BindResults, KernelRecomputation, ReferenceRecomputation
from ..graph.node import Node, Value
from . import layer_calls
from .lazy_tensors import ConstantTensor, DeferredInputsTensor, DeferredTensor, LazyTensor

# For each top of a kernel, the index of the step that publishes it, and where it is stored or how it is recomputed.
ResultSources = dict[Value, tuple[int, ArrayView | ReferenceRecomputation | KernelRecomputation]]
Buffers = list[Array] | Callable[[], list[Array]]


def add_result_sources(sources: ResultSources, step_index: int, step: BindResults) -> list[Value]:
    """Add the tops of `step` to `sources`. Return the values that they are recomputed from, and no kernel produces."""
    sources.update((top, (step_index, view)) for top, view in step.stored)
    bottoms = []
    for source in step.unstored:
        if isinstance(source, ReferenceRecomputation):
            bottoms += source.node.bottoms
            sources[source.node.tops[0]] = step_index, source
        else:
            sources[source.value] = step_index, source
    return [bottom for bottom in bottoms if bottom not in sources]


class ForwardResults(dict[Value, LazyTensor]):
    """The results of one pass. A top that the pass has not reached is its entry in `placeholders`.

    `buffers` may be a function that returns them, which is called when they are first needed. `coefficients` caches
    those that no kernel of the pass reads. Passes with the same `params` share it.
    """

    __slots__ = ("_buffers", "_coefficients", "_device", "_params", "_placeholders", "_sources", "last_step_index")

    def __init__(
        self,
        sources: ResultSources,
        placeholders: dict[Value, ConstantTensor],
        device: Device,
        buffers: Buffers,
        params: tuple[Array, ...],
        coefficients: dict[Value, Array],
    ) -> None:
        self._sources, self._placeholders, self._coefficients = sources, placeholders, coefficients
        self._device, self._buffers, self._params = device, buffers, params
        self.last_step_index = -1  # of those that have published their tops

    def get_buffers(self) -> list[Array]:
        """Return the buffers that the pass's programs address, with every stored value in the arena."""
        if callable(buffers := self._buffers):  # Concurrent readers may each call it, which gives them equal arenas.
            buffers = self._buffers = buffers()
        return buffers

    def get_arena(self) -> Array:
        return self.get_buffers()[DATA_BUFFER]

    def __missing__(self, value: Value) -> LazyTensor:
        step_index, source = self._sources.get(value, (0, None))
        if source is None or step_index > self.last_step_index:
            return self._placeholders[value]
        tensor: LazyTensor
        if isinstance(source, ArrayView):
            tensor = self._device.view_tensor(source, self.get_arena())
        elif isinstance(source, KernelRecomputation):
            arguments = (source, self.get_buffers(), self._params, self._coefficients)
            tensor = DeferredInputsTensor(source.shape, source.evaluate, _get_kernel_inputs, *arguments)
        else:
            node, shape, evaluate = source
            inputs = [*map(self.__getitem__, node.bottoms), *(self._params[slot] for slot in node.slots)]
            tensor = DeferredTensor(shape, evaluate or partial(_compute_top, node, shape), inputs)
        return self.setdefault(value, tensor)


def _get_kernel_inputs(
    recomputation: KernelRecomputation, buffers: list[Array], params: tuple[Array, ...], cache: dict[Value, Array]
) -> list[LazyTensor]:
    key, offset = recomputation.coefficient_key, recomputation.coefficient_offset
    coefficients = buffers[offset.buffer] if offset else cache.get(recomputation.value)
    if coefficients is None:
        coefficients = cache[recomputation.value] = build_constants(
            key.device, [(key, [params[slot] for slot in key.slots])]
        )[0]
    views = filter(None, (recomputation.source, recomputation.gate))
    source, *gate = (key.device.view_tensor(view, buffers[DATA_BUFFER]) for view in views)
    return [source, coefficients, *gate]


def _compute_top(node: Node, shape: Shape, *arrays: Array) -> Array:
    bottoms, params = list(arrays[: len(node.bottoms)]), arrays[len(node.bottoms) :]
    device = select_device(bottoms)
    return layer_calls.run_forward(node, bottoms, params, [shape], bottoms[0].dtype, device=device).tops[0]
