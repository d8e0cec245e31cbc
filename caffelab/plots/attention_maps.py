"""One attention of one sample, as the view state of AttentionView and as a figure."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ..analysis.features.attention import AttentionGeometry, TokenSet
from ..analysis.formatting import format_count, format_number
from ..arrays import Array
from .annotated_image import (
    AnnotatedImage,
    ViewState,
    compute_color_limit,
    encode_image_url,
    get_grid_bounds,
    make_element_box,
)
from .figures import NotebookFigure, add_colorbar_axes, draw_colorbar
from .text import format_extra_token
from .tiles import NON_FINITE_COLOUR, get_colour_map_name, get_palette, subsample_maps

MAX_SENT_BYTES = 4 << 20  # For larger weights, the browser requests one row at a time.
_MAX_MATRIX_SIZE, _MAX_THUMBNAIL_SIZE = 400, 96  # larger matrices are subsampled
_MAX_LISTED_TOKENS = 1024
_MATRIX_PERCENTILE = 99.5  # A few tokens often get most of the weight, and would leave the rest black.
_MAX_LISTED_KEYS = 3  # of the extra tokens


@dataclass(frozen=True)
class AttentionMaps:
    """A row is a flat index into windows × queries. A head of None is the mean of the heads."""

    weights: Array  # windows × heads × queries × keys
    geometry: AttentionGeometry
    image: Array | None  # H×W×3 bytes, if the queries or the keys are its patches

    @property
    def head_count(self) -> int:
        return self.weights.shape[1]

    def describe_shape(self) -> str:
        window_count, head_count, query_count, key_count = self.weights.shape
        tokens = format_count(key_count, "token") if query_count == key_count else f"{query_count} × {key_count} tokens"
        return f"{format_count(head_count, 'head')} · " + f"{window_count} windows of " * (window_count > 1) + tokens

    def get_matrix(self, head: int | None, row: int) -> Array:
        """Return the matrix of `head` in the window of `row`."""
        matrices = self.weights[row // self.weights.shape[2]]
        return matrices.mean(axis=0) if head is None else matrices[head]

    def get_rows(self, row: int) -> Array:
        """Return the weights of one query: a row for each head, and then their mean."""
        window, query = divmod(row, self.weights.shape[2])
        rows = self.weights[window, :, query]
        return np.vstack([rows, rows.mean(axis=0)]).astype("<f4")

    def get_maps(self, row: int) -> Array:
        """Return `get_rows` as maps on the keys' grid, with NaN outside the query's window."""
        keys = self.geometry.keys
        assert keys.grid
        maps = np.full((self.head_count + 1, keys.count + 1), np.nan)  # The last column takes the padding.
        maps[:, keys.ids[row // self.weights.shape[2]]] = self.get_rows(row)
        return maps[:, : keys.patch_count].reshape(-1, *keys.grid.size)

    def format_index(self, head: int | None, row: int) -> str:
        """Return the Python that selects a row of a head from the result of `get_attention`."""
        window, query = divmod(row, self.weights.shape[2])
        windows = [window] * (len(self.weights) > 1)
        return f"{windows or ''}.mean(axis=0)[{query}]" if head is None else str([*windows, head, query])

    def serialize(self) -> ViewState:
        """Return what the browser needs to draw any query and head."""
        is_small = self.weights.size // self.head_count * (self.head_count + 1) * 4 <= MAX_SENT_BYTES
        data: ViewState = {
            "shape": self.weights.shape,
            "queries": self._serialize_tokens(self.geometry.queries),
            "keys": self._serialize_tokens(self.geometry.keys),
            "image_size": None if self.image is None else self.image.shape[:2],
            "palette": get_palette(False),
        }
        if is_small:
            heads = np.concatenate([self.weights, self.weights.mean(axis=1, keepdims=True)], axis=1)
            data["weights"] = heads.swapaxes(1, 2).astype("<f4").tobytes()  # `get_rows` of each row
        if not self.geometry.keys.grid:
            matrices = (self.get_matrix(head, 0) for head in (*range(self.head_count), None))
            data["thumbnails"] = [_render_matrix(matrix, _MAX_THUMBNAIL_SIZE)["source"] for matrix in matrices]
        return data

    def render_matrix(self, head: int | None, row: int) -> ViewState:
        return _render_matrix(self.get_matrix(head, row), _MAX_MATRIX_SIZE)

    def plot(self, head: int | None, row: int, title: str) -> Figure:
        """Return a figure of the query, its weights and the matrix of `head`, above a panel for each head."""
        queries, keys = self.geometry.queries, self.geometry.keys
        heads = [*[None] * (self.head_count > 1), *range(self.head_count)]
        column_count = min(max(len(heads), 4), 7 if len(heads) < 29 else 10)
        row_count = ceil(len(heads) / column_count)
        figure = NotebookFigure(figsize=(9, 3.2 + 1.5 * row_count), layout="constrained")
        figure.suptitle(title, fontsize=10, parse_math=False)
        upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=(2.9, 1.5 * row_count))[:, 0]
        token, head_name = int(queries.ids.flat[row]), f"attends to ({_format_head(head)})"
        *panels, matrix_axes = upper.subplots(1, 2 + (self.image is not None))
        if self.image is not None:
            is_patch = queries.grid and 0 <= token < queries.patch_count
            boxes = [make_element_box(queries.grid, divmod(token, queries.grid.size[1]))] if is_patch else []  # type: ignore[arg-type, union-attr]
            AnnotatedImage(self.image, boxes=boxes).draw(panels[0], f"query: {format_token(queries, token)}")
        selected, maps = -1 if head is None else head, self.get_maps(row) if keys.grid else None
        if maps is not None and self.image is not None:
            artist = AnnotatedImage(self.image, maps[selected], keys.grid).draw(panels[-1], head_name)
            assert artist
            draw_colorbar(artist, add_colorbar_axes(panels[-1]))
            extra_keys = self._describe_extra_keys(selected, row)
            panels[-1].text(0.5, -0.03, extra_keys, ha="center", va="top", size=8, transform=panels[-1].transAxes)
        else:
            panels[-1].stairs(self.get_rows(row)[selected], np.arange(keys.ids.shape[1] + 1) - 0.5, fill=True)
            panels[-1].set_title(f"{format_token(queries, token)}, {head_name}", fontsize=9)
            panels[-1].set_xlabel("key", fontsize=8)
            panels[-1].tick_params(labelsize=7)

        def draw_matrix(axes: Axes, matrix: Array, name: str, max_size: int) -> AxesImage:
            axes.set_title(name, fontsize=9)
            limit = _compute_matrix_limit(matrix, max_size)
            return axes.imshow(matrix, get_colour_map_name(False), vmin=0, vmax=limit, interpolation="nearest")

        window, query = divmod(row, self.weights.shape[2])
        matrix_name = f"matrix of window {window}" if len(self.weights) > 1 else "matrix"
        matrix_image = draw_matrix(matrix_axes, self.get_matrix(head, row), matrix_name, _MAX_MATRIX_SIZE)
        draw_colorbar(matrix_image, add_colorbar_axes(matrix_axes))
        matrix_axes.axhspan(query - 0.5, query + 0.5, fill=False, edgecolor="#f0e442", linewidth=0.8)
        matrix_axes.set_xlabel("key", fontsize=8)
        matrix_axes.set_ylabel("query", fontsize=8)
        matrix_axes.tick_params(labelsize=7)
        for position, other in enumerate(heads, 1):
            axes, name = lower.add_subplot(row_count, column_count, position), _format_head(other)
            axes.set_axis_off()
            if maps is not None and self.image is not None:
                AnnotatedImage(self.image, maps[-1 if other is None else other], keys.grid).draw(axes, name)
            else:
                draw_matrix(axes, self.get_matrix(other, 0), name, _MAX_THUMBNAIL_SIZE)
        return figure

    def _describe_extra_keys(self, head: int, row: int) -> str:
        """Return a line for each of the keys that are not patches and have the largest weights."""
        keys, weights = self.geometry.keys, self.get_rows(row)[head]
        ids = keys.ids[row // self.weights.shape[2]]
        columns = [column for column in np.argsort(-weights, kind="stable") if ids[column] >= keys.patch_count]
        return "\n".join(
            f"{format_token(keys, ids[i])} {format_number(weights[i], 2)}" for i in columns[:_MAX_LISTED_KEYS]
        )

    def _serialize_tokens(self, tokens: TokenSet) -> ViewState:
        others = range(tokens.patch_count, min(tokens.count, tokens.patch_count + _MAX_LISTED_TOKENS))
        grid = tokens.grid
        return {
            "ids": tokens.ids.astype("<i4").tobytes(),
            "patch_count": tokens.patch_count,
            "size": grid.size if grid else None,
            "bounds": get_grid_bounds(grid, self.image.shape[:2]) if grid and self.image is not None else None,
            "names": [format_token(tokens, token) for token in others],
        }


def format_token(tokens: TokenSet, token: int) -> str:
    """Return the name of the token with this ID."""
    if token < 0:
        return "padding"
    if tokens.grid and token < tokens.patch_count:
        return f"patch {divmod(token, tokens.grid.size[1])}"
    if not tokens.grid:
        return f"token {token}"
    return format_extra_token(token - tokens.patch_count, tokens.count - tokens.patch_count)


def _format_head(head: int | None) -> str:
    return "mean" if head is None else f"head {head}"


def _compute_matrix_limit(matrix: Array, max_size: int) -> float:
    return compute_color_limit(subsample_maps(matrix, max_size)[0], _MATRIX_PERCENTILE)


def _render_matrix(matrix: Array, max_size: int) -> ViewState:
    sampled = subsample_maps(matrix, max_size)[0]
    limit = _compute_matrix_limit(matrix, max_size)
    shades = np.nan_to_num(sampled / limit * 254 + 0.5).clip(0, 254).astype(np.uint8)
    pixels = np.frombuffer(get_palette(False), np.uint8).reshape(-1, 4).take(shades, axis=0)
    pixels[~np.isfinite(sampled)] = NON_FINITE_COLOUR
    return {
        "source": encode_image_url(pixels),
        "ends": ["0", "≥ " * bool(matrix.max() > limit) + format_number(limit, 2)],
    }
