"""Running a list of calls in PyTorch as the code of an Opaque layer, with autograd as its backward."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from ...arrays import Array, Shape, format_shape
from ...errors import CaffeLabError, CaffeLabWarning, prefix_errors
from ...layer_types.base import Gradients, Parameter, require
from ...layer_types.opaque import InvalidBackwardError, Opaque
from ...layer_types.randomness import use_fixed_seed
from .array_conversion import convert_to_array, copy_to_tensor, has_cuda, to_numpy_dtype
from .ir import Call, Value
from .opaque_calls import OpaqueCall, training_override


class TorchFunction:
    """`calls`, as a function from `bottoms` and `state` to `tops`. `constants` has their other inputs."""

    def __init__(
        self,
        calls: list[Call],
        bottoms: list[Value],
        state: list[Value],
        constants: dict[Value, torch.Tensor],
        tops: list[Value],
        is_source_training: bool,
        follows_definitions: bool = True,
    ) -> None:
        self.revision, self._requires_host = 0, False
        self._user_calls = [x.operator for x in calls if follows_definitions and isinstance(x.operator, OpaqueCall)]
        self.parameters = [
            Parameter(value.key.rpartition(".")[2], value.shape, learned=value.is_parameter) for value in state
        ]
        self.top_dtypes = [None if top.dtype.is_floating_point else to_numpy_dtype(top.dtype) for top in tops]
        # Its own values have no contents, so that it does not keep the model's weights in memory.
        values = {value: value.create_similar() for call in calls for value in (*call.inputs, *call.results)}
        self._calls = [call.replace_values(values.__getitem__) for call in calls]
        self._inputs, self._tops = [values[value] for value in (*bottoms, *state)], [values[top] for top in tops]
        self._bottom_count, self._is_source_training = len(bottoms), is_source_training
        self._constants = {values[value]: tensor.clone() for value, tensor in constants.items()}
        self.holds_sizes = any({"size", "shape"} & call.arguments.keys() for call in calls)
        self._example_shapes = tuple(bottom.shape for bottom in bottoms)
        self._shapes = {self._example_shapes: [top.shape for top in tops]}
        if any(top.is_dynamic for top in tops):
            self._shapes[self._example_shapes] = self._measure_shapes(self._example_shapes, is_source_training)

    def update_definitions(self) -> bool:
        has_changed = sum(call.update_definitions() for call in self._user_calls) > 0
        self.revision += has_changed
        self._requires_host &= not has_changed
        return has_changed

    def is_random(self, is_training: bool) -> bool:
        is_other_mode = is_training and not self._is_source_training
        return any(call.is_random or (is_other_mode and call.may_be_random) for call in self._calls)

    def infer_shapes(self, bottoms: list[Shape], is_training: bool) -> list[Shape]:
        require(len(bottoms) == self._bottom_count, f"it takes {self._bottom_count} bottoms, but has {len(bottoms)}.")
        if tuple(bottoms) not in self._shapes:
            shapes = zip(self._shapes[self._example_shapes], self._measure_shapes(bottoms, is_training))
            # A shape that depends on the data is known only in a pass. Until then, the example's stands for it.
            self._shapes[tuple(bottoms)] = [
                example if is_dynamic else measured for (example, measured), is_dynamic in zip(shapes, self._is_dynamic)
            ]
        return self._shapes[tuple(bottoms)]

    @cached_property
    def _is_dynamic(self) -> list[bool]:
        """For each top, whether other values of the example's shapes give it another shape."""
        measured = self._measure_shapes(self._example_shapes, self._is_source_training)
        return [top.is_dynamic or top.shape != shape for top, shape in zip(self._tops, measured)]

    def _measure_shapes(self, bottoms: Sequence[Shape], is_training: bool) -> list[Shape]:
        """Return the tops' shapes for random floats in [0, 1), and for integers that are all 1."""
        shapes = [*bottoms, *(parameter.shape for parameter in self.parameters)]
        with torch.no_grad(), _use_seed(0):
            tensors = [
                (torch.rand(shape) if value.dtype.is_floating_point else torch.ones(shape)).to(value.dtype)
                for shape, value in zip(shapes, self._inputs)
            ]
            with prefix_errors(f"for bottoms of {', '.join(map(format_shape, bottoms))}"):
                return [tuple(top.shape) for top in self._run(tensors, is_training)]

    def can_run_on_gpu(self) -> bool:
        return not self._requires_host and has_cuda()

    def run_forward(self, inputs: Sequence[Array], layer: Opaque, seed: int) -> tuple[list[Array], list[Array]]:
        return self._run_on_device(partial(self._compute_tops, inputs, layer, seed), layer)

    def run_backward(
        self, inputs: Sequence[Array], layer: Opaque, seed: int, top_diffs: list[Array], needs_gradient: Sequence[bool]
    ) -> Gradients:
        compute = partial(self._compute_gradients, inputs, layer, seed, top_diffs, needs_gradient)
        return self._run_on_device(compute, layer)

    def _run_on_device[T](self, compute: Callable[[Any], T], layer: Opaque) -> T:
        """Return `compute(xp)` for the layer's `xp`. If that fails only on a GPU, use the host from now on."""
        try:
            return compute(layer.xp)
        except Exception as error:
            if layer.xp is np:
                raise
            result, self._requires_host = compute(np), True
            message = f"The opaque layer {layer.spec.name!r} runs on the CPU, because it fails on the GPU: {error}"
            warnings.warn(message, CaffeLabWarning, stacklevel=2)
            return result

    def _compute_tops(
        self, inputs: Sequence[Array], layer: Opaque, seed: int, xp: Any
    ) -> tuple[list[Array], list[Array]]:
        tensors = self._convert_inputs(inputs, layer, xp)
        with torch.no_grad(), _use_seed(seed):
            tops = self._run(tensors, layer.is_training)
        state = zip(self.parameters, inputs[self._bottom_count :], tensors[self._bottom_count :])
        params = [
            convert_to_array(tensor, xp) if layer.is_training and not parameter.learned else array
            for parameter, array, tensor in state
        ]
        return [convert_to_array(top, xp) for top in tops], params

    def _compute_gradients(
        self,
        inputs: Sequence[Array],
        layer: Opaque,
        seed: int,
        top_diffs: list[Array],
        needs_gradient: Sequence[bool],
        xp: Any,
    ) -> Gradients:
        """Run the forward again with the same `seed`, so that no autograd graph outlives a call."""
        is_learned = [True] * self._bottom_count + [parameter.learned for parameter in self.parameters]
        with torch.inference_mode(False), torch.enable_grad():
            tensors = self._convert_inputs(inputs, layer, xp)
            leaves = {
                index: tensor.requires_grad_()
                for index, tensor in enumerate(tensors)
                if needs_gradient[index] and is_learned[index] and tensor.is_floating_point()
            }
            with _use_seed(seed):
                tops = self._run(tensors, layer.is_training)
                pairs = [
                    (top, copy_to_tensor(diff, xp).to(top)) for top, diff in zip(tops, top_diffs) if top.requires_grad
                ]
                if not pairs or not leaves:
                    return [None] * len(inputs)
                outputs, output_gradients = zip(*pairs)
                with _translate_autograd_errors():
                    results = torch.autograd.grad(outputs, list(leaves.values()), output_gradients, allow_unused=True)
        gradients = {
            index: convert_to_array(result, xp) for index, result in zip(leaves, results) if result is not None
        }
        return [gradients.get(index) for index in range(len(inputs))]

    def _convert_inputs(self, inputs: Sequence[Array], layer: Opaque, xp: Any) -> list[torch.Tensor]:
        """Return copies of `inputs` in their traced dtypes, or in float64 if that is the net's."""
        return [
            tensor if layer.dtype == np.float64 and value.dtype == torch.float32 else tensor.to(value.dtype)
            for tensor, value in zip((copy_to_tensor(array, xp) for array in inputs), self._inputs)
        ]

    def _run(self, inputs: Sequence[torch.Tensor], is_training: bool) -> list[torch.Tensor]:
        is_double = any(tensor.dtype == torch.float64 != value.dtype for tensor, value in zip(inputs, self._inputs))
        device = inputs[0].device if inputs else torch.device("cpu")
        tensors = dict(zip(self._inputs, inputs)) | {
            value: tensor.to(
                device, torch.float64 if is_double and tensor.dtype == torch.float32 else tensor.dtype, copy=True
            )
            for value, tensor in self._constants.items()
        }
        token = training_override.set(None if is_training == self._is_source_training else is_training)
        try:
            with device if device.type != "cpu" else nullcontext():  # New tensors are then created there too.
                for call in self._calls:
                    name = call.training_argument
                    overrides: dict[str, Any] = {name: call.is_training_by_phase[not is_training]} if name else {}
                    if isinstance(call.arguments.get("device"), torch.device):
                        overrides["device"] = device
                    tensors |= zip(call.results, call.run(tensors, **overrides))
        except Exception as error:
            raise CaffeLabError(f"PyTorch raised {type(error).__name__} in {call.name}: {error}") from error
        finally:
            training_override.reset(token)
        return [tensors[top] for top in self._tops]


@contextmanager
def _translate_autograd_errors() -> Iterator[None]:
    """Raise InvalidBackwardError for the mistakes in a custom backward that autograd itself rejects."""
    try:
        yield
    except RuntimeError as error:
        message = str(error).partition(" Hint:")[0].strip().rstrip(".") + "."
        if shapes := re.search(r"got \[(.*?)\] but expected shape compatible with \[(.*?)\]", message):
            is_transposed = shapes[1].split(", ") == shapes[2].split(", ")[::-1]
            raise InvalidBackwardError("transposed" if is_transposed else "wrong shape", message) from error
        if "incorrect number of gradients" in message:
            advice = f"{message} Return one for each argument of forward, and None where it has no gradient."
            raise InvalidBackwardError("wrong gradient count", advice) from error
        if "modified by an inplace operation" in message:
            raise InvalidBackwardError("saved tensor changed", message) from error
        raise


@contextmanager
def _use_seed(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), use_fixed_seed(), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(seed)
        yield
