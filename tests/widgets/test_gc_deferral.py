"""Postponing garbage collection while a slider is dragged."""

import gc

import pytest

import caffelab as caffe
from caffelab.widgets.gc_deferral import defer_old_collections, restore_gc_thresholds
from tests.support.edited_nets import DENSE_BLOCK, build_and_run_net
from tests.support.pane_requests import send_request


@pytest.fixture
def thresholds():
    restore_gc_thresholds()
    yield (original := gc.get_threshold())
    restore_gc_thresholds()
    gc.set_threshold(*original)


def test_edits_raise_the_thresholds_once_until_the_page_is_idle(thresholds):
    view, raised_thresholds = caffe.EditView(build_and_run_net(DENSE_BLOCK), "a"), set()
    for value in (5, 6):
        send_request(view, "set", path=["num_output"], value=value, gesture=1, key=view.view_state["key"])
        raised_thresholds.add(gc.get_threshold())
    assert len(raised_thresholds) == 1 and gc.get_threshold()[1] > thresholds[1]
    send_request(view, "update_preview")
    assert gc.get_threshold() == thresholds


def test_thresholds_that_other_code_sets_are_kept(thresholds):
    defer_old_collections()
    gc.set_threshold(1234, 7, 7)
    restore_gc_thresholds()
    assert gc.get_threshold()[:2] == (1234, 7)
