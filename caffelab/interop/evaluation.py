"""Running the layers of a net under construction by their reference code, on the CPU."""

import numpy as np

from ..arrays import Array, Shape
from ..backends.device import CPU, current_device
from ..layer_types.base import Run
from ..machine import check_array
from .operands import LayerRecord, Weight


def get_parameter_arrays(record: LayerRecord, bottom_shapes: list[Shape]) -> list[Array]:
    """Return the weights of `record`, in the shapes and dtypes that its layer declares."""
    parameters = record.layer.parameters(bottom_shapes) if record.weights else []
    arrays = [weight.values if isinstance(weight, Weight) else weight for weight in record.weights]
    return [
        np.asarray(array, parameter.get_dtype(record.layer.dtype)).reshape(parameter.shape)
        for array, parameter in zip(arrays, parameters)
    ]


def run_layer(record: LayerRecord, bottoms: list[Array]) -> list[Array]:
    """Return the tops that the layer of `record` computes from `bottoms`."""
    layer = record.layer
    for top in record.tops:
        check_array(top.shape, top.dtype, "its top")
    dtypes = layer.top_dtypes([bottom.dtype for bottom in bottoms])
    if not layer.accepts_any_dtype():
        bottoms = [bottom.astype(layer.dtype, copy=False) for bottom in bottoms]
    run = Run(bottoms, get_parameter_arrays(record, [bottom.shape for bottom in bottoms]))
    token = current_device.set(CPU)
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(top, dtypes[min(i, len(dtypes) - 1)]) for i, top in enumerate(layer.forward(run))]
    finally:
        current_device.reset(token)
