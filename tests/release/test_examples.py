"""The examples in the docs and notebooks of commit 81142e3 run unchanged.

tests/test_manual.py and nbval run the current examples, so a frozen one is run only if its code differs from those.
"""

import re
import shlex
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from caffelab import cli
from tests.support.examples import read_code_blocks, run_scripts, write_example_inputs
from tests.support.paths import REPOSITORY_ROOT

FROZEN_DIRECTORY = Path(__file__).parent / "81142e3/examples"
FROZEN_PATHS = {
    path.relative_to(FROZEN_DIRECTORY).with_suffix("").as_posix(): path
    for path in sorted(FROZEN_DIRECTORY.rglob("*.txt"))
}


def run_example(name, blocks, directory):
    """Raise an error if a block fails."""
    write_example_inputs(directory)
    if name.endswith(".ipynb"):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, blocks)))
        NotebookClient(notebook, timeout=900, resources={"metadata": {"path": directory}}).execute()
    else:
        script = "".join(blocks)
        result = run_scripts({"example.py": script}, directory, use_fake_gpu="set_mode_gpu" in script)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", [name for name, path in FROZEN_PATHS.items() if read_code_blocks(path)])
def test_frozen_example_is_current_or_still_runs(name, tmp_path):
    blocks, current_path = read_code_blocks(FROZEN_PATHS[name]), REPOSITORY_ROOT / name
    if not current_path.exists() or read_code_blocks(current_path) != blocks:
        run_example(name, blocks, tmp_path)


@pytest.mark.parametrize("name", ["page.md", "notebook.ipynb"])
def test_failing_example_is_detected(name, tmp_path):
    with pytest.raises(Exception, match=r"AttributeError.*removed_function"):
        run_example(name, ["import caffelab as caffe\n", "caffe.removed_function()\n"], tmp_path)


def test_frozen_command_lines_still_parse():
    text = "".join(block for path in FROZEN_PATHS.values() for block in read_code_blocks(path, "sh"))
    command_lines = re.findall(r"^(?:\.venv/bin/)?caffelab (.*)", text, re.MULTILINE)
    assert len(command_lines) >= 7
    for line in command_lines:
        # Include every optional argument, with a number for the placeholder N.
        arguments = shlex.split(re.sub(r"[][|]", "", line).replace(" N", " 1"), comments=True)
        assert cli.create_parser().parse_args(arguments).command == arguments[0]
