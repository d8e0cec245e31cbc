"""Freeze a release's examples and saved files. Run it as a script, with the release's own code:

git archive COMMIT | tar -x -C CHECKOUT
PYTHONPATH=CHECKOUT python tests/release/generate_fixtures.py tests/release/COMMIT
"""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np

import caffelab as caffe

BODY = """
layer { name: "conv/1" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 bias_term: false weight_filler { type: "xavier" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: AVE kernel_size: 3 stride: 2 ceil_mode: false } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc" param { name: "shared" }
  inner_product_param { num_output: 16 weight_filler { type: "xavier" } } }
layer { name: "drop" type: "Dropout" bottom: "fc" top: "fc" }
layer { name: "tied" type: "InnerProduct" bottom: "fc" top: "tied" param { name: "shared" }
  inner_product_param { num_output: 16 } }
"""
INPUT = 'name: "release" layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [2, 3, 6, 6] } } }'
RANDOM_DATA = """layer { name: "data" type: "DummyData" top: "data" top: "target"
  dummy_data_param { shape { dim: [4, 3, 6, 6] } shape { dim: [4, 16] } data_filler { type: "gaussian" } } }"""
LOSS = 'layer { name: "loss" type: "EuclideanLoss" bottom: "tied" bottom: "target" top: "loss" }\n'
# It sets no random_seed, so a resumed run can get the seed only from the solver state.
SOLVER = """net: "train.prototxt" type: "{type}" base_lr: 0.01 momentum: 0.9 weight_decay: 0.001
lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 6] snapshot_prefix: "{name}" snapshot_format: {format}
"""


def freeze_examples(checkout, output_directory):
    """Write each page's code blocks, and each notebook's code cells, as fenced blocks in `NAME.txt`."""
    for path in [checkout / "README.md", *checkout.glob("docs/*.md"), *checkout.glob("notebooks/*.ipynb")]:
        text = path.read_text("utf-8")
        if path.suffix == ".ipynb":
            cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
            blocks = [f"```python\n{''.join(cell['source'])}\n```" for cell in cells]
        else:
            blocks = re.findall(r"^```\w+\n.*?^```$", text, re.MULTILINE | re.DOTALL)
        if blocks:
            output_path = output_directory / f"{path.relative_to(checkout)}.txt"
            output_path.parent.mkdir(parents=True, exist_ok=True)
            output_path.write_text("\n\n".join(blocks) + "\n", "utf-8")


def save_expected_values(name, net, **arrays):
    parameters = {f"{layer}:{i}": blob.data for layer, blobs in net.params.items() for i, blob in enumerate(blobs)}
    np.savez_compressed(f"{name}.expected.npz", **parameters, **arrays)


def save_model_files():
    random = np.random.default_rng(0)
    net = caffe.Net.from_text(INPUT + BODY)
    for name, blobs in net.params.items():
        for blob in blobs:
            blob.data[...] = random.uniform(0.5, 1.5, blob.shape) if name == "bn" else random.normal(0, 0.5, blob.shape)
    net.save_model("model.prototxt", "model.caffemodel")
    net.save_hdf5("model.caffemodel.h5")
    data = random.standard_normal((2, 3, 6, 6), np.float32)
    save_expected_values("model", net, input=data, output=net.forward(data=data)["tied"])
    Path("mean.binaryproto").write_bytes(caffe.io.array_to_blobproto(data[:1]).SerializeToString())

    net = caffe.Net("model.prototxt", weights="model.caffemodel")
    net.edit("conv/1", kernel_size=5, keep_size=True)
    net.edit("conv/1", bias_term=True, bias_filler={"type": "constant", "value": 0.25})
    net.undo()
    net.edit(batch=3)
    net.insert("pool", "TanH", name="tanh")
    net.remove("drop")
    net.bypass("relu")
    net.set_weights("conv/1", np.arange(5) / 4, at=np.s_[0, 1, 0])
    with net.edits():
        net.edit("pool", pool="MAX")
        net.edit("tanh", name="squash")
    net.save_model("edited.prototxt", "edited.caffemodel")
    data = random.standard_normal((3, 3, 6, 6), np.float32)
    save_expected_values("edited", net, input=data, output=net.forward(data=data)["tied"])
    net.scale_channel("pool", 1, 0.5)
    net.set_values("pool", 2, at=np.s_[:, 0])
    net.pin("pool")
    Path("edits.py.txt").write_text(net.to_python())
    save_expected_values("edits", net, input=data, output=net.forward(data=data)["tied"])


def save_solver_files(name, solver_type, snapshot_format):
    Path("train.prototxt").write_text(RANDOM_DATA + BODY + LOSS)
    Path(f"{name}.prototxt").write_text(SOLVER.format(name=name, type=solver_type, format=snapshot_format))
    solver = caffe.get_solver(f"{name}.prototxt")
    solver.step(4)
    solver.snapshot()
    save_expected_values(f"{name}_iter_4", solver.net)
    solver.step(4)
    save_expected_values(f"{name}_iter_8", solver.net)


if __name__ == "__main__":
    release_directory = Path(sys.argv[1]).resolve()
    freeze_examples(Path(caffe.__file__).parents[1], release_directory / "examples")
    (release_directory / "files").mkdir()
    os.chdir(release_directory / "files")
    save_model_files()
    save_solver_files("sgd", "SGD", "BINARYPROTO")
    save_solver_files("adam", "Adam", "HDF5")
