"""Models that are written as calls of the import operations, for testing the builder without an importer."""

import numpy as np

from caffelab.interop.builder import NetBuilder
from caffelab.interop.examples import resolve_leaf
from caffelab.interop.loading import create_net
from caffelab.interop.operands import Weight


def draw_array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def create_weight(builder, key, *shape):
    """Return a Weight, or its values where the builder only evaluates."""
    values = draw_array(*shape, seed=len(key))
    return values if isinstance(builder, Evaluator) else Weight(key, values)


class Evaluator(NetBuilder):
    """Every operand is a constant, so each operation is computed as written, with no rewriting."""

    def __init__(self):
        super().__init__()
        self.values = {}

    def mark_module_output(self, path, operand):
        self.values[path] = operand


class FunctionSource:
    """The importer of `function(builder, x)`. `reference` replaces it as the source's own computation."""

    name = "model"
    default_dtype = np.float32

    def __init__(self, function, reference=None):
        self.function, self.reference = function, reference or function

    def bind_example(self, example):
        return {"x": resolve_leaf(example.args[0])}

    def add_layers(self, builder, inputs):
        builder.add_output("y", self.function(builder, builder.add_input("x", inputs["x"])))

    def run_reference(self, inputs, keys):
        evaluator = Evaluator()
        return [self.reference(evaluator, inputs["x"])], evaluator.values


def import_function(function, example, reference=None):
    return create_net(FunctionSource(function, reference), example, engine="plain")


def list_types(net):
    return [node.type for node in net.graph.nodes[1:]]


def run_resized(net, x):
    net.blobs["x"].reshape(*x.shape)
    return net.forward(x=x)["y"]
