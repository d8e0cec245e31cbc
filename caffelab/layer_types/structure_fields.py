"""The fields that record the structure of an imported model: its module hierarchy and its outputs."""

from .registry import add_fields


@add_fields
class NetParameter:
    output: list[str]  # the output blobs in order; without any, they are the blobs that no layer reads


@add_fields
class LayerParameter:
    scope: str  # the dotted path of the innermost module that ran the layer
    output_of: list[str]  # the paths of the modules whose result is the layer's first top
