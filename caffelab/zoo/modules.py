"""Creating torchvision's and timm's classifiers, and importing one as a net of the zoo."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from ..arrays import Shape
from ..errors import CaffeLabError, format_suggestion
from ..interop.loading import import_model
from ..layer_types.randomness import get_generator
from ..net.net import Net
from .builder import resolve_output

LIBRARIES = ("torchvision", "timm")
_VIDEO_FRAME_COUNT = 16
# Otherwise these warn, and spend seconds on an initialization that the checkpoint replaces.
_TORCHVISION_OPTIONS: dict[str, dict[str, Any]] = {
    name: {"init_weights": False} for name in ("googlenet", "inception_v3")
}


class Architecture(NamedTuple):
    library: str
    name: str

    def __str__(self) -> str:
        return f"{self.library}/{self.name}"


def import_library(name: str) -> Any:
    """Return the module `name`, which the `torch` extra installs."""
    try:
        return import_module(name)
    except ImportError as error:
        raise CaffeLabError(
            f"This model needs {name}, which cannot be imported ({error}). Run `pip install 'caffelab[torch]'`, "
            "or export the model to ONNX elsewhere and open that file with caffe.load_model."
        ) from None


def iterate_architectures(name: object) -> Iterator[Architecture]:
    """Yield each library's architecture of that name. "timm/NAME" and "torchvision/NAME" select the library."""
    if not isinstance(name, str):
        raise CaffeLabError(
            f'architecture must be a name, such as "resnet50", got {type(name).__name__}. For a model of your own, '
            "call its load_state_dict, and pass it to caffe.load_model."
        )
    selected, _, name = name.rpartition("/")
    if selected not in ("", *LIBRARIES):
        raise CaffeLabError(f"architecture must be of {' or '.join(LIBRARIES)}, got the library {selected!r:.60}.")
    known_names, is_found = list[str](), False
    for library in [selected] if selected else LIBRARIES:
        package = import_library(library)
        names = package.list_models() if library == "timm" else package.models.list_models()
        known_names += names
        if (name.partition(".")[0] if library == "timm" else name) in names:
            is_found = True
            yield Architecture(library, name)
    if not is_found:
        subject = f"{selected} has no" if selected else "Neither torchvision nor timm has an"
        raise CaffeLabError(
            f"{subject} architecture {name!r:.100}.{format_suggestion(name, dict.fromkeys(known_names))}"
        )


def get_timm_configuration(name: str) -> Any:
    """Return timm's PretrainedCfg for `name`, which may end in the tag of its weights."""
    timm = import_library("timm")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = ", ".join(timm.list_pretrained(f"{name.partition('.')[0]}.*")) or "none"
        raise CaffeLabError(f"timm has no weights {name!r:.100}. For this architecture it has: {tags}.") from None


@contextmanager
def seed_torch() -> Iterator[None]:
    """Make PyTorch's random numbers follow `set_random_seed` in the block, and leave its own sequence unchanged."""
    torch = import_library("torch")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(get_generator().integers(2**63)))
        yield


def create_module(architecture: Architecture, size: int | None, options: Mapping[str, Any]) -> Any:
    """Return the module in eval mode, for images of side `size`. `options` go to the library's constructor."""
    name, package = architecture.name, import_library(architecture.library)
    defaults: dict[str, Any]
    if architecture.library == "timm":
        create = package.create_model
        defaults = {"img_size": size} if size and get_timm_configuration(name).fixed_input_size else {}
    else:
        create, defaults = package.models.get_model, dict(_TORCHVISION_OPTIONS.get(name, {}))
        constructor = package.models.get_model_builder(name)
        if "weights_backbone" in inspect.signature(constructor).parameters:  # Its default is a download.
            defaults["weights_backbone"] = None
        if size and constructor.__module__.endswith(".vision_transformer"):
            defaults["image_size"] = size
    try:
        with seed_torch():
            return create(name, **defaults | dict(options)).eval()
    except Exception as error:  # The constructors validate with assertions, and raise many other types.
        raise CaffeLabError(f"{architecture} cannot be created: {type(error).__name__}: {error!s:.300}") from error


def get_default_size(architecture: Architecture) -> Shape:
    """Return the spatial size of the inputs that the library's weights were trained on."""
    if architecture.library == "timm":
        return tuple(get_timm_configuration(architecture.name).input_size[1:])
    weights = next(iter(import_library("torchvision").models.get_model_weights(architecture.name)), None)
    crop_size = getattr(weights and weights.transforms(), "crop_size", [224])
    return (crop_size[0], crop_size[-1])


def get_input_shape(architecture: Architecture, module: Any, channel_count: int, size: int | None) -> Shape:
    """Return the shape of one image, or of one clip if `module` has 3D convolutions."""
    is_video = any(isinstance(child, import_library("torch").nn.Conv3d) for child in module.modules())
    frames = [_VIDEO_FRAME_COUNT] if is_video and architecture.library == "torchvision" else []
    return (1, channel_count, *frames, *((size, size) if size else get_default_size(architecture)))


def import_classifier(
    module: Any, name: str, input_shape: Shape, class_count: int, output: str | None, **options: Any
) -> Net:
    """Return `module` as a Net whose inputs are zero, with a last layer `prob` for `output`. `module` is changed.

    `class_count` is 0 for a model that returns anything other than a matrix of scores. `options` are those of Net.
    """
    if not class_count and output not in (None, "logits"):
        raise CaffeLabError(
            f"{name} does not return one row of scores for each image, so output={output!r:.60} does not apply."
        )
    if class_count and (layer_type := resolve_output(output, class_count)):
        nn = import_library("torch").nn
        module.prob = nn.Softmax(1) if layer_type == "Softmax" else nn.Sigmoid()
        module.register_forward_hook(_apply_output_activation)  # A wrapper would put a prefix on every name.
    net = import_model(module, options.pop("inputs", None) or input_shape, **options)
    net.name = name
    net.blobs[net.inputs[0]].data[...] = 0
    return net


def _apply_output_activation(module: Any, inputs: object, scores: Any) -> Any:
    return module.prob(scores)
