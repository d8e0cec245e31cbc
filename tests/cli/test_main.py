"""The entry point's error handling, and `caffelab device_query`."""

import pytest

import caffelab as caffe
from tests.support.commands import run_command
from tests.support.model_files import CONVOLUTION_NET, write_test_file


def test_invalid_arguments_exit_with_a_message(tmp_path):
    model = write_test_file(tmp_path, CONVOLUTION_NET)
    for arguments, cause in (
        (["summary"], "Give one model"),
        (["summary", model, "-model", model], "Give one model"),
        (["draw", model, tmp_path / "net.doc"], "Cannot draw a 'doc' file"),
        (["draw", tmp_path / "absent", tmp_path / "net.png"], "Cannot read"),
        (["device_query", "-gpu", "99"], "GPU"),
    ):
        with pytest.raises(SystemExit, match=cause):
            run_command(*arguments)
    assert list(tmp_path.iterdir()) == [model]


def test_device_query(capsys):
    caffe.set_mode_cpu()
    run_command("device_query")
    properties = {
        name: value.strip() for name, value in (line.split(":") for line in capsys.readouterr().out.splitlines())
    }
    assert (properties["Device"], int(properties["Threads"]) >= 1) == ("CPU", True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["lab", "--weight", "w.caffemodel"],
        ["lab", "filters", "--weight=w.caffemodel"],
        ["lab", "filters", "-weigths", "w.caffemodel"],
        ["lab", "filters", "--no-brows"],
        ["summary", "filters", "-weight", "w.caffemodel"],
        ["draw", "filters", "-otput=net.png"],
    ],
)
def test_an_abbreviated_or_misspelled_option_is_an_error(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jupyterlab.labapp.main", print)
    with pytest.raises(SystemExit):
        run_command(*arguments)
    assert "Did you mean" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
