"""Net: the public facade. It documents each operation, and delegates it to a component."""

import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..arrays import Array, is_valid_index
from ..backends.device import parse_device
from ..delegates import call_delegate
from ..editing.editor import Editor
from ..editing.history import History
from ..editing.result import EditResult
from ..editing.retracing import Retracer
from ..errors import CaffeLabError, CaffeLabWarning, prefix_errors
from ..formats.files import FilePath
from ..formats.images.decoding import ImageSource
from ..formats.preprocessing import Preprocessing
from ..formats.prototxt import Definition, parse_definition
from ..formats.schema import Message
from ..formats.tensors import unwrap_tensor
from ..graph.graph import Graph, build_graph
from ..graph.input_substitution import InputShapes, substitute_inputs
from ..graph.node import Node
from ..layer_types.registry import load_plugins
from ..proto.caffe_pb2 import TEST
from ..runtime.layer_replacement import list_implementations
from ..runtime.runtime import Runtime
from .arguments import (
    Engine,
    PycaffeArguments,
    Weights,
    check_engine,
    load_definition,
    merge_arguments,
    parse_float_dtype,
)
from .batching import BatchRunner
from .blob import Blob
from .callbacks import Callback, LayerCallbacks
from .containers import ContainerCache, LayerView, NameDict
from .edit_commands import EditCommands
from .loading import WeightLoader, WeightStatus, are_params_equal
from .metadata import extract_metadata
from .passes import PassRunner, list_input_names, list_output_names
from .saving import format_prototxt, get_model_paths, save_model_files, save_weights
from .state_dict import StateDictTemplate, build_state_dict
from .summary import Summary, format_summary, log_setup


