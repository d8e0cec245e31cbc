"""`caffelab lab`."""

from pathlib import Path

import pytest

import caffelab as caffe
from tests.support.commands import run_command, run_lab_notebook
from tests.support.model_files import CROPPED_DATA_SETTINGS, format_training_net, write_test_file


@pytest.mark.parametrize(("flags", "size"), [([], 5), (["--input", "1x3x7x7"], 7), (["-input=data=1,3,4,4"], 4)])
def test_the_lab_opens_a_training_net_with_its_preprocessing(tmp_path, monkeypatch, flags, size):
    model = write_test_file(
        tmp_path, format_training_net(settings=f"{CROPPED_DATA_SETTINGS} include {{ phase: TRAIN }}")
    )
    net = run_lab_notebook(monkeypatch, tmp_path, model, *flags).net
    assert (net.blobs["data"].shape, net.phase) == ((1, 3, size, size), caffe.TRAIN)
    assert net.preprocessing == caffe.Preprocessing((1, 2, 3), 0.5, bgr=True)
    assert net.blobs["data"].data.any()


def test_the_lab_opens_up_to_an_unknown_layer(tmp_path, monkeypatch, capsys):
    model = write_test_file(tmp_path, format_training_net(loss="Wobble"))
    lab = run_lab_notebook(monkeypatch, tmp_path, "-model", model, "--no-browser")
    lab.stepper.run_to("conv")
    assert (lab.stepper.layer, [node.name for node in lab.net.graph.invalid_nodes]) == ("conv", ["loss"])
    out, err = capsys.readouterr()
    assert "line 3, layer 'loss': the type 'Wobble' is unknown" in err
    assert "--no-browser" in out


def test_the_printed_url_opens_the_notebook(tmp_path, monkeypatch, capsys):
    run_lab_notebook(monkeypatch, tmp_path, write_test_file(tmp_path, format_training_net()), "--no-browser")
    (path,) = tmp_path.glob("*.ipynb")
    assert f"--LabApp.default_url=/lab/tree/{path.name}" in capsys.readouterr().out


@pytest.mark.parametrize(("exit_code", "is_edited", "remains"), [(1, False, False), (1, True, True), (0, False, True)])
def test_a_failed_start_removes_the_untouched_notebook(tmp_path, monkeypatch, exit_code, is_edited, remains):
    def exit_jupyter(arguments):
        if is_edited:
            Path(arguments[0]).write_text("{}")
        raise SystemExit(exit_code)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jupyterlab.labapp.main", exit_jupyter)
    with pytest.raises(SystemExit):
        run_command("lab", "filters")
    assert bool(list(tmp_path.glob("*.ipynb"))) == remains
