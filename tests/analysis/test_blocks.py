"""Folding a graph by topology and by modules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.analysis.blocks import find_enclosing_blocks
from caffelab.analysis.folding.block import iterate_blocks
from tests.support.deep_nets import TOPOLOGIES, define_deep_net
from tests.support.graph_nets import (
    SAME_SIZE,
    NetWriter,
    build_random_graph,
    build_wrapped_stack,
    fold_net,
    list_initial_blocks,
)


def list_names(blocks):
    return [block.name for block in blocks]


def assert_valid_folding(net):
    everything = list(iterate_blocks(fold_net(net)))
    leaves = [block.nodes[0] for block in everything if not block.children]
    assert sorted(node.index for node in leaves) == list(range(len(net.layers)))
    # Each block is a range of a topological order, so the graph of any set of blocks is acyclic.
    positions = {node: position for position, node in enumerate(leaves)}
    assert all(positions[bottom.producer] < positions[node] for node in leaves for bottom in node.bottoms)
    for block in everything:
        assert not block.children or 2 <= len(block.children) <= 65
        assert not block.children or block.indices == {index for child in block.children for index in child.indices}
    assert len({block.id for block in everything}) == len(everything)
    groups = [block for block in everything if block.block_type]
    assert len(set(list_names(groups))) == len(groups)
    indices = {node.name: node.index for node in leaves}
    assert all(block.contains(indices[block.name]) for block in groups if block.name in indices)
    assert len(list_initial_blocks(net)) <= 20


@given(st.integers(0, 10**6))
def test_a_random_graph_folds_into_an_acyclic_tree_with_unique_names(seed):
    assert_valid_folding(build_random_graph(seed))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_extreme_topologies_fold(topology):
    assert_valid_folding(caffe.Net.from_text(define_deep_net(topology, 300)))


def test_a_detector_folds_into_its_trunk_and_one_block_for_each_kind_of_head():
    writer, x, heads = NetWriter(), "x", {"loc": [], "conf": []}
    for level, numbers in enumerate([range(9, 12), range(12, 18), range(18, 20)]):
        x = writer.add_pooling(f"pool{level}", x)
        for number in numbers:
            x = writer.add_convolution(f"conv{number}", x)
        for kind, names in heads.items():  # interleaved with the trunk
            y = writer.add(f"{kind}{level}", "Convolution", x, SAME_SIZE)
            names.append(writer.add(f"{kind}{level}_flat", "Flatten", y))
    for kind, names in heads.items():
        writer.add(kind, "Concat", " ".join(names))
    blocks = list_initial_blocks(writer.build())
    assert list_names(blocks) == ["x", "pool0", "conv9–11", "pool1", "conv12–17", "pool2", "conv18–19", "loc", "conf"]
    assert list_names(blocks[-1].children) == ["conf0", "conf1", "conf2", "conf"]


def test_the_levels_of_a_u_net_stay_visible():
    writer, x, skips = NetWriter(), "x", []
    for level in range(3):
        skips.append(writer.add_convolution(f"down{level}_b", writer.add_convolution(f"down{level}_a", x)))
        x = writer.add_pooling(f"pool{level}", skips[-1])
    x = writer.add_convolution("middle", x)
    for level in (2, 1, 0):
        x = writer.add(f"up{level}", "Deconvolution", x, "convolution_param { num_output: 2 kernel_size: 2 stride: 2 }")
        x = writer.add_convolution(f"decode{level}", writer.add(f"cat{level}", "Concat", f"{x} {skips[level]}"))
    assert {"down0", "down1", "down2", "cat2", "cat1", "cat0"} < set(list_names(list_initial_blocks(writer.build())))


def test_a_dense_block_that_concatenates_everything_anew_is_recognized():
    writer, x = NetWriter(), "x"
    for index in range(8):
        x = writer.add_convolution(f"stem{index}", x)
    features = [x]
    for index in range(4):
        x = writer.add(f"cat{index}", "Concat", " ".join(features)) if index else x
        features.append(writer.add_convolution(f"unit{index}", x))
    writer.add_pooling("pool", writer.add("all", "Concat", " ".join(features)))
    assert ("unit0–3", "dense block", 4) in [(b.name, b.block_type, b.repeat_count) for b in fold_net(writer.build())]


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (12, [f"model.encoder.layer.{index}" for index in range(12)]),
        (48, [f"model.encoder.layer.{index}–{index + 3}" for index in range(0, 48, 4)]),
    ],
)
def test_wrappers_are_opened_and_long_lists_are_grouped(count, expected):
    names = list_names(list_initial_blocks(build_wrapped_stack(count)))
    assert names == ["x", "model.embedding", "model.add", *expected, "head"]


def test_an_inserted_layer_joins_the_module_around_it():
    net = build_wrapped_stack(6)
    net.insert("model.encoder.layer.3.first.conv", "TanH", name="new")
    assert find_enclosing_blocks(fold_net(net), net.graph.get_node("new").index)[-1].name.endswith("layer.3.first")


def test_each_call_of_a_module_is_a_block_and_interleaved_modules_are_gathered():
    writer, x = NetWriter(scoped=True), "x"
    for call in range(2):
        x = writer.add(f"shared.conv_{call}", "Convolution", x, SAME_SIZE, "shared.conv")
        x = writer.add(f"shared.relu_{call}", "ReLU", x, scope="shared.relu")
        x = writer.add_convolution(f"own{call}", x)
    towers = {name: writer.add(f"{name}.0", "ReLU", x) for name in ("left", "right")}
    for name, y in towers.items():
        writer.add(f"{name}.1", "TanH", y)
    assert list_names(fold_net(writer.build())) == ["x", "shared", "own0", "shared (2)", "own1", "left", "right"]


def test_one_scope_for_all_layers_falls_back_to_topology():
    writer, x = NetWriter(), "x"
    for index in range(6):
        x = writer.add_residual(f"res{index}", x)
    writer.text = writer.text.replace("bottom:", 'scope: "main" bottom:').replace(
        '" scope: "main" bottom:', '" bottom:'
    )
    assert "residual block" in {block.block_type for block in iterate_blocks(fold_net(writer.build()))}


def test_alternating_residual_units_are_paired_like_the_layers_of_a_transformer():
    writer, x = NetWriter(), "x"
    for index in range(6):
        x = writer.add_residual(f"layer{index}_attention", x)
        x = writer.add(f"layer{index}_sum", "Eltwise", f"{x} {writer.add_convolution(f'layer{index}_mlp', x)}")
    assert list_names(list_initial_blocks(writer.build())) == ["x", *(f"layer{index}" for index in range(6))]


def test_a_group_around_one_module_is_not_named_like_a_second_call():
    writer, x = NetWriter(scoped=True), "x"
    for index in range(30):
        x = writer.add(f"block.tanh{index}", "TanH", x, scope="block")
    y = writer.add_convolution("block.mlp", writer.add("block.norm", "ReLU", x))
    writer.add("block.add", "Eltwise", f"{x} {y}", scope="block")
    assert not [name for name in list_names(iterate_blocks(fold_net(writer.build()))) if "mlp (" in name]
