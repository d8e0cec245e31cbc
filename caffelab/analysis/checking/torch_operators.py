"""PyTorch's custom operators, as layers that the gradient check and the comparison can run."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arrays import Array
from ...backends.device import CPU
from ...formats.prototxt import parse_definition
from ...layer_types.opaque import Opaque
from ...proto.caffe_pb2 import TEST, TRAIN
from .probe import LayerProbe


def is_torch_operator(subject: object) -> bool:
    """Return whether `subject` is an autograd.Function, a module or a module's class. It never imports PyTorch."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    return issubclass(subject if isinstance(subject, type) else type(subject), torch.nn.Module) or (
        isinstance(subject, type) and issubclass(subject, torch.autograd.Function)
    )


def create_operator_probe(operator: Any, arguments: Sequence[Any]) -> tuple[LayerProbe, list[int]]:
    """Return a probe of `operator(*arguments)`, and the indices of the bottoms that its forward overwrites."""
    from ...interop.pytorch.operators import isolate_operator  # PyTorch is optional.

    isolated = isolate_operator(operator, arguments)
    bottoms: list[Array] = [x for x in arguments if isinstance(x, np.ndarray)]
    spec = parse_definition('layer { type: "Opaque" }', "settings").net.layer[0]
    spec.name = spec.opaque_param.label = isolated.settings["label"]
    spec.opaque_param.function_id = isolated.settings["function_id"]
    spec.bottom.extend(f"x{index}" for index in range(len(bottoms)))
    spec.top.extend(f"y{index}" for index in range(isolated.top_count))
    probe = LayerProbe(Opaque, spec, TRAIN if isolated.is_training else TEST, bottoms, isolated.params, CPU)
    return probe, isolated.overwritten_bottoms
