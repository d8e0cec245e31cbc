"""The GPU that tests run on: a real one if the machine has it, and otherwise the fake CuPy. conftest.py takes these."""

import shutil
import sys
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module

import pytest

import caffelab as caffe
from caffelab.backends.device import mode
from caffelab.backends.gpu.opening import count_devices
from tests.support import fake_cupy

__all__ = [
    "cupy",
    "pytest_addoption",
    "pytest_configure",
    "pytest_report_header",
    "reset_device_mode",
    "session_device",
]


def pytest_addoption(parser):
    parser.addoption("--browser", choices=["chromium", "firefox"], default="chromium", help="for the browser tests")
    parser.addoption("--gpu", action="store_true", help="run every test in GPU mode; with no GPU, on the fake CuPy")
    parser.addoption(
        "--no-memory-pool", action="store_true", help="allocate each CuPy array separately, for sanitizers"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "compile_only: a test of the GPU path that launches no kernel")
    if config.getoption("--no-memory-pool"):
        import_module("cupy").cuda.set_allocator(None)


def pytest_report_header(config):
    return [f"GPU mode, on {'a real GPU' if has_real_gpu() else 'the fake CuPy'}"] if config.getoption("--gpu") else []


@cache
def has_real_gpu():
    try:
        return count_devices() > 0
    except caffe.CaffeLabError:
        return False


@contextmanager
def use_fake_gpu():
    if not (shutil.which("g++") and sys.platform == "linux"):
        pytest.skip("the fake GPU needs g++ on Linux")
    has_real_gpu()  # while it can still be told
    with nullcontext(fake_cupy.cupy) if sys.modules.get("cupy") is fake_cupy.cupy else fake_cupy.install() as module:
        yield module


def use_any_gpu():
    return nullcontext(sys.modules["cupy"]) if has_real_gpu() else use_fake_gpu()


@pytest.fixture(scope="module")
def cupy():
    with use_any_gpu() as module:
        yield module


@pytest.fixture(scope="session")
def session_device(request):
    with use_any_gpu() if request.config.getoption("--gpu") else nullcontext() as module:
        if module:
            caffe.set_mode_gpu()
        yield mode.device


@pytest.fixture(autouse=True)
def reset_device_mode(session_device):
    """No test's choice of device outlasts it."""
    yield
    mode.device, mode.device_id, mode.tf32 = session_device, 0, False
