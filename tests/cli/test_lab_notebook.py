"""The notebook that `caffelab lab` writes."""

import nbformat
import pytest

from caffelab import cli
from tests.support.nets import define_inputs, define_layer


def test_the_command_never_overwrites_and_quotes_its_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := tmp_path / "it's né.prototxt").write_text(
        define_inputs(x=(1, 3, 8, 8)) + define_layer("act", "ReLU", "x", "y")
    )
    (first := cli.write_notebook(str(model), None, tmp_path)).write_text("my work")
    second = cli.write_notebook(str(model), None, tmp_path)
    assert first.read_text() == "my work"
    exec("\n".join(cell.source for cell in nbformat.read(second, 4).cells), names := {})
    assert names["lab"].net.blobs["y"].data.any()
    with pytest.raises(SystemExit, match="neither a file nor a net of the zoo"):
        cli.main(["lab", "densenet"])
