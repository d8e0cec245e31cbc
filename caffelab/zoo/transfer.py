"""Adapt a trained model's tensors to other classes or input channels."""

import numpy as np

from ..layer_types.randomness import get_generator
from ..machine import check_memory
from .builder import HEAD, Tensors, require_counts

_HEAD_DEVIATION = 0.01  # Small logits keep the first gradients from damaging the backbone.


def adapt_tensors(tensors: Tensors, stem: str, classes: int | None, channels: int | None) -> tuple[Tensors, list[str]]:
    """Return the tensors with that many `classes` and input `channels`, and a sentence for each change."""
    tensors, notes = dict(tensors), []
    require_counts(classes=classes, channels=channels, allows_none=True)
    class_count, feature_count = tensors[f"{HEAD}.weight"].shape
    if classes is not None and classes != class_count:
        check_memory(8 * classes * feature_count, "The classifier")
        weights = get_generator().standard_normal((classes, feature_count), np.float32) * np.float32(_HEAD_DEVIATION)
        tensors |= {f"{HEAD}.weight": weights, f"{HEAD}.bias": np.zeros(classes, np.float32)}
        notes.append(f"The backbone is trained. The classifier is new and untrained, with {classes} outputs.")
    filters = tensors.get(f"{stem}.weight", np.empty(0))
    if channels is not None and filters.ndim >= 4 and filters.shape[1] not in (0, channels):
        count = filters.shape[1]
        check_memory(2 * filters.nbytes // count * channels, "The first convolution")
        # With one channel, the response to a grey image is unchanged. With several, its scale is.
        repeated = filters[:, np.arange(channels) % count] * (count / channels)
        tensors[f"{stem}.weight"] = filters.sum(axis=1, keepdims=True) if channels == 1 else repeated
        notes.append(f"The first convolution's filters were adapted from {count} input channels to {channels}.")
    return tensors, notes
