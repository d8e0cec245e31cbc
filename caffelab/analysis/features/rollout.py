"""Attention rollout: the flow of attention from the output back to the image's patches."""

import numpy as np

from ...arrays import Array
from ...errors import CaffeLabError
from ...formats.images.decoding import ImageSource
from ...net.net import Net
from .attention import Attention, TokenSet, find_attentions, get_geometry, resolve_attention
from .grids import MapGrid
from .probe import Probe, copy_with_picture
from .targets import LayerReference, get_graph


def attention_rollout(
    net: Net, layer: LayerReference | None = None, sample: int = 0, *, picture: ImageSource | None = None
) -> Array:
    """Return the share of each patch in the class token, through all attentions (arXiv 2005.00928).

    Each attention counts as the mean of its heads' matrices, averaged with the identity for the residual connection.
    Without a class token, the result is the mean over all patches.

    Args:
        net: The net. It is not modified.
        layer: The last attention to include, as for `get_attention`. By default, the net's last.
        sample: The batch index.
        picture: An image to use instead of the sample.

    Returns:
        One map with an element for each patch of the first attention. The extra tokens' shares are left out.
    """
    net = copy_with_picture(net, picture, sample)
    return compute_rollout(net, layer, sample)[0]


def find_image_attentions(net: Net) -> list[Attention]:
    """Return the attentions whose queries and keys both include patches of the image."""
    return [attention for attention in find_attentions(net) if is_over_image(net, attention)]


def is_over_image(net: Net, attention: Attention) -> bool:
    geometry = get_geometry(net, attention, 0)
    return bool(geometry.queries.grid and geometry.keys.grid)


def compute_rollout(net: Net, layer: LayerReference | None, sample: int) -> tuple[Array, MapGrid]:
    """Return the result of `attention_rollout`, and its grid."""
    stop = len(get_graph(net).nodes) if layer is None else resolve_attention(net, layer).softmax.index
    if not (attentions := [a for a in find_image_attentions(net) if a.softmax.index <= stop]):
        raise CaffeLabError("Attention rollout needs attention between patches of an image, and the net has none.")
    probe = Probe(net, attentions[-1].probabilities, sample)
    probe.run()
    tokens = get_geometry(net, attentions[-1], sample).queries
    is_class_token = np.arange(tokens.count) == tokens.patch_count
    shares = is_class_token.astype(float) if is_class_token.any() else np.full(tokens.count, 1 / tokens.count)
    for attention in reversed(attentions):
        geometry = get_geometry(net, attention, sample)
        queries, keys = geometry.queries, geometry.keys
        probabilities = probe.runtime.get_data(probe.runtime.graph.values[attention.probabilities.index])
        matrices = geometry.select_weights(probabilities).mean(axis=1, dtype=float)
        shares, tokens = _transfer_shares(shares, tokens, queries), queries
        flows = np.einsum("wq,wqk->wk", np.where(queries.ids < 0, 0, shares[queries.ids]), matrices)
        attended = np.bincount(keys.ids[keys.ids >= 0], flows[keys.ids >= 0], keys.count)
        shares = (shares + _transfer_shares(attended, keys, queries)) / 2
    assert tokens.grid
    return shares[: tokens.patch_count].reshape(tokens.grid.size).astype(net.dtype), tokens.grid


def _transfer_shares(shares: Array, source: TokenSet, target: TokenSet) -> Array:
    """Return the `shares` of the tokens of `source` as shares of those of `target`, with the same sum."""
    assert source.grid
    assert target.grid
    patches, extras = np.split(shares, [source.patch_count])
    if target.patch_count >= source.patch_count:
        nearest = source.grid.find_nearest_indices(target.grid.get_centers().ravel())
        patches = patches[nearest] / np.bincount(nearest)[nearest]
    else:
        nearest = target.grid.find_nearest_indices(source.grid.get_centers().ravel())
        patches = np.bincount(nearest, patches, target.patch_count)
    extra_count = target.count - target.patch_count
    if len(extras) != extra_count:  # An earlier stage has other extra tokens, or none.
        patches, extras = patches + extras.sum() / len(patches), np.zeros(extra_count)
    return np.concatenate([patches, extras])
