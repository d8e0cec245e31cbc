"""Comparing an imported net with its source, and finding the first layer that differs."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress

import numpy as np

from ..arrays import Array, format_shape
from ..errors import CaffeLabError, prefix_errors
from .builder import NetBuilder
from .evaluation import run_layer
from .examples import create_example_array
from .operands import LayerRecord, Tensor, Weight
from .source import ModelSource

TOLERANCE = 1e-4  # for a float32 source, relative to a value's largest magnitude
_LOW_PRECISION_ULPS = 8  # the tolerance for a source that computes in 16 bits
_PERTURBATION_ULPS = 4
_SENSITIVITY_FACTOR = 10
_MIN_REPLACED_SIZE = 16  # A smaller constant input is more likely a setting than a blank sample.

type Values = dict[Tensor, Array]


def verify_import(
    builder: NetBuilder, source: ModelSource, inputs: Mapping[str, Array], layer_names: Mapping[LayerRecord, str]
) -> bool:
    """Raise CaffeLabError if the layers in `builder` and `source` disagree. Return whether `source` could run.

    The outputs are compared first. Rounding errors can grow through a deep or badly scaled net, so if they differ,
    each layer is run again on the source's own values, and is allowed the error that perturbing those causes.
    """
    inputs, reference = _run_source(source, inputs)
    if reference is None:
        return False
    comparison = _Comparison(builder, inputs, layer_names)
    outputs = [tensor for _, tensor in builder.outputs]
    if len(reference) != len(outputs):
        raise CaffeLabError(f"the model gave {len(reference)} outputs, but its trace has {len(outputs)}.")
    if comparison.has_equal_outputs(dict(zip(outputs, reference))):
        return True
    keys = [key for record in builder.layers for top in record.tops for key in top.reference_keys]
    first, second = (_collect_references(builder, source, inputs, keys) for _ in range(2))
    # What differs between two runs of the source is random, and cannot be compared.
    random_tensors = {x for x in first if not np.array_equal(first[x], second[x], first[x].dtype.kind == "f")}
    comparison.check_layers(first, {x: _measure_error(first[x], second[x]) for x in random_tensors})
    return True


def compute_outputs(builder: NetBuilder, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the outputs of the layers in `builder` for `inputs`, without dropout."""
    outputs = [tensor for _, tensor in builder.outputs]
    values = dict(_Comparison(builder, inputs, {}).iterate_values(set(outputs)))
    return [values[tensor] for tensor in outputs]


