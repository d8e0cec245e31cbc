"""Layers that score a net's prediction against the index of the true class."""

from math import prod

from ..arrays import Array, Shape, format_shape
from ..backends.summation import compute_sum
from ..errors import CaffeLabError, prefix_errors
from ..formats.blobs import read_mean
from ..formats.schema import Message
from .base import ArrayLayer, BottomMismatchError, Gradients, Run, normalize_axis, require
from .losses import Loss, flatten_samples, get_batch_divisor, get_normalizer, require_one_label_per_sample
from .registry import register_layer
from .semantics import Normalization
from .softmax import Softmax

MIN_PROBABILITY = 1e-20  # Caffe's


class BaseClassification(ArrayLayer):
    """Its bottoms are scores, with the classes along an axis, and a label for each set of them."""

    def get_class_axis(self, bottoms: list[Shape]) -> int:
        scores, axis = bottoms[0], normalize_axis(bottoms[0], self.param.axis)
        if prod(bottoms[1]) != prod(scores[:axis] + scores[axis + 1 :]):
            raise BottomMismatchError(0, 1, f"it needs one label for each set of scores along axis {axis}")
        require(scores[axis], f"its {format_shape(scores)} scores have no classes along axis {axis}.")
        return axis

    def parse_labels(self, labels: Array, scores: Shape, axis: int, settings: Message = None) -> tuple[Array, Array]:
        """Return the labels as indices along `axis` of the scores, and a validity mask. Ignored labels become 0."""
        axis %= len(scores)
        labels = self.xp.trunc(labels).reshape(*scores[:axis], 1, *scores[axis + 1 :])
        is_valid = (labels >= 0) & (labels < scores[axis])
        is_invalid = ~is_valid
        if settings is not None and settings.HasField("ignore_label"):
            is_included = labels != settings.ignore_label
            is_valid, is_invalid = is_valid & is_included, is_invalid & is_included
            labels = self.xp.where(is_included, labels, 0)
        if is_invalid.any():
            hint = "" if settings is None else f"; set `ignore_label` in its {settings.DESCRIPTOR.name} to skip one"
            raise CaffeLabError(
                f"it got the label {labels[is_invalid][0]:g}, but there are {scores[axis]} classes. "
                f"Labels count from 0{hint}."
            )
        return labels.astype(int), is_valid


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(BaseClassification, Loss, Softmax):
    """The mean of -log(the probability of the label). A second top gives the probabilities."""

    top_count = (1, 2)
    preserves_positions = False
    score_normalization = None
    loss_normalization: Normalization | None = "softmax"

    class LossParameter:  # SegNet's additions
        weight_by_label_freqs: bool = False
        class_weighting: list[float]

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        classes, settings = bottoms[0][self.get_class_axis(bottoms)], self.spec.loss_param
        require(
            not settings.weight_by_label_freqs or len(settings.class_weighting) == classes,
            f"it has {len(settings.class_weighting)} `class_weighting` for {classes} classes. Give one for each.",
        )
        return [(), bottoms[0]]

    def forward(self, run: Run) -> list[Array]:
        log_p = self.log_softmax(run.bottoms[0])
        labels, weights = self._get_weighted_labels(run)
        loss = compute_sum(self.xp.where(weights != 0, -weights * self._gather_label_terms(run, labels, log_p), 0))
        return [loss, self.xp.exp(log_p)] if len(self.spec.top) == 2 else [loss]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        p = self.xp.exp(self.log_softmax(run.bottoms[0]))
        labels, weights = self._get_weighted_labels(run)
        dx = self._compute_score_gradient(run, labels, p)
        dx *= weights * top_diffs[0]
        if not weights.all():  # An ignored position passes nothing, not even NaN.
            self.xp.copyto(dx, 0, where=weights == 0)
        if len(top_diffs) == 2:
            dx += super().backward(Run([], [], tops=[p]), top_diffs[1:])[0]
        return [dx, *[None] * len(run.bottoms[1:])]

    def _gather_label_terms(self, run: Run, labels: Array, log_p: Array) -> Array:
        return self.xp.take_along_axis(log_p, labels, self.param.axis)

    def _compute_score_gradient(self, run: Run, labels: Array, p: Array) -> Array:
        gradient = p.copy(order="K")
        self.xp.put_along_axis(gradient, labels, self._gather_label_terms(run, labels, p) - 1, self.param.axis)
        return gradient

    def _get_weighted_labels(self, run: Run) -> tuple[Array, Array]:
        """Return the labels, and the weight of each in the loss."""
        x, axis, settings = run.bottoms[0], self.param.axis, self.spec.loss_param
        labels, is_valid = self.parse_labels(run.bottoms[1], x.shape, axis, settings)
        count = get_normalizer(settings, settings.VALID, is_valid.size, int(is_valid.sum()), prod(x.shape[:axis]))
        weights = is_valid * x.dtype.type(1 / count)
        if settings.weight_by_label_freqs:
            weights *= self.xp.array(list(settings.class_weighting), x.dtype)[labels]
        return labels, weights


