"""Layers for tests to register."""

import numpy as np

import caffelab as caffe


class Square(caffe.Layer):
    """y = k·x², with k from `param_str`."""

    def setup(self, bottom, top):
        self.k, self.phase_in_setup = float(self.param_str or 3), self.phase

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.k * bottom[0].data ** 2

    def backward(self, top, propagate_down, bottom):
        if propagate_down[0]:
            bottom[0].diff[...] = 2 * self.k * bottom[0].data * top[0].diff


def create_dense_class(mistake=None, dtype=None, size=4):
    """y = x·Wᵀ with a square W, and optionally one named mistake."""

    def cast(array):
        return array.astype(dtype or array.dtype)

    class Dense(caffe.Layer):
        bottom_count = top_count = 1

        def setup(self, bottom, top):
            self.blobs.add_blob(size, size)
            self.blobs[0].data[...] = np.random.default_rng(5).standard_normal((size, size))

        def reshape(self, bottom, top):
            if mistake != "empty reshape":
                top[0].reshape(bottom[0].num, size)

        def forward(self, bottom, top):
            self.x = cast(bottom[0].data)
            if mistake != "top never written":
                top[0].data[...] = np.tanh(self.x @ cast(self.blobs[0].data).T)
            if mistake == "bottom changed by forward":
                bottom[0].data[...] = 0

        def backward(self, top, propagate_down, bottom):
            dy = cast((1 if mistake == "top diff ignored" else top[0].diff) * (1 - top[0].data ** 2))
            dx = dy @ (self.blobs[0].data.T if mistake == "transposed weights" else self.blobs[0].data)
            dw = self.x.T @ dy if mistake == "transposed" else dy.T @ self.x
            if propagate_down[0] or mistake == "propagate_down ignored":
                bottom[0].diff[...] = dx * {"wrong sign": -1, "constant factor": 3, "2% off": 1.02}.get(mistake, 1)
            self.blobs[0].diff[...] = dw + (0 if mistake == "parameter diff overwritten" else self.blobs[0].diff)

    return Dense


def create_affine_class(fields):
    class Affine(create_dense_class()):
        Param = type("Param", (), {"__annotations__": dict.fromkeys(fields, float)} | fields)

        def forward(self, bottom, top):
            top[0].data[...] = (
                bottom[0].data @ self.blobs[0].data * self.param.a + self.param.b + getattr(self.param, "c", 0)
            )

    return Affine
