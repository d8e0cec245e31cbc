"""The im2col explorer's arrays, highlights and derivations, against the engine."""

import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.analysis.im2col.number_text import format_elements
from caffelab.analysis.im2col.sandbox import KINDS, Sandbox
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def sandboxes(draw, kinds=KINDS):
    kind, group = draw(st.sampled_from(kinds)), draw(st.integers(1, 2))
    sizes = {
        "size": draw(pairs(2, 5)),
        "kernel": draw(pairs(1, 3)),
        "stride": draw(pairs(1, 3)),
        "pad": draw(pairs(0, 2)),
    }
    sizes |= {"channels": group * draw(st.integers(1, 2)), "filters": group * draw(st.integers(1, 2)), "group": group}
    sizes |= {"dilation": draw(pairs(1, 2)), "round_mode": draw(st.sampled_from(["CEIL", "FLOOR"]))}
    try:
        shapes = Sandbox(kind).update(**sizes).get_shapes()
    except caffe.CaffeLabError:
        assume(False)
    random = np.random.default_rng(draw(st.integers(0, 99)))
    names = ["input", "top_diff", *["weights", "bias"] * ("pooling" not in kind)]
    # No zeros and no ties, so that every element in a window affects the result.
    return {
        "kind": kind,
        **sizes,
        **{name: random.permutation(np.prod(shapes[name])).reshape(shapes[name]) + 1.0 for name in names},
    }


def run_reference_net(explorer, **changed):
    """Return the engine's results for the sandbox's layer, by panel name."""
    arrays, spec = explorer.sandbox.get_arrays() | changed, explorer.sandbox.build_layer().spec
    kind = "Pooling" if explorer.sandbox.is_pooling else explorer.sandbox.kind.title()
    text = define_inputs(input=(1, *arrays["input"].shape)) + f'layer {{ name: "it" type: "{kind}" {spec} }}'
    net = caffe.Net.from_text(text, dtype=np.float64)
    for blob, name in zip(net.layer_dict["it"].blobs, ("weights", "bias")):
        blob.data[...] = arrays[name]
    results = {"output": net.forward(input=arrays["input"])["output"][0]}
    results["input gradient"] = net.backward(output=arrays["top_diff"])["input"][0]
    for blob, name in zip(net.layer_dict["it"].blobs, ("weight gradient", "bias gradient")):
        results[name] = blob.diff.reshape(len(blob.diff), -1) if blob.diff.ndim > 1 else blob.diff
    return results


def strip_padding(explorer, array, like):
    if array.shape == like.shape:
        return array
    (top, left), (_, height, width) = explorer.sandbox.pad, like.shape
    return array[:, top : top + height, left : left + width]


def evaluate_derivation(steps):
    """Evaluate the text of a derivation as Python."""
    steps = re.sub(r" \((bias|[\d,]+ smaller terms)\)|, [\d,]+ smaller", "", steps).replace("×", "*").replace("−", "-")
    return eval(steps.replace("max(", "largest(") or "0", {"largest": lambda *values: max(values)})


@given(sandboxes(), st.booleans(), st.data())
def test_arrays_and_derivations_equal_the_engines_values(settings, im2col, data):
    explorer = caffe.ConvExplorer(**settings, im2col=im2col)
    engine, seen = run_reference_net(explorer), set()
    if not im2col and "weight gradient" in engine:
        engine["weight gradient"] = engine["weight gradient"].reshape(-1, *settings["kernel"])
    for mode in explorer.view_state["modes"]:
        explorer.mode = mode
        for name, shown in explorer.pictures.items():
            if name in engine:
                assert_close(strip_padding(explorer, shown, engine[name]), engine[name], 1e-12, name)
                seen.add(name)
            index = tuple(data.draw(st.integers(0, size - 1)) for size in shown.shape)
            derivation = explorer.point(name, *index)
            if derivation.steps:
                assert evaluate_derivation(derivation.steps) == pytest.approx(shown[index], rel=0.02), str(derivation)
                assert derivation.value == shown[index]
    assert seen == set(engine)
    explorer.close()


