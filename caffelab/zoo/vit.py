"""ViT-Ti/16 (Dosovitskiy et al., arXiv 2010.11929), under timm's module names. It needs no PyTorch."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..formats.preprocessing import Preprocessing
from ..layer_types.randomness import get_generator
from ..net.net import Net
from . import hub
from .builder import HEAD, Builder, Tensors, require_counts

REPOSITORY = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
STEM = "patch_embed.proj"
OPTIONS = ("classes", "channels", "output", "trained")
_IMAGE_SIZE, _PATCH_SIZE, _WIDTH, _HEAD_COUNT, _BLOCK_COUNT = 224, 16, 192, 3, 12
_LAYER_NORM_EPSILON = 1e-6
_INITIAL_DEVIATION = 0.02
_PREPROCESSING = Preprocessing(mean=127.5, scale=1 / 127.5, crop_fraction=0.9)


def load_vit_tiny(**options: Any) -> Net:
    net = hub.load_imagenet_model(REPOSITORY, STEM, convert_tensors, initialize_tensors, **options)
    net.preprocessing = net.preprocessing and _PREPROCESSING
    return net


class _TransformerBuilder(Builder):
    """A layer's name is its module's path, or its scope and its role."""

    def add_scoped_layer(self, name: str, layer_type: str, *bottoms: str, **settings: Any) -> str:
        scope = {"scope": name.rpartition(".")[0]} if "." in name else {}
        return self.add_layer(name, layer_type, *bottoms, **scope, **settings)

    def add_parameter(self, name: str) -> str:
        self._add_weights(name, tensor := self.get_tensor(name, 3))
        return self.add_layer(name, "Parameter", parameter_param={"shape": {"dim": tensor.shape}})

    def add_module(self, name: str, layer_type: str, bottom: str, key: str = "", **settings: Any) -> str:
        """Add a layer with the weight and the bias of the module `key`, by default `name`."""
        self._add_weights(name, *(self.get_tensor(f"{key or name}.{part}", 1, 2, 4) for part in ("weight", "bias")))
        return self.add_scoped_layer(name, layer_type, bottom, **settings)

    def add_linear(self, name: str, bottom: str, key: str = "") -> str:
        output_count = len(self.tensors[f"{key or name}.weight"])
        settings = {"num_output": output_count, "axis": -1, "weight_filler": {"type": "xavier"}}
        return self.add_module(name, "InnerProduct", bottom, key, inner_product_param=settings)

    def add_layer_norm(self, name: str, bottom: str) -> str:
        return self.add_module(name, "LayerNorm", bottom, layer_norm_param={"axis": -1, "eps": _LAYER_NORM_EPSILON})

    def add_reshape(self, name: str, bottom: str, *sizes: int) -> str:
        return self.add_scoped_layer(name, "Reshape", bottom, reshape_param={"shape": {"dim": sizes}})

    def add_permute(self, name: str, bottom: str, *order: int) -> str:
        return self.add_scoped_layer(name, "Permute", bottom, permute_param={"order": order})

    def add_selection(self, name: str, bottom: str, axis: int, index: int) -> str:
        settings = {"range": [{"axis": axis, "start": index, "drop_axis": True}]}
        return self.add_scoped_layer(name, "StridedSlice", bottom, strided_slice_param=settings)

    def add_attention(self, scope: str, bottom: str) -> str:
        head_width = _WIDTH // _HEAD_COUNT
        top = self.add_linear(f"{scope}.qkv", bottom)
        top = self.add_reshape(f"{scope}.split_heads", top, 0, 0, 3, _HEAD_COUNT, head_width)
        top = self.add_permute(f"{scope}.heads_first", top, 0, 2, 3, 1, 4)
        queries, keys, values = (
            self.add_selection(f"{scope}.{name}", top, 1, index)
            for index, name in enumerate(("queries", "keys", "values"))
        )
        settings = {"transpose_b": True, "scale": head_width**-0.5}
        top = self.add_scoped_layer(f"{scope}.scores", "MatMul", queries, keys, mat_mul_param=settings)
        top = self.add_scoped_layer(f"{scope}.probabilities", "Softmax", top, softmax_param={"axis": 3})
        top = self.add_scoped_layer(f"{scope}.weighted_sum", "MatMul", top, values)
        top = self.add_permute(f"{scope}.tokens_first", top, 0, 2, 1, 3)
        top = self.add_linear(f"{scope}.proj", self.add_reshape(f"{scope}.merge_heads", top, 0, 0, -1))
        self.mark_output(scope)
        return top

    def add_block(self, scope: str, bottom: str) -> str:
        branch = self.add_attention(f"{scope}.attn", self.add_layer_norm(f"{scope}.norm1", bottom))
        top = self.add_scoped_layer(f"{scope}.add", "Eltwise", bottom, branch)
        branch = self.add_linear(f"{scope}.mlp.fc1", self.add_layer_norm(f"{scope}.norm2", top))
        branch = self.add_linear(f"{scope}.mlp.fc2", self.add_scoped_layer(f"{scope}.mlp.act", "GELU", branch))
        self.mark_output(f"{scope}.mlp")
        return self.add_scoped_layer(f"{scope}.add_1", "Eltwise", top, branch, sources=[scope])


def convert_tensors(tensors: Tensors, is_random: bool = False, **options: Any) -> Net:
    """Build a net from the tensors of timm's vit_tiny_patch16_224."""
    builder = _TransformerBuilder(tensors, "ViT-Ti/16" + ", untrained" * (is_random and not options.get("weights")))
    top = builder.add_input(STEM, _IMAGE_SIZE, (_PATCH_SIZE, 1))
    settings = {"num_output": _WIDTH, "kernel_size": [_PATCH_SIZE], "stride": [_PATCH_SIZE]}
    top = builder.add_module(STEM, "Convolution", top, convolution_param=settings)
    top = builder.add_permute("patch_embed.tokens", builder.add_reshape("patch_embed.flatten", top, 0, 0, -1), 0, 2, 1)
    builder.mark_output("patch_embed")
    class_tokens = builder.add_layer("repeat_batch", "RepeatBatch", builder.add_parameter("cls_token"), top)
    top = builder.add_layer("concat", "Concat", class_tokens, top)
    top = builder.add_layer("add", "Add", top, builder.add_parameter("pos_embed"))
    for index in range(_BLOCK_COUNT):
        top = builder.add_block(f"blocks.{index}", top)
    builder.mark_output("blocks")
    top = builder.add_selection("select", builder.add_layer_norm("norm", top), 1, 0)
    return builder.build_classifier(builder.add_linear("head", top, HEAD), **options)


