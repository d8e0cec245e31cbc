"""SSD's last layer, which decodes a net's outputs into boxes."""

from enum import IntEnum
from math import prod
from typing import Literal

from ...arrays import Array, Shape, format_shape
from ...formats.schema import Unsigned
from ..base import BottomMismatchError, Run, require
from ..registry import register_layer
from .boxes import BaseDetectionOutput


class CodeType(IntEnum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


class Resize:
    prob: float = 1
    resize_mode: Literal["WARP", "FIT_SMALL_SIZE", "FIT_LARGE_SIZE_AND_PAD"]
    height: Unsigned
    width: Unsigned
    height_scale: Unsigned
    width_scale: Unsigned
    pad_mode: Literal["CONSTANT", "MIRRORED", "REPEAT_NEAREST"]
    pad_value: list[float]
    interp_mode: list[Literal["LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"]]


@register_layer("DetectionOutput")
class DetectionOutput(BaseDetectionOutput):
    """From offsets, class scores and prior boxes: the boxes that are left after non-maximum suppression."""

    bottom_count = (3, 4)
    scores_bottom = 1

    class Param:
        class Suppression:
            nms_threshold: float = 0.3
            top_k: int
            eta: float = 1

        class SaveOutput:
            output_directory: str
            output_name_prefix: str
            output_format: str
            label_map_file: str
            name_size_file: str
            num_test_image: Unsigned
            resize_param: Resize

        num_classes: Unsigned
        share_location: bool = True
        background_label_id: int = 0
        nms_param: Suppression
        code_type: CodeType = CodeType.CORNER
        variance_encoded_in_target: bool = False
        keep_top_k: int = -1
        confidence_threshold: float
        # These only write or show the top, which is left to the user.
        save_output_param: SaveOutput
        visualize: bool = False
        visualize_threshold: float
        save_file: str

    def setup(self) -> None:
        param, nms = self.param, self.param.nms_param
        require(param.num_classes, "it has no `num_classes`. Give one in `detection_output_param`.")
        require(nms.nms_threshold >= 0, "`nms_threshold` cannot be negative.")
        require(0 < nms.eta <= 1, "`eta` must be above 0 and at most 1.")
        self.top_k = nms.top_k if nms.HasField("top_k") else -1
        self.min_score = param.confidence_threshold if param.HasField("confidence_threshold") else -self.xp.inf
        self.location_count = 1 if param.share_location else param.num_classes

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        priors, classes = bottoms[2], self.param.num_classes
        require(
            len(priors) >= 3 and priors[0] and priors[1] == 2 and prod(priors[2:]) % 4 == 0,
            f"its third bottom must be prior boxes and their variances, 1×2×4Q, not {format_shape(priors)}.",
        )
        if not bottoms[0] or bottoms[0][:1] != bottoms[1][:1]:
            raise BottomMismatchError(0, 1, "its offsets and scores must have one batch size")
        for index, (expected, description) in enumerate(
            [(4 * self.location_count, "offsets"), (classes, "scores (`num_classes`)")]
        ):
            if prod(bottoms[index][1:]) != prod(priors[2:]) // 4 * expected:
                raise BottomMismatchError(index, 2, f"it needs {expected} {description} for each prior box")
        return [self.initial_top_shape]

    def forward(self, run: Run) -> list[Array]:
        offsets, scores, priors = run.bottoms[:3]
        batch, count = len(scores), prod(priors.shape[2:]) // 4
        offsets = offsets.reshape(batch, count, self.location_count, 4)
        by_class, priors = scores.reshape(batch, count, self.param.num_classes).mT, priors[0].reshape(2, count, 4)
        return self.assemble_top(
            batch, [self._detect_boxes(image, offsets[image], by_class[image], priors) for image in range(batch)]
        )

    def _detect_boxes(self, image: int, offsets: Array, by_class: Array, priors: Array) -> Array:
        """Return one image's rows, sorted by label and then by descending score."""
        nms = self.param.nms_param
        labels, prior_indices = self.xp.divmod(
            self.xp.flatnonzero(self._find_candidates(by_class)), max(len(offsets), 1)
        )
        order = self.sort_by_score(scores := by_class[labels, prior_indices])
        labels, prior_indices, scores = labels[order], prior_indices[order], scores[order]
        offsets = offsets.reshape(-1, 4).take(
            prior_indices * self.location_count + labels % self.location_count, axis=0
        )
        boxes = self._decode_boxes(offsets, *priors.take(prior_indices, axis=1))
        selected = self.suppress_overlaps(boxes, nms.nms_threshold, self.param.keep_top_k, labels, self.top_k, nms.eta)
        selected = selected[labels[selected].argsort(stable=True)]
        return self.create_rows(image, labels[selected], scores[selected], boxes[selected])

    def _find_candidates(self, by_class: Array) -> Array:
        """Return a mask of the scores above the threshold. Those outside `top_k` are excluded before any sorting."""
        is_candidate = by_class > self.min_score
        if 0 <= (background := self.param.background_label_id) < self.param.num_classes:
            is_candidate[background] = False
        if 0 < self.top_k < self.xp.count_nonzero(is_candidate):
            exceeds_top_k = is_candidate.sum(axis=1) > self.top_k
            if exceeds_top_k.any():
                scores = by_class[exceeds_top_k]
                is_candidate[exceeds_top_k] &= (
                    scores >= -self.xp.partition(-scores, self.top_k - 1)[:, self.top_k - 1, None]
                )
        return is_candidate

    def _decode_boxes(self, offsets: Array, priors: Array, variances: Array) -> Array:
        offsets = offsets if self.param.variance_encoded_in_target else offsets * variances
        centers, sizes = (priors[:, :2] + priors[:, 2:]) / 2, priors[:, 2:] - priors[:, :2]
        if self.param.code_type == CodeType.CENTER_SIZE:
            return self.compute_corners(centers + offsets[:, :2] * sizes, self.xp.exp(offsets[:, 2:]) * sizes)
        return priors + offsets * (self.xp.tile(sizes, 2) if self.param.code_type == CodeType.CORNER_SIZE else 1)
