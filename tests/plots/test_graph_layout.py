"""The positions of a graph's boxes, frames and arrows, and the text in them."""

import random
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.analysis.folding.block import iterate_blocks
from caffelab.plots.graph_labels import NAME_SIZE, shorten_names
from caffelab.plots.graph_layout import lay_out_graph
from caffelab.plots.text import estimate_text_width
from tests.support.deep_nets import define_deep_net, define_wide_concats
from tests.support.graph_nets import build_random_graph, fold_net


@given(st.integers(0, 10**6), st.integers(160, 460))
def test_a_drawing_fits_its_width_and_its_lines_show_exactly_its_edges(seed, width):
    blocks, generator = fold_net(build_random_graph(seed)), random.Random(seed)
    drawing = lay_out_graph(blocks, {block.id for block in iterate_blocks(blocks) if generator.random() < 0.7}, width)
    assert drawing.width <= width
    assert all(above.y + above.height < below.y for above, below in pairwise(drawing.boxes))
    for frame in drawing.frames:
        inside = [box for box in drawing.boxes if frame.y < box.y < frame.y + frame.height]
        assert {index for box in inside for index in box.block.indices} == frame.block.indices
    assert all(arrow.points[0][1] < arrow.points[-1][1] for arrow in drawing.arrows)
    # Where two arrows overlap in one lane, a reader can change from one to the other.
    edges = {(arrow.source, arrow.target) for arrow in drawing.arrows}
    routed = [(arrow, *arrow.points[1], arrow.points[2][1]) for arrow in drawing.arrows if arrow.is_long]
    for first, x, top, bottom in routed:
        for second, other_x, other_top, other_bottom in routed:
            if x == other_x and max(top, other_top) < min(bottom, other_bottom):
                assert (first.source, second.target) in edges


def test_all_the_edges_of_a_dense_block_share_one_lane():
    blocks = fold_net(caffe.Net.from_text(define_deep_net(define_wide_concats, 18)))
    assert len({arrow.points[1][0] for arrow in lay_out_graph(blocks).arrows if arrow.is_long}) == 1


@pytest.mark.parametrize(
    "names",
    [
        [f"features.denseblock3.denselayer{index}.conv2" for index in range(1, 25)],
        [f"conv{index}_2_mbox_{kind}_perm" for index in (14, 15, 16) for kind in ("loc", "conf")],
        [f"layer{index}_with_a_very_long_shared_ending" for index in (100, 101, 1000)],
    ],
)
def test_elided_names_stay_distinct_and_keep_whole_numbers(names):
    labels = shorten_names(names, 130)
    assert len(set(labels)) == len(names)
    for name, label in zip(names, labels):
        assert estimate_text_width(label, NAME_SIZE) <= 130
        assert set(re.findall(r"\d+", label)) <= set(re.findall(r"\d+", name))


def test_a_shared_path_is_elided_first():
    names = [f"features.denseblock1.denselayer{index}.conv2" for index in range(1, 7)]
    assert all(f"denselayer{index + 1}.conv2" in label for index, label in enumerate(shorten_names(names, 145)))
