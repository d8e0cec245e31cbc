"""Running the `caffelab` command, and reading its drawings."""

from xml.etree import ElementTree

import nbformat

from caffelab import cli


def run_command(*arguments):
    cli.main(list(map(str, arguments)))


def run_lab_notebook(monkeypatch, directory, *arguments):
    """Run `caffelab lab` in `directory` without JupyterLab, then its notebook's first cell, and return the Lab."""
    monkeypatch.chdir(directory)
    monkeypatch.setattr("jupyterlab.labapp.main", print)
    run_command("lab", *arguments)
    (path,) = directory.glob("*.ipynb")
    exec(nbformat.read(path, 4).cells[0].source, names := {})
    return names["lab"]


def read_node_labels(svg):
    """Return the lines of text in each node of a Graphviz SVG."""
    boxes = ElementTree.fromstring(svg).iterfind(".//{*}g[@class='node']")
    return [[text.text for text in box.iterfind("{*}text")] for box in boxes]
