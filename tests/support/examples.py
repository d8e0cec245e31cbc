"""Extracting and running the examples of the docs and notebooks."""

import os
import re
import subprocess
import sys

import nbformat
from PIL import Image
from safetensors.numpy import save_file

import caffelab as caffe
from caffelab.zoo import densenet
from tests.support.nets import define_layer
from tests.support.paths import REPOSITORY_ROOT

CODE_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Each script has its own namespace. They share a process, separate from pytest's because they register layers.
_RUN_SCRIPTS = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path)"


def read_code_blocks(path, language="python"):
    """Return a notebook's code cells, or a Markdown page's fenced blocks in `language`."""
    if path.suffix == ".ipynb":
        return [f"{cell.source}\n" for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    return [code for tag, code in CODE_FENCE.findall(path.read_text("utf-8")) if tag == language]


def write_example_inputs(directory):
    """Write the files that the examples assume the reader has."""
    pets = [f"pets/{name}/{index}.jpg" for name in ("cat", "dog") for index in range(4)]
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.jpg", *pets):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(caffe.zoo.SAMPLE_PICTURE).convert("RGB").save(directory / name)
    caffe.zoo.load("filters").save_model(directory / "deploy.prototxt", directory / "model.caffemodel")
    head = define_layer("ip", "InnerProduct", "data", "ip", "inner_product_param { num_output: 2 }")
    head += define_layer("loss", "SoftmaxWithLoss", "ip label", "loss")
    source = 'transform_param { crop_size: 32 } data_param { source: "absent" batch_size: 8 backend: LMDB }'
    (directory / "train_val.prototxt").write_text(define_layer("data", "Data", "", "data label", source) + head)
    dummy = define_layer(
        "data", "DummyData", "", "data label", "dummy_data_param { shape { dim: [2, 3] } shape { dim: 2 } }"
    )
    (directory / "solver.prototxt").write_text(f'base_lr: 0.01 lr_policy: "fixed" net_param {{ {dummy + head} }}')
    save_file(densenet.initialize_tensors((1, 1), 4, 7, 2, 1), directory / "chest.safetensors")
    (directory / "labels.txt").write_text("clear\nshadow\n")


def run_scripts(scripts, directory, use_fake_gpu=False):
    """Run `scripts`, a mapping of file names to code, in `directory`. Return the CompletedProcess."""
    for name, script in scripts.items():
        (directory / name).write_text(script, "utf-8")
    runner = ["-m", "tests.support.fake_cupy"] if use_fake_gpu else ["-c", _RUN_SCRIPTS]
    command = [sys.executable, "-W", "error:::caffelab", *runner, *scripts]
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": str(REPOSITORY_ROOT)}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=900)
