"""The train and test commands."""

import re
from datetime import datetime

import numpy as np
import pytest

import caffelab as caffe
from caffelab.cli import main
from caffelab.zoo.lenet import PROTOTXT
from tests.support.datasets import (
    format_data_layer,
    format_dense_layer,
    get_flat_weights,
    serialize_datums,
    write_database,
)
from tests.support.nets import define_inputs, define_layer

SCORES = define_inputs(data=(1, 4)) + format_dense_layer("ip", "data", 3)


@pytest.fixture(scope="module")
def digits():
    return caffe.zoo.digits()


def test_the_commands_train_lenet_from_an_lmdb(digits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = ""
    for phase, (x, y), batch in zip(("TRAIN", "TEST"), digits, (64, 60)):
        write_database(phase, serialize_datums((x * 255).round().astype(np.uint8), y))
        text += format_data_layer(phase, batch, "scale: 0.00390625", rule=f"include {{ phase: {phase} }}")
    body = PROTOTXT.read_text()
    text += body[body.index('layer {\n  name: "conv1"') : body.index('layer { name: "prob"')]
    text += define_layer("accuracy", "Accuracy", "ip2 label", "accuracy", "include { phase: TEST }")
    (tmp_path / "net.prototxt").write_text(text + define_layer("loss", "SoftmaxWithLoss", "ip2 label", "loss"))
    (tmp_path / "solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "inv" gamma: 0.0001 power: 0.75 random_seed: 1 '
        'max_iter: 150 display: 50 test_iter: 6 test_interval: 75 snapshot: 140 snapshot_prefix: "lenet"'
    )
    main(["train", "-solver", "solver.prototxt"])
    log = capsys.readouterr().err
    assert "Use CPU." in log
    for line in log[log.index("] Solving") :].splitlines()[1:]:  # Caffe's scripts read each line's time.
        datetime.strptime("2000 " + " ".join(line.split()[:2]), "%Y I%m%d %H:%M:%S.%f")
    assert re.findall(r"Iteration (\d+) \(\S+ iter/s, \S+s/50 iters\), loss = \S+", log) == ["0", "50", "100"]
    accuracies = re.findall(r"Test net output #0: accuracy = (\S+)", log)
    assert len(accuracies) == 3
    assert float(accuracies[-1]) >= 0.96

    main(["test", "-model=net.prototxt", "-weights", "lenet_iter_150.caffemodel", "--iterations", "6"])
    log = capsys.readouterr().err
    assert "] Batch 5, accuracy = " in log
    assert f"] accuracy = {accuracies[-1]}\n" in log
    saved = (tmp_path / "lenet_iter_150.caffemodel").read_bytes()
    (tmp_path / "lenet_iter_150.caffemodel").unlink()
    main(["train", "-solver", "solver.prototxt", "-snapshot", "lenet_iter_140.solverstate"])
    assert (tmp_path / "lenet_iter_150.caffemodel").read_bytes() == saved
    with pytest.raises(SystemExit, match="not both"):
        main(["train", "-solver", "solver.prototxt", "-snapshot", "a", "-weights", "b"])


def test_the_commands_flags_choose_weights_and_stages(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net = caffe.Net.from_text(SCORES)
    net.save("start.caffemodel")
    total = define_layer("total", "Reduction", "ip", "total", 'loss_weight: 1 include { stage: "b" min_level: 1 }')
    (tmp_path / "solver.prototxt").write_text(
        f'net_param {{ {SCORES} {total} }} lr_policy: "fixed" max_iter: 1 display: 1'
    )
    main(["train", "-solver", "solver.prototxt", "-weights", "start.caffemodel", "-stage", "a,b", "-level", "1"])
    assert "Train net output #0: total" in capsys.readouterr().err
    assert (
        get_flat_weights(caffe.Net.from_text(SCORES, weights="solver_iter_1.caffemodel")).tolist()
        == get_flat_weights(net).tolist()
    )
