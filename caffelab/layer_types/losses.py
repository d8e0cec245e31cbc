"""Layers that score a net's values against targets."""

from math import prod
from typing import ClassVar

from ..arrays import Array, Shape
from ..backends.summation import compute_sum
from ..formats.schema import Message
from .base import ArrayLayer, BottomMismatchError, CountRange, Gradients, Run, require
from .registry import register_layer


class Loss(ArrayLayer):
    """A scalar from a first bottom and from labels, which get no gradient."""

    family = "output"
    bottom_count: ClassVar[CountRange] = 2
    default_loss_weight = 1.0

    def has_gradient(self, bottom: int) -> bool:
        return bottom == 0


def get_batch_divisor(x: Array) -> int:
    """Return the divisor of a mean over the batch."""
    return max(len(x), 1)


def flatten_samples(x: Array) -> Array:
    return x.reshape(len(x), prod(x.shape[1:]))


def require_equal_sample_sizes(bottoms: list[Shape], other: int = 1) -> None:
    require(bottoms[0], "its first bottom needs a batch axis, but is a scalar.")
    if bottoms[other][:1] != bottoms[0][:1] or prod(bottoms[other]) != prod(bottoms[0]):
        raise BottomMismatchError(0, other, "its bottoms must have as many samples, with as many values in each")


def require_one_label_per_sample(bottoms: list[Shape], labels: int = 1) -> None:
    require(bottoms[0], "its first bottom needs a batch axis, but is a scalar.")
    if prod(bottoms[labels]) != bottoms[0][0]:
        raise BottomMismatchError(0, labels, "it needs one label for each sample")


def get_normalization_mode(settings: Message, default_mode: int) -> int:
    """Return the `normalization` that `loss_param` selects, by that field or by the older `normalize`."""
    if settings.HasField("normalize") and not settings.HasField("normalization"):
        return settings.VALID if settings.normalize else settings.BATCH_SIZE
    return settings.normalization if settings.HasField("normalization") else default_mode


def get_normalizer(settings: Message, default_mode: int, full: int, valid: int, batch: int) -> int:
    """Return the divisor of the summed loss that `loss_param` selects."""
    mode = get_normalization_mode(settings, default_mode)
    return max({settings.FULL: full, settings.VALID: valid, settings.BATCH_SIZE: batch}.get(mode, 1), 1)


@register_layer("EuclideanLoss")
class EuclideanLoss(Loss):
    """Half the squared distance between its bottoms, averaged over the batch."""

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_equal_sample_sizes(bottoms)
        return [()]

    def has_gradient(self, bottom: int) -> bool:
        return True

    def forward(self, run: Run) -> list[Array]:
        x, target = run.bottoms
        return [compute_sum(self.xp.square(x - target.reshape(x.shape))) / (2 * get_batch_divisor(x))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, target = run.bottoms
        dx = (x - target.reshape(x.shape)) * (top_diffs[0] / get_batch_divisor(x))
        return [dx, -dx.reshape(target.shape)]


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(Loss):
    """The cross-entropy between sigmoid(x) and targets that lie between 0 and 1."""

    param_field = "loss_param"
    loss_normalization = "sigmoid"

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_equal_sample_sizes(bottoms)
        return [()]

    def forward(self, run: Run) -> list[Array]:
        x, target = run.bottoms[0], run.bottoms[1].reshape(run.bottoms[0].shape)
        losses = x * ((x >= 0) - target) + self.xp.log1p(self.xp.exp(-abs(x)))
        return [compute_sum(self._normalize(losses, target))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        x, target = run.bottoms[0], run.bottoms[1].reshape(run.bottoms[0].shape)
        return [self._normalize(1 / (1 + self.xp.exp(-x)) - target, target) * top_diffs[0], None]

    def _normalize(self, values: Array, target: Array) -> Array:
        valid = values.size
        if self.param.HasField("ignore_label"):
            is_valid = self.xp.trunc(target) != self.param.ignore_label
            values, valid = self.xp.where(is_valid, values, 0), int(is_valid.sum())
        return values / get_normalizer(self.param, self.param.BATCH_SIZE, values.size, valid, len(values))


@register_layer("ContrastiveLoss")
class ContrastiveLoss(Loss):
    """Penalizes the distance of pairs labelled 1, and a distance below `margin` of pairs labelled 0."""

    bottom_count = 3

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_equal_sample_sizes(bottoms)
        require_one_label_per_sample(bottoms, labels=2)
        return [()]

    def has_gradient(self, bottom: int) -> bool:
        return bottom < 2

    def forward(self, run: Run) -> list[Array]:
        difference, squared, similar, margin_violation = self._compute_pair_terms(run)
        dissimilar_loss = margin_violation if self.param.legacy_version else margin_violation**2
        return [compute_sum(self.xp.where(similar, squared, dissimilar_loss)) / (2 * get_batch_divisor(difference))]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        difference, squared, similar, margin_violation = self._compute_pair_terms(run)
        # Caffe adds 1e-4 to the distance, for pairs that coincide. Float64 is for true gradients, so it adds less.
        epsilon = 1e-4 if self.dtype == self.xp.float32 else 1e-12
        dissimilar_factor = (
            self.xp.sign(margin_violation)
            if self.param.legacy_version
            else margin_violation / (self.xp.sqrt(squared) + epsilon)
        )
        dx = difference * self.xp.where(similar, 1, -dissimilar_factor) * (top_diffs[0] / get_batch_divisor(difference))
        return [dx.reshape(run.bottoms[0].shape), -dx.reshape(run.bottoms[1].shape), None]

    def _compute_pair_terms(self, run: Run) -> tuple[Array, Array, Array, Array]:
        first, second, labels = run.bottoms
        difference = flatten_samples(first) - flatten_samples(second)
        squared = compute_sum(difference * difference, 1, keepdims=True)
        distance = squared if self.param.legacy_version else self.xp.sqrt(squared)
        similar = self.xp.trunc(labels).reshape(squared.shape) != 0
        return difference, squared, similar, self.xp.maximum(self.param.margin - distance, 0)
