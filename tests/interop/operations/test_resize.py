"""ONNX's Resize with random settings, against ONNX Runtime, and its gradient against the adjoint identity."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

pytest.importorskip("onnxruntime")
pytest.importorskip("torch")

from caffelab.interop.operations.resampling import resize
from tests.support.exported_models import assert_export_matches, open_session
from tests.support.nets import assert_close
from tests.support.window_operations import OperationCase, draw_array, draw_choice, draw_sizes

COORDINATES = [
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_crop_and_resize",
]
ATTRIBUTE_NAMES = {
    "coordinates": "coordinate_transformation_mode",
    "rounding": "nearest_mode",
    "cubic_coefficient": "cubic_coeff_a",
    "aspect_policy": "keep_aspect_ratio_policy",
}
CASE_COUNT = 40


def draw_settings(random, size):
    """Return the attributes of a Resize, and its further inputs."""
    mode, coordinates = draw_choice(random, "nearest", "linear", "cubic"), draw_choice(random, *COORDINATES)
    settings, inputs = {"mode": mode, "coordinates": coordinates, "axes": [2, 3]}, {}
    if mode == "nearest":
        settings["rounding"] = draw_choice(random, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    elif mode == "cubic":
        settings |= {
            "cubic_coefficient": draw_choice(random, -0.5, -0.75),
            "exclude_outside": draw_choice(random, 0, 1),
        }
    if coordinates == "tf_crop_and_resize":
        inputs["roi"], settings["extrapolation_value"] = random.uniform(-0.2, 1.2, 4).astype(np.float32), 3.0
        # On an axis that keeps its size, ONNX Runtime ignores the region, against the specification.
        inputs["sizes"] = np.add(size, random.choice([-3, -1, 2, 9], 2))
    elif random.random() < 0.5:
        inputs["sizes"] = np.array(draw_sizes(random, 2, 1, 20))
    else:
        inputs["scales"] = random.choice([0.3, 0.5, 0.7, 1.5, 2, 7 / 3], 2).astype(np.float32)
    return settings, inputs


def run_onnx_runtime(x, settings, inputs):
    names = ["x", *(name if name in inputs else "" for name in ("roi", "scales", "sizes"))]
    node = helper.make_node("Resize", names, ["y"], **{ATTRIBUTE_NAMES.get(k, k): v for k, v in settings.items()})
    x_info, y_info = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in "xy")
    constants = [numpy_helper.from_array(values, name) for name, values in inputs.items()]
    graph = helper.make_graph([node], "resize", [x_info], [y_info], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return open_session(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize("seed", range(CASE_COUNT))
def test_resize_matches_onnx_runtime(seed, tmp_path):
    random = np.random.default_rng(seed)
    x = draw_array(random, 1, 2, *draw_sizes(random, 2, 4, 15))
    settings, inputs = draw_settings(random, x.shape[2:])
    net = OperationCase(partial(resize, **settings, **inputs), None, [x]).build_net(engine="plain")
    y = net.forward()["y0"]
    assert_close(y, run_onnx_runtime(x, settings, inputs), 2e-5, (x.shape, settings, inputs))
    assert_export_matches(net, tmp_path / "model.onnx")
    top_diff = draw_array(random, *y.shape)
    x_diff = net.backward(y0=top_diff)["x0"]
    linear_part = y - net.forward(x0=0)["y0"]
    assert np.vdot(x_diff, x) == pytest.approx(np.vdot(top_diff, linear_part), abs=1e-3)
