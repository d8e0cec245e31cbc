"""`caffelab summary`."""

import pytest

import caffelab as caffe
from tests.support.commands import run_command
from tests.support.model_files import CONVOLUTION_NET, format_training_net, write_test_file
from tests.support.nets import define_layer


@pytest.mark.parametrize("flag", ["{}", "-model {}", "-model={}", "--model={}", "--model {}"])
def test_summary_accepts_every_flag_syntax(tmp_path, capsys, flag):
    run_command(
        "summary", *(word.format(write_test_file(tmp_path, format_training_net(), "a né")) for word in flag.split())
    )
    assert capsys.readouterr().out.splitlines()[3].split()[-3:] == ["1×2×5×5", "8", "150"]


def test_summary_without_shapes_suggests_the_input_flag(tmp_path, capsys):
    run_command("summary", write_test_file(tmp_path, format_training_net(settings="")))
    out, err = capsys.readouterr()
    assert (out.splitlines()[3].split(), "--input data=" in err) == (["conv", "Convolution", "?"], True)


def test_train_phase_is_selected_if_test_data_needs_a_stage(tmp_path, capsys):
    text = define_layer("train", "Data", "", "x", "include { phase: TRAIN } transform_param { crop_size: 7 }")
    text += define_layer("test", "Data", "", "x", 'include { phase: TEST stage: "t" } transform_param { crop_size: 5 }')
    (path := tmp_path / "lrcn.prototxt").write_text(text + define_layer("act", "ReLU", "x", "y"))
    for flags, shape in (((), "1×3×7×7"), (("-stage", "t"), "1×3×5×5")):
        run_command("summary", path, *flags)
        assert shape in capsys.readouterr().out
    with pytest.raises(caffe.CaffeLabError, match="no data layer or input belongs to this phase"):
        caffe.Net(path, inputs=(1, 3, 4, 4))


def test_prototxt_with_pt_suffix_is_not_read_as_a_checkpoint(tmp_path, capsys):
    (path := tmp_path / "faster_rcnn_test.pt").write_text(CONVOLUTION_NET)
    run_command("summary", path)
    run_command("draw", path, tmp_path / "net.svg")
    assert "Convolution" in capsys.readouterr().out
    assert "Convolution" in (tmp_path / "net.svg").read_text("utf-8")
