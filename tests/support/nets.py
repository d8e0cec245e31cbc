"""Prototxt helpers, random nets, and comparison of their results."""

import numpy as np
from hypothesis import assume

import caffelab as caffe

ACTIVATION_TYPES = ["ReLU", "ReLU6", "PReLU"]
DEPTHWISE_TYPES = ["ConvolutionDepthwise", "DepthwiseConvolution"]


def define_inputs(**shapes):
    """Return the prototxt of an Input layer for each name and shape."""
    dims = {name: " ".join(f"dim: {size}" for size in shape) for name, shape in shapes.items()}
    return "".join(
        define_layer(name, "Input", "", name, f"input_param {{ shape {{ {dims[name]} }} }}") for name in shapes
    )


def define_layer(name, layer_type, bottoms, tops, settings=""):
    """Return one layer's prototxt. `bottoms` and `tops` are blob names separated by spaces."""
    connections = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{name}" type: "{layer_type}" {" ".join(connections)} {settings} }}\n'


def build_linear_net(weights, name="ip", bottom="x", top="y", extra_layers="", **options):
    """Return a net with an InnerProduct of `weights` and no bias on a batch of one, followed by `extra_layers`."""
    outputs, size = np.shape(weights)
    settings = f"inner_product_param {{ num_output: {outputs} bias_term: false }}"
    text = define_inputs(x=(1, size)) + define_layer(name, "InnerProduct", bottom, top, settings) + extra_layers
    net = caffe.Net.from_text(text, **options)
    net.params[name][0].data[...] = weights
    return net


def randomize_net(net, seed):
    """Fill the inputs and parameters from `seed`, scaled to keep activations near 1, and return `net`."""
    random = np.random.default_rng(seed)
    for view in net.layers:
        for index, blob in enumerate(view.blobs):
            blob.data[...] = generate_random_parameter(random, view.type, index, blob.shape)
    for name in net.inputs:
        net.blobs[name].data[...] = 0 if name == "label" else random.standard_normal(net.blobs[name].shape)
    return net


def generate_random_parameter(random, layer_type, index, shape):
    if (layer_type == "BatchNorm" and index) or (layer_type in ("BN", "BatchNormalization") and index == 3):
        return random.uniform(0.5, 1.5, shape)
    return random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


def assert_close(actual, expected, tolerance=2e-4, context=""):
    """Assert equal shapes and NaN indices, and an absolute error of at most `tolerance · max(1, max|expected|)`."""
    assert np.shape(actual) == np.shape(expected), context
    scale = np.abs(expected)[np.isfinite(expected)].max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(scale, 1), err_msg=str(context))


def assert_same_blobs_and_parameters(actual_net, expected_net, context="", compares_diffs=True):
    """Assert that the data of every blob and parameter is close and, with `compares_diffs`, that its diff is."""
    blobs = (
        [*net.blobs.items(), *((view.name, blob) for view in net.layers for blob in view.blobs)]
        for net in (actual_net, expected_net)
    )
    for (name, actual), (_, expected) in zip(*blobs, strict=True):
        assert_close(actual.data, expected.data, context=(context, name, "data"))
        if compares_diffs:
            assert_close(actual.diff, expected.diff, context=(context, name, "diff"))


def assume_same_branches(first, second):
    """Reject the example if rounding resolves a tie in an activation or a MAX window differently in the two nets."""
    for node in first.graph.nodes:
        is_max_pool = node.type == "Pooling" and node.layer.method == "MAX"
        if is_max_pool or node.type in ACTIVATION_TYPES:
            bottoms = [net.peek(node.bottoms[0].producer.index) for net in (first, second)]
            assert_close(*bottoms, 1e-3, node.name)
            branches = [node.layer.unfold_windows(x).argmax(axis=2) if is_max_pool else [x > 0, x < 6] for x in bottoms]
            assume(np.array_equal(*branches))
        if is_max_pool:
            source = node.bottoms[0].producer
            while source.type in (
                "BatchNorm",
                "BN",
                "Scale",
                *ACTIVATION_TYPES,
            ):  # Fused, these round in another order.
                source = source.bottoms[0].producer
            gaps = np.diff(np.sort(node.layer.unfold_windows(first.peek(source.index)).astype(float), axis=2), axis=2)
            assume(not ((gaps > 0) & (gaps < 1e-6)).any())