@register_layer("InfogainLoss")
class InfogainLoss(SoftmaxWithLoss):
    """SoftmaxWithLoss with a matrix, whose row for a label weighs the log probability of every class."""

    param_field = "infogain_loss_param"
    bottom_count = (2, 3)
    loss_normalization = None

    def setup(self) -> None:
        if len(self.spec.bottom) == 2:
            require(self.param.source, "give its matrix as a third bottom, or as `source` in `infogain_loss_param`.")
            with prefix_errors("its `source`"):
                self.saved_matrix = read_mean(self.param.source)

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        classes = bottoms[0][self.get_class_axis(bottoms)]
        matrix = bottoms[2] if bottoms[2:] else self.saved_matrix.shape
        require(
            prod(matrix) == classes**2,
            f"its matrix is {format_shape(matrix)}, but {classes} classes need one of {classes}×{classes}.",
        )
        return super().top_shapes(bottoms)

    def _gather_label_terms(self, run: Run, labels: Array, log_p: Array) -> Array:
        rows = self._gather_matrix_rows(run, labels)
        return compute_sum(self.xp.where(rows != 0, rows * log_p, 0), self.param.axis, keepdims=True)

    def _compute_score_gradient(self, run: Run, labels: Array, p: Array) -> Array:
        rows = self._gather_matrix_rows(run, labels)
        return p * compute_sum(rows, self.param.axis, keepdims=True) - rows

    def _gather_matrix_rows(self, run: Run, labels: Array) -> Array:
        """Return each label's row of the matrix, along the class axis."""
        x, axis = run.bottoms[0], self.param.axis
        matrix = run.bottoms[2] if run.bottoms[2:] else self.xp.asarray(self.saved_matrix, x.dtype)
        return self.xp.moveaxis(matrix.reshape(x.shape[axis], -1)[labels.squeeze(axis)], -1, axis)


class PerSampleLabelLoss(BaseClassification, Loss):
    """A loss for which all of a sample's values are its classes' scores."""

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        require_one_label_per_sample(bottoms)
        return [()]

    def encode_one_hot(self, run: Run) -> Array:
        shape = flatten_samples(run.bottoms[0]).shape
        return (self.parse_labels(run.bottoms[1], shape, 1)[0] == self.xp.arange(shape[1])).reshape(
            run.bottoms[0].shape
        )


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(PerSampleLabelLoss):
    """The mean of -log(the label's value), for a bottom that holds probabilities."""

    def forward(self, run: Run) -> list[Array]:
        p = run.bottoms[0]
        return [
            -compute_sum(self.xp.log(self.xp.maximum(p[self.encode_one_hot(run)], MIN_PROBABILITY)))
            / get_batch_divisor(p)
        ]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        p = run.bottoms[0]
        derivatives = -top_diffs[0] / get_batch_divisor(p) / self.xp.maximum(p, MIN_PROBABILITY)
        return [self.xp.where(self.encode_one_hot(run) & ~(p <= 0), derivatives, 0), None]


@register_layer("HingeLoss")
class HingeLoss(PerSampleLabelLoss):
    """By how much the label's score is below 1 and the others are above -1; squared, for `norm: L2`."""

    def forward(self, run: Run) -> list[Array]:
        _, margins = self._compute_margins(run)
        return [
            compute_sum(margins * margins if self.param.norm == self.param.L2 else margins) / get_batch_divisor(margins)
        ]

    def backward(self, run: Run, top_diffs: list[Array]) -> Gradients:
        signs, margins = self._compute_margins(run)
        derivatives = 2 * margins if self.param.norm == self.param.L2 else self.xp.sign(margins)
        return [signs * derivatives * (top_diffs[0] / get_batch_divisor(margins)), None]

    def _compute_margins(self, run: Run) -> tuple[Array, Array]:
        signs = 1 - 2 * self.encode_one_hot(run).astype(run.bottoms[0].dtype)
        return signs, self.xp.maximum(1 + signs * run.bottoms[0], 0)


@register_layer("Accuracy")
class Accuracy(BaseClassification):
    """The fraction of labels that are among the `top_k` scores. A second top gives it for each class."""

    family = "output"
    bottom_count = 2
    top_count = (1, 2)
    summarizes_scores = True

    def top_shapes(self, bottoms: list[Shape]) -> list[Shape]:
        classes = bottoms[0][self.get_class_axis(bottoms)]
        require(0 < self.param.top_k <= classes, f"`top_k` must be from 1 to its {classes} classes.")
        return [(), (classes,)]

    def has_gradient(self, bottom: int) -> bool:
        return False

    def forward(self, run: Run) -> list[Array]:
        xp, x, axis = self.xp, run.bottoms[0], self.param.axis
        labels, is_valid = self.parse_labels(run.bottoms[1], x.shape, axis, self.param)
        # Ties count against the label, as in Caffe. So does NaN, which Caffe counts as correct.
        lower_count = (x < xp.take_along_axis(x, labels, axis)).sum(axis=axis, keepdims=True)
        is_correct = is_valid & (lower_count >= x.shape[axis] - self.param.top_k)
        tops = [xp.asarray(is_correct.sum() / xp.maximum(is_valid.sum(), 1))]
        if len(self.spec.top) == 2:
            hits, totals = (xp.bincount(labels[mask], minlength=x.shape[axis]) for mask in (is_correct, is_valid))
            tops.append(hits / xp.maximum(totals, 1))
        return tops

    def describe(self, bottoms: list[Shape]) -> str:
        return f"top {self.param.top_k}" * (self.param.top_k > 1)
