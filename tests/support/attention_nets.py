"""Random attention blocks, in the forms that importers and prototxt authors give them."""

import numpy as np

from .nets import define_inputs, define_layer


def generate_attention_prototxt(seed, token_counts=(1, 2, 5, 9, 17), feature_counts=(1, 3, 8, 20)):
    """Return a net whose input `x` can have any batch size. Its top `scores` can be fused up to `attended`."""
    random, layers = np.random.default_rng(seed), []

    def choose(options):
        return options[random.integers(len(options))]

    def add_layer(name, layer_type, bottoms, settings=""):
        layers.append(define_layer(name.split()[0], layer_type, bottoms, name, settings))
        return name

    def add_reshape(name, bottom, *shape):
        return add_layer(name, "Reshape", bottom, f"reshape_param {{ shape {{ dim: {list(shape)} }} }}")

    def add_heads(name, bottom, count, features):
        # The gradient of a bias on the keys is exactly 0, so it would compare only rounding errors.
        settings = f"axis: -1 num_output: {count * features} bias_term: {name != 'k'}"
        add_layer(f"{name}_fc", "InnerProduct", bottom, f"inner_product_param {{ {settings} }}")
        add_reshape(f"{name}_split", f"{name}_fc", 0, 0, count, features)
        return add_layer(name, "Permute", f"{name}_split", "permute_param { order: [0, 2, 1, 3] }")

    def orient(bottom, name):
        """Return the operand and whether it is transposed, as a view or, after a LayerNorm, in memory."""
        if random.random() < 0.6:
            return bottom, False
        add_layer(name, "Permute", bottom, "permute_param { order: [0, 1, 3, 2] }")
        if random.random() < 0.5:
            name = add_layer(f"{name}_norm", "LayerNorm", name, "layer_norm_param { axis: -1 eps: 0.1 }")
        return name, True

    heads, features, queries = choose([1, 2, 3]), choose(feature_counts), choose(token_counts)
    keys, form = queries, choose(["packed", "separate", "cross", "shared"])
    if form == "packed":
        add_layer("q k v", "Slice", add_heads("qkv", "x", 3 * heads, features))
    else:
        add_heads("q", "x", heads, features)
    if form == "cross":
        keys = choose([count for count in token_counts if count <= queries])
        add_layer("memory", "StridedSlice", "x", f"strided_slice_param {{ range {{ axis: 1 stop: {keys} }} }}")
    if form in ("separate", "cross"):
        for name, count in (("k", features), ("v", choose(feature_counts))):
            add_heads(name, "memory" if form == "cross" else "x", heads, count)
    operands = [orient("q" if form == "shared" else name, f"{name}_transposed") for name in "qkv"]
    (q, is_q_transposed), (k, is_k_transposed), (v, is_v_transposed) = operands
    settings = f"transpose_a: {is_q_transposed} transpose_b: {not is_k_transposed} scale: {choose([1, 0.3])}"
    scores = add_layer("scores", "MatMul", f"{q} {k}", f"mat_mul_param {{ {settings} }}")
    if random.random() < 0.3:
        layer_type = choose(["Div", "Mul"])
        scores = add_layer("scaled", layer_type, scores, f"{layer_type.lower()}_param {{ scalar: 1.5 }}")
    for index in range(choose([0, 1, 2])):
        shape = [1, choose([1, heads]), choose([1, queries]), keys]
        if is_reshaped := random.random() < 0.4:
            scores, shape = add_reshape(f"windows{index}", scores, 1, -1, heads, queries, keys), [1, *shape]
        bias = add_layer(f"bias{index}", "Parameter", "", f"parameter_param {{ shape {{ dim: {shape} }} }}")
        scores = add_layer(f"biased{index}", "Add", " ".join([scores, bias][:: choose([1, -1])]))
        if is_reshaped:
            scores = add_reshape(f"merged{index}", scores, -1, heads, queries, keys)
    probabilities = add_layer("probabilities", "Softmax", scores, "softmax_param { axis: -1 }")
    if random.random() < 0.3:
        probabilities = add_layer("dropout", "Dropout", probabilities)
    add_layer("attended", "MatMul", f"{probabilities} {v}", f"mat_mul_param {{ transpose_b: {is_v_transposed} }}")
    if random.random() < 0.7:
        add_reshape(
            "tokens", add_layer("moved", "Permute", "attended", "permute_param { order: [0, 2, 1, 3] }"), 0, 0, -1
        )
        add_layer("y", "InnerProduct", "tokens", "inner_product_param { axis: -1 num_output: 3 }")
    return define_inputs(x=(choose([1, 2]), queries, 6)) + "".join(layers)
