"""`caffelab upgrade` loses no file, string or comment."""

import os
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab.formats.encoding import decode_text, encode_text
from caffelab.proto import caffe_pb2
from tests.support.commands import run_command
from tests.support.model_files import CONVOLUTION_NET, LEGACY_BLOB, V0_NET, V1_NET, write_test_file
from tests.support.nets import build_linear_net, randomize_net


@pytest.fixture(autouse=True)
def model_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_linear_net([[1, 2]]).save_model("m.prototxt")
    build_linear_net([[3]]).save_model("other.prototxt", "weights")


def run_upgrade(*arguments):
    run_command("upgrade", *arguments)


def read_files():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize(
    "arguments",
    [
        "m.prototxt m.caffemodel",
        "m.prototxt m.caffemodel --overwrite",
        "m.prototxt new.caffemodel",
        "m.caffemodel m.prototxt",
        "m.caffemodel new.h5",
        "m.prototxt weights",
        "m.caffemodel weights",
        "m.prototxt other.prototxt",
    ],
)
def test_another_file_or_format_is_rejected(arguments):
    before = read_files()
    with pytest.raises(SystemExit, match=arguments.split()[1]):
        run_upgrade(*arguments.split())
    assert read_files() == before


def test_a_rerun_and_an_explicit_overwrite_are_accepted():
    run_upgrade("m.prototxt", "new.prototxt")
    run_upgrade("m.prototxt", "new.prototxt")
    run_upgrade("other.prototxt", "new.prototxt", "--overwrite")
    assert Path("new.prototxt").read_bytes() == Path("other.prototxt").read_bytes()


@pytest.mark.parametrize(
    "text", ['name: "données" layers { name: "é" type: DATA data_param { source: "è" } } # à', 'net: "données" # à']
)
def test_bytes_that_are_not_utf8_are_preserved(text, capsysbinary):
    Path("old").write_bytes(original := text.encode("cp1252"))
    run_upgrade("old")
    run_upgrade("old", "old")
    upgraded = Path("old").read_bytes()
    assert upgraded == capsysbinary.readouterr().out
    assert b'"donn\xe9es"' in upgraded
    assert sorted(byte for byte in upgraded if byte > 127) == sorted(byte for byte in original if byte > 127)


@given(st.binary() | st.text().map(str.encode))
def test_decoding_is_lossless(content):
    assert encode_text(decode_text(content)) == content


def test_comments_stay_with_their_layers_and_fields(capsys):
    Path("net").write_text('# licence\ninput: "x"\n# first\nlayers { type: RELU # inner\n} # same line\n# end')
    run_upgrade("net")
    lines = [line.strip() for line in capsys.readouterr().out.splitlines() if "#" in line or "type" in line]
    assert lines == ["# licence", 'type: "Input"', "# first", 'type: "ReLU"', "# inner", "# same line", "# end"]
    Path("solver").write_text("# kind\nsolver_type: ADAM\n# rate\nbase_lr: 1\nstepvalue: [1, 2]\n# end")
    run_upgrade("solver")
    assert capsys.readouterr().out == '# rate\nbase_lr: 1.0\nstepvalue: 1\nstepvalue: 2\n# kind\ntype: "Adam"\n# end\n'


def test_a_saved_model_keeps_its_metadata():
    net = build_linear_net([[1, 2]])
    net.pin("y", 5)
    net.labels = ["one"]
    net.save_model("m.prototxt", overwrite=True)
    run_upgrade("m.prototxt", "m.prototxt")
    assert (caffe.Net("m.prototxt").pinned, caffe.Net("m.prototxt").labels) == (["y"], ["one"])


@pytest.mark.parametrize(("extra", "cause"), [(b"\xf8\x07\x01", "type or field"), (b"\x22\x01\xe9", "not UTF-8")])
def test_a_binary_field_that_would_be_lost_is_rejected(extra, cause):
    layer = caffe_pb2.V1LayerParameter(type="RELU").SerializeToString() + extra
    Path("old").write_bytes(content := b"\x12" + bytes([len(layer)]) + layer)
    with pytest.raises(SystemExit, match=cause):
        run_upgrade("old", "old")
    assert Path("old").read_bytes() == content


@pytest.mark.parametrize("old", [V0_NET, V1_NET])
def test_legacy_net_is_upgraded(tmp_path, capsys, old):
    run_upgrade(model := write_test_file(tmp_path, old))
    run_upgrade(model, model)
    assert model.read_text() == capsys.readouterr().out
    net = text_format.Parse(model.read_text(), caffe_pb2.NetParameter())
    assert ([layer.type for layer in net.layer], net.layers, net.input) == (["Input", "Convolution"], [], [])
    new, same = (
        randomize_net(net, 0).forward()["y"] for net in (caffe.Net(model), caffe.Net.from_text(CONVOLUTION_NET))
    )
    np.testing.assert_array_equal(new, same)


def test_legacy_solver_and_weights_are_upgraded(tmp_path, capsys):
    run_upgrade("-solver", write_test_file(tmp_path, "base_lr: 0.1 solver_type: ADADELTA"))
    assert capsys.readouterr().out == 'base_lr: 0.1\ntype: "AdaDelta"\n'
    old = caffe_pb2.NetParameter(layers=[{"name": "ip", "type": "INNER_PRODUCT", "blobs": [LEGACY_BLOB]}])
    run_upgrade(write_test_file(tmp_path, old.SerializeToString()), tmp_path / "new")
    new = caffe_pb2.NetParameter(layer=[{"name": "ip", "type": "InnerProduct", "blobs": [LEGACY_BLOB]}])
    assert caffe_pb2.NetParameter.FromString((tmp_path / "new").read_bytes()) == new


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (V1_NET.replace("pad: 1", "pad: 1 knee: 2"), "line 3.*'knee'"),
        ("base_lr: 1\nwarp: 2", "line 2.*'warp'"),
        ('base_lr: 1 solver_type: ADAM type: "SGD"', "both"),
        (b"\x00\x01\x02", "not a caffemodel"),
    ],
)
def test_file_with_unknown_fields_is_left_unchanged(tmp_path, content, cause):
    before = (model := write_test_file(tmp_path, content)).read_bytes()
    with pytest.raises(SystemExit, match=cause):
        run_upgrade(model, model)
    assert model.read_bytes() == before
