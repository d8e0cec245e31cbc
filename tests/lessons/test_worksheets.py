import json
import re
import zlib
from itertools import islice, product

import numpy as np
import pytest
from matplotlib import font_manager

import caffelab as caffe
from caffelab.analysis.im2col.diagram import MODES
from caffelab.analysis.im2col.sandbox import KINDS
from caffelab.errors import CaffeLabWarning
from caffelab.lessons.worksheets.layout import PAPER_SIZES, PageLayout
from caffelab.lessons.worksheets.problems import create_sandbox, generate_problems
from caffelab.plots.diagram_shapes import Text
from caffelab.plots.pdf_pages import find_font_families

TASKS = [task for task in product(KINDS, MODES) if not ("pooling" in task[0] and task[1] == "weight gradient")]


def read_pages(path):
    """Return each page's strings in the standard fonts. A minus sign is joined to what follows it."""
    streams = map(zlib.decompress, re.findall(rb"stream\n(.*?)\nendstream", path.read_bytes(), re.DOTALL))
    pages = ("|".join(re.findall(r"\(((?:\\.|[^\\)])*)\)\sTj", stream.decode("cp1252"))) for stream in streams)
    return [page.replace("-|", "-") for page in pages if page]


def join_numbers(array):
    return "|".join(f"{value:g}" for value in array.ravel())


def generate_settings(rng, kind):
    kernel = rng.integers(2, 4, 2).tolist()
    settings = {"size": rng.integers(3, 6, 2).tolist(), "kernel": kernel, "stride": rng.integers(1, 3, 2).tolist()}
    settings |= {"pad": rng.integers(2, size=2).tolist(), "channels": int(rng.integers(1, 3))}
    if "pooling" in kind:
        return settings | {"round_mode": str(rng.choice(["CEIL", "FLOOR"]))}
    dilation = [1 + int(rng.integers(2)) * (length == 2) for length in kernel]
    return settings | {"filters": 2, "group": int(rng.integers(settings["channels"])) + 1, "dilation": dilation}


def compute_with_pytorch(sandbox, mode, arrays):
    torch = pytest.importorskip("torch")
    shapes, functional = sandbox.get_shapes(), torch.nn.functional
    # An array that the sheet does not give must not matter.
    x, weights, dy = (
        torch.tensor(arrays.get(name, np.full(shapes[name], 7.0)), requires_grad=True)
        for name in ("input", "weights", "top_diff")
    )
    options = {"stride": sandbox.stride, "padding": sandbox.pad}
    if sandbox.is_pooling:
        pool = functional.max_pool2d if sandbox.kind == "max pooling" else functional.avg_pool2d
        y = pool(x, sandbox.kernel, ceil_mode=sandbox.round_mode == "CEIL", **options)
    else:
        convolve = functional.conv2d if sandbox.kind == "convolution" else functional.conv_transpose2d
        y = convolve(x, weights, dilation=sandbox.dilation, groups=sandbox.group, **options)
    y.backward(dy)
    return {"forward": y.detach(), "weight gradient": weights.grad, "input gradient": x.grad}[mode].numpy()


@pytest.mark.parametrize(("kind", "mode"), TASKS)
def test_keys_equal_pytorch_and_stay_on_the_page(kind, mode):
    rng, page_count = np.random.default_rng(0), 0
    for seed, settings in enumerate([{}, *(generate_settings(rng, kind) for _ in range(12))]):
        sandbox = create_sandbox(kind, mode, settings)
        problem = next(generate_problems(sandbox, mode, seed))
        np.testing.assert_allclose(problem.answer, compute_with_pytorch(sandbox, mode, problem.arrays), atol=1e-12)
        assert not (problem.answer * 4 % 1).any()
        layout = PageLayout(sandbox, "Title", PAPER_SIZES["Letter"], has_columns=seed % 4 == 3)
        try:
            shapes = layout.create_page(problem, "001", "", is_key=True)
        except caffe.CaffeLabError:
            assert settings
            continue
        page_count += 1
        assert all(40 < shape.x < 572 and 40 < shape.y < 752 for shape in shapes)
        texts = "|".join(shape.text for shape in shapes if isinstance(shape, Text)).replace("−", "-")
        maps = problem.answer.reshape(-1, *problem.answer.shape[-2:])
        assert all(join_numbers(values) in texts for values in maps)
        row, column, result = re.search(r"Row (\d+), column (\d+).*?([-\d.]+)\.(?:[ |][A-Z].*)?$", texts).groups()
        assert maps[0, int(row), int(column)] == float(result)
    assert page_count > 5


@pytest.mark.parametrize(("kind", "mode"), TASKS)
def test_problems_have_the_same_values_and_different_answers(kind, mode):
    problems = list(islice(generate_problems(create_sandbox(kind, mode, {}), mode, 3), 60))
    assert len({str(problem.answer.tolist()) for problem in problems}) == 60
    for name, array in problems[0].arrays.items():
        assert array.all()
        assert all(sorted(problem.arrays[name].flat) == sorted(array.flat) for problem in problems)


