"""Notebooks 11 to 13 run in a kernel, and their prose is true of their results. nbval skips them, so they run once.

Each `assert_*_claims` function runs in the notebook's kernel after its last cell, on its variables and printed text.
"""

import inspect

import nbformat
import numpy as np
from nbclient import NotebookClient

import caffelab as caffe
from tests.support.paths import REPOSITORY_ROOT
from tests.support.trained_vit import load_vit_or_skip


def assert_receptive_field_claims(names, printed):
    assert "layer4  step 32  field 435" in printed
    for layer in ("layer1", "layer2", "layer3", "layer4"):
        field = caffe.compute_effective_field(names["net"], layer)
        top, _, bottom, _ = field.find_square(0.9)
        assert (bottom - top) ** 2 < field.mask.sum() / 2
    cosines = [float(line.split()[-1]) for line in printed.splitlines() if "cosine" in line]
    assert cosines[0] == 1 and cosines[1] > 0.95 and cosines[2] < 0.5
    differences = [float(line.split()[-1]) for line in printed.splitlines() if line.startswith("(512, 14, 14)")]
    assert differences[0] > 1 and differences[1] < 1e-3

    net = caffe.zoo.load("resnet18")  # The answer to exercise 5 keeps every fourth element.
    with net.edits():
        for layer in ("res4a_branch1", "res4a_branch2a", "res5a_branch1", "res5a_branch2a"):
            net.edit(layer, stride=1)
        net.edit("res5a_branch2a", dilation=2, pad=2)
        for stage, dilation in zip("45", names["answer"]):
            for layer in ("a_branch2b", "b_branch2a", "b_branch2b"):
                net.edit(f"res{stage}{layer}", dilation=dilation, pad=dilation)
    np.testing.assert_allclose(caffe.feature_maps(net, "layer4")[:, ::4, ::4], names["coarse"], atol=1e-3)


def assert_deep_net_claims(names, printed):
    def measure_convolutions(net):
        rows = [row for row in caffe.health(net).layers if row.gradient_rms is not None][:-1]
        return np.array([row.rms for row in rows]), np.array([row.gradient_rms for row in rows])

    sizes = {name: measure_convolutions(net) for name, net in names["nets"].items()}
    values, gradients = sizes["plain"]
    for ratio in (values[-1] / values[0], gradients[0] / gradients[-1]):
        assert ratio < 1e-6 and round(ratio ** (1 / 30), 1) == 0.6
    values, gradients = (array[1:] for array in sizes["plain + BatchNorm"])
    assert values.max() < 2 * values.min()
    assert 55 < gradients[0] / gradients[-1] < 65
    values, gradients = sizes["residual"]
    assert values[-1] > 30 * values[0] and gradients[0] > 30 * gradients[-1]
    for name in ("residual + BatchNorm", "dense", "dense + BatchNorm"):
        assert sizes[name][1][1:].max() < 10 * sizes[name][1].min()

    accuracies = {name: solver.curves["test accuracy"].last for name, solver in names["solvers"].items()}
    assert max(accuracies[name] for name in ("plain", "plain + BatchNorm", "residual")) < 0.5, accuracies
    assert 0.65 < accuracies["plain, 2 units"] < 0.8, accuracies
    assert min(accuracies[name] for name in ("residual + BatchNorm", "dense", "dense + BatchNorm")) > 0.75, accuracies

    gradients = measure_convolutions(names["densenet"])[1]
    assert len(gradients) == 120 and gradients.max() < 100 * gradients.min()
    for removed, expected_count in (("branch", 4), ("shortcut", 1)):
        results = [line.partition(removed)[2].split("%") for line in printed.splitlines() if f"its {removed}" in line]
        assert len(results) == 4
        assert sum(int(percent) > 80 and "cat" in label for percent, label in results) == expected_count


def assert_attention_claims(names, printed):
    scores = names["queries"][0] @ names["keys"].T / 2
    weights = np.exp(scores) / np.exp(scores).sum()
    assert scores.tolist() == [2, 1, 0, 2] and weights.round(2).tolist() == [0.4, 0.15, 0.05, 0.4]
    assert (weights @ names["values"]).round(1).tolist() == [1.6, 0.3]
    assert "196 tokens of 192 values, and in the end: 81% Egyptian cat" in printed

    for head, offset in ((0, -1), (2, 1)):
        assert (names["attention"][1, head].argmax(axis=1) == np.arange(196) + offset).mean() > 0.8
    assert np.abs(names["reach"][:3].min(axis=1) - 20).max() < 4 and names["reach"][8:].min() > 100
    assert caffe.receptive_field(names["vit"], "patch_embed", (7, 7)).sum() == 16 * 16
    assert caffe.receptive_field(names["vit"], "blocks.0", (7, 7)).all()

    (best,) = caffe.top_classes(names["jigsaw"], 1)
    assert "cat" in best.label and best.probability < 0.3
    first, second = (names["blind"].forward(data=names[name])["prob"] for name in ("photo", "shuffled"))
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert "cat" not in names["blind"].labels[first.argmax()]


def test_receptive_fields(densenet):
    run_with_claims("11_receptive_fields", assert_receptive_field_claims)


def test_deep_nets(densenet):
    run_with_claims("12_deep_nets", assert_deep_net_claims)


def test_attention():
    load_vit_or_skip()
    run_with_claims("13_attention", assert_attention_claims)


def run_with_claims(name, assert_claims):
    notebook = nbformat.read(REPOSITORY_ROOT / f"notebooks/{name}.ipynb", 4)
    client = NotebookClient(notebook, store_widget_state=False)
    with client.setup_kernel():
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
        code = f"{inspect.getsource(assert_claims)}\n{assert_claims.__name__}(globals(), {printed!r})"
        notebook.cells.append(nbformat.v4.new_code_cell(code))
        client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1)
