"""Serialization of a net for worker processes."""

from dataclasses import dataclass

import numpy as np
from google.protobuf import text_format

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.blobs import SavedBlob, SavedLayer
from ...formats.preprocessing import Preprocessing
from ...formats.schema import new_message
from ...graph.node import Node, Value
from ...layer_types.dtypes import get_data_type_name
from ...layer_types.registry import DEFAULT
from ...net.net import Net
from ...runtime.patches import Patch
from .probe import Probe
from .targets import require_image_input, require_preprocessing


@dataclass(frozen=True)
class SerializedNet:
    """The subgraph and the weights that one value depends on, in a picklable form."""

    prototxt: str
    weights: list[SavedLayer]
    inputs: dict[str, Array]
    preprocessing: Preprocessing
    dtype: np.dtype
    top: int  # the index of the value among the last layer's tops
    patches: dict[tuple[int, int], tuple[Patch, ...]]  # by the index of a layer in `prototxt`, and of its top
    implementations: dict[int, str]  # by the index of a layer in `prototxt`

    @classmethod
    def from_net(cls, net: Net, goal: Value) -> "SerializedNet":
        probe = Probe(net, require_image_input(net))
        probe.preprocess(np.zeros((1, 1)))  # Raise a preprocessing error now, not once for each file.
        graph, view = probe.runtime.graph, probe.runtime.view
        goal = graph.values[goal.index]
        needed, nodes = {goal}, list[Node]()
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(node.tops) and not node.is_input and probe.source not in node.tops:
                needed.update(node.bottoms)
                nodes.insert(0, node)
        if probe.source not in needed or not nodes:
            raise CaffeLabError(
                f"{goal.producer.source_location}: it is not computed from the image. Choose a later layer."
            )
        input_values = sorted(
            (v for v in needed if v.producer not in nodes), key=lambda value: value is not probe.source
        )
        arrays = {value.name: np.array(probe.runtime.get_array(view.data[value])) for value in input_values}
        message = new_message("NetParameter")
        shapes = [{"dim": array.shape} for array in arrays.values()]
        dtypes = ["FLOAT" if value.own_dtype is None else get_data_type_name(value.own_dtype) for value in input_values]
        message.layer.add(name="inputs", type="Input", top=list(arrays), input_param={"shape": shapes, "dtype": dtypes})
        for node in nodes:
            spec = message.layer.add()
            text_format.Parse(text_format.MessageToString(node.spec), spec)
            for name in ("include", "exclude", "blobs"):
                spec.ClearField(name)
        params = ((node.name, probe.runtime.get_params(node)) for node in nodes if node.slots)
        weights = [SavedLayer(name, list(map(SavedBlob, blobs))) for name, blobs in params]
        text, top = text_format.MessageToString(message), goal.producer.tops.index(goal)
        patches = {
            (index, top_index): pins
            for index, node in enumerate(nodes, 1)
            for top_index, value in enumerate(node.tops)
            if (pins := tuple(patch for patch in view.patches.get(value, ()) if patch.pinned))
        }
        implementations = {i: node.implementation for i, node in enumerate(nodes, 1) if node.implementation != DEFAULT}
        return cls(text, weights, arrays, require_preprocessing(net), net.dtype, top, patches, implementations)

    def build(self) -> Net:
        net = Net.from_text(self.prototxt, weights=self.weights, dtype=self.dtype)
        net.preprocessing = self.preprocessing
        for name, values in self.inputs.items():
            net.blobs[name].data[...] = values
        for index, implementation in self.implementations.items():
            net.use(implementation, index)
        with net.runtime.write() as writer:
            for (index, top_index), patches in self.patches.items():
                writer.set_patches(writer.graph.nodes[index].tops[top_index], patches)
        return net
