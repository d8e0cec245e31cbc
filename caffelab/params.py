"""The enum values of layers' settings, for NetSpec: `params.Pooling.MAX`."""

from . import _net_spec


def __getattr__(name: str) -> _net_spec.EnumValues:
    if name.startswith("_"):
        raise AttributeError(name)
    return _net_spec.EnumValues(name)
