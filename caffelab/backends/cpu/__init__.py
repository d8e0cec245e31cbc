"""The CPU backend: Numba kernels and the thread pool that runs them. See docs/kernels.md."""
