"""The Maps, Why and Attention tabs on a vision transformer, without a browser."""

import copy

import numpy as np
import pytest

import caffelab as caffe
from caffelab.plots import attention_maps
from tests.support.token_nets import import_vision_transformer


@pytest.fixture
def lab():
    lab = caffe.Lab(copy.copy(import_vision_transformer(2)[2]))
    yield lab
    lab.close()


def test_every_layer_is_shown_with_the_true_index_of_each_element(lab):
    for node in lab.net.graph.nodes:
        lab.stepper.select(node.index, sample=1, channel=5)
        assert not lab.blobs.error
        state = lab.blobs.view_state
        detail, array = state["detail"], eval(state["code"], {"net": lab.net})
        if "map_offsets" in detail:
            indices = detail["map_offsets"][0] + np.frombuffer(detail["position_offsets"], "<u4")
            assert np.array_equal(array.ravel()[indices], np.frombuffer(detail["values"], "<f4"))
    lab.stepper.select("blocks.0", sample=1, channel=5)
    tokens = lab.blobs.view_state["detail"]["tokens"]
    assert [token["index"] for token in tokens] == ["[1, 0, 5]", "[1, 25, 5]", "[1, 26, 5]"]
    assert lab.blobs.figure(chosen=True).axes


def test_the_attention_tab_follows_the_cursor_and_its_footer_gives_its_row(lab, monkeypatch):
    monkeypatch.setattr(attention_maps, "MAX_SENT_BYTES", 0)
    lab.tab = "Attention"
    view = lab.view("Attention")
    for layer, head, query in (("blocks.0.fc", 2, (1, 3)), ("blocks.1.norm1", None, 26)):
        lab.stepper.select(layer, sample=1)
        view.set(head=head, query=query)
        state = view.view_state
        assert layer[:8] in state["code"]
        rows = np.frombuffer(view.handle_row(state["row"])["weights"], "<f4").reshape(4, 27)
        assert np.allclose(eval(state["code"], {"net": lab.net, "caffe": caffe}), rows[-1 if head is None else head])
    assert "weights" not in view.attention
    assert view.handle_export("png")["content"].startswith(b"\x89PNG")
    for options in ({"head": 3}, {"query": (4, 0)}, {"query": 27}, {"heads": 1}):
        with pytest.raises(caffe.CaffeLabError):
            view.set(**options)


def test_the_why_tab_offers_rollout_and_notes_logits_and_missing_rectifiers(lab):
    view = caffe.WhyView(lab.stepper)
    assert "blocks.1.norm1" in view.view_state["code"]
    assert "logits" in view.view_state["classes_note"]
    view.set(method="guided_backprop")
    assert "plain gradient" in view.view_state["note"]
    view.set(method="attention_rollout")
    result = eval(view.view_state["code"], {"net": lab.net, "caffe": caffe})
    assert np.array_equal(view.arrays()["attention_rollout"], result)
