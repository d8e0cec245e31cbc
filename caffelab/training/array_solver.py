"""Training on NumPy arrays, with no solver file and no database."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from math import ceil, isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, Shape
from ..errors import CaffeLabError
from ..formats.files import FilePath
from ..formats.prototxt import Definition, parse_definition
from ..formats.schema import Message, new_message
from ..formats.tensors import unwrap_tensor
from ..graph.graph import Graph, build_graph, is_included
from ..layer_types.data.memory import to_numeric_array
from ..layer_types.fillers import fill
from ..layer_types.randomness import use_generator
from ..layer_types.registry import load_plugins
from ..net.arguments import load_definition
from ..net.metadata import extract_metadata
from ..net.net import Net
from ..proto.caffe_pb2 import TEST, TRAIN, SolverParameter
from ..runtime.parameters import DEFAULT_WEIGHT_FILLER, get_shared_name, lacks_filler
from .array_inputs import Arrays, Dataset, InputBinding, is_input_layer
from .array_runner import ArrayRunner
from .calibration import StatisticsCalibrator, set_default_moving_average
from .heads import Loss, TrainingHead
from .image_inputs import ImageArray
from .runners import Runner, copy_overrides
from .settings import read_settings
from .solver import Solver

Inputs = ArrayLike | Mapping[str, ArrayLike]
# By solver type: settings that converge on most small nets.
_DEFAULT_SETTINGS: dict[str, dict[str, float]] = {
    "Adam": {"base_lr": 0.001, "momentum": 0.9},
    "SGD": {"base_lr": 0.01, "momentum": 0.9},
    "Nesterov": {"base_lr": 0.01, "momentum": 0.9},
    "AdaGrad": {"base_lr": 0.01},
    "RMSProp": {"base_lr": 0.001},
    "AdaDelta": {"base_lr": 1, "momentum": 0.95, "delta": 1e-6},
}
# The maximum number of samples that normalization statistics are recomputed from: at `max_iter`, and before it.
_FINAL_CALIBRATION_SAMPLES, _INTERMEDIATE_CALIBRATION_SAMPLES = 16384, 512
_CALIBRATION_STREAM = 2  # of random numbers, after those of the training net and the test net


class ArraySolver(Solver):
    """A solver for `net` on the samples `x` and their labels or targets `y`. Keywords are a solver file's fields.

    `net` is a Net, whose weights change as it learns; or a prototxt's path or text, or a NetSpec. Its Input
    or data layers get the arrays, and it gets a loss if it has none, of the type `loss` if that is given.
    `test` is a held-out pair (x, y). Training lasts `epochs`, in batches of `batch_size`, reshuffled if `shuffle`.
    """

    _source_net: Net | None
    _net_options: dict[str, Any]
    _definition: Definition
    _datasets: list[Dataset]  # for training, and for testing if there is one
    _batch_size: int
    _shuffle: bool

    def __init__(
        self,
        net: Net | FilePath | Message,
        x: Inputs,
        y: ArrayLike | None = None,
        *,
        test: tuple[Inputs, ArrayLike | None] | None = None,
        epochs: float = 10,
        batch_size: int = 64,
        shuffle: bool = True,
        loss: Loss | None = None,
        **fields: Any,
    ) -> None:
        if not isinstance(batch_size, Integral) or batch_size < 1:
            raise CaffeLabError(f"batch_size must be an integer above 0, got {batch_size!r}.")
        if not isinstance(epochs, Real) or not isfinite(epochs) or epochs < 0:
            raise CaffeLabError(f"epochs must be a number of at least 0, got {epochs!r}.")
        if test is not None and (not isinstance(test, tuple | list) or len(test) != 2):
            raise CaffeLabError("test must be a pair of held-out samples and their labels: test=(x, y).")
        solver_param = read_settings(SolverParameter(), fields).message
        source = _read_source(net)
        self._source_net, self._shuffle = source if isinstance(source, Net) else None, shuffle
        graph = _build_train_graph(source, solver_param.train_state)
        self._net_options = _get_net_options(self._source_net, graph)
        inputs, targets = _convert_arrays(x, y)
        binding = InputBinding(graph, inputs, targets is not None, _get_data_shapes(self._source_net))
        dataset = binding.create_dataset(inputs, targets, TRAIN)
        self._batch_size = min(int(batch_size), dataset.sample_count)
        head = TrainingHead(graph, binding, dataset, self._batch_size, loss)
        splits = {TRAIN: (inputs, targets)} | ({TEST: _convert_arrays(*test)} if test else {})
        self._datasets = [
            binding.create_dataset(samples, head.encode_targets(labels), phase)
            for phase, (samples, labels) in splits.items()
        ]
        train_shapes, test_shapes = (self._datasets[index].sample_shapes for index in (0, -1))
        if train_shapes != test_shapes:
            raise CaffeLabError(f"The held-out samples must have the shapes {train_shapes}, got {test_shapes}.")
        head.add_inputs(self._datasets[0], self._batch_size)
        self._definition = head.definition
        set_default_moving_average(self._definition)
        epoch_iterations = dataset.sample_count / self._batch_size / max(solver_param.iter_size, 1)
        defaults: dict[str, Any] = {"type": "Adam", "lr_policy": "fixed", "max_iter": ceil(epochs * epoch_iterations)}
        defaults |= _DEFAULT_SETTINGS.get(fields.get("type", "Adam"), {})
        if test:
            test_batch_count = ceil(self._datasets[1].sample_count / self._batch_size)
            defaults |= {"test_iter": test_batch_count, "test_interval": ceil(epoch_iterations)}
        super().__init__(SolverParameter(snapshot_after_train=False, solver_mode="CPU"), **defaults | fields)

    def _create_runners(self, inputs: object) -> list[Runner]:
        source = self._source_net
        if source:
            _check_input_shapes(source, self._datasets[0])
        runners = [
            ArrayRunner(self._definition, dataset, self._batch_size, self._shuffle, phase=phase, **self._net_options)
            for dataset, phase in zip(self._datasets, (TRAIN, TEST))
        ]
        if source:
            for runner in runners:
                copy_overrides(source, runner.net)
                runner.net.labels, runner.net.preprocessing = source.labels, source.preprocessing
            runners[0].net.share_with(source)
        _fill_zero_weights(runners[0].net)
        self._calibrator = StatisticsCalibrator(runners[0])
        return [*runners]

    def _reset_to_iteration(self, iteration: int) -> None:
        super()._reset_to_iteration(iteration)
        self._calibrated_iteration = 0  # Before the first update, the net keeps the statistics that it came with.

    def _calibrate_statistics(self) -> None:
        if self._calibrated_iteration != self.iter:
            is_final = self.iter == self.param.max_iter or self.is_stopped
            sample_count = _FINAL_CALIBRATION_SAMPLES if is_final else _INTERMEDIATE_CALIBRATION_SAMPLES
            with self.net.runtime.lock, use_generator(self._create_generator(_CALIBRATION_STREAM)):
                self._calibrator.calibrate(sample_count, (self._seed, _CALIBRATION_STREAM))
            self._calibrated_iteration = self.iter

    def _ends_with_test(self) -> bool:
        return True


def _convert_arrays(x: Inputs, y: ArrayLike | None) -> tuple[Array | Arrays, Array | None]:
    if isinstance(x, Mapping) and x:
        inputs: Array | Arrays = {
            name: to_numeric_array(unwrap_tensor(values), f"x[{name!r}]") for name, values in x.items()
        }
    else:
        inputs = x if isinstance(x, ImageArray) else to_numeric_array(unwrap_tensor(x), "x")  # type: ignore[assignment]
    return inputs, None if y is None else to_numeric_array(unwrap_tensor(y), "y")


def _read_source(net: Net | FilePath | Message) -> Net | Definition:
    """A saved model with pins is opened as a Net, because a definition does not apply them."""
    load_plugins()
    if isinstance(net, Net):
        return net
    definition = parse_definition(net) if isinstance(net, str) and "{" in net else load_definition(net)
    _, metadata = extract_metadata(definition, np.dtype(np.float32))
    return Net(definition) if metadata.pins else definition


def _build_train_graph(source: Net | Definition, train_state: Message) -> Graph:
    """Return the TRAIN graph at the net's own level and stages, merged with the solver's `train_state`."""
    if isinstance(source, Net):
        definition, net_state, dtype = source.graph.definition, source.graph.net_state, source.dtype
    else:
        definition, net_state, dtype = source, source.net.state, np.dtype(np.float32)
    level, stages = train_state.level or net_state.level, [*net_state.stage, *train_state.stage]
    definition = replace(definition, net=deepcopy(definition.net))
    input_layers = list(filter(is_input_layer, definition.net.layer))
    states = [new_message("NetState", phase=phase, level=level, stage=stages) for phase in (TRAIN, TEST)]
    if not any(is_included(spec, states[0]) for spec in input_layers):  # The arrays replace TEST's input layers.
        for spec in [spec for spec in input_layers if is_included(spec, states[1])]:
            del spec.include[:], spec.exclude[:]
    return build_graph(definition, TRAIN, level, stages, dtype)


def _get_net_options(source: Net | None, graph: Graph) -> dict[str, Any]:
    options: dict[str, Any] = {
        "level": graph.net_state.level,
        "stages": list(graph.net_state.stage),
        "dtype": graph.dtype,
    }
    if source:
        options["engine"] = "tuned" if source.runtime.is_tuned else "plain"
        options["device"] = source.runtime.device_override and source.device
    return options


def _get_data_shapes(net: Net | None) -> dict[str, Shape]:
    """Return the shape of the first top of each data layer."""
    nodes = [node for node in net.graph.nodes if is_input_layer(node.spec) and not node.is_input] if net else []
    return {top.name: net.runtime.view.data[top].shape for node in nodes for top in node.tops[:1] if net}


def _fill_zero_weights(net: Net) -> None:
    """With no filler, Caffe's weights start at zero, where the gradients of a net of several layers vanish."""
    for node in net.graph.nodes:
        for index, (parameter, blob) in enumerate(zip(node.parameters or (), net.layers[node.index].blobs)):
            is_frozen = len(node.spec.param) > index and not node.spec.param[index].lr_mult
            is_imported = net.graph.is_imported and get_shared_name(node, index)  # Its zeros are deliberate.
            if lacks_filler(parameter) and not (is_frozen or is_imported) and not blob.data.any():
                blob.data[...] = fill(DEFAULT_WEIGHT_FILLER, blob.shape, net.dtype)


def _check_input_shapes(net: Net, dataset: Dataset) -> None:
    """Raise if the samples do not suit `net`'s parameters. If it has none yet, create them for these shapes."""
    sample_shapes = dataset.sample_shapes
    shapes = {value: (1, *sample_shapes[value.name]) for value in net.graph.inputs if value.name in sample_shapes}
    if any(node.parameters is None for node in net.graph.nodes):
        for value, shape in shapes.items():
            net.blobs[value.name].reshape(*shape)
        net.reshape()
    elif any(net.blobs[value.name].shape[1:] != shape[1:] for value, shape in shapes.items()):
        net.graph.infer_shapes(shapes)
