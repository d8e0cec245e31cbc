"""ResNet-18 (He et al., arXiv 1512.03385), with layers named as in its authors' Caffe models."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

from ..net.net import Net
from . import hub
from .builder import HEAD, Builder, ModulePaths, Tensors, initialize_batch_norm, initialize_weights, require_counts

REPOSITORY = "timm/resnet18.a1_in1k"
STEM = "conv1"
FIRST_KEY = "layer1.0.conv1.weight"
# For each residual unit: its block, its index in the block, its width, and whether it downsamples.
_UNITS = [(block, unit, 32 << block, block > 1 and not unit) for block in range(1, 5) for unit in range(2)]


def load_resnet18(**options: Any) -> Net:
    return hub.load_imagenet_model(REPOSITORY, STEM, convert_tensors, initialize_tensors, **options)


def convert_tensors(
    tensors: Tensors,
    size: int | None = None,
    stem_strides: Sequence[int] | None = None,
    is_random: bool = False,
    module_paths: ModulePaths | None = None,
    **options: Any,
) -> Net:
    """Build a net from a PyTorch ResNet-18's tensors."""
    builder = Builder(tensors, "ResNet-18" + ", untrained" * (is_random and not options.get("weights")), module_paths)

    def add_branch(suffix: str, bottom: str, convolution: str, norm: str, stride: int = 1) -> str:
        top = builder.add_convolution(f"res{suffix}", bottom, convolution, stride)
        return builder.add_batch_norm(f"bn{suffix}", f"scale{suffix}", top, norm, in_place=True)

    is_monai = "layer2.0.downsample.0.bias" in tensors
    ambiguity = "has shortcuts with biases, like MONAI's ResNet, whose stem has stride 1 by default" * is_monai
    strides = builder.resolve_stem_strides(STEM, stem_strides, ambiguity)
    top = builder.add_convolution("conv1", builder.add_input(STEM, size, strides), STEM, strides[0])
    top = builder.add_relu("conv1_relu", builder.add_batch_norm("bn_conv1", "scale_conv1", top, "bn1", in_place=True))
    builder.mark_output("relu", "act1")  # torchvision's name, and timm's
    top = builder.add_stem_pooling(top, strides[1], "maxpool")
    for block, unit, _, downsamples in _UNITS:
        name, source, shortcut = f"{block + 1}{ascii_lowercase[unit]}", f"layer{block}.{unit}", top
        if downsamples:
            shortcut = add_branch(f"{name}_branch1", top, f"{source}.downsample.0", f"{source}.downsample.1", 2)
            builder.mark_output(f"{source}.downsample")
        top = add_branch(f"{name}_branch2a", top, f"{source}.conv1", f"{source}.bn1", 1 + downsamples)
        top = builder.add_relu(f"{top}_relu", top, f"{source}.relu", f"{source}.act1")
        top = add_branch(f"{name}_branch2b", top, f"{source}.conv2", f"{source}.bn2")
        top = builder.add_relu(f"res{name}_relu", builder.add_layer(f"res{name}", "Eltwise", shortcut, top))
        builder.mark_output(f"{source}.act2", source, *[f"layer{block}"] * unit)
    top = builder.add_pooling("pool5", top, "avgpool", "global_pool", pool="AVE", global_pooling=True)
    scores = builder.add_convolution("fc1000", top, HEAD)
    builder.mark_output("fc")
    return builder.build_classifier(scores, **options)


def initialize_tensors(classes: int, channels: int) -> Tensors:
    """Create the state_dict of an untrained ResNet-18."""
    require_counts(classes=classes, channels=channels)
    tensors = initialize_weights(STEM, 64, channels, 7, 7) | initialize_batch_norm("bn1", 64)
    for block, unit, width, downsamples in _UNITS:
        source = f"layer{block}.{unit}"
        for index, input_width in ((1, width >> downsamples), (2, width)):
            tensors |= initialize_weights(f"{source}.conv{index}", width, input_width, 3, 3)
            tensors |= initialize_batch_norm(f"{source}.bn{index}", width)
        if downsamples:
            tensors |= initialize_weights(f"{source}.downsample.0", width, width // 2, 1, 1)
            tensors |= initialize_batch_norm(f"{source}.downsample.1", width)
    return tensors | initialize_weights(HEAD, classes, 512)
