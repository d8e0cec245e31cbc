"""Aliasing `caffe` to caffelab in the import system."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


def install_as_caffe() -> None:
    """Make `import caffe` and `import caffe.MODULE` return caffelab's modules, even if Caffe is installed."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "caffe"]:
        del sys.modules[name]
    sys.modules["caffe"] = sys.modules[__package__]
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class _AliasFinder:
    """Without it, Python would load a second copy of each module, with classes and a registry of its own."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_alias = name.startswith("caffe.") and sys.modules.get("caffe") is sys.modules[__package__]
        return ModuleSpec(name, self) if is_alias and find_spec(_get_caffelab_name(name)) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_get_caffelab_name(module.__name__))


def _get_caffelab_name(name: str) -> str:
    return __package__ + name.removeprefix("caffe")


_finder = _AliasFinder()
