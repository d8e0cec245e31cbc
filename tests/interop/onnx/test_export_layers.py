"""Every layer type that ONNX can express, exported and run in ONNX Runtime."""

import numpy as np
import pytest

onnxruntime = pytest.importorskip("onnxruntime")

import caffelab as caffe  # noqa: E402
from caffelab.interop.onnx.export.writer import CONVERTERS  # noqa: E402
from caffelab.layer_types.base import built_in_classes  # noqa: E402
from tests.support.exported_models import assert_export_matches  # noqa: E402
from tests.support.fork_cases import ALL_CASES  # noqa: E402
from tests.support.math_cases import MATH_CASES  # noqa: E402

DETECTION_TYPES = {"DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput", "PSROIPooling"}
DATA_TYPES = {"Data", "DummyData", "HDF5Data", "HDF5Output", "ImageData", "MemoryData", "WindowData"}


def test_every_built_in_type_has_a_converter_or_is_known_to_have_none():
    unconverted = {name for (name, _), layer_class in built_in_classes.items() if layer_class not in CONVERTERS}
    assert unconverted == DETECTION_TYPES | DATA_TYPES | {"Input", "Silence", "Python", "Opaque"}


@pytest.mark.parametrize("case", [case for case in ALL_CASES + MATH_CASES if case.tops], ids=str)
def test_onnx_runtime_reproduces_the_layer(case, tmp_path):
    net = case.build_net(engine="plain")
    if case.layer_type in DETECTION_TYPES or net.graph.nodes[-1].layer.is_stochastic:
        with pytest.raises(caffe.CaffeLabError, match=rf"'it' \({case.layer_type}\)"):
            net.export_onnx(tmp_path / "model.onnx")
    else:
        assert_export_matches(net, tmp_path / "model.onnx")


def test_random_window_operations_are_reproduced(tmp_path):
    pytest.importorskip("torch")
    from tests.support.window_operations import CASE_GENERATORS

    for draw_case in CASE_GENERATORS:
        for seed in range(12):
            case = draw_case(np.random.default_rng(seed))
            assert_export_matches(case.build_net(engine="plain"), tmp_path / "model.onnx", context=case.operation)
