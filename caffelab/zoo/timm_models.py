"""timm's models, with their trained weights, preprocessing and labels."""

from statistics import fmean
from typing import Any

from ..errors import CaffeLabError
from ..formats.preprocessing import Preprocessing
from ..net.net import Net
from . import hub
from .builder import require_counts
from .modules import (
    create_module,
    get_input_shape,
    get_timm_configuration,
    import_classifier,
    import_library,
    iterate_architectures,
)

PREFIX = "timm/"
OPTIONS = ("classes", "channels", "size", "output", "trained", "architecture_options")


def is_timm_name(name: object) -> bool:
    return isinstance(name, str) and name.startswith(PREFIX)


def load_timm_model(
    name: str,
    classes: int | None = None,
    channels: int | None = None,
    size: int | None = None,
    output: str | None = None,
    trained: bool = True,
    architecture_options: dict[str, Any] | None = None,
    **options: Any,
) -> Net:
    """Return the model "timm/NAME", adapted to `classes` and `channels` by timm's own rules."""
    require_counts(classes=classes, channels=channels, size=size, allows_none=True)
    (architecture,) = iterate_architectures(name)
    configuration = get_timm_configuration(architecture.name)
    trained = trained and not options.get("weights")
    module_options = {"num_classes": classes, "in_chans": channels} | (architecture_options or {})
    if trained:
        module_options |= {"pretrained": True, "pretrained_cfg_overlay": _locate_weights(name, configuration)}
    module = create_module(architecture, size, module_options)
    trained_channel_count, class_count = configuration.input_size[0], module.num_classes
    shape = get_input_shape(architecture, module, channels or trained_channel_count, size)
    suffix = ", untrained" * (not trained and not options.get("weights"))
    net = import_classifier(module, name + suffix, shape, class_count, output, **options)
    notes = []
    if class_count == configuration.num_classes:
        net.labels = _get_labels(configuration) if trained or options.get("weights") else None
    elif trained:
        notes.append(f"The backbone is trained. The classifier is new and untrained, with {class_count} outputs.")
    if trained and shape[1] != trained_channel_count:
        notes.append(f"The first filters were adapted from {trained_channel_count} input channels to {shape[1]}.")
    net.load_note = "\n".join(notes)
    net.preprocessing = create_preprocessing(configuration, shape[1]) if trained else None
    return net


def create_preprocessing(configuration: Any, channel_count: int) -> Preprocessing | None:
    """Return the equivalent of timm's evaluation transform, or None if an image does not have `channel_count`."""
    means, deviations = configuration.mean, configuration.std
    if channel_count == 1:
        means, deviations = [fmean(means)], [fmean(deviations)]
    if channel_count not in (1, 3) or len(means) != channel_count:
        return None
    return Preprocessing(
        mean=tuple(255 * mean for mean in means),
        scale=tuple(1 / (255 * deviation) for deviation in deviations),
        crop_fraction=configuration.crop_pct,
        crop_mode=configuration.crop_mode,
        interpolation=configuration.interpolation,
    )


def _locate_weights(name: str, configuration: Any) -> dict[str, Any]:
    """Return the changes to `configuration` with which timm reads the zoo's copy of the weights."""
    if not configuration.has_weights:
        raise CaffeLabError(f"timm has no trained weights for {name}. Pass trained=False for random ones.")
    if not is_timm_name(configuration.hf_hub_id) or configuration.hf_hub_filename:
        return {}  # They are in another project's format, which timm downloads and converts.
    return {"file": str(hub.fetch_file(configuration.hf_hub_id, "model.safetensors")), "custom_load": False}


def _get_labels(configuration: Any) -> list[str] | None:
    if configuration.label_names:
        return list(configuration.label_names)
    data = import_library("timm.data")
    subset = data.infer_imagenet_subset({"num_classes": configuration.num_classes})
    return data.ImageNetInfo(subset).label_descriptions() if subset else None
