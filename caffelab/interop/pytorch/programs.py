"""An ExportedProgram as a module with its original hierarchy, so that it is imported like any other."""

import inspect
import warnings
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..examples import Example
from .array_conversion import to_host_array
from .trees import map_leaves


def create_module(program: ExportedProgram) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):
        return torch.export.unflatten(program)


def get_program_signature(program: ExportedProgram) -> inspect.Signature:
    """Return the signature of the exported forward, with the arguments that the export used."""
    signature: Any = program.module_call_graph[0].signature
    args, kwargs = pytree.tree_unflatten([None] * signature.in_spec.num_leaves, signature.in_spec)
    names = (signature.forward_arg_names or [f"input_{index}" for index in range(len(args))])[: len(args)]
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in kwargs]
    )


def get_program_example(program: ExportedProgram) -> Example | None:
    if program.example_inputs is None:
        return None
    return Example(*map_leaves(program.example_inputs, torch.Tensor, lambda path, tensor: to_host_array(tensor).copy()))
