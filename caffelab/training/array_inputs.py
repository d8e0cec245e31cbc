"""Binding arrays to the tops of a net's Input and data layers."""

from collections.abc import Mapping
from copy import deepcopy
from math import prod

from ..arrays import Array, Shape, format_shape
from ..errors import CaffeLabError, prefix_errors
from ..formats.schema import Message
from ..graph.graph import Graph, is_included
from ..graph.node import Node
from ..layer_types.base import require
from ..layer_types.data.reader import Reader
from ..layer_types.data.transform import Transform
from ..layer_types.registry import get_layer_class
from .image_inputs import Augmentation, ImageArray

Arrays = dict[str, Array]  # by blob name


class Dataset:
    """Samples by blob name, with the `transform_param` that each batch of them goes through."""

    def __init__(self, arrays: Arrays, transforms: Mapping[str, Transform]) -> None:
        self.arrays = arrays
        self.transforms: Mapping[str, Transform | Augmentation] = transforms
        self.sample_count = len(next(iter(arrays.values())))
        self.sample_shapes = {name: array.shape[1:] for name, array in arrays.items()}  # after the transform
        for name, transform in transforms.items():
            with prefix_errors(f"the sample array for {name!r}"):
                self.sample_shapes[name] = transform.get_output_shape(self.sample_shapes[name])


class InputBinding:
    """Assigns `x` and `y` to the input blobs of `graph`, which is in the TRAIN phase.

    `known_shapes` has the shapes that data layers produce, where a net has opened their sources.
    """

    def __init__(self, graph: Graph, x: Array | Arrays, has_targets: bool, known_shapes: Mapping[str, Shape]) -> None:
        self._graph = graph
        self._shapes = {**known_shapes, **{value.name: shape for value, shape in graph.get_declared_shapes().items()}}
        self.values = [top for node in graph.nodes if is_input_layer(node.spec) for top in node.tops]
        names = [value.name for value in self.values]
        require(names, f"{graph.definition.source} has no Input or data layer for the arrays to go into. Add one.")
        bound_names = self._name_inputs(x).keys()
        if unknown_names := bound_names - set(names):
            raise CaffeLabError(f"The net has no input {min(unknown_names)!r}. It has {names}.")
        unbound_names = [name for name in names if name not in bound_names]
        if missing_names := unbound_names[has_targets:]:
            raise CaffeLabError(
                f"No array goes into {missing_names[0]!r}. Give y, or give x as a dictionary by blob name."
            )
        self.has_target_input = bool(unbound_names)
        self.target_name = unbound_names[0] if unbound_names else create_unique_name("label", graph)

    def create_dataset(self, x: Array | Arrays, y: Array | None, phase: int) -> Dataset:
        arrays = self._name_inputs(x) | ({} if y is None else {self.target_name: y})
        row_counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
        if len(set(row_counts.values())) > 1 or not all(row_counts.values()):
            raise CaffeLabError(
                f"Each array needs a row for each sample, and at least one. Their rows are {row_counts}."
            )
        prepared = {name for name, array in arrays.items() if isinstance(array, ImageArray)}  # by the preprocessing
        transforms = {
            value.name: transform
            for value in self.values
            if value.name in arrays.keys() - prepared
            and value is value.producer.tops[0]
            and (transform := self._create_transform(value.producer, phase))
        }
        reshaped = {
            name: self._reshape_samples(name, arrays[name], transforms) for name in arrays if name not in prepared
        }
        return Dataset(arrays | reshaped, transforms)

    def _name_inputs(self, x: Array | Arrays) -> Arrays:
        return x if isinstance(x, dict) else {self.values[0].name: x}

    def _create_transform(self, node: Node, phase: int) -> Transform | None:
        """Return the transform of the data layer that writes `node`'s first top in `phase`, if it applies one.

        If TEST has no such data layer, it gets TRAIN's transform without the augmentation.
        """
        state = deepcopy(self._graph.net_state)
        state.phase = phase
        readers = (
            spec
            for spec in self._graph.definition.net.layer
            if spec.top[:1] == [node.tops[0].name] and is_included(spec, state) and _applies_transform(spec)
        )
        spec = next(readers, node.spec)
        if not _applies_transform(spec) or not spec.HasField("transform_param"):
            return None
        param = deepcopy(spec.transform_param)
        param.mirror = param.mirror and is_included(spec, state)
        with prefix_errors(node.source_location):
            return Transform(param, phase, self._graph.dtype)

    def _reshape_samples(self, name: str, array: Array, transforms: Mapping[str, Transform]) -> Array:
        """Give flat samples, and samples that omit an axis of size 1, the shape that the blob's layer expects."""
        actual = array.shape[1:]
        expected = self._shapes.get(name, array.shape)[1:]
        if transform := transforms.get(name):
            require(
                len(actual) <= 3, f"`transform_param` needs C×H×W samples for {name!r}, got {format_shape(actual)}."
            )
            if transform.param.mean_file:
                expected = transform.mean.shape
            if len(expected) != 3 or prod(expected) != prod(actual):
                expected = (1, *actual) if len(actual) == 2 else (*actual, 1, 1, 1)[:3]
        if prod(expected) != prod(actual):
            return array
        if len(actual) > 1 and [size for size in expected if size != 1] != [size for size in actual if size != 1]:
            raise CaffeLabError(
                f"The samples for {name!r} are {format_shape(actual)}, but the net takes {format_shape(expected)}. "
                "Channels come first: for N×H×W×C images, pass x.transpose(0, 3, 1, 2)."
            )
        return array.reshape(len(array), *expected)


def is_input_layer(spec: Message) -> bool:
    return not spec.bottom and (spec.type == "Input" or spec.type.endswith("Data"))


def create_unique_name(name: str, graph: Graph) -> str:
    """Return `name`, extended until no layer or blob of `graph`'s definition has it."""
    used_names = {used for spec in graph.definition.net.layer for used in (spec.name, *spec.top)}
    while name in used_names:
        name += "_"
    return name


def _applies_transform(spec: Message) -> bool:
    """As in Caffe, MemoryData does not transform arrays."""
    return is_input_layer(spec) and issubclass(get_layer_class(spec.type), Reader)
