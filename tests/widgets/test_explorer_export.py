"""The explorer's exported files."""

import re
from xml.etree import ElementTree

import pytest
from PIL import Image

import caffelab as caffe
from caffelab.analysis.im2col.sandbox import KINDS


def test_exports(tmp_path):
    explorer = caffe.ConvExplorer(input=[[1, 2, 3]], weights=[[1, 10]])
    explorer.point("output", 0, 0, 1)
    for kind in ("png", "svg", "gif"):
        explorer.export(tmp_path / f"slide.{kind}")
    texts = [element.text for element in ElementTree.parse(tmp_path / "slide.svg").iter() if element.text]
    assert texts.count("32") == 2
    assert any("1×2 + 10×3" in text for text in texts)
    assert (230, 161, 0) in {colour for _, colour in Image.open(tmp_path / "slide.png").getcolors(1 << 20)}
    assert Image.open(tmp_path / "slide.gif").n_frames == 2
    explorer.quiz, explorer.revealed = True, ["output:0:0:0"]
    texts = [
        element.text
        for element in ElementTree.fromstring(explorer.render_static_preview()["image/svg+xml"]).iter()
        if element.text
    ]
    assert (texts.count("21"), texts.count("?"), any("32" in text for text in texts)) == (1, 7, False)
    with pytest.raises(caffe.CaffeLabError, match=r"not \.doc"):
        explorer.export(tmp_path / "slide.doc")


def test_a_quiz_export_masks_all_results(tmp_path):
    explorer = caffe.ConvExplorer(kind="max pooling", input=[[1, 2], [9, 4]], kernel=2, im2col=False)
    drawings = []
    for explorer.quiz in (False, True):
        explorer.export(tmp_path / "a.svg")
        drawings.append((tmp_path / "a.svg").read_text("utf-8"))
    assert [drawing.count(">9<") for drawing in drawings] == [2, 1]
    assert [len(re.findall(r'rx="[1-9]', drawing)) for drawing in drawings] == [1, 0]
    explorer.export(tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "not flipped"),
        ({"kind": "max pooling", "mode": "input gradient"}, "the first in reading order"),
        ({"kind": "max pooling", "pad": 1}, "Padding is never selected"),
        ({"kind": "average pooling", "pad": 1}, "Padding counts in the mean"),
        ({"kind": "average pooling"}, "past the edge does not count"),
    ],
)
def test_an_exported_quiz_states_the_conventions_of_its_answers(settings, expected):
    drawing = caffe.ConvExplorer(**settings, quiz=True, im2col=False).handle_export("svg")["content"]
    text = " ".join(ElementTree.fromstring(drawing).itertext())
    assert expected in text
    assert ("Rings" in text) == ("mode" in settings)


def test_export_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    explorer = caffe.ConvExplorer(size=1, kernel=1, pad=0)
    explorer.export("~/slide 1.svg")
    explorer.export("~/page.HTM")
    caffe.export_lesson("~/lesson.html", ["~/slide 1.svg"])
    assert "data:image/svg+xml" in (tmp_path / "lesson.html").read_text("utf-8")
    assert (tmp_path / "page.HTM").read_bytes().startswith(b"<!doctype html>")
    for path, message in (("slide", r"must end in \.png.*got 'slide'"), (None, "Expected the path")):
        with pytest.raises(caffe.CaffeLabError, match=message):
            explorer.export(path)


def test_a_size_formula_wraps_at_an_equals_sign():
    svg = caffe.ConvExplorer(kind="max pooling", size=5, kernel=2, stride=2, pad=1).handle_export("svg")["content"]
    assert list(ElementTree.fromstring(svg).itertext())[-2:] == [
        "output size = ⌈(size + 2·pad − kernel) / stride⌉ + 1",
        "= ⌈(5 + 2·1 − 2) / 2⌉ + 1 − 1 (the last would start in the padding) = 3",
    ]


def test_each_arrow_points_from_its_source_to_its_target():
    symbols = set()
    for kind in KINDS:
        explorer = caffe.ConvExplorer(kind=kind)
        for mode in explorer.view_state["modes"]:
            explorer.mode = mode
            layout = explorer._state.layout
            grids = {grid.panel.slot: grid for grid in reversed(layout.grids)}
            for (_, y, symbol), slots in zip(layout.list_operators(), [("source", "right"), ("result", "sink")]):
                source, target = (grids[slot] for slot in slots)
                assert source.y < y < source.y + source.height
                assert symbol == ("↘" if y < target.y else "↗" if y > target.y + target.height else "→")
                symbols.add(symbol)
    assert symbols == {"↘", "→", "↗"}
