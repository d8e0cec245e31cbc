"""The explorer's digits: equal in the view, the exports and the page, and true to the values."""

import io
import math
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import caffelab as caffe
from caffelab.analysis.im2col.number_text import format_element
from caffelab.plots import diagram_offline_state
from tests.support.explorer_examples import generate_settings, read_state_texts, read_svg_elements, read_svg_texts
from tests.support.nets import define_inputs, define_layer, randomize_net
from tests.support.pages import decode_explorer_states, parse_page


def assert_text_equals_value(text, value):
    """An unmarked text is the value in its precision, and a marked one is the value rounded to its last digit."""
    digits = text.removeprefix("≈").replace("−", "-")
    if not np.isfinite(value):
        assert digits == text.replace("−", "-") == str(float(value))
    elif value == np.finfo(type(value)).min:
        assert text == "≈−∞"
    elif text.startswith("≈"):
        number = Decimal(digits)
        assert len(number.as_tuple().digits) >= 3
        assert abs(Fraction(number) - Fraction(float(value))) <= Fraction(10) ** number.as_tuple().exponent / 2
    else:
        assert digits != "-0"
        assert abs(type(value)(digits) - value) <= math.ulp(value), (text, value)


def get_value(explorer, key):
    panel, element = explorer._state.parse_key(key)
    return panel.values[element]


def check_texts(explorer, path):
    """Compare each element's text in the view state, the SVG and every layout of the page, in each pass."""
    explorer.export(path)
    (page,) = decode_explorer_states(parse_page(path))
    for mode in explorer.view_state["modes"]:
        explorer.mode = mode
        texts = read_state_texts(explorer.view_state["grids"])
        assert texts == read_svg_texts(explorer)
        state = page["view_states"][explorer.mode]["im2col" if explorer.im2col else "plain"]
        for layout in state["layouts"][::3]:
            assert read_state_texts(grid | changes for grid, changes in zip(state["grids"], layout["grids"])) == texts
        for key, text in texts.items():
            assert_text_equals_value(text, get_value(explorer, key))
            assert state["highlights"][key]["derivation"][2] == text


@pytest.mark.parametrize("index", range(20))
def test_each_text_is_equal_everywhere_and_equals_its_value(index, tmp_path):
    explorer = caffe.ConvExplorer(**generate_settings(np.random.default_rng(index), index), im2col=index % 3 > 0)
    explorer.handle_resize(280 + 47 * index)
    check_texts(explorer, tmp_path / "lesson.html")
    explorer.close()


def test_a_real_layers_special_values_are_shown_as_they_are(tmp_path):
    layer = define_layer("conv", "Convolution", "x", "y", "convolution_param { num_output: 1 kernel_size: 2 }")
    net = randomize_net(caffe.Net.from_text(define_inputs(x=(1, 1, 3, 3)) + layer), 0)
    net.forward(x=np.reshape([np.inf, -np.inf, np.nan, -0.0, 0.1, 1 / 3, 1e-40, 3e38, 2**24], (1, 1, 3, 3)))
    explorer = caffe.ConvExplorer(net, "conv")
    texts = read_state_texts(explorer.view_state["grids"][:1])
    assert " ".join(texts.values()) == "inf −inf nan 0 0.1 ≈0.333 1e−40 3e38 16777216"
    check_texts(explorer, tmp_path / "lesson.html")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (12.5, "12.5"),
        (12345, "12345"),
        (101.7, "101.7"),
        (-(2**-10), "−0.0009765625"),
        (3 * 0.1, "0.3"),
        (1e-9, "1e−9"),
        (1e15, "1e15"),
        (1e15 + 1, "≈1.00e15"),
        (305 / 3, "≈101.7"),
        (123456 + 1 / 3, "≈123456"),
        (-1 / 9, "≈−0.111"),
        (1e-4 / 3, "≈3.33e−5"),
    ],
)
def test_a_number_is_exact_if_it_fits(value, expected):
    assert format_element(float(value)) == expected


