"""Copies of a net for analysis, which include its edits."""

import copy

from ..debugger.stepper import Stepper
from ..graph.node import Node
from ..net.net import Net


def copy_with_edits(net: Net) -> Net:
    """Return a copy of `net` in which its current blob edits are pinned, so that forward passes preserve them."""
    net_copy = copy.copy(net)
    if not net_copy.runtime.view.stale:
        with net_copy.runtime.write() as writer:
            writer.pin_patches()
    return net_copy


def run_copy_to_node(net: Net, node: Node) -> Stepper:
    """Return a stepper on a copy of `net` in which the bottoms of `node` are up to date, or written by the user."""
    stepper = Stepper(copy_with_edits(net))
    view = stepper.net.runtime.view
    computed = [bottom for bottom in node.bottoms if not view.is_written(bottom)]
    last = max((value.producer.index for value in computed), default=-1)
    if min(view.stale, default=node.index) <= last:
        stepper.rerun(last + 1)
    return stepper
