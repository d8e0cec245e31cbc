"""Tracing a module with torch.export, and explaining a failure."""

import contextlib
import io
import linecache
import sys
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ...errors import CaffeLabError, CaffeLabWarning
from ...layer_types.randomness import use_fixed_seed
from .copying import ParameterRestorer, copy_for_run, preserve_hook_state
from .instrumentation import InstrumentedRun, activate_run
from .ir import Call, Value
from .mutation import remove_mutation
from .opaque_calls import list_state
from .recording import CallList, UntraceableError, read_graph, record_eager_run
from .training_mode import RandomMask, find_random_masks, merge_training_behavior
from .trees import KeyPath, Template


@dataclass
class Trace:
    calls: list[Call]  # The last is the model's `exit_module`, whose inputs are the outputs.
    inputs: list[Value]
    output_paths: list[KeyPath]
    is_training: bool
    module: nn.Module  # what was traced: the model, with its stochastic depth turned off
    uses_sizes: bool  # whether the model reads a tensor's size, or calls a function whose layers can hold one


@contextlib.contextmanager
def isolate_run(module: nn.Module, seed: int = 0) -> Iterator[None]:
    """Run copies of `module` on the CPU, with no effect on the random generator or on what its hooks record."""
    with (
        preserve_hook_state(module),
        use_fixed_seed(),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(seed)
        yield


def trace_module(
    module: nn.Module, arguments: Template, tensors: Sequence[torch.Tensor], opaque_paths: Collection[str]
) -> Trace:
    """Return the calls of `module` on `tensors`, which fill `arguments`, with its behavior in training."""
    with isolate_run(module):
        eager_run = InstrumentedRun(module, arguments, opaque_paths)
        with explain_example_errors(tensors), ParameterRestorer(module):
            eager_calls = record_eager_run(eager_run.call_model, tensors, eager_run.opaque_calls)
        if not eager_run.output_paths:
            raise CaffeLabError("The model's forward returns no tensor. Return tensors, or a tuple or dictionary.")
        is_training = module.training and any(call.is_training or call.is_random for call in eager_calls)
        training_calls, masks, problem = _record_training(module, arguments, tensors, opaque_paths, is_training)
        if is_training and masks:
            module = copy_for_run(module)
            for mask in masks.values():
                module.get_submodule(mask.calls[0].scope).training = False
        run = InstrumentedRun(module, arguments, opaque_paths, eager_run.opaque_calls)
        calls, inputs = _export(module, run, tensors)
    if problem:
        warnings.warn(problem, CaffeLabWarning, stacklevel=2)
    calls = merge_training_behavior(remove_mutation(calls), training_calls, masks, is_training)
    return Trace(calls, inputs, run.output_paths, is_training, module, eager_run.uses_sizes)


def _record_training(
    module: nn.Module,
    arguments: Template,
    tensors: Sequence[torch.Tensor],
    opaque_paths: Collection[str],
    is_training: bool,
) -> tuple[list[Call], dict[Value, RandomMask], str]:
    """Return the calls of an eager run in training mode, their random masks, and a warning if it fails."""
    if isinstance(module, torch.export.UnflattenedModule):  # Its mode is fixed.
        return [], {}, ""
    # Another batch size shows which numbers depend on it, and the shared axes of a mask.
    batch_size = next((len(tensor) for tensor in tensors if tensor.ndim), 0)
    extended = [torch.cat([tensor, tensor[:1]]) if tensor.shape[:1] == (batch_size,) else tensor for tensor in tensors]
    for batch in (extended, tensors):
        run = InstrumentedRun(module, arguments, opaque_paths)
        try:
            with ParameterRestorer(module):
                if not is_training:
                    run.model.train()
                calls = remove_mutation(record_eager_run(run.call_model, batch, run.opaque_calls))
            return calls, find_random_masks(calls), ""
        except Exception as error:
            cause = _summarize_error(error)
    warning = (
        f"The model fails on the example in training mode ({cause}), so the net has only the dropout that eval mode "
        "shows. Its results in the TEST phase are not affected."
    )
    return [], {}, warning


class _FlatModule(nn.Module):
    def __init__(self, run: InstrumentedRun) -> None:
        super().__init__()
        self.model = run.model
        self._run = run

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return self._run.call_model(tensors)


def _export(module: nn.Module, run: InstrumentedRun, tensors: Sequence[torch.Tensor]) -> tuple[list[Call], list[Value]]:
    flat_module, calls = _FlatModule(run), CallList(run.opaque_calls)
    try:
        # On failure, torch.export prints the partial graph.
        with activate_run(run), torch.enable_grad(), contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(flat_module, tuple(tensor.clone() for tensor in tensors), strict=False)
        inputs = list(map(Value, tensors))
        read_graph(calls, program.graph_module, _bind_placeholders(program, module, inputs))
    except Exception as error:
        path = error.scope if isinstance(error, UntraceableError) else next(reversed(run.module_stack), "")
        raise CaffeLabError(_describe_trace_failure(error, path, module.get_submodule(path))) from error
    return calls.calls, inputs


def _bind_placeholders(program: torch.export.ExportedProgram, module: nn.Module, inputs: list[Value]) -> list[Value]:
    """Return a value for each placeholder of `program`. Tied parameters have one value, with the first key."""
    state = {id(tensor): Value(tensor, tensor, key) for key, tensor in list_state(module).items()}
    aliases = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
    by_target = {f"model.{key}": state[id(tensor)] for key, tensor in aliases}
    remaining_inputs, values = iter(inputs), []
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            values.append(next(remaining_inputs))
        elif spec.target in by_target:
            values.append(by_target[spec.target])
        else:
            constant: Any = program.constants[str(spec.target)]
            values.append(Value(constant, constant))
    return values


@contextlib.contextmanager
def explain_example_errors(tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """Turn an exception of the model's own code into a CaffeLabError that describes the example."""
    try:
        yield
    except Exception as error:
        inputs = ", ".join(f"{tuple(tensor.shape)} {str(tensor.dtype).removeprefix('torch.')}" for tensor in tensors)
        raise CaffeLabError(
            f"{_format_location(error)}The model fails in PyTorch on the example input ({inputs}): "
            f"{_summarize_error(error)}. Pass an example_input of the shapes and dtypes that it takes, with a "
            "batch axis."
        ) from error


def _describe_trace_failure(error: Exception, path: str, module: nn.Module) -> str:
    is_data_dependent = isinstance(error, GuardOnDataDependentSymNode)
    cause = "its control flow or a size depends on a tensor's values" if is_data_dependent else _summarize_error(error)
    fix = (
        f"Pass opaque=[{path!r}] to keep that submodule whole, as one layer that PyTorch runs."
        if path
        else "Move that code to a submodule and pass its path as opaque=, or pass opaque=[''] to keep the model whole."
    )
    subject = f"the submodule {path!r}" if path else "the model"
    return f"{_format_location(error)}torch.export cannot trace {subject} ({type(module).__name__}): {cause}. {fix}"


def _summarize_error(error: BaseException) -> str:
    first_line = next(iter(str(error).strip().splitlines()), "")[:300].rstrip(".")
    return first_line if isinstance(error, CaffeLabError) else f"{type(error).__name__}: {first_line}"


def _format_location(error: BaseException) -> str:
    """Return the innermost line of the traceback that is outside PyTorch, caffelab and the standard library."""
    location = ""
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "torch").partition(".")[0]
        if package not in ("torch", "caffelab", "numpy", *sys.stdlib_module_names):
            source = linecache.getline(frame.f_code.co_filename, line_number).strip()
            location = f"{frame.f_code.co_filename}, line {line_number}{f' (`{source}`)' * bool(source)}: "
    return location
