"""The package's lazily loaded public names."""

import subprocess
import sys

import pytest

import caffelab as caffe


def test_import_loads_no_widget_or_plotting_library():
    code = "import sys, caffelab; caffelab.Net, caffelab.Stepper, caffelab.zoo, caffelab.health; "
    code += "print({'ipywidgets', 'anywidget', 'matplotlib', 'pygraphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_displaying_the_explorer_loads_no_plotting_or_markdown_library():
    code = "import sys, caffelab; caffelab.ConvExplorer().render_static_preview(); "
    code += "print({'matplotlib', 'mistune'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", [*caffe.__all__, "_caffe"])
def test_each_name_of_the_stub_resolves(name):
    assert getattr(caffe, name) is not None


def test_each_public_member_of_net_has_a_docstring():
    members = {name: member for name, member in vars(caffe.Net).items() if not name.startswith("_")}
    assert [name for name, member in members.items() if not member.__doc__] == []
