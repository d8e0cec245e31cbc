"""Writing nets in Python: `n = NetSpec(); n.conv = layers.Convolution(n.data, ...); n.to_proto()`."""

from . import layers, params
from ._net_spec import Function, NetSpec, Top, to_proto

__all__ = ["Function", "NetSpec", "Top", "layers", "params", "to_proto"]
