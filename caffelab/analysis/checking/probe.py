"""Running one layer in isolation, in float64 and deterministically."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from ...arrays import Array
from ...backends.device import CPU, to_host
from ...backends.protocol import Device
from ...formats.schema import Message
from ...graph.layer_classes import create_layer, runs_user_code
from ...layer_types.base import ArrayLayer, BufferKey, Run, SharedBuffers
from ...layer_types.fillers import fill
from ...layer_types.randomness import use_fixed_seed
from ...layer_types.user_layer import LayerAdapter
from ...runtime.layer_calls import (
    check_result_list,
    create_memo,
    create_read_only_view,
    is_label_gradient_error,
    move_buffers,
    move_memo,
    select_method,
)

FLOAT64 = np.dtype(np.float64)


def _copy_array(array: Array, keeps_integers: bool) -> Array:
    """Return a float64 copy of `array`. With `keeps_integers`, integers and booleans keep their dtype."""
    return np.array(array, array.dtype if keeps_integers and array.dtype.kind != "f" else FLOAT64, order="C")


class LayerProbe:
    """`inputs` are the layer's bottoms, then its parameters. Each pass runs on a new fork of `layer`."""

    def __init__(
        self,
        layer_class: type,
        spec: Message,
        phase: int,
        bottoms: list[Array],
        params: list[Array] | None,
        device: Device,
    ) -> None:
        self.spec, self.bottom_count, self.device = spec, len(bottoms), device
        # A user's kernel is usually written for float32, and would misread float64.
        has_kernels = device is not CPU and any(hasattr(layer_class, name) for name in ("forward_gpu", "backward_gpu"))
        dtype = np.dtype(np.float32) if has_kernels else FLOAT64
        shapes = [bottom.shape for bottom in bottoms]
        with use_fixed_seed(), np.errstate(all="ignore"):
            self.layer = create_layer(layer_class, spec, phase, dtype)
            top_shapes = list(self.layer.top_shapes(shapes))
            parameters = self.layer.parameters(shapes)
            params = [fill(p.filler, p.shape, p.get_dtype(FLOAT64)) for p in parameters] if params is None else params
        keeps_dtypes = self.layer.accepts_any_dtype()
        self.inputs = [_copy_array(array, keeps_dtypes) for array in (*bottoms, *params)]
        self.names = [f"bottom {name!r}" for name in spec.bottom] + [parameter.name for parameter in parameters]
        self.is_checked = [*map(self.layer.has_gradient, range(len(bottoms))), *(p.learned for p in parameters)]
        top_dtypes = self.layer.top_dtypes([x.dtype for x in self.inputs[: self.bottom_count]])
        has_float_top = any(top_dtype.kind == "f" for top_dtype in top_dtypes)
        for index, bottom in enumerate(bottoms):
            self.is_checked[index] &= has_float_top and bottom.dtype.kind == "f"
        for index, flag in enumerate(spec.propagate_down[: self.bottom_count]):
            self.is_checked[index] &= flag
        self.multiply_adds = self.layer.count_multiply_adds(shapes, top_shapes)

    @property
    def checked_indices(self) -> list[int]:
        return [index for index, x in enumerate(self.inputs) if self.is_checked[index] and x.size]

    def replace_inputs(self, arrays: dict[int, Array]) -> Self:
        """Return a probe that has `arrays` at their indices of `inputs`."""
        other = copy.copy(self)
        other.inputs = [arrays.get(index, x) for index, x in enumerate(self.inputs)]
        return other

    def replace_layer(self, layer: ArrayLayer) -> Self:
        """Return a probe whose passes start from the state of `layer`."""
        other = copy.copy(self)
        other.layer = layer
        return other

    def compute_tops(self) -> list[Array]:
        return [top.astype(FLOAT64, copy=False) for top in self.run_forward()[1].tops]

    def compute_differentiable_tops(self) -> list[Array]:
        """Return the tops, with zeros for any of integers: indices jump at a tie, and have no gradient."""
        return [top if top.dtype.kind == "f" else np.zeros(top.shape) for top in self.run_forward()[1].tops]

    def has_finite_tops(self) -> bool:
        """Return whether `inputs` lie in the layer's domain. A layer may reject other values with any exception."""
        try:
            return all(np.isfinite(top).all() for top in self.compute_tops())
        except Exception:
            return False

    def compute_gradients(self, top_diffs: list[Array], **options: Any) -> list[Array]:
        return self.run_pass(top_diffs, **options)[1]

    def exclude_labels(self, top_diffs: list[Array]) -> None:
        """If backward raises when asked for gradients of the bottoms after the first, do not check those."""
        try:
            self.compute_gradients(top_diffs)
        except Exception as error:
            if not is_label_gradient_error(self.layer, error) or not any(self.is_checked[1 : self.bottom_count]):
                raise
            self.is_checked[1 : self.bottom_count] = [False] * (self.bottom_count - 1)

    def run_forward(
        self,
        initial_tops: float = 0,
        shared: SharedBuffers | None = None,
        on_overflow: Literal["ignore", "raise"] = "ignore",
    ) -> tuple[ArrayLayer, Run]:
        """Return the layer after forward, and its run. `on_overflow` also applies to underflow."""
        layer = self.layer.fork() if self.layer.is_built_in else copy.copy(self.layer.fork())
        inputs, top_count = [x.copy() for x in self.inputs], len(self.spec.top)
        run = Run(inputs[: self.bottom_count], inputs[self.bottom_count :], shared=shared)
        for blob in layer.top if isinstance(layer, LayerAdapter) else ():
            blob.data = initial_tops
        # Seeding takes longer than a small layer's forward.
        seed_context = use_fixed_seed() if runs_user_code(layer) or layer.is_stochastic else nullcontext()
        with seed_context, np.errstate(all="ignore", over=on_overflow, under=on_overflow):
            tops = check_result_list(self._call(layer, "forward", run), top_count, "forward")[:top_count]
        run.tops = [_copy_array(np.asarray(to_host(top)), layer.accepts_any_dtype()) for top in tops]
        return layer, run

    def run_pass(
        self,
        top_diffs: list[Array],
        backward_inputs: list[Array] | None = None,
        propagate_down: list[bool] | None = None,
        initial_param_diff: float = 0,
    ) -> tuple[ArrayLayer, list[Array]]:
        """Run forward and backward, and return the layer after them and a gradient for each input.

        Backward receives `backward_inputs`, if given, instead of `inputs`.
        """
        count, dtype = self.bottom_count, self.layer.dtype
        param_diffs: dict[BufferKey, Array] = {
            ("param_diff", index): np.full(x.shape, initial_param_diff, dtype)
            for index, x in enumerate(self.inputs[count:])
        }
        # A loss finds its loss weight in its top's diff during forward too.
        shared = SharedBuffers(
            {("top_diff", i): diff.astype(dtype) for i, diff in enumerate(top_diffs) if diff.size == 1}
        )
        shared.current |= param_diffs
        layer, run = self.run_forward(shared=shared)
        shared.current |= shared.written
        inputs = list(map(create_read_only_view, backward_inputs or self.inputs))
        run.bottoms, run.params, run.needs_gradient = inputs[:count], inputs[count:], propagate_down or self.is_checked
        with use_fixed_seed(), np.errstate(all="ignore"):
            results = check_result_list(
                self._call(layer, "backward", run, list(map(create_read_only_view, top_diffs))), len(inputs), "backward"
            )
        if isinstance(layer, LayerAdapter):
            results = [*results[:count], *(shared.written.get(key, diff) for key, diff in param_diffs.items())]
        return layer, [
            np.zeros(x.shape) if result is None else np.array(to_host(result), FLOAT64)
            for result, x in zip(results, self.inputs)
        ]

    def _call(self, layer: ArrayLayer, direction: str, run: Run, *diffs: list[Array]) -> Any:
        """The arrays of `run` are on the CPU before and after the call, whichever device the layer runs on."""
        method, device = select_method(layer, direction, self.device)
        run.memo = move_memo(run.memo, device) if diffs else create_memo(device)
        with device:
            device_run = replace(run, shared=move_buffers(run.shared, device))
            if device is CPU:
                return method(device_run, *diffs)
            lists = (
                [device.copy_to_device(x, layer.dtype if x.dtype.kind == "f" else x.dtype) for x in xs]
                for xs in (run.bottoms, run.params, run.tops, *diffs)
            )
            device_run.bottoms, device_run.params, device_run.tops, *device_diffs = lists
            original_bottoms = [x.copy() for x in device_run.bottoms]
            results = method(device_run, *device_diffs)
            for index, (current, original) in enumerate(zip(device_run.bottoms, original_bottoms)):
                if not np.array_equal(current, original, equal_nan=True):
                    run.bottoms[index] = to_host(current)
            return results