def test_means_and_decimal_sums_are_as_on_paper():
    means = caffe.ConvExplorer(kind="average pooling", input=np.arange(16).reshape(4, 4), kernel=2, stride=2)
    texts = read_svg_texts(means)
    assert [text for key, text in texts.items() if key.startswith("output")] == ["2.5", "4.5", "10.5", "12.5"]
    sums = caffe.ConvExplorer(input=[0.1, 0.2, -0.3, 1234.1, -1234, 0], weights=[1, 1, 1])
    assert sums.pictures["output"].ravel().tolist() == [0, 1234, -0.2, 0.1]
    ninths = caffe.ConvExplorer(input=[1, 3], weights=[1 / 9, 1 / 9], im2col=False)
    assert str(ninths.point("output", 0, 0, 0)) == "output[0, 0, 0] = (1/9)×1 + (1/9)×3 ≈0.444. In full, 4/9."


@pytest.mark.parametrize("text", ["1e999999999", "1/0", "inf", "nan", "1/2/3", "1,2,3", "two"])
def test_a_typed_value_must_be_a_finite_number(text):
    with pytest.raises(caffe.CaffeLabError, match="is not a number"):
        caffe.ConvExplorer(size=1, kernel=1, pad=0).handle_element_value("input:0:0:0", text)


@pytest.mark.parametrize(
    "settings", [{"size": 7, "pad": 0}, {"size": 5}, {"size": 9, "im2col": False}, {"kind": "deconvolution"}]
)
def test_every_number_is_legible_whatever_the_window(settings):
    explorer = caffe.ConvExplorer(**settings)
    elements, svg = read_svg_elements(explorer), explorer.handle_export("svg")
    assert len(elements) == sum(array.size for array in explorer.pictures.values())
    assert min(float(element.get("font-size")) for element in elements.values()) >= 10
    for width in (280, 420, 567, 860):
        explorer.handle_resize(width)
        state = explorer.view_state
        assert state["scale"] == 1
        assert min(grid["font_size"] for grid in state["grids"]) >= 10
        assert state["width"] <= width or width < (860 if "kind" in settings else 567)
        assert explorer.handle_export("svg") == svg


@pytest.mark.parametrize("settings", [{"kind": "average pooling"}, {"kind": "max pooling"}, {"preset": "edge"}])
def test_elements_are_large_enough_to_tap_on_a_phone(settings):
    explorer = caffe.ConvExplorer(**settings, im2col=False)
    explorer.handle_resize(320)
    assert explorer.view_state["width"] == 320
    assert min(grid.height / grid.shape[0] for grid in explorer._state.layout.grids) >= 24


@pytest.mark.parametrize("size", [28, 64])
def test_the_kernel_beside_a_photo_shows_its_numbers(size):
    explorer = caffe.ConvExplorer(input=np.ones((size, size)), weights=np.ones((3, 3)) / 9, im2col=False)
    assert list(read_svg_texts(explorer).values()) == ["≈0.111"] * 9


def test_a_crowded_example_has_an_overview():
    explorer = caffe.ConvExplorer(size=9)
    assert (explorer.view_state["is_crowded"], explorer.view_state["width"] > 860) == (True, True)
    explorer.overview = True
    assert (explorer.view_state["is_crowded"], explorer.view_state["width"]) == (True, 860)


def evaluate_steps(steps):
    steps = re.sub(r" \((bias|[\d,]+ (earlier|smaller) terms)\)", "", steps)
    return eval(steps.replace("×", "*").replace("−", "-") or "0")


@pytest.mark.parametrize("index", [0, 1, 5, 6, 11, 16])  # each kind, with integers or decimals
def test_a_partial_sum_agrees_with_its_terms(index):
    rng = np.random.default_rng(index)
    explorer = caffe.ConvExplorer(**generate_settings(rng, index), im2col=index % 3 > 0)
    for mode in explorer.view_state["modes"]:
        explorer.mode = mode
        state = explorer._state
        explorer.place = place = int(rng.integers(explorer.view_state["position_count"]))
        texts = read_svg_texts(explorer)
        for name, sums in state.get_highlight(f"play:{place}")["partial_sums"].items():
            shape = state.diagram.get_panel(name).values.shape
            for element, index, text in zip(
                np.ndindex(shape), np.ndindex(explorer.pictures[name].shape), sums[1].split()
            ):
                derivation, key = explorer.point(name, *index), ":".join(map(str, (name, *element)))
                if derivation.value is None:
                    continue
                assert derivation.result == text == texts[key]
                highlight = state.get_highlight(key)
                stages = [stage[1:] for stage in highlight.get("stages", []) if place < stage[0]]
                assert derivation.caption[1::2] == (stages[0] if stages else highlight["derivation"][1::2])
                if name != "coverage" and "≈" not in str(derivation):
                    assert evaluate_steps(derivation.steps) == pytest.approx(derivation.value, abs=1e-9)


