"""The README and docs/: their examples run, their links resolve, and they list every public name."""

import re

import nbformat
import pytest

import caffelab as caffe
from tests.support.examples import CODE_FENCE, read_code_blocks, run_scripts, write_example_inputs
from tests.support.paths import REPOSITORY_ROOT

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]


def read_markdown(path):
    if path.suffix == ".ipynb":
        return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    return path.read_text("utf-8")


def extract_script(page):
    """Return the page's Python blocks as one script, with the page's line numbers."""
    script, text = "", read_markdown(page)
    for block in CODE_FENCE.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def test_the_examples_run(densenet, tmp_path):
    pytest.importorskip("timm")
    write_example_inputs(tmp_path)
    scripts = {f"{page.name}.py": extract_script(page) for page in PAGES}
    scripts = {name: script for name, script in scripts.items() if script and "set_mode_gpu" not in script}
    result = run_scripts(scripts, tmp_path)
    assert result.returncode == 0, result.stderr
    assert {"handout.pdf", "maps.pdf"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(REPOSITORY_ROOT.glob("notebooks/*.ipynb"))], ids=lambda page: page.name
)
def test_links_resolve(page):
    for link in re.findall(
        r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]*`", "", CODE_FENCE.sub("", read_markdown(page)))
    ):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", CODE_FENCE.sub("", read_markdown(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link


def test_readme_links_to_every_page_and_notebook():
    paths = [
        path.relative_to(REPOSITORY_ROOT).as_posix()
        for path in (*PAGES[1:], *REPOSITORY_ROOT.glob("notebooks/*.ipynb"))
    ]
    assert [path for path in paths if f"({path})" not in read_markdown(PAGES[0])] == []


def test_the_api_page_has_every_public_name():
    documented_names = set(re.findall(r"`(\w+)[`.]", read_markdown(REPOSITORY_ROOT / "docs/api.md")))
    assert set(caffe.__all__) - documented_names == set()


def test_the_gpu_page_and_notebook_run_on_a_gpu(cupy, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    try:
        exec(extract_script(REPOSITORY_ROOT / "docs/gpu.md"), {})
    finally:
        caffe.unregister_layer("Square")
    code = "".join(read_code_blocks(REPOSITORY_ROOT / "notebooks/07_cpu_and_gpu.ipynb"))
    exec(code.replace("64", "2").replace("iterations=10", "iterations=1"), names := {})
    assert [report.device[:3] for report in names["profiles"].values()] == ["CPU", "GPU"]