class Net:
    """A Caffe net: `Net(prototxt, phase, weights=caffemodel)` or `Net(prototxt, caffemodel, phase)`.

    Args:
        network_file: A prototxt's path, a NetSpec or a NetParameter.
        phase: caffe.TRAIN or caffe.TEST. With `level` and `stages`, it decides `include` and `exclude` rules.
        weights: The path of a caffemodel or an HDF5 file.
        dtype: np.float32, or np.float64, which implies `engine="plain"`.
        engine: "tuned" for the compiled kernels, or "plain" for each layer's NumPy reference code.
        partial: Whether to keep and mark a layer that cannot be built. Passes then run up to it.
        inputs: Replaces the data layers by Input layers, of these shapes by blob name or else of the implied ones.
        device: "cpu", "gpu" or "gpu:1". By default the net follows `set_mode_cpu` and `set_mode_gpu`.
    """

    load_note = ""  # What zoo.load assumed or replaced; `summary` prints it below the table.
    state_dict_template: StateDictTemplate | None = None  # of the PyTorch module that it was imported from
    # The latest `set_picture` argument for each sample.
    _image_sources: Mapping[int, ImageSource] = MappingProxyType({})

    def __init__(
        self,
        network_file: FilePath | Definition | Message,
        *arguments: FilePath | int,
        phase: int = TEST,
        weights: Weights | None = None,
        level: int = 0,
        stages: Sequence[str] | None = None,
        dtype: DTypeLike = np.float32,
        engine: Engine = "tuned",
        partial: bool = False,
        inputs: InputShapes | None = None,
        device: str | None = None,
    ) -> None:
        phase, level, stages, weights = merge_arguments(arguments, PycaffeArguments(phase, level, stages, weights))
        check_engine(engine)
        device_override = None if device is None else parse_device(device)
        load_plugins()
        definition, metadata = extract_metadata(load_definition(network_file), dtype := parse_float_dtype(dtype))
        stages = stages or metadata.default_stages
        if inputs is not None:
            definition = substitute_inputs(definition, inputs, phase, level, stages)
        graph = build_graph(definition, phase, level, stages, dtype, partial, metadata.bypassed)
        self._callbacks = LayerCallbacks()
        self._bind_runtime(Runtime(graph, dtype, engine == "tuned", device_override), History(), has_loaded=False)
        self.preprocessing = metadata.preprocessing
        with self.runtime.write() as writer:
            metadata.restore_pins(writer)
            writer.resize(graph.get_declared_shapes())
        if weights is None:
            self.reshape()
        else:
            self._loader.load_weights(weights, creates_parameters=True)
        self.labels = metadata.get_labels(self.runtime.view)
        log_setup(self.runtime.view, self.dtype.itemsize)

    @classmethod
    def from_text(cls, text: str, phase: int = TEST, **options: object) -> Self:
        """Return the net that the prototxt `text` defines in `phase`. `options` are those of `Net`."""
        if not isinstance(text, str):
            raise CaffeLabError(f"Net.from_text takes a string, not {type(text).__name__}. For a file, use Net(path).")
        load_plugins()
        return cls(parse_definition(text), phase=phase, **options)  # type: ignore[arg-type]

    # Attributes

    @property
    def graph(self) -> Graph:
        """The layers and their connections, built from the layer classes that are registered now."""
        return self.runtime.read_graph()

    @cached_property  # Scripts assign to it.
    def name(self) -> str:
        """The `name` field of the prototxt."""
        return self.runtime.graph.name

    @property
    def phase(self) -> int:
        """caffe.TRAIN or caffe.TEST."""
        return self.runtime.graph.phase

    @property
    def dtype(self) -> np.dtype:
        """The dtype of all gradients, and of each blob and parameter that does not declare another."""
        return self.runtime.dtype

    @property
    def device(self) -> str:
        """Where passes run: "cpu", or "gpu:" and an index. Assigning keeps all values; None follows the mode."""
        return self.runtime.device.name

    @device.setter
    def device(self, name: str | None) -> None:
        self.runtime.set_device(None if name is None else parse_device(name))

    @property
    def labels(self) -> Sequence[str] | None:
        """A name for each class. An edit that changes the classes drops them, and its undo restores them."""
        return self.editor.labels.names

    @labels.setter
    def labels(self, names: Sequence[str] | None) -> None:
        self.editor.set_label_names(names)

    @property
    def source(self) -> Retracer | None:
        """The model that the net was imported from, which a new input size traces again. None keeps all settings."""
        return self.editor.retracer

    @source.setter
    def source(self, retracer: Retracer | None) -> None:
        self.editor.retracer = retracer

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How `set_picture` converts an image to input. The name of a preset can be assigned."""
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, value: Preprocessing | str | None) -> None:
        self._preprocessing = value if isinstance(value, Preprocessing | None) else Preprocessing.preset(value)

    @property
    def inputs(self) -> list[str]:
        """The names of the Input layers' tops."""
        return list_input_names(self.graph)

    @property
    def outputs(self) -> list[str]:
        """The names of the declared outputs, or else of the blobs that no layer reads, in alphabetical order."""
        return list_output_names(self.graph)

    @property
    def blobs(self) -> NameDict[Blob]:
        """The blobs by name, in the net's order."""
        return self._containers.get_blobs()

    @property
    def params(self) -> NameDict[tuple[Blob, ...]]:
        """The parameter blobs of each layer that has any, by layer name. A module's path works as a key too."""
        return self._containers.get_layer_containers().params

    @property
    def layers(self) -> list[LayerView]:
        """The layers in order. Each has `name`, `type` and `blobs`."""
        return self._containers.get_layer_containers().layers

    @property
    def layer_dict(self) -> NameDict[LayerView]:
        """`layers`, by name."""
        return self._containers.get_layer_containers().layer_dict

    @property
    def top_names(self) -> OrderedDict[str, list[str]]:
        """The names of each layer's tops, by layer name."""
        return OrderedDict((node.name, [top.name for top in node.tops]) for node in self.graph.nodes)

    @property
    def bottom_names(self) -> OrderedDict[str, list[str]]:
        """The names of each layer's bottoms, by layer name."""
        return OrderedDict((node.name, [bottom.name for bottom in node.bottoms]) for node in self.graph.nodes)

    @property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        """The loss weight of each blob, by name."""
        versions = self.graph.versions
        return OrderedDict((name, sum(value.loss_weight for value in versions[name])) for name in versions)

    def summary(self) -> Summary:
        """Return a table of the layers, with their shapes, parameter counts and multiply-adds."""
        lines = [format_summary(self.runtime.view), self.load_note, self._loader.get_status().explanation]
        return Summary("\n".join(filter(None, lines)))

    # Passes

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | int | None = None,
        end: str | int | None = None,
        **arrays: ArrayLike,
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`, after writing `arrays` into the blobs of those names.

        `start` and `end` are layer names or indices, and default to the first and the last layer.
        Return copies of the net's outputs, or of the tops of `end`, and of the blobs named in `blobs`.
        """
        self.editor.retrace_reshaped_inputs()
        return self._passes.run_forward(blobs, start, end, arrays)

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | int | None = None,
        end: str | int | None = None,
        **arrays: ArrayLike,
    ) -> dict[str, Array]:
        """Run the layers from `start` back to `end`, after writing `arrays` into the diffs of those names.

        Return copies of the diffs of the net's inputs, or of the bottoms of `end`, and of the blobs named in `diffs`.
        Parameter gradients accumulate until `clear_param_diffs()`.
        """
        return self._passes.run_backward(diffs, start, end, arrays)

    def forward_all(self, blobs: Iterable[str] | None = None, **arrays: ArrayLike) -> dict[str, Array]:
        """Run `forward` on any number of samples, one batch at a time. The last batch may be smaller.

        Return the batches' results, concatenated. One without a sample axis, such as a loss, has an entry per batch.
        """
        return self._create_batch_runner().run_forward(self.forward, blobs, arrays)

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: ArrayLike
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Run `forward` and `backward` one batch at a time. `arrays` holds the inputs' data and the outputs' diffs.

        Return the concatenated results of `forward(blobs)`, and those of `backward(diffs)`.
        """
        return self._create_batch_runner().run_forward_backward(self.forward, self.backward, blobs, diffs, arrays)

    def peek(self, layer: str | int, top: int = 0, diff: bool = False) -> Array:
        """Return the data, or the `diff`, of the top of `layer` at index `top`, as a read-only array.

        It is the layer's own result, even if a later layer has overwritten that blob in place.
        """
        return self._passes.read_top(layer, top, diff)

    def reshape(self) -> None:
        """Propagate the inputs' shapes to every blob."""
        self.editor.retrace_reshaped_inputs()
        self.runtime.reshape()

    def clear_param_diffs(self) -> None:
        """Set the gradient of every parameter to zero."""
        self.runtime.clear_param_diffs()

    def set_picture(self, picture: ImageSource, sample: int = 0) -> None:
        """Write `picture` (a path, a PIL image or an array) into `sample` of the first input, by `preprocessing`."""
        blob = self.blobs[self.inputs[0]] if self.inputs else None
        if blob is None or len(blob.shape) != 4:
            raise CaffeLabError("set_picture needs a net whose first input is N×C×H×W.")
        if self.preprocessing is None:
            raise CaffeLabError(
                "The net has no preprocessing for images. Set net.preprocessing to a preset, such as "
                '"caffe-imagenet", or to caffe.Preprocessing(mean, scale, bgr).'
            )
        if not is_valid_index(sample, blob.shape[0]):
            raise CaffeLabError(f"There is no sample {sample!r} in a batch of {blob.shape[0]}.")
        picture = unwrap_tensor(picture)
        blob.data[sample] = self.preprocessing.apply(picture, blob.shape[1:])
        self._image_sources = {**self._image_sources, sample: picture}

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Give the net's MemoryData layer the samples `data` and their `labels`. Neither is copied."""
        node = next((node for node in self.graph.nodes if node.type == "MemoryData"), None)
        if node is None:
            raise CaffeLabError("set_input_arrays needs a MemoryData layer. For an input, use forward(name=array).")
        with self.runtime.lock, prefix_errors(node.source_location):
            node.layer.reset(unwrap_tensor(data), unwrap_tensor(labels))  # type: ignore[attr-defined]

    def before_forward(self, callback: Callback) -> None:
        """Have `forward` call `callback(layer_index)` before each layer."""
        self._callbacks.add_callback("before", "forward", callback)

    def after_forward(self, callback: Callback) -> None:
        """Have `forward` call `callback(layer_index)` after each layer."""
        self._callbacks.add_callback("after", "forward", callback)

    def before_backward(self, callback: Callback) -> None:
        """Have `backward` call `callback(layer_index)` before each layer."""
        self._callbacks.add_callback("before", "backward", callback)

    def after_backward(self, callback: Callback) -> None:
        """Have `backward` call `callback(layer_index)` after each layer."""
        self._callbacks.add_callback("after", "backward", callback)

    def implementations(self, layer: str | int) -> list[str]:
        """Return the names of the implementations of `layer` that `use` accepts."""
        return list_implementations(self.graph.get_node(layer))

    def use(self, implementation: str, layer: str | int | None = None) -> list[str]:
        """Select `implementation` for `layer`, or for every layer that has it. Return the layers' names."""
        return [node.name for node in self.runtime.select_implementation(implementation, layer)]

    # Weights and files

    def copy_from(self, weights: Weights) -> None:
        """Load the file `weights` into the layers of the same names. Raise CaffeLabError if no name matches."""
        previous_params = self.runtime.read(run_pending=False).params
        self._loader.load_weights(weights)
        is_tied = self.preprocessing and self.preprocessing.is_tied_to_weights
        if is_tied and not are_params_equal(previous_params, self.runtime.view.params):
            self.preprocessing = None
            warnings.warn(
                "These weights may need other preprocessing than the zoo's, so the net now has none, and its input is "
                'still the old image. Set net.preprocessing, such as to caffe.Preprocessing.preset("caffe-densenet"), '
                "then call net.set_picture.",
                CaffeLabWarning,
                stacklevel=2,
            )

    def load_hdf5(self, path: FilePath) -> None:
        """Load the HDF5 weights at `path`, as `copy_from` does."""
        self.copy_from(path)

    @property
    def unloaded(self) -> list[Node]:
        """The layers whose weights were not loaded, trained, shared or written, and so hold their fillers' values."""
        return self._loader.find_unloaded_nodes()

    def get_weight_status(self) -> WeightStatus:
        """Return the `unloaded` layers, and whether they are all that have weights, with a label and an explanation."""
        return self._loader.get_status()

    def share_with(self, other: "Net") -> None:
        """Use the parameters of `other`'s layers of the same names. From now on, a change to either affects both."""
        if not isinstance(other, Net):
            raise CaffeLabError(f"share_with takes a Net, not {type(other).__name__}. For a file, use copy_from.")
        if other is not self:
            self.runtime.share_parameters(other.runtime)

    def save(self, path: FilePath, diffs: bool = False) -> None:
        """Write a caffemodel, or HDF5 if `path` ends in .h5. With `diffs`, include the parameters' gradients."""
        save_weights(self.runtime, path, self.name, diffs)

    def save_hdf5(self, path: FilePath, diffs: bool = False) -> None:
        """Write the weights to `path` as HDF5. With `diffs`, include the parameters' gradients."""
        save_weights(self.runtime, path, self.name, diffs, as_hdf5=True)

    def save_model(self, prototxt: FilePath, caffemodel: FilePath | None = None, overwrite: bool = False) -> list[str]:
        """Write a prototxt and weights that reopen as this net, both or neither. Return the two paths.

        `caffemodel` defaults to `prototxt` with the suffix .caffemodel. An existing file needs `overwrite`.
        """
        paths = get_model_paths(prototxt, caffemodel, overwrite)
        self.editor.retrace_reshaped_inputs()
        save_model_files(self.runtime, paths, self.name, self.preprocessing, self.labels)
        return paths

    def export_onnx(self, path: FilePath, **options: Any) -> None:
        """Write the net, with its edits, as an ONNX file. One error lists the layers that ONNX cannot express."""
        self.editor.retrace_reshaped_inputs()
        call_delegate("export_onnx", self, path, **options)

    def get_state_dict(self) -> OrderedDict[str, Any]:
        """Return copies of the weights as PyTorch tensors, under the source module's keys, for `load_state_dict`."""
        with self.runtime.lock:
            return build_state_dict(self.runtime.read(run_pending=False), self.state_dict_template)

    def to_text(self) -> str:
        """Return the prototxt in the current Caffe format, with the net's input shapes, stages and level."""
        return format_prototxt(self.runtime)

    # Edits. Each is atomic, recomputes the affected blobs, and returns a description of what changed.

    def edit(
        self,
        layer: str | int | None = None,
        /,
        *,
        keep_size: bool = False,
        restore_weights: bool = False,
        **settings: Any,
    ) -> EditResult:
        """Change the `settings` of `layer`, including its `type`; or with no layer, `size`, `batch` and `phase`.

        None clears a setting. `keep_size` adjusts the pad to the kernel and the dilation. With `restore_weights`, a
        parameter that returns to an earlier shape gets the values that it had then. Return what changed.
        """
        if layer is None:
            return self._edits.edit_net(settings, restore_weights)
        return self._edits.edit_layer(layer, settings, keep_size, restore_weights)

    def insert(self, after: str | int, type: str, **settings: Any) -> EditResult:
        """Insert a layer of `type` between the layer `after` and its consumers. Return what changed.

        `settings` are the new layer's, including its `name`.
        """
        return self._edits.insert_layer(after, type, settings)

    def remove(self, layer: str | int) -> EditResult:
        """Remove `layer`, so that its consumers read its first bottom. Return what changed."""
        return self._edits.remove_layer(layer)

    def bypass(self, layer: str | int, on: bool = True) -> EditResult:
        """Make `layer` output its first bottom, or with `on=False` restore it with its weights. Return what changed."""
        return self._edits.bypass_layer(layer, on)

    def edit_text(self, prototxt: str) -> EditResult:
        """Replace the definition by the text `prototxt`, matching layers by name. Return what changed."""
        return self._edits.replace_definition(prototxt)

    def set_weights(self, layer: str | int, values: ArrayLike, at: Any = ..., param: int = 0) -> EditResult:
        """Do `net.params[layer][param].data[at] = values` as an edit that can be undone. Return what changed."""
        return self._edits.set_weights(layer, values, at, param)

    def set_values(self, blob: str | int, values: ArrayLike, at: Any = ...) -> EditResult:
        """Write `values` at the NumPy index `at` of `blob`, until the next forward pass. Return what changed.

        `blob` is a blob's name, or the index of the layer whose top it is.
        """
        return self._edits.set_values(blob, values, at)

    def scale_channel(self, blob: str | int, channel: int, factor: float = 0) -> EditResult:
        """Multiply `channel` of `blob` by `factor` until the next forward pass; 1 restores it. Return what changed."""
        return self._edits.scale_channel(blob, channel, factor)

    def pin(self, blob: str | int, values: ArrayLike | None = None, at: Any = ...) -> EditResult:
        """Make later passes keep `values` at the NumPy index `at` of `blob`. Return what changed.

        Without `values`, they keep the blob's edits so far, or else its current contents.
        """
        return self._edits.pin_blob(blob, values, at)

    def unpin(self, blob: str | int | None = None) -> EditResult:
        """Remove the pins and value edits of `blob`, or of every blob. Return what changed."""
        return self._edits.unpin_blob(blob)

    @property
    def pinned(self) -> list[str]:
        """The names of the blobs that have a pin."""
        return self._edits.list_pinned_blobs()

    def edits(self, gesture: Hashable = None) -> AbstractContextManager[EditResult]:
        """Return a context manager that commits the edits inside it as one when it exits, and yields their result.

        Consecutive blocks with the same `gesture` replace one another, as the positions of a slider do.
        """
        return self._edits.group_edits(gesture)

    def undo(self) -> EditResult:
        """Revert the latest edit. Return what changed."""
        return self._edits.step_history(is_undo=True)

    def redo(self) -> EditResult:
        """Reapply the latest edit that was undone. Return what changed."""
        return self._edits.step_history(is_undo=False)

    @property
    def history(self) -> list[str]:
        """The Python code of each edit that can be undone, oldest first."""
        return self._edits.list_history()

    def to_python(self) -> str:
        """Return Python code that repeats all the edits on the net as it was opened."""
        return self._edits.format_script()

    # pycaffe's private members, which scripts use too.

    _layer_names = property(lambda self: [node.name for node in self.graph.nodes])
    _blob_names = property(lambda self: list(self.blobs))
    _blobs = property(lambda self: list(self.blobs.values()))
    _blob_loss_weights = property(lambda self: list(self.blob_loss_weights.values()))
    _inputs = property(lambda self: self._get_blob_indices(self.inputs))
    _outputs = property(lambda self: self._get_blob_indices(self.outputs))
    _set_input_arrays = set_input_arrays

    def _top_ids(self, layer: int) -> list[int]:
        return self._get_blob_indices(top.name for top in self.graph.get_node(layer).tops)

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._get_blob_indices(bottom.name for bottom in self.graph.get_node(layer).bottoms)

    def _forward(self, start: int, end: int) -> float:
        with self.runtime.lock:
            self.forward(start=start, end=end)
            return self._passes.compute_span_loss(start, end)

    def _backward(self, start: int, end: int) -> None:
        self.backward(start=start, end=end)

    # Python's protocols, and the wiring of the components.

    def __copy__(self) -> Self:
        """Return an independent net. The two share their arrays until either changes one."""
        self.editor.retrace_reshaped_inputs()
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _callbacks=copy(self._callbacks))
        clone._bind_runtime_copy(self.runtime.fork())
        return clone

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise CaffeLabError("A net cannot be pickled. Use net.save(path), and build a Net from the files elsewhere.")

    def __repr__(self) -> str:
        phase_name = "TEST" if self.phase == TEST else "TRAIN"
        return f"<Net {self.name!r}: {len(self.runtime.graph.nodes)} layers, {phase_name}>"

    def _repr_svg_(self) -> str:
        return call_delegate("net_svg", self)

    def _get_blob_indices(self, names: Iterable[str]) -> list[int]:
        return list(map(list(self.blobs).index, names))

    def _create_batch_runner(self) -> BatchRunner:
        self.editor.retrace_reshaped_inputs()
        return BatchRunner(self.runtime, self._containers, self._callbacks, self._use_runtime)

    def _bind_runtime(self, runtime: Runtime, history: History, has_loaded: bool) -> None:
        """Create the components, which `_use_runtime` also lists. None refers to the net, so there is no cycle."""
        self.runtime, self.editor = runtime, Editor(runtime, history)
        self._containers, self._passes = ContainerCache(runtime), PassRunner(runtime, self._callbacks)
        self._edits, self._loader = EditCommands(runtime, self.editor), WeightLoader(runtime, has_loaded)

    def _bind_runtime_copy(self, fork: Runtime) -> None:
        """Bind `fork`, a copy of the current runtime, with copies of the history and the labels."""
        editor = self.editor
        self._bind_runtime(fork, editor.history.copy(), self._loader.has_loaded)
        self.editor.labels, self.editor.retracer = editor.labels, editor.retracer
        self.editor.input_scaling.records |= editor.input_scaling.records

    @contextmanager
    def _use_runtime(self, fork: Runtime) -> Iterator[None]:
        """Run this net on `fork` inside the block, so that its callbacks see the blobs of `fork`."""
        components = self.runtime, self.editor, self._containers, self._passes, self._edits, self._loader
        try:
            self._bind_runtime_copy(fork)
            yield
        finally:
            self.runtime, self.editor, self._containers, self._passes, self._edits, self._loader = components
