"""Faster R-CNN's proposal layer, which its nets name as a Python layer of the module `rpn.proposal_layer`."""

import re
from math import prod

from ...arrays import Array, Shape, format_shape
from ...proto.caffe_pb2 import TRAIN
from ..base import BottomMismatchError, Run, require, require_nchw
from .boxes import BaseDetector

_ANCHOR_SIZES = [(23, 12), (16, 16), (11, 22)]  # of the anchors at scale 1
_ANCHOR_CENTER = 7.5
_MIN_BOX_SIZE = 16
_NMS_THRESHOLD = 0.7
_NUMBER_PATTERN = r"\d+\.?\d*"


class ProposalLayer(BaseDetector):
    """From scores, offsets and `im_info` (height, width, scale): the best regions, and optionally their scores."""

    bottom_count = 3
    top_count = (1, 2)

    def setup(self) -> None:
        text = self.spec.python_param.param_str
        parts = re.split(r"(\w+)['\"]?\s*:", text)  # It is YAML: names, each with a number or a list of them.
        settings = {
            name: list(map(float, re.findall(_NUMBER_PATTERN, rest))) for name, rest in zip(parts[1::2], parts[2::2])
        }
        stride, self.scales = settings.pop("feat_stride", []), settings.pop("scales", [8, 16, 32])
        require(
            len(stride) == 1 and self.scales and not settings,
            f"its `param_str` must give `feat_stride` and at most `scales` too, not {text!r:.80}. For other settings, "
            "put the directory of your own rpn.proposal_layer on sys.path.",
        )
        self.stride = stride[0]
        self.pre_nms_count, self.post_nms_count = (12000, 2000) if self.phase == TRAIN else (6000, 300)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        (scores, offsets, info), anchors = bottoms, len(_ANCHOR_SIZES) * len(self.scales)
        require_nchw(scores)
        require(scores[:2] == (1, 2 * anchors), f"its scores must be 1×{2 * anchors}×H×W, not {format_shape(scores)}.")
        if offsets != (1, 4 * anchors, *scores[2:]):
            raise BottomMismatchError(0, 1, "it needs four offsets for each two scores")
        require(prod(info) >= 3, f"its third bottom must hold height, width and scale, but is {format_shape(info)}.")
        return [(1, 5), (1, 1)]

    def forward(self, run: Run) -> list[Array]:
        xp, (scores, offsets, info) = self.xp, run.bottoms
        height, width, scale = info.ravel()[:3]
        sizes = xp.array([(w * factor, h * factor) for w, h in _ANCHOR_SIZES for factor in self.scales], scores.dtype)
        positions = xp.indices(scores.shape[2:], scores.dtype)[::-1].transpose(1, 2, 0)[
            :, :, None
        ]  # H × W × 1 × (x, y)
        offsets = offsets[0].transpose(1, 2, 0).reshape(*scores.shape[2:], len(sizes), 4)
        # Sizes include both end pixels, which shifts the center by half a pixel.
        centers = positions * self.stride + (_ANCHOR_CENTER + 0.5) + offsets[..., :2] * sizes
        boxes = self.compute_corners(centers, xp.exp(offsets[..., 2:]) * sizes).reshape(-1, 4)
        boxes = xp.maximum(xp.minimum(boxes, xp.stack([width, height, width, height]) - 1), 0)
        is_large_enough = (boxes[:, 2:] - boxes[:, :2] + 1 >= _MIN_BOX_SIZE * scale).all(axis=1)
        boxes, scores = boxes[is_large_enough], scores[0, len(sizes) :].transpose(1, 2, 0).ravel()[is_large_enough]
        order = self.sort_by_score(scores)[: self.pre_nms_count]
        inclusive_boxes = boxes[order] + xp.array([0, 0, 1, 1], boxes.dtype)
        selected = order[
            self.suppress_overlaps(inclusive_boxes, self.get_inclusive_threshold(_NMS_THRESHOLD), self.post_nms_count)
        ]
        return [xp.column_stack([xp.zeros(len(selected), boxes.dtype), boxes[selected]]), scores[selected, None]]

    def describe(self, bottoms: list[Shape]) -> str:
        return "ProposalLayer"
