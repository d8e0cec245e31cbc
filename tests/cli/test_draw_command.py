"""`caffelab draw`."""

from PIL import Image

import caffelab as caffe
from tests.support.commands import read_node_labels, run_command
from tests.support.model_files import CROPPED_DATA_SETTINGS, format_training_net, write_test_file
from tests.support.nets import define_layer
from tests.support.view_nets import create_dense_block_text


def test_drawing_shows_shapes_phases_and_unknown_layers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test_data = define_layer(
        "in", "Data", "", "data label", CROPPED_DATA_SETTINGS.replace("5", "4") + " include { phase: TEST }"
    )
    model = write_test_file(
        tmp_path,
        test_data + format_training_net(settings=f"{CROPPED_DATA_SETTINGS} include {{ phase: TRAIN }}", loss="Wobble"),
    )
    write_test_file(tmp_path, "mine", "net.svg")
    run_command("draw", model)
    assert (tmp_path / "net.svg").read_text() == "mine"
    boxes = read_node_labels((tmp_path / "net-2.svg").read_bytes())
    assert sorted(box[-1] for box in boxes) == ["TEST", "TRAIN", "scores \xa01×2×4×4", "unknown type"]
    run_command("draw", "-model", model, "-phase", "TRAIN", "-output", "train.svg")
    assert [box[0] for box in read_node_labels((tmp_path / "train.svg").read_bytes())] == ["in", "conv", "loss"]
    for direction, is_wide in (("LR", True), ("TB", False)):
        run_command("draw", model, "net.PNG", "--rankdir", direction, "--phase=TEST")
        with Image.open("net.PNG") as image:
            assert (image.width > image.height) == is_wide


def test_fold_draws_the_blocks_of_the_lab(tmp_path):
    model = write_test_file(tmp_path, create_dense_block_text(12))
    for flag, box_count in (("--fold", 2), ("--no-fold", 49)):
        run_command("draw", model, tmp_path / "net.svg", flag)
        assert len(read_node_labels((tmp_path / "net.svg").read_bytes())) == box_count


def test_every_public_net_is_drawn(shared, tmp_path):
    models = [path for path in sorted(shared.glob("zoo/*/*.prototxt")) if "solver" not in path.name]
    assert len(models) > 20
    for model in models:
        run_command("draw", model, tmp_path / "net.svg")
        view = caffe.GraphView(model)
        assert len(read_node_labels((tmp_path / "net.svg").read_bytes())) == len(view.graph.definition.net.layer), model
        assert view.visible, model
