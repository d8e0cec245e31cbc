"""Layers that read data into a net, or write it out."""

from . import database, dummy, hdf5, images, memory, solver_fields, windows  # noqa: F401
