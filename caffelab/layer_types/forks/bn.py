"""BN: two unrelated batch normalisations with one name, SegNet's and PSPNet's."""

from typing import Literal

import numpy as np

from ...arrays import Array, Shape
from ...formats.blobs import SavedBlob
from ...formats.schema import Message
from ...proto.caffe_pb2 import TEST, FillerParameter
from ..base import Gradients, Parameter, Run, broadcast_per_channel, require
from ..normalization import ChannelNorm
from ..registry import register_layer

_FIELDS = {
    "SegNet": {"scale_filler", "shift_filler", "bn_mode"},
    "PSPNet": {"slope_filler", "bias_filler", "momentum", "eps", "frozen", "engine"},
}
_SEGNET_EPS = 1e-9


@register_layer("BN")
class BN(ChannelNorm):
    """SegNet's has a scale and a shift. PSPNet's has a slope, a bias, and a running mean and variance.

    Its fields tell which is meant, or else the number of its saved blobs.
    """

    top_count = (1, 3)
    affine = slice(0, 2)

    class Param:
        scale_filler: FillerParameter
        shift_filler: FillerParameter
        bn_mode: Literal["LEARN", "INFERENCE"] = "LEARN"

        slope_filler: FillerParameter
        bias_filler: FillerParameter
        momentum: float = 0.9
        eps: float = 1e-5
        frozen: bool = False
        engine: Literal["DEFAULT", "CAFFE", "CUDNN"]

    def setup(self) -> None:
        set_fields = {fork: sorted(filter(self.param.HasField, names)) for fork, names in _FIELDS.items()}
        require(
            not all(set_fields.values()),
            f"BN can mean two layers, and it has fields of both: {set_fields['SegNet']} are SegNet's and "
            f"{set_fields['PSPNet']} are PSPNet's. Remove one set.",
        )
        self.is_ambiguous = not any(set_fields.values())
        has_segnet_hints = len(self.spec.top) > 1 or len(self.spec.blobs) == 2
        self.is_segnet = bool(set_fields["SegNet"]) or (self.is_ambiguous and has_segnet_hints)
        if self.is_segnet:
            self.select_statistics(bool(self.param.bn_mode))
            self.eps = 0 if self.uses_stored_statistics else _SEGNET_EPS
        else:
            self.select_statistics(self.phase == TEST or self.param.frozen)
            self.eps = self.param.eps
        require(
            len(self.spec.top) == 1 or (self.is_segnet and not self.uses_stored_statistics),
            "only SegNet's BN with `bn_mode: LEARN` has more than one `top`.",
        )

    def configure_from_saved(self, blobs: list[SavedBlob]) -> None:
        if self.is_ambiguous and len(blobs) == 2:
            self.param.bn_mode = "LEARN"
            self.setup()

    def convert_saved_blobs(self, blobs: list[SavedBlob]) -> list[SavedBlob]:
        require(
            len(blobs) != (4 if self.is_segnet else 2),
            f"BN can mean two layers: SegNet's has 2 blobs and PSPNet's 4. This one was built as "
            f"{'SegNet' if self.is_segnet else 'PSPNet'}'s, but the weights hold {len(blobs)}. For SegNet's give "
            "`bn_param { bn_mode: INFERENCE }` or LEARN, and for PSPNet's `bn_param { eps: 1e-5 }`.",
        )
        return [b._replace(values=b.values.reshape(1, -1, 1, 1)) if b.values.ndim == 1 else b for b in blobs]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        return [bottoms[0], *[(1, self.get_channel_count(bottoms[0]), 1, 1)] * 2]

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape, param = self.top_shapes(bottoms)[1], self.param
        if self.is_segnet:
            return [Parameter("scale", shape, param.scale_filler), Parameter("shift", shape, param.shift_filler)]
        return [
            Parameter("slope", shape, param.slope_filler, learned=not param.frozen),
            Parameter("bias", shape, param.bias_filler, learned=not param.frozen),
            Parameter("mean", shape, learned=False),
            Parameter("variance", shape, float(param.frozen), learned=False),
        ]

    def get_stored_statistics(self, params: list[Array]) -> tuple[Array, Array]:
        if self.is_segnet:  # They are folded into its scale and shift.
            return np.zeros_like(params[0].ravel()), np.ones_like(params[0].ravel())
        return params[2].ravel(), params[3].ravel()

    def update_running_statistics(self, params: list[Array], mean: Array, variance: Array, sample_count: int) -> None:
        momentum, batch = self.param.momentum, (mean, variance)
        params[2:] = (momentum * old + (1 - momentum) * new.reshape(old.shape) for old, new in zip(params[2:], batch))

    def forward(self, run: Run) -> list[Array]:
        tops = super().forward(run)
        statistics = self.compute_statistics(run) if len(self.spec.top) > 1 else ()
        return [*tops, *(values.reshape(1, -1, 1, 1) for values in statistics)]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        (x,), (dx, *param_diffs) = run.bottoms, super().backward(run, top_diffs)
        if len(top_diffs) > 1:
            mean = self.compute_statistics(run)[0]
            for diff, slope in zip(top_diffs[1:], (1, 2 * (x - broadcast_per_channel(mean, x)))):
                dx = dx + broadcast_per_channel(diff, x) * slope * (len(mean) / max(x.size, 1))
        return [dx, *param_diffs]

    def set_statistics_momentum(self, spec: Message, momentum: float) -> None:
        spec.bn_param.momentum = momentum

    def describe(self, bottoms: list[Shape]) -> str:
        return "SegNet's" if self.is_segnet else "PSPNet's"
