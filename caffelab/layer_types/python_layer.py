"""`type: "Python"`: a layer whose class the prototxt names."""

import sys
from importlib import import_module

from ..aliases import install_as_caffe
from ..errors import CaffeLabError, format_suggestion
from ..formats.schema import Message
from .base import ArrayLayer, require
from .forks.proposal import ProposalLayer
from .registry import register_layer
from .user_layer import Layer


@register_layer("Python")
class Python(ArrayLayer):
    """A placeholder for the class named in `python_param`."""

    @staticmethod
    def import_class(spec: Message) -> type:
        module_name, class_name = spec.python_param.module, spec.python_param.layer
        require(module_name and class_name, "it needs `python_param { module: ... layer: ... }`.")
        require(not module_name.startswith("."), "its `module` cannot start with a dot.")
        if "caffe" not in sys.modules:  # Such modules start with `import caffe`.
            install_as_caffe()
        try:
            module = import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise  # The module is there, and one of its own imports failed.
            if (module_name, class_name) == ("rpn.proposal_layer", "ProposalLayer"):
                return ProposalLayer
            raise CaffeLabError(f"there is no module {module_name!r}. Put its directory on sys.path.") from None
        layer_class = getattr(module, class_name, None)
        if not isinstance(layer_class, type) or not issubclass(layer_class, Layer):
            layers = [name for name, item in vars(module).items() if isinstance(item, type) and issubclass(item, Layer)]
            raise CaffeLabError(
                f"{module_name}.{class_name} is not a subclass of caffe.Layer.{format_suggestion(class_name, layers)}"
            )
        return layer_class
