"""Where pycaffe keeps Net and the solvers, for scripts that import them from there."""

from ._caffe import __getattr__  # noqa: F401
