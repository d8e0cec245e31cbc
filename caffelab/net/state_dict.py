"""A net's weights under the keys of the PyTorch module that it was imported from."""

from collections import OrderedDict
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from ..arrays import Array
from ..backends.device import CPU
from ..editing.bypassing import parse_layer
from ..errors import CaffeLabError
from ..runtime.view import StateView

# Each key of the source's state dict, in order. Its value is None if a layer has a `param` of that name, the key that
# it is tied to, or the array itself if no layer holds it.
StateDictTemplate = Mapping[str, Array | str | None]


def build_state_dict(view: StateView, template: StateDictTemplate | None) -> OrderedDict[str, Any]:
    """Return copies of the parameters of `view` as PyTorch tensors, with the keys of `template` if there is one."""
    try:
        torch = import_module("torch")
    except ImportError:
        raise CaffeLabError("get_state_dict needs PyTorch. Run `pip install torch`, or read net.params.") from None
    arrays = _collect_named_parameters(view)
    state_dict: OrderedDict[str, Any] = OrderedDict()
    for key, entry in (dict.fromkeys(arrays) if template is None else template).items():
        source_key = entry if isinstance(entry, str) else key
        array = arrays.get(source_key, template.get(source_key) if template else None)
        if isinstance(array, np.ndarray | np.generic):  # Otherwise an edit has removed its layer.
            state_dict[key] = torch.from_numpy(np.array(array, order="C"))
    return state_dict


def _collect_named_parameters(view: StateView) -> dict[str, Array]:
    """Return the parameters by their `param` names. In a net with no such name, they are called LAYER.PARAMETER."""
    graph, named, unnamed = view.graph, {}, {}
    for key, spec in zip(graph.keys, graph.definition.net.layer):
        if owner := graph.inactive_parameters.get(key) or graph.nodes_by_key.get(key):
            entries = (parse_layer(graph.bypassed[key]) if key in graph.bypassed else spec).param
            for index, (parameter, slot) in enumerate(zip(owner.parameters or [], owner.slots)):
                array = CPU.to_device(view.params[slot]).reshape(parameter.shape)
                if index < len(entries) and entries[index].name:
                    named[entries[index].name] = array
                else:
                    unnamed[f"{spec.name}.{parameter.name}"] = array
    return named or unnamed
