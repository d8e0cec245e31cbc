"""A solver's test nets follow its training net, and get their own weights."""

import pytest

import caffelab as caffe
from tests.support.datasets import create_solver_from_text, format_data_layer, format_dense_layer
from tests.support.nets import define_inputs, define_layer

TEST_SETTINGS = "test_iter: 1 test_interval: 9"
BODY = format_dense_layer("hidden", "data", 3) + define_layer("total", "Reduction", "hidden", "total", "loss_weight: 1")


@pytest.mark.parametrize(
    ("source", "fields"),
    [(define_inputs(data=(1, 2)), {}), (format_data_layer("absent", 1), {"inputs": {"data": (1, 2)}})],
)
def test_a_test_net_adopts_edits_and_pins(tmp_path, source, fields):
    solver = create_solver_from_text(tmp_path, source + BODY, TEST_SETTINGS, **fields)
    solver.net.edit("hidden", num_output=5)
    solver.net.pin("hidden", 2)
    assert solver.test()["total"] == 10
    solver.net.unpin()
    assert solver.test()["total"] == 0


@pytest.mark.filterwarnings("ignore::caffelab.CaffeLabWarning")
def test_weights_must_match_the_training_net_or_a_test_net(tmp_path):
    extra = define_inputs(data=(1, 2)) + format_dense_layer("extra", "data", 1)
    (tmp_path / "extra.prototxt").write_text(extra)
    source = caffe.Net.from_text(extra)
    source.save(weights_path := tmp_path / "extra.caffemodel")
    text = define_inputs(data=(1, 2)) + BODY
    solver = create_solver_from_text(
        tmp_path, text, TEST_SETTINGS, test_net=tmp_path / "extra.prototxt", weights=weights_path
    )
    assert solver.test_nets[0].params["extra"][0].data.tolist() == source.params["extra"][0].data.tolist()
    with pytest.raises(caffe.CaffeLabError, match="matches no layer"):
        create_solver_from_text(tmp_path, text, TEST_SETTINGS, weights=weights_path)