def replace_constant_inputs(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return noise for those of `inputs` that are constant, since such an input hides most faults."""
    return {
        name: create_example_array(array.shape, array.dtype, seed)
        for seed, (name, array) in enumerate(inputs.items())
        if array.dtype.kind == "f" and array.size >= _MIN_REPLACED_SIZE and array.min() == array.max()
    }


def _run_source(source: ModelSource, inputs: Mapping[str, Array]) -> tuple[Mapping[str, Array], list[Array] | None]:
    """Return the inputs to compare on, and the outputs."""
    if replacements := replace_constant_inputs(inputs):
        with suppress(Exception):  # The model may reject such values; it is then compared on the example itself.
            result = source.run_reference({**inputs, **replacements}, ())
            return {**inputs, **replacements}, result and result[0]
    result = source.run_reference(inputs, ())
    return inputs, result and result[0]


def _collect_references(
    builder: NetBuilder, source: ModelSource, inputs: Mapping[str, Array], keys: list[str]
) -> Values:
    outputs, values = source.run_reference(inputs, keys) or ([], {})
    references = {
        top: np.asarray(values[key])
        for record in builder.layers
        for top in record.tops
        for key in reversed(top.reference_keys)
        if key in values
    }
    return references | {tensor: np.asarray(array) for (_, tensor), array in zip(builder.outputs, outputs)}


class _Comparison:
    """Runs the layers of `builder` on `inputs`, and keeps each value only until its last use."""

    def __init__(self, builder: NetBuilder, inputs: Mapping[str, Array], names: Mapping[LayerRecord, str]) -> None:
        self._records, self._names = builder.layers, names
        self._inputs = {tensor: np.asarray(inputs[name], tensor.dtype) for name, tensor in builder.inputs.items()}
        self._last_uses = {x: record for record in builder.layers for x in (*record.tops, *record.bottoms)}
        dtypes = {w.dtype for record in builder.layers for w in record.weights if isinstance(w, Weight)}
        has_float16 = np.dtype(np.float16) in dtypes | {tensor.dtype for tensor in self._last_uses}
        self._epsilon = max(builder.source_epsilon, float(np.finfo(np.float16).eps) * has_float16)
        self._tolerance = max(TOLERANCE, _LOW_PRECISION_ULPS * self._epsilon)
        self._generator = np.random.default_rng(0)

    def iterate_values(self, tensors: Container[Tensor]) -> Iterator[tuple[Tensor, Array]]:
        values = dict(self._inputs)
        for record in self._iterate_records(values):
            self._run_record(record, values)
            yield from ((top, values[top]) for top in record.tops if top in tensors)

    def has_equal_outputs(self, expected: Values) -> bool:
        return all(
            _measure_error(actual, expected[top]) <= self._get_limit(top, expected[top])
            for top, actual in self.iterate_values(expected)
        )

    def check_layers(self, expected: Values, variations: Mapping[Tensor, float]) -> None:
        """Raise CaffeLabError at the first top that differs from `expected` by more than rounding explains."""
        values, perturbed = dict(self._inputs), dict(self._inputs)
        unchecked: dict[Tensor, LayerRecord] = {}  # the earliest layer since the last compared value
        for record in self._iterate_records(values, perturbed):
            self._run_record(record, values)
            self._run_record(record, perturbed, perturbs=True)
            start = next((unchecked[bottom] for bottom in record.bottoms if bottom in unchecked), record)
            for top in record.tops:
                if top not in expected:
                    unchecked |= {top: start} if record.bottoms else {}
                    continue
                noise = max(_measure_error(perturbed[top], values[top]), variations.get(top, 0.0))
                limit = self._get_limit(top, expected[top]) + _SENSITIVITY_FACTOR * noise
                if values[top].shape != expected[top].shape or _measure_error(values[top], expected[top]) > limit:
                    raise CaffeLabError(self._describe_mismatch(record, start, values[top], expected[top]))
                values[top] = perturbed[top] = expected[top].astype(top.dtype, copy=False)

    def _iterate_records(self, *tracks: Values) -> Iterator[LayerRecord]:
        for record in self._records:
            yield record
            for tensor in (*record.bottoms, *record.tops):
                for values in tracks if self._last_uses[tensor] is record else ():
                    values.pop(tensor, None)

    def _run_record(self, record: LayerRecord, values: Values, perturbs: bool = False) -> None:
        if record.tops and record.tops[0] in self._inputs:
            return
        bottoms = [self._perturb_array(values[x]) if perturbs else values[x] for x in record.bottoms]
        is_dropout = record.layer.is_stochastic and record.layer.preserves_scores
        with prefix_errors(f"layer {self._names.get(record, record.type)!r}"):
            values.update(zip(record.tops, bottoms if is_dropout else run_layer(record, bottoms)))

    def _perturb_array(self, array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        noise = self._generator.standard_normal(array.shape, np.float32) * (_PERTURBATION_ULPS * self._epsilon)
        with np.errstate(all="ignore"):
            # Whole numbers are exact, and they may become indices.
            return np.where(array == np.round(array), array, array * (1 + noise)).astype(array.dtype)

    def _get_limit(self, tensor: Tensor, expected: Array) -> float:
        return (
            self._tolerance * get_magnitude(expected) + float(np.finfo(np.float32).tiny)
            if tensor.dtype.kind == "f"
            else 0.0
        )

    def _describe_mismatch(self, record: LayerRecord, start: LayerRecord, actual: Array, expected: Array) -> str:
        if actual.shape == expected.shape:
            error, magnitude = _measure_error(actual, expected), get_magnitude(expected)
            detail = f"its top differs by up to {error:.3g}, where the source's values reach {magnitude:.3g}"
        else:
            detail = f"its top is {format_shape(actual.shape)}, but the source's is {format_shape(expected.shape)}"
        if start is not record:
            detail += f". The source has no values to compare with from {self._names[start]!r} up to it"
        return (
            f"the imported net does not match its source. The first layer that differs is {self._names[record]!r} "
            f"({record.type}): {detail}. For a PyTorch module, keep that part whole with "
            f"opaque=[{record.scope or 'its path'!r}]. Please report this as a bug in caffelab."
        )


def get_magnitude(array: Array) -> float:
    """Return the largest finite magnitude in `array`."""
    magnitudes = np.abs(np.asarray(array, float))
    return float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0))


def _measure_error(actual: Array, expected: Array) -> float:
    """Return the largest difference. It is infinite if the shapes differ, or if only one has NaN at some index."""
    if np.shape(actual) != np.shape(expected):
        return np.inf
    with np.errstate(all="ignore"):
        first, second = np.asarray(actual, float), np.asarray(expected, float)
        is_equal = (first == second) | (np.isnan(first) & np.isnan(second))
        errors = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
        return float(np.max(errors, where=~is_equal, initial=0))
