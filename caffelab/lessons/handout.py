"""Copying the notebooks for a class, with the solutions removed."""

import os
import re
from pathlib import Path

import nbformat

from ..errors import CaffeLabError
from ..formats.files import write_file
from .directories import get_sibling_directory, write_files

# The notebooks are at the root of a checkout, and inside the package in a wheel.
_SOURCE_DIRECTORIES = (Path(__file__).parents[2] / "notebooks", Path(__file__).with_name("notebooks"))
_SOLUTION_BLOCK = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION$", re.MULTILINE | re.DOTALL)
_SOLUTION_LINE = re.compile(r"= .*# SOLUTION$", re.MULTILINE)


def copy_lessons(output_directory: Path) -> list[Path]:
    """Write the notebooks with blank exercises to `output_directory`, and the solutions to a sibling directory."""
    solutions_directory = get_sibling_directory(output_directory, "solutions")
    source = next(directory for directory in _SOURCE_DIRECTORIES if (directory / "01_tour.ipynb").exists())
    notebooks = {}
    for path in sorted(source.glob("*.ipynb")):
        solved, blank = nbformat.read(path, 4), nbformat.read(path, 4)
        for cell in blank.cells:
            cell.source = _SOLUTION_LINE.sub("= ...  # your answer", cell.source)
            cell.source = _SOLUTION_BLOCK.sub(r"\1raise NotImplementedError  # your code here", cell.source)
        notebooks[output_directory / path.name] = blank
        if blank != solved:
            notebooks[solutions_directory / path.name] = solved
    if existing := [path for path in notebooks if os.path.lexists(path)]:
        raise CaffeLabError(f"{existing[0]} exists, and may hold someone's work. Choose another directory.")
    write_files({path: _encode_notebook(notebook) for path, notebook in notebooks.items()})
    return sorted(notebooks)


def save_notebook(path: Path, notebook: nbformat.NotebookNode) -> None:
    write_file(path, _encode_notebook(notebook))


def _encode_notebook(notebook: nbformat.NotebookNode) -> bytes:
    return f"{nbformat.writes(notebook)}\n".encode()
