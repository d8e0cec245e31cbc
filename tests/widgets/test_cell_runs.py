"""Running a lab's cell again, in an IPython shell of its own process."""

import subprocess
import sys

SCRIPT = """
import weakref
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
variables = shell.user_ns

def run_cell(cell_id, code):
    shell.run_cell(code, store_history=True, cell_id=cell_id).raise_error()

LOAD = "import caffelab as caffe; net = caffe.zoo.load('filters', engine='plain')"
run_cell("first", f"{LOAD}; lab = caffe.Lab(net); lab")
old_net, old_id = weakref.ref(variables["net"]), variables["lab"].model_id
run_cell("first", f"{LOAD}; lab = caffe.Lab(net); lab")
from ipywidgets.widgets.widget import _instances
assert old_net() is None and old_id not in _instances

lab = variables["lab"]
old_id = lab.model_id
run_cell("second", "lab.graph")
run_cell("second", "lab")
run_cell("second", "pass")
assert lab.model_id == old_id and lab.graph.comm  # The first cell still displays it.

run_cell("first", "pass")
assert lab.comm is None
run_cell("second", "lab.stepper.run_to('conv1'); lab")
assert lab.model_id != old_id and lab.controls.view_state["layer"] == "conv1"

assert not lab.controls.replacement_notice
run_cell("first", LOAD)
assert "net now refers to another net" in lab.controls.replacement_notice
"""


def test_a_replaced_lab_is_disconnected_and_freed_and_an_old_net_is_marked(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
