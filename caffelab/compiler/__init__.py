"""Fusion, memory planning and lowering of a span of layers to a backend's kernels."""
