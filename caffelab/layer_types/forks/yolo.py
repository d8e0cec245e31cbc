"""The last layers of YOLOv2 and YOLOv3, which decode a net's outputs into boxes."""

from ...arrays import Array, Shape, format_shape
from ...formats.schema import Unsigned
from ..base import UNLIMITED, Run, require, require_nchw
from ..registry import register_layer
from .boxes import BaseDetectionOutput


class Yolo(BaseDetectionOutput):
    """As in its fork, the boxes of all images and classes compete in one list, under image 0."""

    def get_anchors(self, bottom: int) -> list[tuple[float, float]]:
        """Return the width and height, in grid cells, of each anchor of the bottom with this index."""
        raise NotImplementedError

    def find_candidates(self, objectness: Array, classes: Array) -> tuple[tuple[Array, ...], Array, Array]:
        """Return the index of each box above the confidence threshold, its class and its score."""
        raise NotImplementedError

    def setup(self) -> None:
        require(self.param.HasField("num_classes") and self.param.num_classes, "give `num_classes` in its settings.")

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        channels = self.param.num_box * (5 + self.param.num_classes)
        for shape in bottoms:
            require_nchw(shape)
            require(
                shape[1] == channels and shape[2] == shape[3],
                f"it needs square maps of num_box × (5 + num_classes) = {channels} channels, "
                f"not {format_shape(shape)}.",
            )
        return [self.initial_top_shape]

    def forward(self, run: Run) -> list[Array]:
        decoded = [self._decode_boxes(x, self.get_anchors(index)) for index, x in enumerate(run.bottoms)]
        labels, scores, boxes = map(self.xp.concatenate, zip(*decoded))
        order = self.sort_by_score(scores)
        selected = order[self.suppress_overlaps(boxes[order], self.get_inclusive_threshold(self.param.nms_threshold))]
        return self.assemble_top(
            len(run.bottoms[0]), [self.create_rows(0, labels[selected] + 1, scores[selected], boxes[selected])]
        )

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + self.xp.exp(-x))

    def get_detection_class_count(self) -> int:
        return self.param.num_classes + 1  # Its labels count from 1.

    def _decode_boxes(self, x: Array, anchors: list[tuple[float, float]]) -> tuple[Array, Array, Array]:
        xp, side = self.xp, x.shape[3]
        predictions = xp.moveaxis(x, 1, -1).reshape(len(x), side, side, len(anchors), 5 + self.param.num_classes)
        indices, labels, scores = self.find_candidates(self.sigmoid(predictions[..., 4]), predictions[..., 5:])
        (_, rows, columns, anchor_indices), encoded = indices, predictions[..., :4][indices]
        centers = xp.stack([columns, rows], axis=1).astype(x.dtype) + self.sigmoid(encoded[:, :2])
        sizes = xp.exp(encoded[:, 2:]) * xp.array(anchors, x.dtype).reshape(-1, 2)[anchor_indices]
        return labels, scores, self.compute_corners(centers / side, sizes / side)


@register_layer("YoloDetectionOutput")
class YoloDetectionOutput(Yolo):
    """YOLOv2's boxes: each has its most probable class."""

    bottom_count = (1, 2)

    class Param:
        num_classes: Unsigned = 20
        num_box: Unsigned = 5
        confidence_threshold: float = 0.01
        nms_threshold: float = 0.45
        biases: list[float]
        # These have no effect on the top.
        side: Unsigned = 13
        coords: Unsigned = 4
        label_map_file: str

    def setup(self) -> None:
        super().setup()
        param = self.param
        require(len(param.biases) >= 2 * param.num_box, f"it needs two `biases` for each of {param.num_box} boxes.")

    def get_anchors(self, bottom: int) -> list[tuple[float, float]]:
        return list(zip(self.param.biases[::2], self.param.biases[1::2]))[: self.param.num_box]

    def find_candidates(self, objectness: Array, classes: Array) -> tuple[tuple[Array, ...], Array, Array]:
        scores = objectness / self.xp.exp(classes - classes.max(-1, keepdims=True)).sum(-1)
        indices = self.xp.nonzero(scores >= self.param.confidence_threshold)
        return indices, classes[indices].argmax(axis=1), scores[indices]


@register_layer("Yolov3DetectionOutput")
class Yolov3DetectionOutput(Yolo):
    """YOLOv3's boxes, from a bottom for each scale. `mask` picks each bottom's `biases`, which are in pixels."""

    bottom_count = (1, UNLIMITED)

    class Param:
        num_classes: Unsigned = 20
        num_box: Unsigned = 3
        confidence_threshold: float = 0.01
        nms_threshold: float = 0.45
        biases: list[float]
        anchors_scale: list[Unsigned]  # pixels in a cell of each bottom
        mask_group_num: Unsigned = 2
        mask: list[Unsigned]

    def setup(self) -> None:
        super().setup()
        param, bottoms = self.param, len(self.spec.bottom)
        require(param.mask_group_num == bottoms, f"`mask_group_num` must be {bottoms}, its number of bottoms.")
        require(len(param.mask) // bottoms >= param.num_box, f"it needs {param.num_box} `mask` for each bottom.")
        require(2 * max(param.mask, default=0) + 1 < len(param.biases), "each `mask` must pick a pair of `biases`.")
        require(
            len(param.anchors_scale) >= bottoms and all(param.anchors_scale),
            "it needs a positive `anchors_scale` for each bottom.",
        )

    def get_anchors(self, bottom: int) -> list[tuple[float, float]]:
        param = self.param
        first, scale = len(param.mask) // param.mask_group_num * bottom, param.anchors_scale[bottom]
        pairs = param.mask[first : first + param.num_box]
        return [(param.biases[2 * pair] / scale, param.biases[2 * pair + 1] / scale) for pair in pairs]

    def find_candidates(self, objectness: Array, classes: Array) -> tuple[tuple[Array, ...], Array, Array]:
        min_score = self.param.confidence_threshold
        indices = self.xp.nonzero(objectness > min_score)  # No class can score higher, so the others need no work.
        scores = objectness[indices][:, None] * self.sigmoid(classes[indices])
        boxes, labels = self.xp.nonzero(scores > min_score)
        return tuple(index[boxes] for index in indices), labels, scores[boxes, labels]
