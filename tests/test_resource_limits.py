"""Oversized and invalid files raise CaffeLabError within limits on time and memory."""

import json
import sys

import pytest

import caffelab as caffe
from tests.support.layer_cases import format_convolution_param
from tests.support.model_files import INPUT_LAYER
from tests.support.nets import define_inputs, define_layer
from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's RLIMIT_AS")


VALID_NET = INPUT_LAYER + define_layer("it", "Convolution", "x", "y", format_convolution_param("kernel_size: 3"))
WEB_PAGE = "<!DOCTYPE html><html><body>Sign in</body></html>"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 32303870\n"
INVALID_DEFINITIONS = {
    "a blob exceeds memory": (define_inputs(x=(20, 100, 1000, 1000)) + define_layer("it", "TanH", "x", "y"), "GB"),
    "a blob exceeds the limit": (define_inputs(x=(10**6, 10**6)), "limit"),
    "padding exceeds memory": (
        INPUT_LAYER + define_layer("it", "Convolution", "x", "y", format_convolution_param("kernel_size: 3 pad: 8000")),
        "GB",
    ),
    "padding exceeds the limit": (
        INPUT_LAYER
        + define_layer("it", "Convolution", "x", "y", format_convolution_param("kernel_size: 3 pad: 1000000")),
        "limit",
    ),
    "weights exceeds memory": (
        INPUT_LAYER + define_layer("it", "InnerProduct", "x", "y", "inner_product_param { num_output: 8000000 }"),
        "GB",
    ),
    "a kernel exceeds its input": (
        INPUT_LAYER + define_layer("it", "Convolution", "x", "y", format_convolution_param("kernel_size: 9")),
        "does not fit",
    ),
    "groups": (
        INPUT_LAYER + define_layer("it", "Convolution", "x", "y", format_convolution_param("kernel_size: 1 group: 3")),
        "group",
    ),
    "a negative size": (define_inputs(x=(1, -4)), "negative"),
    "a negative kernel": (
        INPUT_LAYER + define_layer("it", "Convolution", "x", "y", format_convolution_param("kernel_size: -3")),
        "line 2",
    ),
    "a cycle": (define_layer("a", "ReLU", "q", "p") + define_layer("b", "ReLU", "p", "q"), "cycle"),
    "nesting": ("layer { " + "a { " * 50_000 + "}" * 50_001, "32"),
    "nested lists": ("a: " + "[" * 50_000, "line 1"),
    "a web page": (WEB_PAGE, "web page"),
    "a pointer": (LFS_POINTER, "LFS"),
}
LIMITED_SCRIPT = """
import json, resource, sys
import caffelab as caffe
from tests.support.fuzzing import limit_memory
limit_memory(1 << 30)
for name, paths in json.load(sys.stdin).items():
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(0)[:2])) + 6, resource.RLIM_INFINITY))
    try:
        caffe.Net(*paths, caffe.TEST).forward()
    except caffe.CaffeLabError as error:
        print(json.dumps([name, str(error)]))
"""


def test_invalid_files_are_rejected_under_memory_and_cpu_limits(tmp_path):
    def write_input(name, content):
        (tmp_path / name).write_bytes(content)
        return str(tmp_path / name)

    caffe.Net.from_text(VALID_NET).save(tmp_path / "complete")
    weights = {
        "truncated weights": ((tmp_path / "complete").read_bytes()[:-100], "truncated"),
        "empty weights": (b"", "empty"),
        "a web page for weights": (WEB_PAGE.encode(), "web page"),
        "a pointer for weights": (LFS_POINTER.encode(), "LFS"),
    }
    paths = {name: [write_input(name, text.encode())] for name, (text, _) in INVALID_DEFINITIONS.items()}
    paths |= {
        name: [write_input("valid", VALID_NET.encode()), write_input(name, content)]
        for name, (content, _) in weights.items()
    }
    errors = dict(map(json.loads, run_python("-c", LIMITED_SCRIPT, input=json.dumps(paths))))
    for name, (_, cause) in (INVALID_DEFINITIONS | weights).items():
        assert cause in errors[name].replace(paths[name][-1], ""), errors[name]
        assert paths[name][-1] in errors[name]
