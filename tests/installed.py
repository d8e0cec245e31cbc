"""The main job on an installed copy: CAFFELAB_PYTHON=path/to/python pytest tests/installed.py"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.jupyter import jupyter_lab
from tests.support.paths import REPOSITORY_ROOT

PYTHON = os.environ["CAFFELAB_PYTHON"]
expect.set_options(timeout=90_000)  # The kernels are compiled on first use.


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", str(Path(PYTHON).parent), prepend=os.pathsep)


def run_installed_python(*arguments):
    return subprocess.run([PYTHON, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_notebooks_and_schema_are_installed(tmp_path):
    package = Path(run_installed_python("-c", "import caffelab; print(caffelab.__file__)")).parent
    assert not package.is_relative_to(REPOSITORY_ROOT)
    schema = next(path for path in (package / "proto", package.parent / "proto") if (path / "caffe.proto").exists())
    assert (schema / "caffe.proto").read_bytes() == (REPOSITORY_ROOT / "proto/caffe.proto").read_bytes()
    run_installed_python("-m", "caffelab", "lessons", "class")
    copied, originals = (
        {path.name for path in directory.glob("*.ipynb")}
        for directory in (tmp_path / "class", REPOSITORY_ROOT / "notebooks")
    )
    assert copied == originals


def test_the_command_opens_a_lab_with_every_tab(browser, tmp_path):
    with (
        jupyter_lab(tmp_path, browser, ("caffelab", "lab"), PYTHON) as server,
        server.notebook(name="caffelab-filters.ipynb") as notebook,
    ):
        page = notebook.page
        notebook.run_cell()
        expect(page.locator(".cl-answer")).to_contain_text("edges")
        page.get_by_label("Step backward").click()
        expect(page.locator(".cl-blob[data-part=diff] .cl-heading strong")).to_have_text("prob")
        page.locator(".cl-stage .convolution").first.click()
        for tab, selector in {
            "Picture": ".cl-annotated-image",
            "Why": ".cl-explained",
            "im2col": ".cl-diagram figure",
            "Check": ".cl-report[data-ok=True]",
            "Health": "text=Dead channels",
            "Params": "[aria-label=stride]",
        }.items():
            page.get_by_role("tab", name=tab).click()
            expect(page.locator(".cl-pages .caffelab:visible").locator(selector).first, tab).to_be_visible()
        page.get_by_label("stride", exact=True).press("ArrowRight")
        expect(page.get_by_label("Undo the edit")).to_have_attribute("aria-disabled", "false")
        reload_code = "net.save_model('net', 'weights')\nagain = caffe.Net('net', weights='weights')"
        shapes = notebook.python("[each.blobs['conv1'].data.shape for each in (net, again)]", reload_code)
        assert shapes[0] == shapes[1]
        assert shapes[0][2] * 2 == notebook.python("net.blobs['data'].shape[2]")
        assert not page.locator(".cl-error:visible").count()
        assert not notebook.errors


def test_the_readme_example_classifies_the_cat_on_the_tuned_kernels():
    example = re.search(r"```python\n(.*?)```", (REPOSITORY_ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    report = "print(caffe.top_classes(net)[0].label, 'conv1' in {node.name for node in net.runtime.get_layout().rules})"
    assert run_installed_python("-W", "error:::caffelab", "-c", example + report) == "Egyptian cat True"


def test_densenet_steps_both_ways():
    code = "import caffelab as caffe; lab = caffe.Lab(net := caffe.zoo.load('densenet121')); lab.stepper.go_to(1098)"
    printed = run_installed_python(
        "-c", f"{code}; print(caffe.top_classes(net)[0].label, net.blobs['data'].diff.any())"
    )
    assert printed == "Egyptian cat True"
