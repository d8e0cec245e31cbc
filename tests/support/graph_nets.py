"""Graphs with the topologies and module hierarchies that folding must handle."""

import random

import caffelab as caffe
from caffelab.analysis.blocks import fold_graph, get_initially_open_ids, iterate_visible_blocks
from tests.support.nets import define_inputs, define_layer

SAME_SIZE = "convolution_param { num_output: 2 kernel_size: 1 }"
PARAMETER = "parameter_param { shape { dim: [1, 2, 16, 16] } }"


class NetWriter:
    """Collects a prototxt whose input is `x`. A layer's top has its name, and `scoped` makes that its scope too."""

    def __init__(self, scoped=False):
        self.scoped, self.text = scoped, define_inputs(x=(1, 2, 16, 16))

    def add(self, name, layer_type, bottoms="", settings="", scope=None):
        scope = f'scope: "{name if scope is None else scope}"' * self.scoped
        self.text += define_layer(name, layer_type, bottoms, name, f"{settings} {scope}")
        return name

    def add_convolution(self, name, x):
        return self.add(f"{name}.relu", "ReLU", self.add(f"{name}.conv", "Convolution", x, SAME_SIZE))

    def add_residual(self, name, x):
        y = self.add_convolution(f"{name}.second", self.add_convolution(f"{name}.first", x))
        return self.add(name, "Eltwise", f"{x} {y}")

    def add_pooling(self, name, x):
        return self.add(name, "Pooling", x, "pooling_param { kernel_size: 2 stride: 2 }")

    def build(self):
        return caffe.Net.from_text(self.text)


def fold_net(net):
    return fold_graph(net.graph, net.runtime.view.get_shapes(net.graph.values))


def list_initial_blocks(net):
    blocks = fold_net(net)
    return list(iterate_visible_blocks(blocks, get_initially_open_ids(blocks)))


def build_wrapped_stack(count):
    """A transformer's hierarchy: wrappers around a list of `count` blocks, and a position table."""
    writer = NetWriter(scoped=True)
    table = writer.add("model.table", "Parameter", settings=PARAMETER, scope="model")
    x = writer.add_convolution("model.embedding", "x")
    x = writer.add("model.add", "Eltwise", f"{x} {table}", scope="model")
    for index in range(count):
        x = writer.add_residual(f"model.encoder.layer.{index}", x)
    writer.add("head", "Convolution", x, SAME_SIZE)
    return writer.build()


def build_random_graph(seed):
    """Random edges and constants, and in half the nets, scopes that interleave and recur."""
    generator = random.Random(seed)
    writer, blobs, scope = NetWriter(scoped=seed % 2), ["x"], []
    for index in range(generator.choice([8, 30, 60, 150])):
        if generator.random() < 0.5:
            scope = scope[: generator.randint(0, 4)] + generator.choices("ab01", k=generator.randint(0, 3))
        layer_type = generator.choice(["Convolution", "ReLU"] * 3 + ["Eltwise"] * 3 + ["Parameter", "Softmax"])
        count = {"Eltwise": generator.choice([2, 2, 2, 3, 5]), "Parameter": 0}.get(layer_type, 1)
        bottoms = [generator.choice(blobs[-generator.choice([1, 1, 1, 3, 6, 200]) :]) for _ in range(count)]
        settings = {"Convolution": SAME_SIZE, "Parameter": PARAMETER}.get(layer_type, "")
        name = f"conv{index // 7}_{index % 7}"
        blobs.append(writer.add(name, layer_type, " ".join(bottoms), settings, ".".join(scope)))
    return writer.build()
