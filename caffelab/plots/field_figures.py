"""Receptive fields, and their effective parts, over the input image."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from ..analysis.features.effective_fields import compute_effective_field
from ..analysis.features.maps import input_picture
from ..analysis.features.receptive_fields import get_bounding_box
from ..analysis.features.targets import LayerReference, resolve_value
from ..errors import CaffeLabError
from ..net.net import Net
from .annotated_image import AnnotatedImage, LabeledBox, compute_color_limit
from .figures import NotebookFigure
from .text import format_label

_MAX_LAYERS, _MAX_COLUMNS = 16, 4
_FIELD_COLOR, _EFFECTIVE_COLOR = "#56b4e9", "#f0e442"


def plot_effective_fields(
    net: Net, layers: LayerReference | Sequence[LayerReference], fraction: float = 0.9, sample: int = 0
) -> Figure:
    """Plot the receptive field of the center element of each layer, and the input gradient within it.

    A blue box bounds the part of the field that lies in the image. A yellow square holds `fraction` of the gradient.

    Args:
        net: The net. It is not modified.
        layers: A layer's name or index, or a list of them.
        fraction: The fraction of the absolute gradient in the square.
        sample: The batch index.

    Returns:
        A matplotlib figure with a panel for each layer, each on its own color scale.
    """
    references: Sequence[LayerReference] = (
        layers if isinstance(layers, Sequence) and not isinstance(layers, str) else [layers]
    )
    if not 1 <= len(references) <= _MAX_LAYERS:
        raise CaffeLabError(f"layers must hold 1 to {_MAX_LAYERS} layers, got {len(references)}.")
    pixels, column_count = input_picture(net, sample), min(len(references), _MAX_COLUMNS)
    row_count = -(-len(references) // column_count)
    side = min(9 / column_count, 3.6)
    figure = NotebookFigure(figsize=(side * column_count, (side + 0.5) * row_count), layout="constrained")
    for index, layer in enumerate(references):
        field = compute_effective_field(net, layer, sample=sample)
        bounds, square = get_bounding_box(field.mask), field.find_square(fraction)
        boxes = [
            LabeledBox("", color, (left, top, right, bottom))
            for color, (top, left, bottom, right) in ((_FIELD_COLOR, bounds), (_EFFECTIVE_COLOR, square))
            if bottom
        ]
        name = format_label(layer if isinstance(layer, str) else resolve_value(net, layer).producer.name, 24)
        title = f"{name}: field {bounds[2] - bounds[0]}×{bounds[3] - bounds[1]}\n{field.describe_size(fraction)}"
        limit = compute_color_limit(field.shares[field.mask], 99.5)  # A few pixels are always outliers.
        image = AnnotatedImage(pixels, field.shares, limit=limit, color_map="inferno", boxes=boxes)
        image.draw(figure.add_subplot(row_count, column_count, index + 1), title)
    return figure
