"""A neural-network lab for Jupyter, on a Caffe engine written in Python."""

import lazy_loader as _lazy_loader

from . import delegates, layer_types  # noqa: F401  Importing layer_types registers the built-in types and their fields.
from .formats import public_schema

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if not name.startswith("_")]

public_schema.publish_messages()
delegates.register_delegate("net_svg", "caffelab.plots.graph_svg.render_net_svg")
delegates.register_delegate("report_html", "caffelab.plots.reports.render_standalone")
delegates.register_delegate("export_onnx", "caffelab.interop.onnx.export.export_onnx")
