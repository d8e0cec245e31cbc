"""TorchSource: an nn.Module or an ExportedProgram, as the source of a net."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import nn
from torch.export import ExportedProgram

from ...arrays import Array
from ...errors import CaffeLabError
from ...proto.caffe_pb2 import TEST, TRAIN
from ..builder import NetBuilder
from ..examples import Example, Placeholder, resolve_leaf
from .array_conversion import to_host_array
from .conversion import TraceConverter
from .copying import clear_caches, copy_to_host, unwrap_module
from .opaque_calls import select_opaque_paths
from .programs import create_module, get_program_example, get_program_signature
from .reference import run_module
from .tracing import isolate_run, trace_module
from .trees import KeyPath, Template, list_leaves, map_leaves


class TorchSource:
    """A private copy of `source`. `opaque` has the paths, classes or instances of the submodules to keep whole."""

    default_dtype: DTypeLike = np.float32

    def __init__(self, source: nn.Module | ExportedProgram, opaque: Any = ()) -> None:
        self._default_example: Example | None = None
        if isinstance(source, ExportedProgram):
            module, self.name = create_module(source), "ExportedProgram"
            self._signature, self._default_example = get_program_signature(source), get_program_example(source)
        else:
            module = unwrap_module(source)
            self.name = type(module).__name__
        self._opaque_paths = select_opaque_paths(module, opaque)
        self._module = self._reference_module = copy_to_host(module)
        if not isinstance(source, ExportedProgram):
            self._signature = inspect.signature(module.forward)
            with isolate_run(self._module):
                clear_caches(self._module)
        tensors = (*self._module.parameters(), *self._module.buffers())
        self._dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
        self._seeds = count()  # Verification tells what is random by running the source twice.

    def bind_example(self, example: Example | None) -> dict[str, Array]:
        if (example := example or self._default_example) is None:
            raise CaffeLabError(
                "A PyTorch module needs an example_input: an array, a tensor or a shape, as in "
                "load_model(model, (1, 3, 224, 224))."
            )
        defaults = list_leaves(vars(self._default_example), np.ndarray) if self._default_example else []
        dtypes = iter(default.dtype for default in defaults)
        args, kwargs = map_leaves(
            self._match_signature(example),
            (np.ndarray, Placeholder),
            lambda path, leaf: resolve_leaf(leaf, next(dtypes, None)),
        )
        bound = self._signature.bind(*args, **kwargs)
        self._arguments = Template((bound.args, bound.kwargs), np.ndarray)
        arrays = list_leaves((bound.args, bound.kwargs), np.ndarray)
        if not arrays:
            raise CaffeLabError("example_input has no array, tensor or shape, so the net would have no input.")
        return dict(zip(_make_unique(map(self._get_input_name, self._arguments.paths)), arrays))

    def add_layers(self, builder: NetBuilder, inputs: Mapping[str, Array]) -> None:
        trace = trace_module(self._module, self._arguments, self._to_tensors(inputs), self._opaque_paths)
        builder.phase, builder.may_hold_sizes = TRAIN if trace.is_training else TEST, trace.uses_sizes
        converter = TraceConverter(builder, trace, [builder.add_input(name, array) for name, array in inputs.items()])
        names = _make_unique(map(_get_output_name, trace.output_paths))
        for name, operand in zip(names, converter.convert_calls()):
            builder.add_output(name, operand)
        builder.state_dict = _get_state_dict(self._module)
        self._reference_module = trace.module

    def run_reference(
        self, inputs: Mapping[str, Array], keys: Collection[str]
    ) -> tuple[list[Array], dict[str, Array]] | None:
        return run_module(self._reference_module, self._arguments, self._to_tensors(inputs), keys, next(self._seeds))

    def run_resized(self, inputs: Mapping[str, Array]) -> list[Array]:
        return run_module(self._reference_module, self._arguments, self._to_tensors(inputs), (), next(self._seeds))[0]

    def _to_tensors(self, inputs: Mapping[str, Array]) -> list[torch.Tensor]:
        with torch.inference_mode(False):
            tensors = [torch.from_numpy(np.array(array, order="C")) for array in inputs.values()]
            return [
                tensor.to(self._dtype or torch.float32) if tensor.is_floating_point() else tensor for tensor in tensors
            ]

    def _match_signature(self, example: Example) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments of forward. A tuple or a dictionary is one argument if it does not fit as several."""
        candidates = [(example.args, example.kwargs)]
        if example.kwargs or len(example.args) > 1:
            candidates.append(((example.kwargs or list(example.args),), {}))
        if len(example.args) > 1 and isinstance(example.args[-1], dict):
            candidates.insert(1, (example.args[:-1], example.args[-1]))
        errors = []
        for args, kwargs in candidates:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                errors.append(error)
            else:
                return args, kwargs
        names = ", ".join(self._signature.parameters)
        raise CaffeLabError(
            f"example_input does not fit forward({names}): {errors[0]}. Give a tuple of its arguments, or a dictionary "
            "by their names."
        )

    def _get_input_name(self, path: KeyPath) -> str:
        is_keyword, key, *inner_keys = path
        if not is_keyword:
            parameters = [item for item in self._signature.parameters.values() if item.kind <= item.VAR_POSITIONAL]
            parameter = parameters[min(int(key), len(parameters) - 1)]
            if parameter.kind == parameter.VAR_POSITIONAL:
                inner_keys.insert(0, int(key) - len(parameters) + 1)
            key = parameter.name
        return "_".join(map(str, (key, *inner_keys)))


def _get_output_name(path: KeyPath) -> str:
    """Return "" for a single tensor, which then has its layer's name."""
    return "_".join(map(str, ("output", *path) if path and isinstance(path[0], int) else path))


def _make_unique(names: Iterable[str]) -> list[str]:
    unique: list[str] = []
    for name in names:
        unique.append(next(candidate for suffix in count() if (candidate := name + "_" * suffix) not in unique))
    return unique


def _get_state_dict(module: nn.Module) -> dict[str, Array | str]:
    """Return the module's state dict, with the first key of a tied tensor as the value of its other keys."""
    first_keys: dict[int, str] = {}
    return {
        key: to_host_array(tensor.to_dense())
        if first_keys.setdefault(id(tensor), key) == key
        else first_keys[id(tensor)]
        for key, tensor in module.state_dict(keep_vars=True).items()
        if isinstance(tensor, torch.Tensor) and not tensor.is_quantized
    }
