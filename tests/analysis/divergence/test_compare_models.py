"""compare_models: its inputs, its report, and what is not a fault."""

import copy

import numpy as np
import pytest
import torch

import caffelab as caffe
from tests.support.commands import run_command
from tests.support.pane_requests import send_request
from tests.support.ported_models import EXAMPLE, ResNet, create_module, create_port, import_module


def copy_resnet(**factors):
    net = copy.copy(import_module(ResNet))
    for name, factor in factors.items():
        net.params[name.replace("_", ".")][0].data[...] *= factor
    return net


def test_errors_match_pytorch_and_the_nets_are_unchanged():
    reference, candidate = import_module(ResNet), copy_resnet(second_conv1=1.5)
    version = reference.runtime.read_version()
    report = caffe.compare_models(reference, candidate)
    assert reference.runtime.read_version() == version
    modules = [create_module(ResNet), create_module(ResNet)]
    modules[1].second.conv1.weight.data *= 1.5
    inputs = [torch.tensor(EXAMPLE, requires_grad=True) for _ in modules]
    outputs = [module(x) for module, x in zip(modules, inputs)]
    for output in outputs:
        output.backward(torch.tensor(report.get_arrays("fc", diff=True)[0]))
    layers = {layer.name: layer for layer in report.layers}
    assert report.output_error == pytest.approx(
        (outputs[1] - outputs[0]).norm().item() / outputs[0].norm().item(), 1e-3
    )
    expected = (inputs[1].grad - inputs[0].grad).norm() / inputs[0].grad.norm()
    assert layers["x"].gradient_error == pytest.approx(expected.item(), 1e-3)
    assert layers["second.conv1"].own_error == pytest.approx(0.5, 1e-4)
    statuses = [layers[name].status for name in ("first.relu2", "second.conv1", "second.shortcut", "fc")]
    assert statuses == ["equal", "fault", "equal", "inherited"]
    assert layers["fc"].own_error < 1e-6 < layers["fc"].error


def test_it_opens_modules_and_other_precisions():
    exact = caffe.load_model(create_module(ResNet), EXAMPLE, dtype="float64")
    assert caffe.compare_models(exact, create_module(ResNet), (3, 3, 16, 16)).ok


def test_differences_that_cancel_are_no_fault():
    net = copy_resnet(second_conv1=4)
    net.params["second.bn1"][0].data[...] /= 4
    net.params["second.bn1"][2].data[...] *= 4
    report = caffe.compare_models(import_module(ResNet), net)
    assert report.ok and report.unmatched == ["second.conv1"]


def test_tolerance_and_16_bit_weights():
    net = copy_resnet()
    for blob in net.params["fc"]:
        blob.data[...] = blob.data.astype(np.float16)
    assert [fault.cause for fault in caffe.compare_models(import_module(ResNet), net).faults] == ["16-bit weights"]
    assert caffe.compare_models(import_module(ResNet), net, tolerance=1e-2).ok
    with pytest.raises(caffe.CaffeLabError, match="tolerance"):
        caffe.compare_models(net, net, tolerance=-1)


@pytest.mark.parametrize("seed", range(6))
def test_any_changed_parameter_is_found_in_a_renamed_port(seed):
    random, (port, _) = np.random.default_rng(seed), create_port(import_module(ResNet), is_caffe_style=True)
    name = random.choice(list(port.params))
    port.params[name][0].data[...] *= random.uniform(0.99, 1.01, port.params[name][0].shape)
    assert [fault.layer for fault in caffe.compare_models(import_module(ResNet), port).faults] == [name]


def test_every_layer_differs():
    net, random = copy_resnet(), np.random.default_rng(0)
    for blobs in net.params.values():
        blobs[0].data[...] *= random.uniform(0.5, 1.5, blobs[0].shape)
    assert [fault.layer for fault in caffe.compare_models(import_module(ResNet), net).faults] == list(net.params)


def test_the_first_layer_reads_other_channels_or_another_scale():
    flipped = copy_resnet()
    flipped.params["stem"][0].data[...] = flipped.params["stem"][0].data[:, ::-1].copy()
    for net, cause in ((flipped, "channel order"), (copy_resnet(stem=255), "input scale")):
        assert [fault[:2] for fault in caffe.compare_models(import_module(ResNet), net).faults] == [("stem", cause)]


def test_each_net_prepares_an_image_itself():
    reference, candidate = copy_resnet(), copy_resnet()
    reference.preprocessing, candidate.preprocessing = (caffe.Preprocessing(bgr=bgr) for bgr in (False, True))
    report = caffe.compare_models(reference, candidate, caffe.zoo.SAMPLE_PICTURE)
    assert [fault[:2] for fault in report.faults] == [("x", "channel order")]


def test_the_command(tmp_path, capsys):
    for name, net in {"a": copy_resnet(), "b": copy_resnet(fc=2)}.items():
        net.save_model(tmp_path / f"{name}.prototxt")
    copy_resnet().export_onnx(tmp_path / "a.onnx")
    run_command("compare", tmp_path / "a.prototxt", tmp_path / "a.onnx")
    assert "agree up to rounding" in capsys.readouterr().out
    (tmp_path / "c.prototxt").write_text(copy_resnet().to_text())
    for name, status, text in (("b", 1, "first differ at 'fc'"), ("c", 2, "--weights_b"), ("absent", 2, "absent")):
        with pytest.raises(SystemExit) as exit_info:
            run_command("compare", tmp_path / "a.onnx", tmp_path / f"{name}.prototxt")
        assert exit_info.value.code == status and text in "".join(capsys.readouterr())


def test_the_view_the_figure_and_the_html():
    text = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [2, 3, 6, 6] } } }'
    text += 'layer { name: "<b>$pool" type: "Pooling" bottom: "x" top: "y" pooling_param { kernel_size: 3 %s } }'
    reference = caffe.Net.from_text(text % "", caffe.TEST)
    for settings, panel_count in (("pool: AVE", 3), ("pad: 1", 2)):
        report = caffe.compare_models(reference, caffe.Net.from_text(text % settings, caffe.TEST))
        assert "&lt;b&gt;$pool" in report._repr_html_() and "<b>$pool" not in report._repr_html_()
        view = caffe.ComparisonView(report)
        assert (view.view_state["layer"], len(view.view_state["panels"])) == (1, panel_count)
        send_request(view, "show", channel=2, sample=1)
        for axes, array in zip(view.figure().subfigs[1].axes, report.get_arrays("<b>$pool")):
            np.testing.assert_array_equal(axes.images[0].get_array(), array[1, 2])
        assert send_request(view, "show", channel=3)["is_refused"]
        view.close()


def test_identities_in_other_positions_are_no_fault():
    def create_net(*layers):
        text = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [2, 5] } } }'
        for layer_type, bottoms, top in layers:
            wiring = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
            text += f'layer {{ name: "{top}" type: "{layer_type}" {wiring} top: "{top}" }}'
        return caffe.Net.from_text(text, caffe.TEST)

    reference = create_net(("TanH", "x", "a"), ("Add", "xa", "b"), ("Sigmoid", "b", "c"), ("Identity", "c", "d"))
    candidate = create_net(
        ("TanH", "x", "e"), ("Dropout", "e", "f"), ("Dropout", "f", "g"), ("Add", "xg", "h"), ("Sigmoid", "h", "i")
    )
    assert caffe.compare_models(reference, candidate).ok
    assert caffe.compare_models(candidate, reference).ok
