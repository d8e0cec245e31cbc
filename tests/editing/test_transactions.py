"""An edit is atomic, and explains why it fails."""

import pytest
from numpy.testing import assert_array_equal

import caffelab as caffe
from tests.support.edited_nets import DENSE_BLOCK, build_and_run_net, capture_net_state, define_convolution
from tests.support.nets import assert_close, build_linear_net, define_inputs, define_layer


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda net: net.edit("b", stride=2), r"'cat2'.*2×7×8×8.*2×2×4×4.*No pad keeps"),
        (lambda net: net.edit("b", kernel_size=7), r"'cat2'.*pad=3 would keep 'b' at 8×8"),
        (lambda net: net.edit("b", dilation=2), r"pad=2 would keep"),
        (lambda net: net.edit("b", kernel=3), r"'b'.*no setting 'kernel'.*'kernel_h'"),
        (lambda net: net.edit("b", stride=-1), r"`stride` cannot be -1"),
        (lambda net: net.edit("b", stride=1.5), r"non-negative integer"),
        (lambda net: net.edit("b", num_output=2**31), r"limit"),
        (lambda net: net.edit("pool", pool="MEDIAN"), r"one of MAX, AVE"),
        (lambda net: net.edit("relu", type="Relu"), r"nearest first: ReLU"),
        (lambda net: net.edit("nowhere", pad=1), r"no layer 'nowhere'"),
        (lambda net: net.edit(size=1), r"'pool'.*does not fit"),
        (lambda net: net.edit(batch=0), r"at least 1"),
        (lambda net: net.edit(stride=2), r"name it first"),
        (lambda net: net.insert("a", "Pooling", kernel_size=2), r"'cat1'"),
        (lambda net: net.insert("a", "ReLU", name="b"), r"taken"),
        (lambda net: net.edit("a", name="b"), r"'a'.*'b' is taken"),
        (lambda net: net.edit(size="big"), r"size must be an integer.*'big'"),
        (lambda net: net.edit(phase=True), r"TRAIN or"),
        (lambda net: net.pin("a", at=9), r"'a'.*does not fit"),
        (lambda net: net.set_weights("a", "one"), r"real number"),
        (lambda net: caffe.changes("net"), r"takes a Net"),
        (lambda net: net.remove("x"), r"'a'.*no earlier layer writes"),
        (lambda net: net.bypass("x"), r"only a layer with a bottom"),
        (lambda net: net.set_weights("a", [1, 2]), r"'a'.*does not fit"),
        (lambda net: net.set_weights("relu", 1), r"0 parameters"),
        (lambda net: net.set_values("a", 1, at=5), r"'a'.*does not fit"),
        (lambda net: net.scale_channel("a", 4), r"no channel 4"),
        (lambda net: net.pin("x"), r"needs no pin"),
        (lambda net: net.edit_text(net.to_text().replace("stride: 2", "stride: two")), r"line \d+, layer 'pool'"),
        (lambda net: net.redo(), r"nothing to redo"),
    ],
)
def test_an_invalid_edit_gives_the_cause_and_changes_nothing(edit, message):
    net = build_and_run_net(DENSE_BLOCK)
    mirror, before = net.blobs["b"].data, capture_net_state(net)
    with pytest.raises(caffe.CaffeLabError, match=message):
        edit(net)
    assert capture_net_state(net) == before
    assert net.history == []
    net.forward(x=0)
    assert_array_equal(mirror, net.peek("b"))


def test_an_exception_in_a_layer_aborts_the_edit(register):
    class Reciprocal(caffe.Layer):
        def forward(self, bottom, top):
            top[0].data[...] = 1 / float(bottom[0].data.sum())

    register("Reciprocal", Reciprocal)
    net = build_linear_net([[1, 1]], extra_layers=define_layer("reciprocal", "Reciprocal", "y", "y"))
    net.forward(x=[[1, 3]])
    with pytest.raises(ZeroDivisionError):
        net.set_weights("ip", 0)
    assert (net.blobs["y"].data, net.params["ip"][0].data.sum()) == (0.25, 2)


def test_grouped_edits_are_one_transaction():
    net = build_and_run_net(
        define_inputs(x=(1, 2, 8, 8))
        + define_convolution("a", "x")
        + define_convolution("b", "x")
        + define_layer("sum", "Eltwise", "a b", "y")
    )
    with net.edits() as result:
        net.edit("a", stride=2)
        net.edit("b", stride=2)
        net.insert("sum", "ReLU", name="new")
        net.scale_channel("new", 0)
    assert result.shapes["y"] == ((1, 4, 8, 8), (1, 4, 4, 4))
    assert not net.blobs["y"].data[:, 0].any()
    with pytest.raises(KeyError), net.edits():
        net.edit("new", negative_slope=1)
        net.edit("missing", pad=1)
    assert len(net.history) == 1
    net.undo()
    assert [view.name for view in net.layers] == ["x", "a", "b", "sum"]


def test_an_unknown_layer_can_be_retyped():
    net = build_linear_net(
        [[2, 3]],
        extra_layers=define_layer("odd", "Wobble", "y", "h", "wobble_param { a: 2 }")
        + define_layer("n", "Power", "h", "z"),
        partial=True,
    )
    net.set_values("x", 1)
    assert net.blobs["y"].data == 5
    net.edit("odd", type="Power", scale=2)
    assert net.blobs["z"].data == 10
    net.undo()
    assert net.graph.invalid_nodes[0].name == "odd"


def test_saving_overwrites_only_on_request(tmp_path):
    net = build_and_run_net(DENSE_BLOCK)
    net.edit("a", num_output=5)
    paths = net.save_model(tmp_path / "my net.prototxt")
    assert_close(caffe.Net(*paths).forward(x=net.blobs["x"].data)["y"], net.blobs["y"].data)
    net.undo()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        net.save_model(tmp_path / "other.prototxt", paths[1])
    with pytest.raises(caffe.CaffeLabError, match="Cannot write"):
        net.save_model(paths[0], tmp_path / "no" / "w", overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my net.caffemodel", "my net.prototxt"]
    assert caffe.Net(*paths).blobs["a"].channels == 5


def test_densenet_depends_on_the_pooling_round_mode(densenet):
    expected = densenet.forward()["prob"]
    assert densenet.edit("pool1", round_mode="CEIL").shapes["pool1"][1] == (1, 64, 57, 57)
    assert abs(densenet.blobs["prob"].data - expected).max() > 1e-3
    densenet.undo()
    assert_array_equal(densenet.blobs["prob"].data, expected)
    densenet.edit("conv2_1/x2", kernel_size=5, pad=2)
    assert_close(densenet.blobs["prob"].data, expected, 1e-5)
