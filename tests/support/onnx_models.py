"""Small ONNX models, written in ONNX's text syntax."""

import re

import numpy as np
import onnx
import onnx.parser

_WEIGHT = re.compile(r'\$("[^"]+"|\w+)\[([\d,]*)\]')


def parse_model(signature, body, opset=21, functions=""):
    """Return a ModelProto. In `body`, $name[2,3] is an initializer of that shape, with seeded positive values."""
    text = f"""<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>
        model {signature} {{ {_WEIGHT.sub(lambda match: match[1], body)} }} {functions}"""
    model, generator = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, sizes in dict(_WEIGHT.findall(body)).items():
        shape = [int(size) for size in sizes.split(",") if size]
        values = generator.uniform(-0.5 if len(shape) > 1 else 0.2, 0.7, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name.strip('"')))
    return model


def create_inputs(model, batch_size=2, seed=1):
    """Return seeded inputs for `model`, with `batch_size` for each symbolic dimension."""
    generator, inputs = np.random.default_rng(seed), {}
    for value in model.graph.input:
        declared = value.type.tensor_type
        shape = [size.dim_value or batch_size for size in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        values = generator.standard_normal(shape) if dtype.kind == "f" else generator.integers(1, 4, shape)
        inputs[value.name] = values.astype(dtype)
    return inputs


def run_onnx_runtime(model, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((value.name for value in model.graph.output), session.run(None, inputs)))


def assert_same_outputs(actual, expected, tolerance=1e-4):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (array.shape, array.dtype), name
        np.testing.assert_allclose(actual[name], array, rtol=tolerance, atol=tolerance, err_msg=name)


IMAGE = "(float[N,4,6,5] x) => (float[] y)"
TOKENS = "(float[N,5,8] x) => (float[] y)"
_STEPS = "(float[N,3,4] x) => (float[] y, float[] h)"
_SHAPE = "s = Shape(x) n = Gather(s, zero) batch = Unsqueeze(n, axis0)"
_CONSTANTS = "zero = Constant<value_int=0>() axis0 = Constant<value_ints=[0]>() one = Constant<value_int=1>()"
# By name, the arguments of parse_model. Each model takes any batch size.
MODELS = {
    "convolutional": (
        IMAGE,
        """a = Conv<pads=[1,0,1,1], strides=[2,1], group=2>(x, $w[8,2,3,3], $b[8])
        c = BatchNormalization(a, $g[8], $beta[8], $mean[8], $variance[8]) d = Clip<min=0.0, max=6.0>(c)
        e = MaxPool<kernel_shape=[2,2], auto_pad="SAME_LOWER">(d) f = GlobalAveragePool(e) h = Flatten(f)
        i, mask = Dropout<ratio=0.3>(h) y = Gemm<transB=1, alpha=0.5>(i, $v[3,8], $u[3])""",
        7,
    ),
    "channels_last": (
        "(float[N,7,6,3] x) => (float[] y)",
        """a = Transpose<perm=[0,3,1,2]>(x) b = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(a, $w[4,3,3,3])
        c = Transpose<perm=[0,2,3,1]>(b) d = Add(c, $bias[4]) e = Relu(d) s = Shape(e) t = Cast<to=6>(s)
        zero = Constant<value_ints=[0]>() one = Constant<value_ints=[1]>() batch = Slice(t, zero, one, zero)
        rest = Constant<value=int32[1]{-1}>() u = Concat<axis=0>(batch, rest) v = Cast<to=7>(u) f = Reshape(e, v)
        g = MatMul(f, $dense[48,3]) y = Softmax(g)""",
        13,
    ),
    "local_response": (IMAGE, "y = LRN<size=3, alpha=0.5>(x)"),
    "softmax_coerces_to_matrix": (IMAGE, "a = Softmax(x) y = LogSoftmax<axis=2>(a)", 11),
    "softmax_along_one_axis": (IMAGE, "a = Softmax(x) y = LogSoftmax<axis=2>(a)", 13),
    "attributes_before_inputs": (
        IMAGE,
        """a = Pad<pads=[0,0,1,2,0,0,0,1], value=1.5>(x) b = Slice<starts=[1], ends=[-1], axes=[2]>(a)
        c, d = Split<axis=1, split=[1,3]>(b) e = Squeeze<axes=[1]>(c) f = Unsqueeze<axes=[1]>(e) g = Mul(f, d)
        h = ReduceSum<axes=[3], keepdims=0>(g) y, indices = TopK<k=2>(h)""",
        9,
    ),
    "upsample_7": (IMAGE, 'y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)', 7),
    "upsample_9": (IMAGE, "s = Constant<value=float[4]{1,1,2,3}>() y = Upsample(x, s)", 9),
    "resize_10": (IMAGE, "s = Constant<value=float[4]{1,1,0.6,1.7}>() y = Resize(x, s)", 10),
    "scales_from_initializers": (
        "(float[N,4,6,5] x) => (float[] y) <float[2] p = {1,1}, float[2] q = {2,3}>",
        's = Concat<axis=0>(p, q) y = Resize<mode="linear">(x, "", s)',
    ),
    "shape_arithmetic": (
        IMAGE,
        f"""{_CONSTANTS} {_SHAPE} rest = Constant<value_ints=[2,2,-1]>() t = Concat<axis=0>(batch, rest)
        a = Reshape(x, t) b = Transpose<perm=[0,2,1,3]>(a) y = Reshape(b, s)""",
    ),
    "class_token": (
        TOKENS,
        f"""{_CONSTANTS} {_SHAPE} rest = Constant<value_ints=[1,8]>() t = Concat<axis=0>(batch, rest)
        a = Expand($token[1,1,8], t) b = Concat<axis=1>(a, x) y = Add(b, $positions[1,6,8])""",
    ),
    "weights_from_constants": (
        TOKENS,
        """w = Constant<value=float[2,8]{1,2,3,4,5,6,7,8,-1,-2,-3,-4,5,6,7,8}>() t = Transpose(w) a = MatMul(x, t)
        b = Constant<value_floats=[0.5,1.0]>() y = Add(a, b)""",
    ),
    "branch": (
        TOKENS,
        f"""{_CONSTANTS} s = Shape(x) n = Gather(s, one) c = Greater(n, one) a = Tanh(x)
        y = If(c) <then_branch = t () => (float[] p) {{ p = Mul(a, x) }},
                   else_branch = e () => (float[] q) {{ q = Neg(a) }}>""",
    ),
    "loop": (
        "(float[N,5,8] x) => (float[] y, float[] rows)",
        """n = Constant<value_int=3>() c = Constant<value=bool{1}>()
        y, rows = Loop(n, c, x) <body = b (int64 i, bool go, float[] h) => (bool again, float[] k, float[] row) {
            again = Identity(go) a = MatMul(h, $w[8,8]) k = Tanh(a) row = Gather<axis=1>(k, i) }>""",
    ),
    "scan": (
        "(float[N,5,8] x, float[N,8] first) => (float[] y, float[] rows)",
        """y, rows = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[N,8] h, float[N,8] item) => (float[N,8] k, float[N,8] row) {
                k = Add(h, item) row = Sin(k) }>(first, x)""",
    ),
    "sequence": (
        TOKENS,
        f"""{_CONSTANTS} three = Constant<value_int=3>() parts = SplitToSequence<axis=2>(x, three)
        a = SequenceAt(parts, one) b = Exp(a) more = SequenceInsert(parts, b, zero) fewer = SequenceErase(more)
        y = ConcatFromSequence<axis=2>(fewer)""",
    ),
    "local_functions": (
        TOKENS,
        "a = local.Block<slope=0.3>(x) y = local.Block(a)",
        21,
        """<domain: "local", opset_import: ["" : 21, "local" : 1]>
        Block <slope: float = 0.1> (p) => (q) { r = LeakyRelu<alpha: float = @slope>(p) q = local.Twice(r) }
        <domain: "local", opset_import: ["" : 21]> Twice (p) => (q) { q = Add(p, p) }""",
    ),
    "standard_functions": (IMAGE, "a = Shrink<lambd=0.01>(x) y = MeanVarianceNormalization<axes=[2,3]>(a)"),
    "attention": (
        TOKENS,
        """a = RMSNormalization(x, $g[8]) b = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(a, x, x)
        y = Attention<q_num_heads=2, kv_num_heads=2, softcap=2.0>(b, a, x)""",
        23,
    ),
    "fused_operators": (
        TOKENS,
        """a = com.microsoft.BiasGelu(x, $b[8]) c = com.microsoft.FastGelu(a) d = com.microsoft.QuickGelu(c)
        e = com.microsoft.SkipLayerNormalization(d, x, $g[8], $beta[8])
        y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(e, x)""",
    ),
    "lstm": (
        _STEPS,
        """t = Transpose<perm=[1,0,2]>(x)
        y, h = LSTM<hidden_size=2, direction="bidirectional">(
            t, $w[2,8,4], $r[2,8,2], $b[2,16], "", "", "", $p[2,6])""",
    ),
    "gru": (
        "(float[N,3,4] x, int32[N] lengths) => (float[] y, float[] h)",
        """t = Transpose<perm=[1,0,2]>(x)
        y, h = GRU<hidden_size=2, direction="reverse", linear_before_reset=1>(
            t, $w[1,6,4], $r[1,6,2], $b[1,12], lengths)""",
    ),
    "embedding": (
        "(int64[N,5] ids) => (float[] y, int64[] best)",
        'a = Gather($table[7,4], ids) y = Einsum<equation="bic,bjc->bij">(a, a) best = ArgMax<axis=-1>(a)',
    ),
}