def initialize_tensors(classes: int, channels: int) -> Tensors:
    """Create the state_dict of an untrained ViT-Ti/16."""
    require_counts(classes=classes, channels=channels)

    def draw_weights(*shape: int) -> Array:
        return get_generator().standard_normal(shape, np.float32) * np.float32(_INITIAL_DEVIATION)

    weights = {STEM: draw_weights(_WIDTH, channels, _PATCH_SIZE, _PATCH_SIZE), HEAD: draw_weights(classes, _WIDTH)}
    weights["norm"] = np.ones(_WIDTH, np.float32)
    shapes = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}  # in units of _WIDTH
    for index in range(_BLOCK_COUNT):
        weights |= {f"blocks.{index}.{name}": np.ones(_WIDTH, np.float32) for name in ("norm1", "norm2")}
        for name, (rows, columns) in shapes.items():
            weights[f"blocks.{index}.{name}"] = draw_weights(rows * _WIDTH, columns * _WIDTH)
    token_count = (_IMAGE_SIZE // _PATCH_SIZE) ** 2 + 1
    tensors = {"cls_token": draw_weights(1, 1, _WIDTH), "pos_embed": draw_weights(1, token_count, _WIDTH)}
    for module, weight in weights.items():
        tensors |= {f"{module}.weight": weight, f"{module}.bias": np.zeros(len(weight), np.float32)}
    return tensors
