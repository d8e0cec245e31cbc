"""The kernels' constant operands: packed weights and fused coefficients, rebuilt only when a parameter changes."""

import operator
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..backends.device import CPU, select_device
from ..backends.elementwise import ElementwiseCall
from ..backends.host_memory import allocate_aligned, is_on_gpu
from ..backends.memory import BufferOffset
from ..backends.operands import COEFFICIENT_ROW_COUNT, INVERSE_STD_ROW, SCALE_ROW
from ..backends.protocol import Device
from ..graph.node import Node, Value
from ..layer_types.base import ArrayLayer
from .fusion_plan import CoefficientRows, CoefficientUpdate, FusedOp
from .memory_plan import FIRST_CONSTANT_BUFFER


class PackingKey(NamedTuple):
    """Identifies a constant on `device`: the result of `pack(*arguments, *parameters in slots, *data of values)`."""

    pack: Callable[..., Any]
    arguments: tuple[Any, ...]
    slots: tuple[int, ...]
    device: Device
    values: tuple[Value, ...] = ()

    def is_usable_by(self, layers: Container[ArrayLayer], param_users: list[list[Node]]) -> bool:
        """Return whether a net with these `layers`, and these users of each slot, can still need the constant."""
        updates = self.arguments[0].updates if self.pack is _compute_coefficients else ()
        return (
            not self.values
            and all(layer in layers for _, layer, _ in updates)
            and all(slot < len(param_users) and param_users[slot] for slot in self.slots)
        )


# For each key, the arrays that were packed last, and the result. All of a net's plans share one cache.
PackedWeightCache = dict[PackingKey, tuple[list[Array], Array]]
DataLookup = Callable[[Value], Array]


class BoundConstants(NamedTuple):
    """The constants for one set of parameters. `addresses` has zeros for the arenas before them, and one at the end."""

    arrays: list[Array]
    addresses: Array

    def list_buffers(self, arena: Array) -> list[Array]:
        """Return the buffers of a forward pass in `arena`."""
        return [arena] * FIRST_CONSTANT_BUFFER + self.arrays


class ConstantTable:
    """The constants that one plan's programs address, each as a buffer of its own."""

    def __init__(self, device: Device, cache: PackedWeightCache) -> None:
        self._device, self._cache = device, cache
        self.offsets: dict[PackingKey, BufferOffset] = {}
        self._params: tuple[Array, ...] | None = None
        self._data: dict[Value, Array] = {}
        self._bound = BoundConstants([], np.zeros(0, np.int64))

    def add_constant(self, key: PackingKey) -> BufferOffset:
        """Return the offset of the constant `key`, which is added if it is new."""
        return self.offsets.setdefault(key, BufferOffset(FIRST_CONSTANT_BUFFER + len(self.offsets)))

    def bind_constants(self, params: tuple[Array, ...], get_data: DataLookup) -> BoundConstants:
        """Return the constants for `params`, and for the values that are packed."""
        has_new_data = self._data and any(get_data(value) is not array for value, array in self._data.items())
        if params is not self._params or has_new_data:
            data = {value: get_data(value) for key in self.offsets for value in key.values}
            arrays = self._update_cache(params, data)
            addresses = np.array([0] * FIRST_CONSTANT_BUFFER + [*map(self._device.get_address, arrays), 0])
            self._bound, self._params, self._data = BoundConstants(arrays, addresses), params, data
        return self._bound

    def bind_buffers(
        self, params: tuple[Array, ...], get_data: DataLookup, arenas: list[Array]
    ) -> tuple[list[Array], Array]:
        """Return `arenas` followed by the constants, and the addresses that `Program.run` takes."""
        constants = self.bind_constants(params, get_data)
        addresses = constants.addresses.copy()
        addresses[:FIRST_CONSTANT_BUFFER] = list(map(self._device.get_address, arenas))
        return arenas + constants.arrays, addresses

    def _update_cache(self, params: tuple[Array, ...], data: dict[Value, Array]) -> list[Array]:
        """Return the plan's constants, after rebuilding those whose parameters have changed."""
        arrays: list[Any] = []
        outdated = []
        for key in self.offsets:
            inputs, cached = [params[slot] for slot in key.slots], self._cache.get(key)
            inputs += map(data.__getitem__, key.values)
            if cached is None or not all(map(operator.is_, inputs, cached[0])):
                outdated.append((len(arrays), key, inputs))
            arrays.append(cached and cached[1])
        results = build_constants(self._device, [entry[1:] for entry in outdated])
        for (index, key, inputs), result in zip(outdated, results):
            arrays[index], self._cache[key] = result, (inputs, result)
        return arrays


def build_constants(device: Device, requests: Sequence[tuple[PackingKey, list[Array]]]) -> list[Array]:
    """Return the constant for each key on `device`, from the arrays beside that key, which may be on any device."""
    sources = []
    with device, np.errstate(all="ignore"):
        for (pack, arguments, *_), inputs in requests:
            # For parameters on the host, one upload of the coefficients costs less than one of each parameter.
            location = CPU if pack is _compute_coefficients and select_device(inputs) is CPU else device
            sources.append(pack(*arguments, *map(location.to_device, inputs)))
        return device.prepare_constants(sources)


def create_coefficient_key(ops: Sequence[FusedOp], channel_count: int, device: Device) -> PackingKey:
    """Return the key of the coefficient matrix that applies `ops` to `channel_count` channels."""
    updates = tuple([(op.update_coefficients, op.node.layer, len(op.node.slots)) for op in ops])
    slots = tuple([slot for op in ops for slot in op.node.slots])
    return PackingKey(_compute_coefficients, (_CoefficientFunction(updates), channel_count), slots, device)


@dataclass(frozen=True)
class _CoefficientFunction:
    """An elementwise function from the fused ops' parameters to coefficient rows. Kernels add batch statistics."""

    updates: tuple[tuple[CoefficientUpdate, ArrayLayer, int], ...]  # each with its layer and parameter count

    def __call__(self, *params: Array) -> CoefficientRows:
        rows: CoefficientRows = [0.0] * COEFFICIENT_ROW_COUNT
        rows[SCALE_ROW] = rows[INVERSE_STD_ROW] = 1.0
        for update, layer, count in self.updates:
            update(layer, list(params[:count]), rows)
            params = params[count:]
        return rows


def _compute_coefficients(
    function: _CoefficientFunction, channel_count: int, *params: Array
) -> Array | ElementwiseCall:
    """Return the coefficient matrix or, if `params` are on a GPU, the call that computes it."""
    if any(map(is_on_gpu, params)):
        return ElementwiseCall(function, params)
    matrix = allocate_aligned(COEFFICIENT_ROW_COUNT * channel_count).reshape(COEFFICIENT_ROW_COUNT, channel_count)
    for row, values in zip(matrix, function(*params)):
        row[...] = values
    return matrix
