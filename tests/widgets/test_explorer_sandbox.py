"""The explorer's sandbox: settings, sliders, presets and undo."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.analysis.im2col.arguments import SLIDER_RANGES
from caffelab.analysis.im2col.sandbox import KINDS, PRESETS, Sandbox
from caffelab.plots.diagram_product_layout import ProductLayout


@given(
    st.sampled_from(KINDS),
    st.lists(st.tuples(st.sampled_from(list(SLIDER_RANGES)), st.sampled_from([(0,), (1,), (0, 1)]), st.integers(0, 9))),
)
def test_sliders_reach_only_valid_examples_and_grids_never_overlap(kind, drags):
    explorer = caffe.ConvExplorer(kind=kind)
    for name, axes, value in drags[:6]:
        explorer.handle_slide(name, axes, value)
    for mode in explorer.view_state["modes"]:
        explorer.mode = mode
        for width, concession in ((560, "numbers"), (700, "arrangement")):
            layout = ProductLayout(explorer._state.diagram, width, 315, 180, concession)
            for index, a in enumerate(layout.grids):
                assert a.x >= 0
                assert a.x + a.width <= (width if concession == "numbers" else layout.width) + 1
                assert 20 <= a.y + 0.01 <= layout.height + 1 - a.height
                for b in layout.grids[:index]:
                    assert (
                        a.x >= b.x + b.outer_width
                        or b.x >= a.x + a.outer_width
                        or a.y - 19 >= b.y + b.height
                        or b.y - 19 >= a.y + a.height
                    )
    explorer.close()


def test_sliders_stop_at_what_is_valid():
    sandbox = Sandbox.from_arguments(size=3, pad=0, channels=4, filters=2, group=2)
    assert [sandbox.list_allowed_values(name) for name in ("kernel", "dilation", "channels", "group")] == [
        [1, 2, 3],
        [1],
        [2, 4],
        [1, 2],
    ]


def test_edited_values_persist_across_size_changes():
    explorer = caffe.ConvExplorer()
    explorer.handle_element_value("input:0:4:4", "−7")
    explorer.handle_element_value("weights:0:1:8", "9")
    before = explorer.pictures
    assert (before["input"][0, 4, 4], before["weights"][1, 8]) == (-7, 9)
    explorer.set(size=2, kernel=1, filters=1)
    explorer.set(size=4, kernel=3, filters=2)
    np.testing.assert_equal(explorer.pictures, before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": 9}, "does not suit"),
        ({"group": 3}, "must divide"),
        ({"stride": 0}, "from 1"),
        ({"strid": 2}, "Did you mean 'stride'"),
        ({"input": [[1, 2], [3]]}, "equal length"),
        ({"input": np.ones((2, 4, 4)), "weights": np.ones((1, 3, 2, 2))}, "need 1×2×2×2"),
        ({"size": 4000, "pad": 4000}, "at most"),
        ({"preset": "edges"}, "Choose from 'edge'"),
    ],
)
def test_bad_settings_change_nothing(settings, message):
    explorer = caffe.ConvExplorer()
    with pytest.raises(caffe.CaffeLabError, match=message):
        explorer.set(**settings)
    assert explorer.sandbox == Sandbox.from_arguments()


@pytest.mark.parametrize(
    ("preset", "remark"),
    [*((name, "multiply-add") for name in PRESETS), ("1×1", "skips im2col"), ("depthwise", "3 groups")],
)
def test_each_preset_has_remarks_and_prefetches_every_highlight(preset, remark):
    explorer = caffe.ConvExplorer(preset=preset)
    assert remark in " ".join(explorer.view_state["remarks"])
    state, highlights = explorer.view_state, dict(explorer.view_state["highlights"])
    start = state["next"]
    while start is not None:
        batch = explorer.handle_highlights(state["version"], start)
        assert batch["highlights"]
        highlights, start = highlights | batch["highlights"], batch["next"]
    expected = {f"play:{position}" for position in range(state["position_count"])}
    expected |= {f"{grid['name']}:{i}:{y}:{x}" for grid in state["grids"] for i, y, x in np.ndindex(grid["maps"])}
    assert highlights.keys() == expected


def test_default_sizes_adapt_to_the_arguments():
    assert caffe.ConvExplorer(weights=np.ones((5, 5))).pictures["output"].shape == (1, 2, 2)
    assert caffe.ConvExplorer(preset="edge", size=7).pictures["output"][0].tolist() == [[0, 16, 16, 0, 0]] * 5
    deconvolution = caffe.ConvExplorer(kind="deconvolution")
    deconvolution.set(kernel=4)
    assert (deconvolution.pictures["output"][0, 2:-2, 2:-2] == 4).all()


def test_a_photo_is_accepted_in_any_format():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    grey = np.asarray(Image.fromarray(pixels).convert("L"), float)
    for photo in (pixels, pixels / 255, Image.fromarray(pixels)):
        explorer = caffe.ConvExplorer(input=photo, kernel=[[1, -1]], im2col=False)
        assert_array_equal(explorer.pictures["output"][0], grey[:, :-1] - grey[:, 1:])
    assert_array_equal(caffe.ConvExplorer(input=pixels, channels=3).pictures["input"], pixels.transpose(2, 0, 1))
    assert caffe.ConvExplorer(input=caffe.zoo.SAMPLE_PICTURE, size=(6, 8)).sandbox.size == (6, 8)


def test_pytorch_argument_names_are_accepted():
    explorer = caffe.ConvExplorer(size=7, in_channels=2, out_channels=4, kernel_size=3, dilation=2, padding="same")
    assert explorer.pictures["output"].shape == (4, 7, 7)
    with pytest.raises(caffe.CaffeLabError, match="odd size"):
        explorer.set(kernel=2, dilation=1, pad="same")


def test_user_arrays_persist_across_presets_and_changes_can_be_undone():
    x, weights = np.arange(25.0).reshape(1, 5, 5), np.array([[[1.0, 2], [3, 4]]])
    explorer = caffe.ConvExplorer(input=x, weights=weights)
    for settings in ({"preset": "strided"}, {"preset": "edge"}, {"kind": "max pooling"}, {"kind": "deconvolution"}):
        explorer.set(**settings)
        np.testing.assert_array_equal(explorer.sandbox.get_arrays()["input"], x)
        if settings == {"preset": "strided"}:
            np.testing.assert_array_equal(explorer.pictures["kernels"], weights)
            assert explorer.sandbox.stride == (2, 2)
    explorer.set(preset="depthwise")
    assert explorer.sandbox.channels == 3
    for _ in range(6):
        explorer.undo()
    assert explorer.as_python() == caffe.ConvExplorer(input=x, weights=weights).as_python()
    explorer.stride = 3
    assert explorer.pictures["output"].tolist() == [[[41, 71], [191, 221]]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_typed_top_diff_is_copied_from_any_pass(kind):
    explorer = caffe.ConvExplorer(kind=kind, mode="input gradient")
    explorer.handle_element_value("top diff:0:1:1", "12.5")
    expected = explorer.pictures
    explorer.mode = "forward"
    recreated = eval(explorer.as_python())
    recreated.mode = "input gradient"
    np.testing.assert_equal(recreated.pictures, expected)


def test_the_two_poolings_share_their_settings():
    settings = {"size": 7, "channels": 2, "kernel": 2, "stride": 3, "pad": 1, "round_mode": "FLOOR", "top_diff": 5}
    explorer = caffe.ConvExplorer(kind="max pooling", **settings)
    for explorer.kind in ("average pooling", "max pooling"):
        assert explorer.as_python() == caffe.ConvExplorer(kind=explorer.sandbox.kind, **settings).as_python()
    explorer.set(kind="average pooling", kernel=3)
    assert (explorer.sandbox.kind, explorer.sandbox.kernel) == ("average pooling", (3, 3))


def test_sizes_that_come_with_a_kind_replace_a_typed_input():
    explorer = caffe.ConvExplorer(input=np.arange(16).reshape(4, 4))
    explorer.set(kind="max pooling", size=6, channels=2)
    assert explorer.sandbox.get_arrays()["input"].shape[-3:] == (2, 6, 6)
