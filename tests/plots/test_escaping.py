"""A layer's name is escaped in every figure, export and line of code."""

import io
import json
from xml.dom.minidom import parse, parseString

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import define_inputs, define_layer

NAME = '<b x="1">\'$\\frac{$_$\\\n</svg>&amp;{0}%s'
CONV = NAME + "conv1"


@pytest.fixture
def net():
    source = caffe.zoo.load("filters")
    source.edit(size=16)
    text = source.to_text()
    for old in ("conv1", "data", "prob", source.name):
        text = text.replace(f'"{old}"', json.dumps(NAME + old))
    net = caffe.Net.from_text(text)
    net.labels, net.preprocessing = [NAME] * len(source.labels), source.preprocessing
    net.set_picture(caffe.zoo.SAMPLE_PICTURE)
    net.forward()
    return net


def assert_shows_the_name(figure):
    figure.savefig(file := io.BytesIO(), format="svg")
    parseString(file.getvalue())
    assert b"&lt;b x" in file.getvalue()


def test_figures(net, tmp_path):
    for figure in (caffe.plot_layers(net, [CONV]), caffe.plot_filters(net, CONV), caffe.plot_picture(net)):
        assert_shows_the_name(figure)
    caffe.ConvExplorer(net, CONV).export(tmp_path / "slide.svg")
    assert not parse(str(tmp_path / "slide.svg")).getElementsByTagName("b")


def test_training_curves(tmp_path):
    losses = "".join(define_layer(f"l{i}", "Reduction", "y", f"top{i}", "loss_weight: 1") for i in range(2))
    text = (
        define_inputs(x=(2, 3), label=(2,))
        + define_layer("y", "InnerProduct", "x", "y", "inner_product_param { num_output: 2 }")
        + losses
    )
    text += define_layer("right", "Accuracy", "y label", "top2")
    text = text.replace('"top', json.dumps(NAME)[:-1])
    solver = caffe.ArraySolver(caffe.Net.from_text(text), np.ones((2, 3)), [0, 1], batch_size=2)
    solver.step(2)
    assert_shows_the_name(caffe.plot_training(solver))


def test_reports_and_static_previews(net):
    for report in (caffe.profile(net, 1), caffe.health(net), caffe.check_gradient(net, CONV)):
        assert "&lt;b x" in report._repr_html_()
        assert "<b x" not in report._repr_html_()
    lab = caffe.Lab(net)
    for lab.tab in ("Maps", "Picture", "Why", "im2col", "Params"):
        assert not parseString(lab.render_static_preview()["image/svg+xml"]).getElementsByTagName("b")


def test_copied_python(net):
    net.edit(CONV, stride=2)
    code, edited = net.to_python(), net.to_text()
    net.undo()
    exec(code, {"net": net})
    assert net.to_text() == edited
    assert eval(caffe.ConvExplorer(net, CONV).as_python(), {"net": net, "caffe": caffe}).pictures
