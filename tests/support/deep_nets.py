"""Nets of any number of layers, in topologies that expose superlinear algorithms."""

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

WEIGHT_FILLER = 'weight_filler { type: "xavier" }'


def _define_convolution(name, bottom, filters=4):
    return define_layer(
        name,
        "Convolution",
        bottom,
        name,
        f"convolution_param {{ num_output: {filters} kernel_size: 1 {WEIGHT_FILLER} }}",
    )


def define_sequential(count):
    return [
        _define_convolution(f"b{i + 1}", f"b{i}") if i % 2 else define_layer(f"b{i + 1}", "TanH", f"b{i}", f"b{i + 1}")
        for i in range(count)
    ]


def define_in_place(count):
    layer_types = ("BatchNorm", "Scale", "ReLU", "TanH")
    return [
        _define_convolution("b1", "b0"),
        *(define_layer(f"l{i}", layer_types[i % 4], "b1", "b1") for i in range(count)),
    ]


def define_residual(count):
    return [
        _define_convolution(f"c{i}", f"b{i}") + define_layer(f"r{i}", "ReLU", f"c{i}", f"c{i}")
        + define_layer(f"b{i + 1}", "Eltwise", f"b{i} c{i}", f"b{i + 1}", "eltwise_param { coeff: [0.5, 0.5] }")
        for i in range(count // 3)
    ]  # fmt: skip


def define_dense_blocks(count):
    """Blocks of 24 units, as in DenseNet."""
    return [
        _define_convolution(f"b{i + 1}", f"b{i}") if i % 25 == 24 else
        define_layer(f"r{i}", "ReLU", f"b{i}", f"r{i}") + _define_convolution(f"c{i}", f"r{i}", 2)
        + define_layer(f"b{i + 1}", "Concat", f"b{i} c{i}", f"b{i + 1}")
        for i in range(count // 3)
    ]  # fmt: skip


def define_fan_out(count):
    """One blob is bottoms by every layer, and one layer reads them all."""
    names = [f"c{i}" for i in range(count)]
    return [
        _define_convolution("b1", "b0"),
        *(_define_convolution(name, "b1") for name in names),
        define_layer("all", "Concat", " ".join(names), "all"),
    ]


def define_multi_head(count):
    """Every other layer is an output."""
    return [
        _define_convolution(f"b{i + 1}", f"b{i}") + define_layer(f"h{i}", "TanH", f"b{i + 1}", f"h{i}")
        for i in range(count // 2)
    ]


def define_hourglass(count):
    """Each skip connection is nested in the previous one, as in a U-Net."""
    half = count // 2
    sums = (
        define_layer(f"b{half + i + 1}", "Eltwise", f"b{half + i} b{half - i - 1}", f"b{half + i + 1}")
        for i in range(half)
    )
    return [*define_sequential(half), *sums]


def define_wide_concats(count):
    """Dense blocks as their paper draws them: each Concat reads every unit before it."""
    units = [" ".join(f"b{j}" for j in range(i - i % 40, i + 1)) for i in range(count // 2)]
    return [
        define_layer(f"j{i}", "Concat", bottoms, f"j{i}") + _define_convolution(f"b{i + 1}", f"j{i}")
        for i, bottoms in enumerate(units)
    ]


def define_input_skips(count):
    """Every layer of a sequence also reads the input."""
    return [
        _define_convolution("b1", "b0"),
        *(define_layer(f"b{i + 2}", "Eltwise", f"b{i + 1} b0", f"b{i + 2}") for i in range(count)),
    ]


TOPOLOGIES = (
    define_sequential,
    define_in_place,
    define_residual,
    define_dense_blocks,
    define_fan_out,
    define_multi_head,
    define_hourglass,
    define_wide_concats,
    define_input_skips,
)


def define_deep_net(topology, count):
    return define_inputs(b0=(1, 4, 3, 3)) + "".join(topology(count))


def exercise_net(text):
    """Build, run, edit and draw the net that `text` defines."""
    net = caffe.Net.from_text(text)
    net.backward(**net.forward(b0=1))
    net.edit(next(node.name for node in net.graph.nodes if node.type == "Convolution"), bias_term=False)
    lab = caffe.Lab(net)
    lab.render_static_preview()
    lab.close()
