"""The CPU and GPU backends, the protocol that both implement, and the array primitives that layers are built from."""
