"""Upgrading V0 and V1 nets, net-level inputs, BatchNorm's `param` and old solvers to the current format."""

from ..errors import CaffeLabError
from .schema import Message, new_message

# V1's enum names are these in capitals, with underscores.
_V1_NAMES = """AbsVal Accuracy ArgMax BNLL Concat ContrastiveLoss Convolution Data Deconvolution Dropout DummyData
Eltwise EuclideanLoss Exp Flatten HDF5Data HDF5Output HingeLoss Im2col ImageData InfogainLoss InnerProduct LRN
MemoryData MultinomialLogisticLoss MVN Pooling Power ReLU Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax
Split TanH Threshold WindowData Crop Interp"""
_V1_TYPES = {name.upper(): name for name in _V1_NAMES.split()} | {"SOFTMAXLOSS": "SoftmaxWithLoss"}

_V1_PARAM_LISTS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")

_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")

_V0_TYPES = {"conv": "CONVOLUTION", "pool": "POOLING", "innerproduct": "INNER_PRODUCT", "images": "IMAGE_DATA"}
_V0_FIELDS = {
    "biasterm": "bias_term",
    "kernelsize": "kernel_size",
    "batchsize": "batch_size",
    "meanfile": "mean_file",
    "cropsize": "crop_size",
    "shuffle_images": "shuffle",
}


def upgrade_net(net: Message) -> list[int | None]:
    """Upgrade `net` in place. Return each layer's index in the original file, or None for an added layer."""
    original_indices: list[int | None] = list(range(len(net.layer)))
    if net.layers:
        if net.layer:
            raise CaffeLabError("it mixes `layer` with the older `layers`. Write them all in one form.")
        for index in _fold_padding_layers(net.layers):
            old = net.layers[index]
            if old.HasField("layer"):
                _convert_v0_to_v1(old)
            _convert_v1_to_v2(old, net.layer.add())
            original_indices.append(index)
        net.ClearField("layers")
    if not (net.input_shape or net.input_dim):  # Caffe drops such names, so a layer may write them.
        top_names = {name for layer in net.layer for name in layer.top if name not in layer.bottom}
        net.input[:] = [name for name in net.input if name not in top_names]
    if net.input:
        net.layer.insert(0, _create_input_layer(net))
        original_indices.insert(0, None)
    for name in ("input", "input_dim", "input_shape"):
        net.ClearField(name)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:  # These are statistics, which no solver may change.
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    return original_indices


def upgrade_solver(solver: Message) -> None:
    """Replace the older `solver_type` with `type`, in place."""
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise CaffeLabError("it sets both `type` and the older `solver_type`. Remove `solver_type`.")
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")


def _create_input_layer(net: Message) -> Message:
    layer = new_message("LayerParameter", name="input", type="Input", top=net.input)
    if net.input_shape:
        layer.input_param.shape.extend(net.input_shape)
    elif len(net.input_dim) in (0, 4 * len(net.input)):
        for start in range(0, len(net.input_dim), 4):
            layer.input_param.shape.add(dim=net.input_dim[start : start + 4])
    else:
        raise CaffeLabError(
            f"it has {len(net.input_dim)} `input_dim` lines for {len(net.input)} `input`. "
            "Give four for each, or use `input_shape`."
        )
    return layer


def _fold_padding_layers(layers: Message) -> list[int]:
    """Move each V0 padding layer's `pad` into its consumers. Return the indices of the other layers."""
    padding_layers: dict[str, Message] = {}
    remaining_indices = []
    for index, layer in enumerate(layers):
        if layer.layer.type == "padding" and len(layer.bottom) == len(layer.top) == 1:
            padding_layers[layer.top[0]] = layer
            continue
        for padding in [padding_layers[name] for name in layer.bottom if name in padding_layers]:
            if layer.layer.type not in ("conv", "pool") or len(layer.bottom) != 1:
                raise CaffeLabError(f"padding layer {padding.layer.name!r} must feed a conv or pool layer.")
            layer.layer.pad, layer.bottom[0] = padding.layer.pad, padding.bottom[0]
        for name in layer.top:
            padding_layers.pop(name, None)
        remaining_indices.append(index)
    return remaining_indices


def _convert_v0_to_v1(layer: Message) -> None:
    old = layer.layer
    layer_type = _V0_TYPES.get(old.type, old.type.upper())
    if layer_type not in layer.LayerType.keys():  # noqa: SIM118 (an enum wrapper, not a dict)
        raise CaffeLabError(f"layer {old.name!r} has the type {old.type!r}, which V0 files cannot have.")
    layer.type = layer_type
    settings = getattr(layer, f"{layer_type.lower()}_param", None)
    for field, value in old.ListFields():
        name = _V0_FIELDS.get(field.name, field.name.removeprefix("det_"))
        if name == "type" or (name == "shuffle" and layer_type != "IMAGE_DATA"):
            continue
        # As in Caffe, a field that does not apply to this type is dropped.
        for owner in (layer, layer.transform_param, settings):
            if owner is not None and name in owner.DESCRIPTOR.fields_by_name:
                _assign_field(owner, name, value)
                break
    layer.ClearField("layer")


def _convert_v1_to_v2(old: Message, layer: Message) -> None:
    layer_type = old.LayerType.Name(old.type)
    layer.type = _V1_TYPES.get(layer_type.replace("_", ""), "")
    for field, value in old.ListFields():
        if field.name in _V1_PARAM_LISTS:
            for index, item in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _V1_PARAM_LISTS[field.name], item)
        elif field.name != "type":
            _assign_field(layer, field.name, value)
    if layer_type == "CROP":  # Only HED's fork has it.
        layer.crop_param.derive_offset = True
    if layer_type in ("DATA", "IMAGE_DATA", "WINDOW_DATA"):
        settings = getattr(layer, f"{layer_type.lower()}_param")
        for name in filter(settings.HasField, _TRANSFORM_FIELDS):
            setattr(layer.transform_param, name, getattr(settings, name))
            settings.ClearField(name)


def _assign_field(message: Message, name: str, value: Message) -> None:
    target = getattr(message, name)
    if hasattr(target, "extend"):
        target.extend(value if hasattr(value, "extend") else [value])
    elif hasattr(target, "CopyFrom"):
        target.CopyFrom(value)
    else:
        setattr(message, name, value)
