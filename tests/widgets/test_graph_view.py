"""The graph's folding, layout and SVG."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.analysis.blocks import fold_graph
from caffelab.plots.graph_layout import lay_out_graph
from tests.support.commands import read_node_labels
from tests.support.graph_nets import NetWriter, build_wrapped_stack
from tests.support.nets import build_linear_net, define_inputs, define_layer, generate_random_prototxt
from tests.support.view_nets import create_dense_block_text, find_svg_texts


def test_densenet_folds_into_its_dense_blocks(densenet):
    svg = densenet._repr_svg_()
    assert len(find_svg_texts(svg, "name")) == 17
    assert [text for text in find_svg_texts(svg, "detail") if "dense" in text] == [
        f"dense block ×{n}" for n in (6, 12, 24, 16)
    ]
    assert {"3×224×224", "256×56×56", "1024×7×7"} < set(find_svg_texts(svg, "shape"))


def test_blocks_are_found_from_topology_and_open_to_show_skip_connections():
    graph = caffe.Net.from_text(create_dense_block_text(8, names=lambda name: name[::-1])).graph
    _, block = blocks = fold_graph(graph, graph.infer_shapes(graph.get_declared_shapes()))
    assert (block.block_type, block.repeat_count) == ("dense block", 8)
    skips = [
        arrow.value.name
        for arrow in lay_out_graph(blocks, {block.id}).arrows
        if arrow.is_long and arrow.target.main_node.type == "Concat"
    ]
    assert skips == [f"c{n}" for n in range(8)]


@given(st.integers(0, 10**6))
def test_every_layer_can_be_reached(seed):
    net = caffe.Net.from_text(generate_random_prototxt(seed, size=30))
    view = caffe.GraphView(caffe.Stepper(net))
    view.stepper.select(index := 1 + seed % (len(net.layers) - 1))
    assert net.layers[index].name in view.visible
    view.close()


def test_modules_open_level_by_level_and_show_relative_names():
    view = caffe.GraphView(build_wrapped_stack(6))
    view.stepper.select("head")
    initial = view.visible
    view.unfold("model.encoder.layer.2.first.conv")
    assert find_svg_texts(view.svg, "name")[1:9] == [
        "embedding",
        "add",
        "layer.0",
        "layer.1",
        "first",
        "second",
        "result",
        "layer.3",
    ]
    view.unfold("model.encoder.layer.2.first.conv")
    assert find_svg_texts(view.svg, "name")[5:7] == ["conv", "relu"]
    opened = view.visible
    view.stepper.net.insert("x", "TanH", name="new")
    view.stepper.sync_with_net()
    assert [name for name in view.visible if name != "new"] == opened
    view.fold_all()
    assert [name for name in view.visible if name != "new"] == initial


def test_stepping_shows_each_layer_in_a_drawing_of_bounded_size():
    view = caffe.GraphView(net := build_wrapped_stack(6))
    view.stepper.go_to(0)
    for _ in range(view.stepper.layer_count):
        view.stepper.forward()
        assert net.layers[view.stepper.cursor.layer].name in view.visible
        assert len(view.visible) <= 13


def test_static_drawings_of_a_net_with_scopes_are_folded_like_the_view():
    net = build_wrapped_stack(6)
    view = caffe.GraphView(net)
    assert find_svg_texts(net._repr_svg_(), "name") == find_svg_texts(view.svg, "name")
    assert sorted(box[0] for box in read_node_labels(caffe.draw.draw_net(net, "TB", "svg"))) == sorted(view.visible)
    assert len(read_node_labels(caffe.draw.draw_net(net, "TB", "svg", fold=False))) == len(net.layers)


def test_search_counts_all_matches_and_finds_modules():
    view = caffe.GraphView(build_wrapped_stack(60))
    assert (
        view.handle_search("relu")["summary"] == f"{len(view.handle_search('relu')['rows'])} matches" == "121 matches"
    )
    assert view.handle_search("layer")["summary"] == "The first 200 of 481 matches"
    assert view.handle_search("absent") == {"text": "absent", "rows": [], "summary": "No layer, type or module matches"}
    assert view.handle_search("layer.17.first")["rows"][0] == ["model.encoder.layer.17.first", "module"]
    view.handle_find("layer.17.first")
    assert "model.encoder.layer.17.first" in view.visible
    assert view.stepper.net.layers[view.stepper.cursor.layer].name == "model.encoder.layer.17.first.relu"


def test_a_value_of_another_dtype_shows_it():
    writer = NetWriter()
    writer.add("mask", "Cast", "x", "cast_param { dtype: BOOL }")
    assert find_svg_texts(writer.build()._repr_svg_(), "shape") == ["2×16×16", "2×16×16 bool"]


def test_names_are_escaped():
    names = ["a/b", "p:q", "<i>&", "dup", "dup", '\\"q\\\\\\n']
    text = 'name: "<b>R-CNN"' + define_inputs(x=(1,)) + "".join(define_layer(name, "ReLU", "x", "x") for name in names)
    lab = caffe.Lab(caffe.Net.from_text(text))
    for svg in (lab.net._repr_svg_(), lab.graph.svg, lab.render_static_preview()["image/svg+xml"]):
        assert find_svg_texts(svg, "name") == ["x", *names[:-1], '"q\\\\n']


def test_a_prototxt_with_an_unknown_layer_is_drawn_whole(tmp_path):
    text = (
        define_inputs(x=(2, 3))
        + define_layer("odd", "Wobble", "x", "h", "wobble_param { amount: 2 }")
        + define_layer("act", "ReLU", "h", "y")
    )
    (tmp_path / "net").write_text(text)
    svg = caffe.GraphView(tmp_path / "net").svg
    assert (find_svg_texts(svg, "name"), sorted(find_svg_texts(svg, "shape"))) == (
        ["x", "odd", "act"],
        ["2×3", "?", "?"],
    )
    assert svg.count('class="box problem"') == 1


def test_layers_left_at_their_fillers_are_marked(tmp_path):
    head = define_layer("head", "InnerProduct", "y", "z", "inner_product_param { num_output: 1 }")
    build_linear_net([[1]], "fc_a", extra_layers=head).save(tmp_path / "w")
    view = caffe.GraphView(net := caffe.Net.from_text(build_linear_net([[1]], "fc_A", extra_layers=head).to_text()))
    assert view.svg.count("unloaded") == 2
    with pytest.warns(caffe.CaffeLabWarning):
        net.copy_from(tmp_path / "w")
    view.stepper.sync_with_net()
    assert view.svg.count("unloaded") == 1


def test_colouring_by_size_and_time_changes_nothing():
    view = caffe.GraphView(net := caffe.zoo.load("filters"))
    view.stepper.run_to("conv1")
    before = net.blobs["conv1"].data.copy()
    view.colour_by("size")
    assert find_svg_texts(view.svg, "detail")[1] == "401 kB"
    view.colour_by("time")
    assert all(text.endswith(" ms") for text in find_svg_texts(view.svg, "detail"))
    assert view.stepper.layer == "conv1"
    assert_array_equal(net.blobs["conv1"].data, before)


def test_an_opaque_layer_marks_the_modules_around_it():
    torch = pytest.importorskip("torch")

    class Spectrum(torch.nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).real

    stages = [torch.nn.Sequential(*[torch.nn.Tanh() for _ in range(3)]) for _ in range(9)]
    stages[4].append(Spectrum())
    svg = caffe.load_model(torch.nn.Sequential(*stages), (1, 4))._repr_svg_()
    (marked,) = [box for box in svg.split('<g class="box')[1:] if "opaque-mark" in box]
    assert "<title>4&#10;" in marked and "as one opaque layer" in marked


def test_the_dense_tab_finds_torchvisions_blocks():
    torchvision = pytest.importorskip("torchvision")
    model = torchvision.models.DenseNet(growth_rate=2, block_config=(3, 2), num_init_features=4, bn_size=1)
    view = caffe.DenseView(caffe.load_model(model.eval(), (1, 3, 32, 32)))
    assert (view.view_state["count"], view.view_state["summary"]) == (2, "3 units, 4 → 10 channels")


def test_an_onnx_file_is_drawn_with_its_unsupported_operators_in_red(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17, "lab": 1]>
        net (float[1, 4] x) => (float[1, 4] y) { a = Relu(x) b = lab.Wobble(a) y = Tanh(b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    svg = caffe.GraphView(tmp_path / "net.onnx").svg
    assert len(find_svg_texts(svg, "name")) == 4
    assert ["Wobble" in box for box in svg.split('<g class="box ') if box.startswith("problem")] == [True]
