"""The GPU, through CuPy. Nothing here imports it until a GPU is asked for."""