@given(sandboxes(), st.data())
def test_highlighted_elements_are_exactly_the_dependencies(settings, data):
    explorer = caffe.ConvExplorer(**settings)
    arrays, before = explorer.sandbox.get_arrays(), run_reference_net(explorer)
    cases = [
        ("forward", "output", ["input", "weights", "bias"]),
        ("input gradient", "input gradient", ["top diff", "weights"]),
    ]
    cases += [
        ("weight gradient", "weight gradient", ["input", "top diff"]),
        ("weight gradient", "bias gradient", ["top diff"]),
    ]
    explorer.mode, result, sources = data.draw(
        st.sampled_from([q for q in cases if q[0] in explorer.view_state["modes"]])
    )
    index = tuple(data.draw(st.integers(0, size - 1)) for size in before[result].shape)
    shift = (0, *explorer.sandbox.pad) if explorer.pictures[result].shape != before[result].shape else (0,) * len(index)
    masks = explorer.linked(result, *np.add(index, shift))
    for source in (name for name in sources if name in masks):
        values = arrays[key := source.replace(" ", "_")]
        highlighted = masks[source].T if "ᵀ" in get_title(explorer, source) else masks[source]
        highlighted = (
            highlighted.reshape(values.shape) if source == "weights" else strip_padding(explorer, highlighted, values)
        )
        affects = np.zeros(values.shape, bool)
        for element in np.ndindex(values.shape):
            changed = values.copy()  # NaN propagates even through a zero weight.
            changed[element] = np.nan
            affects[element] = run_reference_net(explorer, **{key: changed})[result][index] != before[result][index]
        assert_array_equal(highlighted, affects, f"{source} of {result}{index}")
    explorer.close()


def get_title(explorer, name):
    return next(panel["title"] for panel in explorer.view_state["grids"] if panel["name"] == name)


@given(sandboxes(kinds=["convolution"]), st.data())
def test_an_input_element_highlights_its_copies_and_highlights_are_symmetric(settings, data):
    explorer = caffe.ConvExplorer(**settings)
    panels = explorer.pictures
    element = tuple(np.argwhere(panels["input"] == data.draw(st.integers(1, settings["input"].size)))[0])
    masks = explorer.linked("input", *element)
    assert_array_equal(masks["columns"], panels["columns"] == panels["input"][element])
    for name in ("columns", "weights", "product", "output"):
        other = tuple(data.draw(st.integers(0, size - 1)) for size in panels[name].shape)
        assert explorer.linked(name, *other)["input"][element] == masks[name][other]
    explorer.close()


def test_the_kernel_is_not_flipped():
    explorer = caffe.ConvExplorer(input=[1, 2, 3], weights=[1, 10])
    assert explorer.pictures["output"].tolist() == [[[21, 32]]]
    assert explorer.pictures["columns"].tolist() == [[1, 2], [2, 3]]
    assert "not flipped" in " ".join(explorer.view_state["remarks"])
    assert str(explorer.point("output", 0, 0, 1)).startswith("output[0, 0, 1] = 1×2 + 10×3 + 0 (bias) = 32.")


@given(sandboxes())
def test_the_formula_gives_the_output_size_and_as_python_recreates_the_view(settings):
    explorer = caffe.ConvExplorer(**settings)
    sizes = []
    for line in (
        explorer.view_state["formula"][-2:]
        if len(explorer.view_state["formula"]) > 1
        else explorer.view_state["formula"] * 2
    ):
        text, stated = re.sub(r"\([A-Za-z ]+\)|^height|^width", "", line).split(" = ")[-2:]
        for sign, python in {"⌊": "np.floor(", "⌈": "np.ceil(", "⌋": ")", "⌉": ")", "·": "*", "−": "-"}.items():
            text = text.replace(sign, python)
        assert eval(text) == int(stated)
        sizes.append(int(stated))
    assert tuple(sizes) == run_reference_net(explorer)["output"].shape[1:]
    explorer.mode = "input gradient"
    recreated = eval(explorer.as_python())
    for recreated.mode in explorer.view_state["modes"]:
        explorer.mode = recreated.mode
        np.testing.assert_equal(recreated.pictures, explorer.pictures)
    explorer.close()
    recreated.close()


def test_kernels_are_the_weights_in_the_windows_shape():
    explorer = caffe.ConvExplorer(channels=3, filters=1)
    for panel, index in (("output", (0, 1, 1)), ("input", (2, 0, 1)), ("kernels", (1, 2, 0)), ("weights", (0, 20))):
        masks = explorer.linked(panel, *index)
        assert masks["weights"].any()
        assert_array_equal(masks["kernels"].ravel(), masks["weights"].ravel())
    assert_array_equal(explorer.pictures["kernels"].ravel(), explorer.pictures["weights"].ravel())


def test_costs_checkerboard_and_rounding():
    assert caffe.ConvExplorer().view_state["remarks"][:2] == [
        "288 multiply-adds.",
        "The columns hold 144 values, 9× the 16 that they come from.",
    ]
    deconvolution = caffe.ConvExplorer(kind="deconvolution")
    assert (
        deconvolution.pictures["coverage"][2].tolist()
        == deconvolution.pictures["output"][0, 2].tolist()
        == [2, 2, 4, 2, 4, 2, 2]
    )
    pooled = caffe.ConvExplorer(kind="max pooling", input=np.arange(16).reshape(4, 4), kernel=3, stride=2).pictures
    assert (pooled["output"].tolist(), pooled["with FLOOR"].tolist()) == ([[[10, 11], [14, 15]]], [[[10]]])


