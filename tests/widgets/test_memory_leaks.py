"""Memory use of a long-lived lab, and of a cell that is run repeatedly."""

import gc
import sys
import threading

from hypothesis import settings

import caffelab as caffe
from caffelab.editing.history import MAX_STEPS

TABS = ["Maps", "Picture", "Why", "im2col", "Params", "Health"]


def count_allocated_blocks():
    """Return the number of Python memory blocks, which includes one per array."""
    # CPython's attribute cache retains up to 4,096 names, such as those that traitlets formats for each assignment.
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    gc.collect()
    return sys.getallocatedblocks()


def create_small_net():
    net = caffe.zoo.load("filters")
    net.edit(size=16)
    return net


def test_repeated_steps_and_edits_do_not_leak():
    lab = caffe.Lab(net := create_small_net())

    def run_rounds(round_count):
        for index in range(round_count):
            lab.stepper.go_to(index % (2 * lab.stepper.layer_count))
            net.edit("relu1", negative_slope=index % 7 / 10 + 0.01)

    run_rounds(MAX_STEPS + 30)  # History is full from here on, but for one line of code for each edit.
    before = count_allocated_blocks()
    run_rounds(500)
    assert count_allocated_blocks() - before < 500 + 400
    lab.close()


def test_repeatedly_opened_labs_do_not_leak():
    net = create_small_net()

    def run_rounds(round_count):
        for index in range(round_count):
            lab = caffe.Lab(net)
            lab.tab = TABS[index % len(TABS)]
            lab.close()

    run_rounds(2 * len(TABS))
    before, threads = count_allocated_blocks(), threading.active_count()
    run_rounds(100)
    assert count_allocated_blocks() - before < 300
    assert threading.active_count() <= threads


def test_the_page_releases_closed_labs_and_old_view_states(jupyter):
    from tests.support.browser import expect

    lab_count = min(settings().max_examples // 3, 100)
    start = "import caffelab as caffe\nnet = caffe.zoo.load('filters')\nnet.edit(size=16)\nlab = caffe.Lab(net)\nlab"
    # The garbage of earlier notebooks could hide a leak.
    with jupyter.notebook(start, needs_new_page=True) as notebook:
        page, where = notebook.page, notebook.page.locator(".cl-position strong")
        tools = page.context.new_cdp_session(page)

        def measure_page():
            # The preview follows a second of inactivity, as does a rendering of JupyterLab's that adds 130 listeners.
            notebook.wait_for_expression("lab._preview_key == lab._get_preview_key()")
            # Timers fire in order, so this follows the 100 ms cleanup timers that loader.js has started.
            page.evaluate("new Promise((resolve) => setTimeout(resolve, 100))")
            for _ in range(2):
                tools.send("HeapProfiler.collectGarbage")
            result = tools.send("Memory.getDOMCounters")
            return result["nodes"], result["jsEventListeners"], tools.send("Runtime.getHeapUsage")["usedSize"]

        def reopen(round_count):
            for index in range(round_count):
                name = ("relu1", "pool1")[index % 2]
                notebook.show(f"lab.close()\nlab = caffe.Lab(net)\nlab.stepper.run_to({name!r})\nlab")
                expect(where).to_have_text(name)

        def step(round_count):
            code = f"for turn in range({round_count}):\n lab.stepper.go_to(turn % 12)\n"
            notebook.python(before=code + " net.edit('relu1', negative_slope=turn % 7 / 10 + 0.01)")

        notebook.run_cell()
        expect(where).to_have_text("prob")
        reopen(6)
        step(24)
        before = measure_page()
        reopen(lab_count)
        step(24 * (lab_count // 5))
        nodes, listeners, heap = (final - initial for initial, final in zip(before, measure_page()))
        # JupyterLab itself keeps an empty shell of each closed widget: 5 nodes and 55 kB for a button in a box.
        assert nodes < 15 * lab_count + 350  # A lab has 700, and its last drawing may linger.
        assert listeners < 50
        assert heap < 150_000 * lab_count + 2**20
        assert not notebook.errors