def test_a_long_partial_sum_groups_its_earlier_terms():
    explorer = caffe.ConvExplorer(input=np.full((7, 7), 2), weights=[[1]], top_diff=3, mode="weight gradient")
    explorer.place = 39
    expected = "weight gradient[0, 0] = 234 (39 earlier terms) + 3×2 = 240. So far, 40 of its 49 terms."
    assert str(explorer.point("weight gradient", 0, 0)) == expected


@pytest.mark.parametrize("file_format", ["gif", "png", "pdf", "svg"])
def test_a_quiz_export_does_not_depend_on_the_answers(file_format, monkeypatch):
    """Negating the output changes each answer, and nothing that the quiz gives."""
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    contents = {}
    for quiz in (False, True):
        for sign in (1, -1):
            explorer = caffe.ConvExplorer(input=[1, 2, 3], weights=[1, 10], im2col=False, quiz=quiz)
            explorer._state.diagram.get_panel("output").values *= sign
            content = explorer.handle_export(file_format)["content"]
            contents[quiz, sign] = Image.open(io.BytesIO(content)).tobytes() if file_format == "gif" else content
    assert contents[False, 1] != contents[False, -1]
    assert contents[True, 1] == contents[True, -1]


def test_the_quiz_on_a_max_poolings_gradient_gives_the_input_and_its_maxima():
    explorer = caffe.ConvExplorer(
        kind="max pooling", input=[[1, 2], [9, 4]], kernel=2, top_diff=7, mode="input gradient", quiz=True, im2col=False
    )
    explorer.point("input gradient", 0, 1, 0)
    texts, svg = read_svg_texts(explorer), explorer.handle_export("svg")["content"].decode()
    assert sorted(text for text in texts.values() if text != "?") == ["1", "2", "4", "7", "9"]
    assert len(re.findall(r'rx="[1-9]', svg)) == 1
    assert ">max pooling, kernel 2×2<" in svg
    assert ">input gradient[0, 1, 0] = ?.<" in svg
    assert explorer.linked("top diff", 0, 0, 0)["input"].all()
    explorer.handle_element_value("input:0:0:1", "10")
    assert explorer.pictures["input gradient"].tolist() == [[[0, 7], [0, 0]]]


def test_a_page_leaves_out_what_is_too_large(monkeypatch):
    monkeypatch.setattr(diagram_offline_state, "MAX_OVERVIEW_ELEMENTS", 87)
    with pytest.raises(caffe.CaffeLabError, match=r"at most 87 elements.*im2col=False"):
        caffe.ConvExplorer().build_offline_state()
    states = caffe.ConvExplorer(im2col=False).build_offline_state()["view_states"]
    assert {mode: list(forms) for mode, forms in states.items()} == {"forward": ["plain"]}
    assert (states["forward"]["plain"]["modes"], states["forward"]["plain"]["can_toggle_im2col"]) == (
        ["forward"],
        False,
    )


def test_a_typed_comma_is_a_decimal_point_unless_it_may_separate_thousands():
    explorer = caffe.ConvExplorer(size=1, kernel=1, pad=0)
    for text, expected in (("12,5", 12.5), ("-0,125", -0.125), ("1234,567", 1234.567)):
        explorer.handle_element_value("input:0:0:0", text)
        assert explorer.pictures["input"].item() == expected
    with pytest.raises(caffe.CaffeLabError, match=r"Type 12345 or 12\.345"):
        explorer.handle_element_value("input:0:0:0", "12,345")


def test_neighboring_numbers_of_three_digits_do_not_touch():
    explorer = caffe.ConvExplorer(kind="average pooling", input=np.arange(16).reshape(4, 4), kernel=2, stride=2)
    means = explorer._state.grids["means"]
    assert means.width / 4 - means.text_width * means.font_size >= means.font_size / 2


def test_a_ring_leaves_room_for_a_minus_sign():
    grid = caffe.ConvExplorer(kind="max pooling", mode="input gradient")._state.grids["input gradient"]
    assert grid.width / grid.shape[1] - grid.text_width * grid.font_size >= 8