def test_sheets_match_their_keys_and_hold_no_answer(tmp_path):
    sheets = caffe.lessons.create_worksheets(tmp_path / "quiz", 3, 7, names=["Ada"], paper="Letter")
    assert {path.name for path in (tmp_path / "quiz").iterdir()} == {
        "worksheets.pdf",
        "001-Ada.pdf",
        "002.pdf",
        "003.pdf",
    }
    pages, keys = read_pages(tmp_path / "quiz/worksheets.pdf"), read_pages(tmp_path / "quiz-keys/keys.pdf")
    records = json.loads((tmp_path / "quiz-keys/keys.json").read_text("utf-8"))
    for sheet, page, key, record in zip(sheets, pages, keys, records, strict=True):
        assert read_pages(sheet.path) == [page]
        assert f"|Sheet {sheet.identifier}|" in page
        assert f"|KEY to sheet {sheet.identifier}|" in key
        givens = (
            f"Input, 5×5|{join_numbers(sheet.arrays['input'])}|Weights, 3×3|{join_numbers(sheet.arrays['weights'])}"
        )
        assert page.endswith(f"{givens}|Output, 3×3|Your work")
        assert f"{givens}|Output, 3×3|{join_numbers(sheet.answer)}|" in key
        assert (record["identifier"], record["answer"]) == (sheet.identifier, sheet.answer.tolist())
    assert b"/MediaBox [ 0 0 612 792 ]" in sheets[0].path.read_bytes()


def test_a_larger_count_only_adds_sheets_and_needs_overwrite(tmp_path):
    first = caffe.lessons.create_worksheets(tmp_path / "quiz", 2, 1)
    contents = [sheet.path.read_bytes() for sheet in first]
    with pytest.raises(caffe.CaffeLabError, match="overwrite=True"):
        caffe.lessons.create_worksheets(tmp_path / "quiz", 3, 2)
    assert not (tmp_path / "quiz/003.pdf").exists()
    second = caffe.lessons.create_worksheets(tmp_path / "quiz", 3, 1, overwrite=True)
    assert [sheet.path.read_bytes() for sheet in second[:2]] == contents
    with pytest.raises(caffe.CaffeLabError, match=r"003.pdf is not among the new sheets"):
        caffe.lessons.create_worksheets(tmp_path / "quiz", 2, 1, overwrite=True)
    assert caffe.lessons.create_worksheets(tmp_path / "other", 1, 2)[0].identifier != first[0].identifier


def test_any_name_gives_a_file_inside_the_directory(tmp_path):
    names = ["../../Ann/O'Neil: $x$", "Zoe\u0308\n", "Дмитрий", "Дмитрий", "ё" * 80, "\U00013000"]
    with pytest.MonkeyPatch.context() as patch, pytest.warns(CaffeLabWarning, match="No installed font"):
        patch.setattr(font_manager, "findSystemFonts", list)
        sheets = caffe.lessons.create_worksheets(tmp_path / "quiz", names=names)
    stems = ["001-Ann-O-Neil-x", "002-Zoë", "003-Дмитрий", "004-Дмитрий", f"005-{'ё' * 58}", "006-\U00013000"]
    assert [sheet.path for sheet in sheets] == [tmp_path / "quiz" / f"{stem}.pdf" for stem in stems]
    assert f"|{names[0]}|" in read_pages(sheets[0].path)[0]


def test_an_installed_font_supplies_missing_characters(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font_manager.findfont("STIXGeneral").path])
    assert find_font_families("Aの\U00013000") == (["DejaVu Sans", "STIXGeneral"], {"\U00013000"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "from 1 to"),
        ({"count": 2.5}, "from 1 to"),
        ({"count": None}, "from 1 to"),
        ({"names": "Ada"}, "must be a list"),
        ({"names": ["A", "B", "C"]}, "3 names"),
        ({"names": [float("nan")]}, "must be text"),
        ({"seed": "x"}, "seed must"),
        ({"paper": "A3"}, "paper must"),
        ({"kind": "pooling"}, "Choose from .*'max pooling'"),
        ({"mode": "backward"}, "Choose from .*'input gradient'"),
        ({"count": ["Ada"]}, "names="),
        ({"kind": "max pooling", "mode": "weight gradient"}, "no weights"),
        ({"kind": "max pooling", "dilation": 2}, "takes no"),
        ({"kind": "max pooling", "stride": 3}, "outside the input"),
        ({"size": 20}, "room to write"),
        ({"size": 2000}, "does not fit a page"),
        ({"kernal": 2}, "Did you mean 'kernel'"),
        ({"bias": 1}, "takes no bias"),
        ({"count": 9, "size": 2, "weights": np.ones((2, 2))}, "only 1 different answer,"),
    ],
)
def test_invalid_arguments_write_nothing(tmp_path, arguments, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.lessons.create_worksheets(tmp_path / "quiz", **{"count": 2} | arguments)
    assert not list(tmp_path.iterdir())


def test_student_numbers_and_the_home_directory_are_accepted(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (sheet,) = caffe.lessons.create_worksheets("~/quiz", names=np.array([20270042]))
    assert sheet.path == tmp_path / "quiz/001-20270042.pdf"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quiz", "quiz-keys"]
