"""A net without its source is either right at another size, or rejects it."""

import numpy as np
import pytest

import caffelab as caffe

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
functional = torch.nn.functional

from tests.support.pytorch_import import Lambda, assert_net_matches, create_tensors  # noqa: E402

SHAPE, OTHER_SHAPES = (1, 2, 4, 4), {"FixedBatch": (3, 2, 4, 4), "FixedSize": (1, 2, 6, 6)}
CASES = {
    "number": (lambda x: x * len(x), {"FixedBatch"}),
    "tensor": (lambda x: x * torch.tensor(float(x.shape[0])), {"FixedBatch"}),
    "range": (lambda x: x + torch.arange(x.size(0))[:, None, None, None], {"FixedBatch"}),
    "branch": (lambda x: x.relu() if len(x) > 1 else x.tanh(), {"FixedBatch"}),
    "element count": (lambda x: x / x.numel(), {"FixedBatch", "FixedSize"}),
    "resize": (lambda x: functional.interpolate(functional.max_pool2d(x, 2), x.shape[2:]), {"FixedSize"}),
    "two resizes": (
        lambda x: functional.interpolate(x[..., ::2, ::2] + functional.interpolate(x, (2, 2)), x.shape[2:]),
        {"FixedSize"},
    ),
    "window": (lambda x: functional.avg_pool2d(x, x.size(2)), {"FixedSize"}),
    "area": (lambda x: x.sum((2, 3)) / (x.shape[2] * x.shape[3]), {"FixedSize"}),
    "slice": (lambda x: x[..., :4].relu(), {"FixedSize"}),
    "unfold": (lambda x: x.unfold(2, 2, 1), {"FixedSize"}),
    "flatten": (lambda x: x.mean((2, 3), keepdim=True).view(len(x), -1), set()),
    "scale": (lambda x: functional.interpolate(x, scale_factor=2) * x.shape[1], set()),
}


def get_guard_types(net):
    return {node.type for node in net.graph.nodes} & OTHER_SHAPES.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_module_is_right_at_another_size_or_rejects_it(name):
    function, expected = CASES[name]
    net = caffe.load_model(module := Lambda(function).eval(), SHAPE)
    net.source = None
    assert get_guard_types(net) == expected
    for guard_type, shape in OTHER_SHAPES.items():
        if guard_type in expected:
            with pytest.raises(caffe.CaffeLabError, match=r"batch size cannot change|computed for samples of 2×4×4"):
                net.edit(net.inputs[0], shape=shape)
        else:
            assert_net_matches(net, module, create_tensors([shape]))


def test_a_guard_follows_a_new_trace_and_is_saved(tmp_path):
    net = caffe.load_model(module := Lambda(CASES["resize"][0]).eval(), SHAPE)
    net.edit(size=6)
    assert_net_matches(net, module, create_tensors([(2, 2, 6, 6)]))
    net.save_model(tmp_path / "net.prototxt")
    with pytest.raises(caffe.CaffeLabError, match="computed for samples of 2×6×6, not 2×8×8"):
        caffe.Net(tmp_path / "net.prototxt", caffe.TEST).edit(size=8)


@pytest.mark.parametrize(("axis", "expected"), [(0, {"FixedBatch"}), (1, set()), (2, {"FixedSize"})])
def test_onnx_shape_arithmetic_that_feeds_values(axis, expected):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18]>
        g (float[n,2,h,w] x) => (float[n,2,h,w] y) {{
            size = Shape<start={axis}, end={axis + 1}>(x)  factor = Cast<to=1>(size)  y = Mul(x, factor) }}""")
    net = caffe.load_model(model, SHAPE)
    assert get_guard_types(net) == expected
    net.edit(size=6)
    np.testing.assert_allclose(net.forward()["y"], net.peek("x") * (1, 2, 6)[axis])
