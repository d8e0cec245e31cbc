"""Random nets of the layers that need strided kernels: views, broadcasts, formulas, rows and matrix products."""

from math import prod

import numpy as np

import caffelab as caffe

from .nets import assert_same_blobs_and_parameters, define_inputs, define_layer, randomize_net

FORMULA_LAYERS = [
    ("GELU", ""),
    ("GELU", "gelu_param { approximate: TANH }"),
    ("HardSigmoid", "hard_sigmoid_param { alpha: 0.3 beta: 0.4 }"),
    ("HardSwish", ""),
    ("Mish", ""),
    ("Sigmoid", ""),
    ("Swish", "swish_param { beta: 1.5 }"),
    ("TanH", ""),
    ("Clip", "clip_param { min: -0.5 max: 0.8 }"),
    ("Unary", "unary_param { operation: ERF }"),
    ("Unary", "unary_param { operation: NEG }"),
    ("Unary", "unary_param { operation: LOG_SIGMOID }"),
    ("ELU", "elu_param { alpha: 1.6 lambda: 1.05 }"),
    ("Softplus", "softplus_param { beta: 1.5 }"),
]


class _RandomNet:
    """`shapes` omit the batch axis, which stays first, so that the net runs at any batch size."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        shape = (self.choose([2, 4, 6, 12, 18]), *self.random.integers(2, 6, 2).tolist())
        self.text, self.shapes = [define_inputs(x=(self.choose([1, 2]), *shape))], {"x": shape}

    def choose(self, options):
        options = list(options)
        return options[self.random.integers(len(options))]

    def add_layer(self, layer_type, bottoms, shape, settings="", other_top_shapes=()):
        name = f"{layer_type.lower()}{len(self.text)}"
        tops = {name: tuple(shape)} | {f"{name}_{index}": tuple(other) for index, other in enumerate(other_top_shapes)}
        if not other_top_shapes and self.random.random() < 0.03:
            settings += " loss_weight: 0.5"
        self.text.append(define_layer(name, layer_type, " ".join(bottoms), " ".join(tops), settings))
        self.shapes.update(tops)
        return name

    def add_parameter(self, shape):
        layer_type = self.choose(["Parameter", "Constant"])
        name = self.add_layer(layer_type, [], shape, f"{layer_type.lower()}_param {{ shape {{ dim: {[1, *shape]} }} }}")
        del self.shapes[name]  # It has no batch axis.
        return name

    def add_formula(self, x):
        if self.random.random() < 0.3:
            x = self.add_layer("Scale", [x], self.shapes[x], "scale_param { bias_term: true }")
        layer_type, settings = self.choose([*FORMULA_LAYERS, ("PReLU", "prelu_param { channel_shared: true }")])
        x = self.add_layer(layer_type, [x], self.shapes[x], settings)
        return self.add_identity(x) if self.random.random() < 0.3 else x

    def add_identity(self, x):
        layer_type = self.choose(["Dropout", "Identity", "Split", "FixedSize", "FixedBatch"])
        settings = f"fixed_batch_param {{ axis: -1 size: {self.shapes[x][-1]} }}" * (layer_type == "FixedBatch")
        return self.add_layer(layer_type, [x], self.shapes[x], settings, [self.shapes[x]] * (layer_type == "Split"))

    def add_filters(self, x, count=None):
        shape = self.shapes[x]
        if len(shape) == 3 and self.random.random() < 0.5:
            kernel, groups = self.choose([1, 3]), self.choose([1, shape[0]])
            shape = (shape[0] * self.choose([1, 1, 2]), *shape[1:])
            settings = f"num_output: {shape[0]} group: {groups} kernel_size: {kernel} pad: {kernel // 2}"
            return self.add_layer("Convolution", [x], shape, f"convolution_param {{ {settings} }}")
        count = count or self.choose([2, 6, 18])
        settings = f"axis: -1 num_output: {count} transpose: {self.choose(['true', 'false'])}"
        return self.add_layer("InnerProduct", [x], (*shape[:-1], count), f"inner_product_param {{ {settings} }}")

    def add_permute(self, x, order=None):
        order = self.random.permutation(len(self.shapes[x])).tolist() if order is None else order
        settings = f"permute_param {{ order: {[0, *(axis + 1 for axis in order)]} }}"
        return self.add_layer("Permute", [x], [self.shapes[x][axis] for axis in order], settings)

    def add_reshape(self, x, shape=None):
        if shape is None:
            shape = [prod(self.shapes[x])]
            for _ in range(self.choose([0, 1, 2, 2, 3])):
                size = self.choose(size for size in range(1, shape[-1] + 1) if shape[-1] % size == 0)
                shape[-1:] = [size, shape[-1] // size]
        if len(shape) == 1:
            return self.add_layer("Flatten", [x], shape)
        return self.add_layer("Reshape", [x], shape, f"reshape_param {{ shape {{ dim: {[0, *shape]} }} }}")

    def add_slice(self, x):
        shape, axis = self.shapes[x], self.choose(range(len(self.shapes[x])))
        if shape[axis] < 2:
            return x

        def resize(*sizes):
            return (*shape[:axis], *sizes, *shape[axis + 1 :])

        point, mode = self.choose(range(1, shape[axis])), self.choose(["split", "step", "select"][: 1 + len(shape)])
        if mode == "split":
            settings = f"slice_param {{ axis: {axis + 1} slice_point: {point} }}"
            return self.add_layer("Slice", [x], resize(point), settings, [resize(shape[axis] - point)])
        part = f"axis: {axis + 1} start: {point} " + ("step: 2" if mode == "step" else "drop_axis: true")
        sizes = [len(range(point, shape[axis], 2))] * (mode == "step")
        return self.add_layer("StridedSlice", [x], resize(*sizes), f"strided_slice_param {{ range {{ {part} }} }}")

    def add_concat(self, x):
        shape, axis = list(self.shapes[x]), self.choose(range(len(self.shapes[x])))
        other = self.choose(name for name in self.shapes if self.shapes[name] == self.shapes[x])
        if self.random.random() < 0.3:
            other = self.add_layer("RepeatBatch", [self.add_parameter(shape), x], shape)
        shape[axis] *= 2
        return self.add_layer("Concat", [other, x], shape, f"concat_param {{ axis: {axis + 1} }}")

    def add_roll(self, x):
        shape = self.shapes[x]
        if shape[0] % 2 == 0 and self.random.random() < 0.4:
            return self.add_layer("ShuffleChannel", [x], shape, "shuffle_channel_param { group: 2 }")
        axes = (1 + self.random.permutation(len(shape))[:2]).tolist()
        shifts = self.random.integers(-3, 4, len(axes)).tolist()
        return self.add_layer("Roll", [x], shape, f"roll_param {{ axis: {axes} shift: {shifts} }}")

    def add_block_rearrangement(self, x):
        if len(self.shapes[x]) != 3:
            return x
        channels, height, width = self.shapes[x]
        mode = f"mode: {self.choose(['CRD', 'DCR'])}"
        if channels % 4 and (height % 2 or width % 2):
            x, channels = self.add_layer("Concat", [x] * 4, (4 * channels, height, width)), 4 * channels
        if channels % 4 == 0:
            shape = (channels // 4, 2 * height, 2 * width)
            x = self.add_layer("DepthToSpace", [x], shape, f"depth_to_space_param {{ {mode} }}")
            return self.add_block_rearrangement(x) if shape[0] % 4 and self.random.random() < 0.5 else x
        shape = (4 * channels, height // 2, width // 2)
        return self.add_layer("SpaceToDepth", [x], shape, f"space_to_depth_param {{ {mode} }}")

    def add_computed_matrix(self, x):
        """Multiply by a matrix that is a function of a parameter."""
        (*batch, columns), count, is_transposed = self.shapes[x], self.choose([2, 6, 18]), self.choose([True, False])
        size = [count, columns] if is_transposed else [columns, count]
        parameter = self.add_layer("Parameter", [], size, f"parameter_param {{ shape {{ dim: {size} }} }}")
        matrix = self.add_layer("Mul", [parameter], size, f"mul_param {{ scalar: {(size[1] / columns) ** 0.5} }}")
        del self.shapes[parameter], self.shapes[matrix]
        settings = f"mat_mul_param {{ transpose_b: {is_transposed} }}"
        return self.add_layer("MatMul", [x, matrix], (*batch, count), settings)

    def add_binary(self, x):
        shape, layer_type = self.shapes[x], self.choose(["Add", "Mul", "Sub", "Eltwise", "Div", "Div"])
        if layer_type == "Div":
            layer_type = self.choose(["Add", "Div", "Mul", "Sub"])
            settings = f"scalar: -1.5 scalar_first: {layer_type != 'Div' and self.choose([True, False])}"
            if self.random.random() < 0.3:
                x = self.add_layer("BatchNorm", [x], shape, "batch_norm_param { eps: 0.1 }")
            return self.add_layer(layer_type, [x], shape, f"{layer_type.lower()}_param {{ {settings} }}")
        other = self.choose(name for name in self.shapes if self.shapes[name] == shape)
        if layer_type != "Eltwise" and self.random.random() < 0.7:
            is_gate = self.random.random() < 0.5
            sizes = [self.choose([size, size, 1]) for size in shape]
            other = self.add_formula(self.add_reduce(x, True)) if is_gate else self.add_parameter(sizes)
        settings = f"eltwise_param {{ operation: {self.choose(['SUM', 'PROD'])} }}" * (layer_type == "Eltwise")
        return self.add_layer(layer_type, [x, other][:: self.choose([1, -1])], shape, settings)

    def add_quotient(self, x):
        """Divide by a positive function of a reduction of `x`, or of `x` itself."""
        other = x if self.random.random() < 0.3 else self.add_reduce(x, True)
        square = self.choose([("Pow", ""), ("Unary", "unary_param { operation: SQUARE }")])
        root = f"unary_param {{ operation: {self.choose(['SQRT', 'RSQRT'])} }}"
        for layer_type, settings in (square, ("Add", "add_param { scalar: 0.5 }"), ("Unary", root)):
            other = self.add_layer(layer_type, [other], self.shapes[other], settings)
        if self.random.random() < 0.3:
            other = self.add_layer("Expand", [other], self.shapes[x], f"expand_param {{ dim: {[1, *self.shapes[x]]} }}")
        return self.add_layer("Div", [x, other], self.shapes[x])

    def add_computed_filters(self, x):
        """Convolve with weights that are a function of a parameter."""
        if len(shape := self.shapes[x]) not in (2, 3):
            return x
        kernel, groups, multiplier = self.choose([1, 3]), self.choose([1, shape[0]]), self.choose([1, 2])
        filters, bottoms = multiplier * shape[0], [x]
        for size in [(filters, shape[0] // groups, *[kernel] * len(shape[1:])), (filters,)][: self.choose([1, 2])]:
            parameter = self.add_layer("Parameter", [], size, f"parameter_param {{ shape {{ dim: {list(size)} }} }}")
            bottoms.append(self.add_layer("TanH", [parameter], size))
            del self.shapes[parameter], self.shapes[bottoms[-1]]
        settings = f"num_output: {filters} group: {groups} kernel_size: {kernel} pad: {kernel // 2}"
        return self.add_layer(
            "DynamicConvolution", bottoms, (filters, *shape[1:]), f"convolution_param {{ {settings} }}"
        )

    def add_gate(self, x):
        """Multiply by a reduction of `x`, or add it, with Expand or with Caffe's own two-bottom layers."""
        shape, layer_type = self.shapes[x], self.choose(["Bias", "Scale", "Expand"])
        if len(shape) == 1:
            return x
        settings = f"reduce_param {{ axis: {list(range(2, len(shape) + 1))} keep_dims: {layer_type == 'Expand'} }}"
        gate_shape = (shape[0], *[1] * (len(shape) - 1) * (layer_type == "Expand"))
        gate = self.add_formula(self.add_layer("Reduce", [x], gate_shape, settings))
        if layer_type == "Expand":
            gate = self.add_layer("Expand", [gate], shape, f"expand_param {{ dim: {[1, *shape]} }}")
            return self.add_layer("Mul", [x, gate], shape)
        return self.add_layer(layer_type, [x, gate], shape, f"{layer_type.lower()}_param {{ axis: 0 }}")

    def add_pad(self, x):
        shape, mode = list(self.shapes[x]), self.choose(["CONSTANT", "CONSTANT", "REFLECT", "EDGE", "WRAP"])
        axes = self.random.permutation(len(shape))[:2].tolist()
        begins = [self.choose([0, 1, 2, -(shape[axis] > 1)]) for axis in axes]
        ends = self.random.integers(0, 4, len(axes)).tolist()
        for axis, begin, end in zip(axes, begins, ends):
            shape[axis] += begin + end
        settings = f"axis: {[axis + 1 for axis in axes]} begin: {begins} end: {ends} mode: {mode} value: {axes[0] % 2}"
        return self.add_layer("Pad", [x], shape, f"pad_param {{ {settings} }}")

    def add_group_normalization(self, x):
        channels = self.shapes[x][0]
        group = self.choose(count for count in range(channels + 1) if not count or channels % count == 0)
        flags = " ".join(f"{name}: {self.choose([True, False])}" for name in ("scale_term", "bias_term"))
        return self.add_layer(
            "GroupNorm", [x], self.shapes[x], f"group_norm_param {{ group: {group} eps: 0.1 {flags} }}"
        )

    def add_reduce(self, x, keeps_axes=None):
        shape, keeps_axes = self.shapes[x], keeps_axes or self.choose([True, False])
        if len(shape) == 3 and self.random.random() < 0.4:
            return self.add_layer("Pooling", [x], (shape[0], 1, 1), "pooling_param { pool: AVE global_pooling: true }")
        if len(shape) == 1:
            return x
        if len(shape) < 5 and self.random.random() < 0.25:
            return self.add_layer("AdaptivePool", [x], (shape[0], *[1] * (len(shape) - 1)))
        subset = sorted(self.random.permutation(len(shape))[: self.random.integers(1, len(shape))].tolist())
        axes = self.choose([range(1, len(shape)), range(len(shape) - 1), subset])
        settings = (
            f"operation: {self.choose(['MEAN', 'SUM', 'L2'])} axis: {[a + 1 for a in axes]} keep_dims: {keeps_axes}"
        )
        sizes = [1 if axis in axes else size for axis, size in enumerate(shape) if keeps_axes or axis not in axes]
        return self.add_layer("Reduce", [x], sizes, f"reduce_param {{ {settings} }}")

    def add_resize(self, x):
        channels, *size = self.shapes[x]
        if not 1 <= len(size) <= 3:
            return x
        if self.random.random() < 0.3:
            kernel, stride = (self.random.integers(1, stop, len(size)) for stop in (4, 3))
            settings = f"kernel_size: {kernel.tolist()} stride: {stride.tolist()} pad: {(kernel // 2).tolist()}"
            size = ((size + kernel // 2 * 2 - kernel) // stride + 1).tolist()
            return self.add_layer("MaxPool", [x], (channels, *size), f"max_pool_param {{ {settings} }}")
        if self.random.random() < 0.3:
            settings = "average_pool_param { kernel_size: 3 stride: 1 pad: 1 count_include_pad: false }"
            return self.add_layer("AveragePool", [x], self.shapes[x], settings)
        size = self.random.integers(1, 9, len(size)).tolist()
        if self.random.random() < 0.3:
            return self.add_layer("AdaptivePool", [x], (channels, *size), f"adaptive_pool_param {{ size: {size} }}")
        settings = f"resize_param {{ size: {size} mode: {self.choose(['NEAREST', 'LINEAR', 'CUBIC'])} }}"
        return self.add_layer("Resize", [x], (channels, *size), settings)

    def add_row_normalization(self, x):
        axis = self.choose([1, -1, -1])
        if self.random.random() < 0.4:
            layer_type = self.choose(["Softmax", "LogSoftmax"])
            return self.add_layer(layer_type, [x], self.shapes[x], f"softmax_param {{ axis: {axis} }}")
        flags = " ".join(f"{name}: {self.choose([True, False])}" for name in ("rms", "scale_term", "bias_term"))
        settings = f"layer_norm_param {{ axis: {axis} num_axes: 1 eps: 0.1 {flags} }}"
        return self.add_layer("LayerNorm", [x], self.shapes[x], settings)

    def add_attention(self, x):
        if len(self.shapes[x]) < 2:
            return x
        y = self.choose(name for name in self.shapes if self.shapes[name] == self.shapes[x])
        *batch, rows, columns = shape = self.shapes[x]
        if self.random.random() < 0.5:
            scores = self.add_layer("MatMul", [x, y], (*batch, rows, rows), "mat_mul_param { transpose_b: true }")
            bottoms = [self.add_layer("Softmax", [scores], self.shapes[scores], "softmax_param { axis: -1 }"), y]
        else:
            settings = "mat_mul_param { transpose_a: true scale: 0.3 }"
            gram = self.add_layer("MatMul", [x, y], (*batch, columns, columns), settings)
            bottoms = [x, self.add_layer("TanH", [gram], self.shapes[gram])]  # Repeated cubes would saturate a Softmax.
        return self.add_layer("MatMul", bottoms, shape)

    def add_reference_layer(self, x):
        return self.add_layer("BNLL", [x], self.shapes[x])


def generate_strided_prototxt(seed, size=9):
    net = _RandomNet(seed)
    patterns = [
        *[net.add_formula, net.add_filters, net.add_permute, net.add_reshape, net.add_binary] * 2,
        *(net.add_identity, net.add_slice, net.add_concat, net.add_roll, net.add_reduce),
        *(net.add_row_normalization, net.add_attention, net.add_resize, net.add_resize, net.add_reference_layer),
        *(net.add_gate, net.add_pad, net.add_group_normalization, net.add_quotient, net.add_computed_filters),
        *(net.add_block_rearrangement, net.add_computed_matrix),
    ]
    x = net.add_filters("x")
    for _ in range(net.random.integers(2, size)):
        x = x if net.random.random() < 0.75 and prod(net.shapes[x]) < 2000 else net.choose(net.shapes)
        x = net.choose(patterns)(x)
    return "".join(net.text)


def run_passes(text, engine, nan_index=None):
    net, random = randomize_net(caffe.Net.from_text(text, engine=engine, device="cpu"), 0), np.random.default_rng(0)
    if nan_index is not None:
        net.blobs["x"].data.flat[nan_index % net.blobs["x"].count] = np.nan
    net.forward()
    net.backward(**{name: random.standard_normal(net.blobs[name].shape) for name in net.outputs})
    return net


def assert_engines_agree(text, nan_index=None):
    """Compare every blob and parameter, and return the tuned net."""
    tuned, plain = (run_passes(text, engine, nan_index) for engine in ("tuned", "plain"))
    assert_same_blobs_and_parameters(tuned, plain, text, compares_diffs=nan_index is None)
    return tuned


def list_reference_layers(net):
    layout = net.runtime.get_layout()
    return [node.name for node in layout.span.nodes if node not in layout.rules]
