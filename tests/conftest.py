import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

import caffelab as caffe
from tests.support.devices import *  # noqa: F403
from tests.support.jupyter import jupyter_lab, launch_browser
from tests.support.paths import REPOSITORY_ROOT

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def set_seed():
    caffe.set_random_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The directory of reference data that may lie beside the checkout."""
    directory = REPOSITORY_ROOT.parent / "shared"
    if not (directory / "densenet121.npz").exists():
        pytest.skip("no reference data beside the checkout")
    return directory


@cache
def can_load_densenet():
    try:
        caffe.zoo.load("densenet121")
    except caffe.CaffeLabError as error:
        if "Cannot download" not in str(error) or os.environ.get("CI"):
            raise
        return False
    return True


OPTIONAL_PACKAGES = ("onnxruntime", "onnxscript", "timm", "torch", "torchvision")


class SkippableModule(pytest.Module):
    """A test module that is skipped if it imports a missing optional package. CI must have them all."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            package = getattr(error.__cause__, "name", None)
            if package not in OPTIONAL_PACKAGES or os.environ.get("CI"):
                raise
            pytest.skip(f"{package} is not installed", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return SkippableModule.from_parent(parent, path=module_path)


def pytest_collection_modifyitems(items):
    for item in items:
        notebook_text = item.path.read_text("utf-8") if item.path.suffix == ".ipynb" else ""
        if "import timm" in notebook_text and not find_spec("timm"):
            item.add_marker(pytest.mark.skip("timm is not installed"))
        in_notebook = "densenet121" in notebook_text or "pretrained=True" in notebook_text
        if (in_notebook or "densenet" in getattr(item, "fixturenames", ())) and not can_load_densenet():
            item.add_marker(pytest.mark.skip("trained weights cannot be downloaded"))


@pytest.fixture
def densenet():
    return caffe.zoo.load("densenet121")


@pytest.fixture(scope="session")
def download_directory(tmp_path_factory):
    """Where the browser saves files. Playwright has no download event for a link in a stock Firefox."""
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def browser(pytestconfig, download_directory):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = launch_browser(
            playwright, name := pytestconfig.getoption("browser"), downloads_path=download_directory
        )
        if browser is None:
            assert not os.environ.get("CI"), "CI must run the browser tests"
            pytest.skip(f"{name} is not installed; CAFFELAB_BROWSER can name a Chromium")
        yield browser


@pytest.fixture(scope="session")
def jupyter(browser, tmp_path_factory, pytestconfig):
    # A download takes the focus from a Firefox page, and JupyterLab then makes no new document current.
    reuses_page = pytestconfig.getoption("browser") == "chromium"
    with jupyter_lab(tmp_path_factory.mktemp("jupyter"), browser, reuses_page=reuses_page) as server:
        yield server


@pytest.fixture
def register():
    """register_layer, undone after the test."""
    registered = set()

    def register(name, layer_class, implementation="default"):
        caffe.register_layer(name, implementation)(layer_class)
        registered.add((name, implementation))
        return layer_class

    yield register
    for key in registered:
        with suppress(caffe.CaffeLabError):
            caffe.unregister_layer(*key)