def generate_random_prototxt(seed, size=9, vary_shapes=False):
    """Return a prototxt with many fusion cases: elementwise sequences, dense blocks, fan-out and in-place layers.

    With `vary_shapes`, it draws from every layer type with a kernel. Without, all blobs have the input's height and
    width, which excludes strides and InnerProduct.
    """
    random = np.random.default_rng(seed)
    text = [define_inputs(x=(shape := (random.integers(1, 3), random.integers(1, 6), *random.integers(4, 8, 2))))]
    blobs = {"x": tuple(shape[1:])}

    def choose(options):
        options = list(options)
        return options[random.integers(len(options))]

    def add_layer(layer_type, bottoms, shape, settings="", in_place=False):
        name = f"{layer_type.lower()}{len(text)}"
        top = bottoms[0] if in_place else name
        if random.random() < 0.04:
            settings += " loss_weight: 0.5"
        if random.random() < 0.03:
            settings += " propagate_down: false" + " propagate_down: true" * (len(bottoms) - 1)
        text.append(define_layer(name, layer_type, " ".join(bottoms), top, settings))
        blobs[top] = shape
        return top

    def add_elementwise(x):
        use_global_stats = choose(["true"] * 5 + ["false"])
        batch_norm = ("BatchNorm", f"batch_norm_param {{ eps: 0.1 use_global_stats: {use_global_stats} }}")
        relu = ("ReLU", f"relu_param {{ negative_slope: {choose([0, 0, 0.2])} }}")
        for layer_type, settings in (
            choose([batch_norm] * 3 + [("BN", "bn_param { eps: 0.1 }"), ("BatchNormalization", "")]),
            ("Scale", f"scale_param {{ bias_term: {choose(['true', 'false'])} }}"),
            choose([relu, relu, ("ReLU6", ""), ("PReLU", "")]),
        ):
            if random.random() < 0.7:
                x = add_layer(layer_type, [x], blobs[x], settings, in_place=random.random() < 0.5)
        return x

    def add_filters(x, filter_count=None, shared=""):
        """Add a layer with weights that keeps the height and width of `x`."""
        channels, *size = blobs[x]
        if not size:
            filter_count = filter_count or choose([2, 3, 5, 17])
            return add_inner_product(x, filter_count, shared)
        layer_type = choose(["Convolution"] * 4 + ["Deconvolution"] * 2 + DEPTHWISE_TYPES * (not filter_count))
        is_depthwise = layer_type in DEPTHWISE_TYPES or (not filter_count and random.random() < 0.15)
        filter_count = channels if is_depthwise else filter_count or choose([2, 3, 5, 17])
        kernel = 3 if shared else choose([1, 3])
        settings = f"num_output: {filter_count} group: {channels if is_depthwise else 1}"
        settings = f"{shared} convolution_param {{ {settings} kernel_size: {kernel} pad: {kernel // 2} }}"
        return add_layer(layer_type, [x], (filter_count, *size), settings)

    def add_inner_product(x, output_count, shared=""):
        settings = f"{shared} inner_product_param {{ num_output: {output_count} }}"
        return add_layer("InnerProduct", [x], (output_count,), settings)

    def add_concat(*bottoms):
        return add_layer("Concat", bottoms, (sum(blobs[b][0] for b in bottoms), *blobs[bottoms[0]][1:]))

    def add_u_net(x):
        """Halve the height and width, double them again, and join the result to `x` if their sizes agree."""
        channels, height, width = blobs[x]
        window = "kernel_size: 2 stride: 2"
        layer_type, settings = choose(
            [("Pooling", f"pooling_param {{ pool: {method} {window} round_mode: FLOOR }}") for method in ("MAX", "AVE")]
            + [("Convolution", f"convolution_param {{ num_output: {channels} {window} }}")]
        )
        y = add_layer(layer_type, [add_elementwise(x)], (channels, height // 2, width // 2), settings)
        y = add_concat(y, add_filters(y)) if random.random() < 0.5 else add_elementwise(y)
        settings = f"convolution_param {{ num_output: 3 {choose([window, 'kernel_size: 4 stride: 2 pad: 1'])} }}"
        y = add_layer("Deconvolution", [y], (3, height // 2 * 2, width // 2 * 2), settings)
        return add_concat(x, y) if blobs[y][1:] == (height, width) else y

    patterns = ["dense", "dense", "conv", "elementwise", "residual", "pool", "concat", "reference", "shared_weights"]
    for _ in range(random.integers(2, size)):
        x = list(blobs)[-1] if random.random() < 0.7 else choose(blobs)
        channels, *map_size = blobs[x]
        match choose(patterns + ["u_net", "u_net", "inner_product"] * vary_shapes):
            case "dense":
                add_concat(x, add_filters(add_elementwise(x)))
            case "conv":
                add_filters(x)
            case "elementwise":
                add_elementwise(x)
            case "residual":
                settings = f"eltwise_param {{ coeff: {choose([1, -2])} coeff: 0.5 }}"
                add_layer(
                    "Eltwise", [x, add_elementwise(add_filters(add_elementwise(x), channels))], blobs[x], settings
                )
            case "pool" if map_size:
                settings = f"pooling_param {{ pool: {choose(['MAX', 'AVE'])} kernel_size: 3 pad: 1 }}"
                settings += " phase: TRAIN" * (len(text) % 2)
                add_layer("Pooling", [add_elementwise(x)], blobs[x], settings)
            case "concat" if channels < 30:
                candidates = [name for name, shape in blobs.items() if shape[0] < 30 and shape[1:] == blobs[x][1:]]
                add_concat(x, *(choose(candidates) for _ in range(random.integers(3))))
            case "shared_weights":
                shared = f'param {{ name: "w{len(text)}" }}'
                add_filters(add_filters(x, channels, shared), channels, shared)
            case "u_net" if min(map_size, default=0) >= 2:
                add_u_net(x)
            case "inner_product":
                add_inner_product(add_elementwise(x), choose([2, 5, 17]))
            case _:
                layer_type = choose(["BNLL", "Sigmoid"] + ["LRN"] * bool(map_size))
                add_layer(layer_type, [x], blobs[x], in_place=random.random() < 0.5)
    return "".join(text)