@pytest.mark.parametrize("kind", KINDS)
def test_the_code_marks_a_line_for_each_result(kind):
    explorer = caffe.ConvExplorer(kind=kind)
    for mode in explorer.view_state["modes"]:
        explorer.mode = mode
        marked = {name for _, names in explorer.view_state["code"] for name in names}
        assert marked >= {panel["name"] for panel in explorer.view_state["grids"] if panel["is_result"]}


def test_a_real_layer_matches_its_net_and_leaves_blobs_unchanged():
    net, reference = caffe.zoo.load("filters"), caffe.zoo.load("filters")
    caffe.Stepper(reference).run_to(0, backward=True)

    def copy_blobs():
        blobs = [*net.blobs.values(), *(blob for blobs in net.params.values() for blob in blobs)]
        return [array.copy() for blob in blobs for array in (blob.data, blob.diff)]

    before, explorer = copy_blobs(), caffe.ConvExplorer(net, "conv2")
    assert_close(explorer.pictures["output"], reference.blobs["conv2"].data[0])
    assert evaluate_derivation(explorer.point("output", 1, 20, 30).steps) == pytest.approx(
        reference.blobs["conv2"].data[0, 1, 20, 30], rel=0.02
    )
    explorer.mode = "weight gradient"
    np.testing.assert_allclose(
        explorer.pictures["weight gradient"], reference.params["conv2"][0].diff.reshape(4, -1), rtol=1e-3
    )
    explorer.mode = "input gradient"
    np.testing.assert_allclose(
        explorer.pictures["input gradient"][:, 1:-1, 1:-1], reference.blobs["pool1"].diff[0], rtol=1e-3
    )
    np.testing.assert_equal(copy_blobs(), before)
    with pytest.raises(caffe.CaffeLabError, match=r"'relu1'.*Try 'conv1'"):
        caffe.ConvExplorer(net, "relu1")


def test_a_large_layer_sends_only_the_visible_region():
    text = define_inputs(x=(1, 64, 224, 224)) + define_layer(
        "conv", "Convolution", "x", "y", "convolution_param { num_output: 64 kernel_size: 3 pad: 1 }"
    )
    explorer = caffe.ConvExplorer(randomize_net(caffe.Net.from_text(text), 0))
    panels = {panel["name"]: panel for panel in explorer.view_state["grids"]}
    assert panels["columns"]["shape"] == "576×50176"
    assert sum(len(panel["overview"]["levels"]) for panel in panels.values()) < 375_000
    assert panels["columns"]["overview"]["texts"] is None
    patch = explorer.handle_patch(explorer.view_state["version"], "columns", [570, 576, 1], [50_000, 50_004, 1])
    assert patch["texts"] == format_elements(explorer.pictures["columns"][570:, 50_000:50_004])


def test_the_labs_tab_follows_the_cursor():
    lab = caffe.Lab(caffe.zoo.load("filters"))
    lab.tab, seen = "im2col", []
    for name in ("conv1", "relu1", "pool1"):
        lab.stepper.run_to(name)
        seen.append(
            (lab.tab, lab.blobs.view_state["layer"] if lab.blobs.is_visible else lab.explorer.view_state["title"])
        )
    assert seen == [("im2col", "conv1"), ("Maps", "relu1"), ("im2col", "pool1")]
    lab.close()


def test_without_im2col_the_same_example_is_one_row():
    explorer = caffe.ConvExplorer(preset="edge")
    highlighted = explorer.linked("output", 0, 1, 2)
    explorer.im2col = False
    assert list(explorer.pictures) == ["input", "output", "kernels"]
    for name, mask in explorer.linked("output", 0, 1, 2).items():
        assert_array_equal(mask, highlighted[name])
    first, last, middle = explorer.view_state["grids"]
    assert first["x"] + first["width"] < middle["x"] < middle["x"] + middle["width"] < last["x"]
    assert "im2col=False" in explorer.as_python()


def test_the_bias_gradient_accumulates_over_window_positions():
    explorer = caffe.ConvExplorer(
        input=np.ones((3, 3)), weights=np.ones((2, 2)), top_diff=[[1, 2], [4, 8]], mode="weight gradient"
    )
    assert [explorer._state.diagram.compute_partial_sums(count)["bias gradient"].item() for count in (1, 2, 3, 4)] == [
        1,
        3,
        7,
        15,
    ]
