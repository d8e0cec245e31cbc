"""DenseNet (Huang et al., arXiv 1608.06993), under the layer names of its public Caffe port."""

from collections.abc import Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any

from ..errors import CaffeLabError
from ..machine import check_memory
from ..net.net import Net
from . import hub
from .builder import (
    CIFAR_STRIDES,
    HEAD,
    Builder,
    ModulePaths,
    Tensors,
    initialize_batch_norm,
    initialize_weights,
    require_counts,
)

REPOSITORY = "timm/densenet121.tv_in1k"
STEM = "features.conv0"
FIRST_KEY = f"{STEM}.weight"
# By depth: the number of units in each block, and the growth rate.
DEPTHS = {
    121: ((6, 12, 24, 16), 32),
    161: ((6, 12, 36, 24), 48),
    169: ((6, 12, 32, 32), 32),
    201: ((6, 12, 48, 32), 32),
    264: ((6, 12, 64, 48), 32),
}


def load_densenet121(**options: Any) -> Net:
    initialize = partial(initialize_tensors, *DEPTHS[121], 7)
    return hub.load_imagenet_model(REPOSITORY, STEM, convert_tensors, initialize, **options)


def build_for_imagenet(depth: int, classes: int = 1000, channels: int = 3, **options: Any) -> Net:
    return convert_tensors(initialize_tensors(*DEPTHS[depth], 7, classes, channels), is_random=True, **options)


def build_for_cifar(depth: int = 100, growth: int = 12, classes: int = 10, channels: int = 3, **options: Any) -> Net:
    """Build a DenseNet-BC, which has three blocks of equal length."""
    require_counts(depth=depth)
    if depth < 10 or (depth - 4) % 6:
        raise CaffeLabError(f"A DenseNet-BC's depth is 6n + 4, such as 40, 100, 190 or 250, not {depth}.")
    tensors = initialize_tensors(((depth - 4) // 6,) * 3, growth, 3, classes, channels)
    options.setdefault("stem_strides", CIFAR_STRIDES)
    return convert_tensors(tensors, is_random=True, **options)


def convert_tensors(
    tensors: Tensors,
    size: int | None = None,
    stem_strides: Sequence[int] | None = None,
    is_random: bool = False,
    module_paths: ModulePaths | None = None,
    **options: Any,
) -> Net:
    """Build a net from a PyTorch DenseNet's tensors, which determine its depth, widths, classes and input channels."""

    def list_units(block: int) -> list[str]:
        sources = (f"features.denseblock{block}.denselayer{unit}" for unit in count(1))
        return list(takewhile(lambda source: f"{source}.conv1.weight" in tensors, sources))

    def add_activation(suffix: str, bottom: str, source: str) -> str:
        top = builder.add_batch_norm(f"conv{suffix}/bn", f"conv{suffix}/scale", bottom, source)
        return builder.add_relu(f"relu{suffix}", top, source.replace(".norm", ".relu"))

    blocks = list(takewhile(bool, map(list_units, count(1))))
    if not blocks:
        raise CaffeLabError("The model has no dense block: 'features.denseblock1.denselayer1.conv1.weight' is missing.")
    has_small_stem = FIRST_KEY in tensors and tensors[FIRST_KEY].shape[2:] == (3, 3)
    depth = 2 * sum(map(len, blocks)) + len(blocks) + 1
    name = f"DenseNet{'-BC' * (has_small_stem and len(blocks) < 4)}-{264 if depth == 265 else depth}"
    builder = Builder(tensors, name + ", untrained" * (is_random and not options.get("weights")), module_paths)
    strides = builder.resolve_stem_strides(STEM, stem_strides)
    top = builder.add_convolution("conv1", builder.add_input(STEM, size, strides), STEM, strides[0])
    if not has_small_stem or "features.norm0.weight" in tensors:
        top = add_activation("1", top, "features.norm0")
    top = builder.add_stem_pooling(top, strides[1], "features.pool0")
    for stage, units in enumerate(blocks, 2):
        for unit, source in enumerate(units, 1):
            branch = top
            for index in (1, 2):
                branch = add_activation(f"{stage}_{unit}/x{index}", branch, f"{source}.norm{index}")
                branch = builder.add_convolution(f"conv{stage}_{unit}/x{index}", branch, f"{source}.conv{index}")
            builder.mark_output(source)
            top = builder.add_layer(f"concat_{stage}_{unit}", "Concat", top, branch)
        builder.mark_output(f"features.denseblock{stage - 1}")
        if units is not blocks[-1]:
            source = f"features.transition{stage - 1}"
            top = add_activation(f"{stage}_blk", top, f"{source}.norm")
            top = builder.add_convolution(f"conv{stage}_blk", top, f"{source}.conv")
            top = builder.add_pooling(
                f"pool{stage}", top, f"{source}.pool", source, pool="AVE", kernel_size=2, stride=2
            )
    last_norm = "features.norm_final" if "features.norm_final.weight" in tensors else "features.norm5"
    top = builder.add_batch_norm(f"conv{stage}_blk/bn", f"conv{stage}_blk/scale", top, last_norm)
    builder.mark_output("features")
    top = builder.add_relu(f"relu{stage}_blk", top)
    top = builder.add_pooling(f"pool{stage}", top, pool="AVE", global_pooling=True)
    return builder.build_classifier(builder.add_convolution("fc6", top, HEAD), **options)


def initialize_tensors(blocks: tuple[int, ...], growth: int, kernel: int, classes: int, channels: int) -> Tensors:
    """Create the state_dict of an untrained DenseNet whose stem has that `kernel` size."""
    require_counts(growth=growth, classes=classes, channels=channels)
    check_memory(8 * growth**2 * sum(units * (units + 20) for units in blocks), "The weights")
    width = 2 * growth
    tensors = initialize_weights(STEM, width, channels, kernel, kernel)
    tensors |= initialize_batch_norm("features.norm0", width) if kernel > 3 else {}
    for block, units in enumerate(blocks, 1):
        for unit in range(1, units + 1):
            source = f"features.denseblock{block}.denselayer{unit}"
            tensors |= initialize_batch_norm(f"{source}.norm1", width)
            tensors |= initialize_weights(f"{source}.conv1", 4 * growth, width, 1, 1)
            tensors |= initialize_batch_norm(f"{source}.norm2", 4 * growth)
            tensors |= initialize_weights(f"{source}.conv2", growth, 4 * growth, 3, 3)
            width += growth
        if block < len(blocks):
            source = f"features.transition{block}"
            tensors |= initialize_batch_norm(f"{source}.norm", width)
            tensors |= initialize_weights(f"{source}.conv", width // 2, width, 1, 1)
            width //= 2
    return tensors | initialize_batch_norm("features.norm5", width) | initialize_weights(HEAD, classes, width)
