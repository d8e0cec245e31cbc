"""NetBuilder: collects the layers of an imported model, and folds those that depend only on constants."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, Shape, format_shape, validate_shape
from ..errors import CaffeLabError, prefix_errors
from ..formats.scanner import MAX_LAYERS
from ..formats.schema import new_message
from ..graph.layer_classes import InvalidLayer, create_layer
from ..layer_types.base import ArrayLayer, get_settings, get_settings_field, require
from ..layer_types.dtypes import get_data_type_name
from ..layer_types.registry import get_layer_class
from ..proto.caffe_pb2 import TEST
from .evaluation import run_layer
from .operands import LayerRecord, Operand, Tensor, Weight, get_dtype, get_shape, is_constant

MAX_FOLDED_ELEMENTS = 1 << 24  # A larger result is left to a layer.
MAX_TOTAL_FOLDED_BYTES = 1 << 31
_MULTIPLY_ADDS_PER_ELEMENT = 32  # They take about as long as computing and storing one element.

type Settings = Mapping[str, Any]


class NetBuilder:
    """The graph of a net under construction. Its shapes are those of the example input."""

    def __init__(self, name: str = "", dtype: DTypeLike = np.float32) -> None:
        self.name, self.dtype, self.phase = name, np.dtype(dtype), TEST
        self.layers: list[LayerRecord] = []
        self.inputs: dict[str, Tensor] = {}
        self.outputs: list[tuple[str, Tensor]] = []
        self.state_dict: dict[str, Array | str] = {}  # the source's, with another key as the value of a tied weight
        self.source_epsilon = float(np.finfo(np.float32).eps)  # the precision in which the source computes
        self.may_hold_sizes = False  # whether a setting or a constant may have been derived from an input's shape
        self.holds_batch_size = False  # whether one is known to depend on the batch size
        self._scope = self._source_name = ""
        self._marked_paths: set[str] = set()
        self._weight_tensors: dict[str, Tensor] = {}
        # By the array's id. The entry holds the array, which keeps that id unique.
        self._constant_tensors: dict[int, tuple[object, Tensor]] = {}
        self._folded_bytes = 0
        # How many more elements the layers that do not depend on an input may compute.
        self.constant_budget = inf

    @contextmanager
    def enter_scope(self, path: str, name: str = "") -> Iterator[None]:
        """Assign the layers added in the block to the module `path`. The last of them is called `name`, if given."""
        previous, self._scope, self._source_name = (self._scope, self._source_name), path, name
        try:
            yield
        finally:
            self._scope, self._source_name = previous

    def add_input(self, name: str, array: Array, keeps_dtype: bool = False) -> Tensor:
        """Add an input like `array`. With `keeps_dtype`, a float16 or float64 input stays so, and a Cast follows it."""
        require(name not in self.inputs, f"the model has two inputs named {name!r}.")
        shape, dtype = validate_shape(array.shape, f"the input {name!r}"), self.convert_dtype(array.dtype)
        dtype = array.dtype if keeps_dtype and self._is_other_float(array.dtype) else dtype
        settings = {"shape": [{"dim": shape}], "dtype": None if dtype == self.dtype else [get_data_type_name(dtype)]}
        (tensor,) = self._append_record(self._create_record("Input", 0, 1, settings), [], [shape], [dtype])
        self.inputs[name], tensor.depends_on_input = tensor, True
        return self.to_tensor(self.add_layer("Cast", [tensor])) if self._is_other_float(dtype) else tensor

    def add_output(self, name: str, operand: Operand, dtype: DTypeLike | None = None) -> None:
        """Declare the next output. With an empty `name`, it has its layer's. A float16 or float64 `dtype` is kept."""
        tensor = self.to_tensor(operand)
        if dtype is not None and self._is_other_float(np.dtype(dtype)):
            tensor = self.to_tensor(self.add_layer("Cast", [tensor], {"dtype": get_data_type_name(dtype)}))
        self.outputs.append((name, tensor))

    def add_layer(
        self,
        type: str,
        bottoms: Sequence[Operand],
        settings: Settings | None = None,
        weights: Sequence[Operand] = (),
        *,
        operation: str = "",
    ) -> Operand:
        """Add a layer with one top, and return it: as an array if the layer depends only on constants."""
        return self.add_multi_top_layer(type, bottoms, 1, settings, weights, operation=operation)[0]

    def add_multi_top_layer(
        self,
        type: str,
        bottoms: Sequence[Operand],
        top_count: int,
        settings: Settings | None = None,
        weights: Sequence[Operand] = (),
        *,
        operation: str = "",
    ) -> list[Operand]:
        """Add a layer, as `add_layer` does, and return its `top_count` tops."""
        with prefix_errors(type):
            record = self._create_record(type, len(bottoms), top_count, settings or {}, operation)
            bottom_shapes = list(map(get_shape, bottoms))
            shapes = [validate_shape(tuple(shape), "its top") for shape in record.layer.top_shapes(bottom_shapes)]
            bottom_dtypes = [x.dtype if isinstance(x, Tensor) else self.convert_dtype(get_dtype(x)) for x in bottoms]
            dtypes = list(map(np.dtype, record.layer.top_dtypes(bottom_dtypes)))
            shapes, dtypes = shapes[:top_count], (dtypes + dtypes[-1:] * top_count)[:top_count]
            record.weights = self._check_weights(record.layer, bottom_shapes, weights)
            if not any(isinstance(x, Tensor) and x.depends_on_input for x in bottoms):
                multiply_add_count = record.layer.count_multiply_adds(bottom_shapes, shapes)
                self.charge_constant_work(sum(map(prod, shapes)) + multiply_add_count // _MULTIPLY_ADDS_PER_ELEMENT)
            if self._is_foldable(record, bottoms, shapes):
                tops = run_layer(record, list(map(self._convert_array, bottoms)))[:top_count]
                self._folded_bytes += sum(top.nbytes for top in tops if top.flags.owndata)
                return list(tops)
        return list(self._append_record(record, bottoms, shapes, dtypes))

    def charge_constant_work(self, element_count: int) -> None:
        """Subtract `element_count` from `constant_budget`. Raise CaffeLabError if that is exhausted."""
        self.constant_budget -= element_count
        require(self.constant_budget >= 0, "the model's computation on constants exceeds the limit for its size.")

    def add_unsupported_layer(
        self, type: str, bottoms: Sequence[Operand], shapes: Sequence[Shape], dtypes: Sequence[DTypeLike]
    ) -> list[Tensor]:
        """Add a layer of an unregistered `type`, which a partial net draws and stops at."""
        spec = new_message("LayerParameter", type=type)
        record = LayerRecord(type, spec, InvalidLayer(spec, self.phase), {}, [], [], self._scope, type.lower())
        record.source_name = self._source_name
        return self._append_record(record, bottoms, shapes, list(map(self.convert_dtype, dtypes)))

    def to_tensor(self, operand: Operand) -> Tensor:
        """Return `operand` as a top: of a Parameter layer for a float Weight, and otherwise of a Constant layer."""
        if isinstance(operand, Tensor):
            return operand
        if isinstance(operand, Weight):
            if operand.key not in self._weight_tensors:
                self._weight_tensors[operand.key] = self._add_stored_values(operand)
            return self._weight_tensors[operand.key]
        if id(operand) not in self._constant_tensors:
            self._constant_tensors[id(operand)] = operand, self._add_stored_values(self._convert_array(operand))
        return self._constant_tensors[id(operand)][1]

    def mark_module_output(self, path: str, operand: Operand) -> None:
        """Record that `operand` is the result of the module `path`, unless an earlier call gave that one."""
        if path and path not in self._marked_paths:
            self._marked_paths.add(path)
            tensor = self.to_tensor(operand)
            tensor.module_paths.append(path)
            tensor.reference_keys.append(path)

    def mark_reference(self, key: str, operand: Operand) -> None:
        """Record that the source can compute `operand` under the name `key`."""
        if isinstance(operand, Tensor):
            operand.reference_keys.append(key)

    def convert_dtype(self, dtype: DTypeLike) -> np.dtype:
        """Return the net's dtype for a floating-point `dtype`, and any other unchanged."""
        return np.dtype(dtype) if np.dtype(dtype).kind in "biuc" else self.dtype

    def encode_dtype(self, dtype: DTypeLike) -> str | None:
        """Return the value of a `dtype` setting, or None for the net's own dtype."""
        return None if self.convert_dtype(dtype) == self.dtype else get_data_type_name(dtype)

    def change_layer(self, record: LayerRecord, type: str, settings: Settings) -> None:
        """Give `record` another type and settings, which compute the same tops for the example."""
        other = self._create_record(type, len(record.bottoms), len(record.tops), settings)
        other.spec.propagate_down[:] = record.spec.propagate_down
        record.type, record.spec, record.layer, record.settings = type, other.spec, other.layer, other.settings

    def _is_other_float(self, dtype: np.dtype) -> bool:
        return dtype in (np.float16, np.float64) and dtype != self.dtype

    def _convert_array(self, constant: Operand) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(constant, self.convert_dtype(get_dtype(constant)))

    def _add_stored_values(self, stored: Weight | Array) -> Tensor:
        dtype = self.convert_dtype(stored.dtype)
        is_learned = isinstance(stored, Weight) and dtype == self.dtype
        settings = {"shape": {"dim": stored.shape}, "dtype": self.encode_dtype(dtype)}
        record = self._create_record("Parameter" if is_learned else "Constant", 0, 1, settings)
        record.weights, record.source_name = [stored], ""
        return self._append_record(record, [], [validate_shape(stored.shape, "a constant")], [dtype])[0]

    def _create_record(
        self, type: str, bottom_count: int, top_count: int, settings: Settings, operation: str = ""
    ) -> LayerRecord:
        layer_class = get_layer_class(type)
        settings = {name: value for name, value in settings.items() if value is not None}
        spec = new_message("LayerParameter", type=type, bottom=[""] * bottom_count, top=[""] * top_count)
        if settings:
            message = get_settings(spec, layer_class)
            try:
                message.CopyFrom(message.__class__(**settings))
            except (TypeError, ValueError) as error:
                raise CaffeLabError(f"it cannot have the settings {settings!r:.200}: {error}") from None
        layer = create_layer(layer_class, spec, self.phase, self.dtype)
        operation = operation or get_settings_field(type).removesuffix("_param")
        return LayerRecord(type, spec, layer, settings, [], [], self._scope, operation, self._source_name)

    def _append_record(
        self, record: LayerRecord, bottoms: Sequence[Operand], shapes: Sequence[Shape], dtypes: Sequence[np.dtype]
    ) -> list[Tensor]:
        require(len(self.layers) < MAX_LAYERS, f"the model has more than the limit of {MAX_LAYERS:,} layers.")
        record.bottoms = list(map(self.to_tensor, bottoms))
        depends_on_input = any(bottom.depends_on_input for bottom in record.bottoms)
        depth = max((bottom.depth + 1 for bottom in record.bottoms), default=0)
        record.tops = [
            Tensor(record, tuple(shape), dtype, depends_on_input, depth) for shape, dtype in zip(shapes, dtypes)
        ]
        self.layers.append(record)
        return record.tops

    def _check_weights(
        self, layer: ArrayLayer, bottom_shapes: list[Shape], weights: Sequence[Operand]
    ) -> list[Weight | Array]:
        parameters = layer.parameters(bottom_shapes)
        require(len(parameters) == len(weights), f"it has {len(parameters)} parameters, but got {len(weights)}.")
        for parameter, weight in zip(parameters, weights):
            require(not isinstance(weight, Tensor), f"its {parameter.name} must be stored, but the model computes it.")
            shape = get_shape(weight)
            require(
                [size for size in shape if size != 1] == [size for size in parameter.shape if size != 1],
                f"it needs {parameter.name} of {format_shape(parameter.shape)}, but got {format_shape(shape)}.",
            )
        return [weight if isinstance(weight, Weight) else self._convert_array(weight) for weight in weights]

    def _is_foldable(self, record: LayerRecord, bottoms: Sequence[Operand], shapes: Sequence[Shape]) -> bool:
        return (
            bool(bottoms)
            and all(map(is_constant, (*bottoms, *record.weights)))
            and record.layer.is_built_in
            and not record.layer.is_stochastic
            and sum(map(prod, shapes)) <= MAX_FOLDED_ELEMENTS
            and self._folded_bytes < MAX_TOTAL_FOLDED_BYTES
        )
