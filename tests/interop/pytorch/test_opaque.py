import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import caffelab as caffe
from caffelab.layer_types import opaque
from tests.support.pytorch_import import Lambda, assert_net_matches, check_import, create_tensors


class Binarize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        ctx.mask = x.abs() < limit
        return torch.from_numpy(np.sign(x.detach().numpy()))

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.mask, None


class WrongProduct(torch.autograd.Function):
    @staticmethod
    def forward(x, weight):
        return x * weight

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return 2 * gradient * weight, (gradient * x).sum((0, 1, 2))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)

    def forward(self, x, *, scale=1):
        if x.mean() > 0:
            return self.norm(self.conv(x)) * scale
        return -x


binarize = Binarize.apply


def create_gated_model():
    return nn.Sequential(nn.Sigmoid(), nn.Sequential(Gate()), nn.Conv2d(4, 2, 1)).eval()


def create_wrong_product():
    return Lambda(lambda self, x: WrongProduct.apply(x, self.weight), weight=nn.Parameter(torch.rand(6)))


def test_operator_without_converter():
    check_import(lambda x: torch.cummax(x, 1), opaque_labels=["aten.cummax"])


def test_complex_values_stay_within_one_layer():
    labels = ["aten.fft_rfft, aten.mul, aten.fft_irfft"]
    check_import(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2), opaque_labels=labels)


def test_data_dependent_shapes():
    check_import(lambda x: x[x > 1], opaque_labels=["aten.index"])
    labels = ["aten.index, aten.mean", "aten.mul"]
    check_import(lambda x: (x[x > 0].mean(), x * x.argmax().item()), opaque_labels=labels)


def test_opaque_submodule_with_data_dependent_shape():
    module = nn.Sequential(Lambda(lambda x: x[x[:, 0] > 0]), nn.Linear(3, 2))
    check_import(module, (8, 3), opaque="0", opaque_labels=["Lambda"], batch_size=11)


def test_recurrent_modules():
    module = Lambda(
        lambda self, x: self.gru(self.lstm(x)[0])[0],
        lstm=nn.LSTM(3, 4, batch_first=True),
        gru=nn.GRU(4, 2, batch_first=True),
    )
    check_import(module, (2, 5, 3), opaque_labels=["LSTM", "GRU"])


def test_autograd_function_keeps_its_backward():
    forward = vars(Binarize)["forward"]
    check_import(lambda x: binarize(x, 0.5), opaque_labels=["Binarize"])
    assert vars(Binarize)["forward"] is forward


def test_gradient_check_finds_a_wrong_backward():
    net = check_import(create_wrong_product(), opaque_labels=["WrongProduct"])
    assert not caffe.check_gradient(net, net.outputs[0]).ok


def test_backward_hook_changes_the_gradient():
    module = nn.Sequential(nn.Conv2d(4, 2, 1), nn.Tanh())
    module[1].register_full_backward_hook(lambda _, gradients, output_gradients: (-gradients[0],))
    check_import(module, opaque_labels=["Tanh"])


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint_is_transparent(use_reentrant):
    check_import(lambda x: checkpoint(torch.tanh, x, use_reentrant=use_reentrant))


@pytest.mark.parametrize("select", [lambda model: "1.0", lambda model: [Gate], lambda model: model[1][0]])
def test_opaque_submodule(select):
    model = create_gated_model()
    net = check_import(model, opaque=select(model), opaque_labels=["Gate"])
    assert caffe.check_gradient(net, "1.0").ok


def test_opaque_submodule_takes_keywords_and_both_branches():
    module = Lambda(lambda self, x: self.gate(x, scale=3), gate=Gate()).eval()
    net = caffe.load_model(module, torch.ones(2, 4, 6, 6), opaque="gate")
    assert_net_matches(net, module, [torch.rand(2, 4, 6, 6) - 1])


def test_opaque_submodule_updates_its_statistics_in_training():
    model, (x,) = create_gated_model(), create_tensors([(2, 4, 6, 6)])
    net = caffe.load_model(model, x, opaque=Gate, phase=caffe.TRAIN)
    actual = net.forward()[net.outputs[0]]
    np.testing.assert_allclose(actual, model.train()(x).detach(), atol=1e-5)
    key = "1.0.norm.running_mean"
    np.testing.assert_allclose(net.get_state_dict()[key], model.state_dict()[key], atol=1e-6)


def test_random_layer_has_the_same_draw_in_backward():
    net = caffe.load_model(Lambda(lambda x: x * torch.randn_like(x)), torch.ones(2, 8))
    first, second = (net.forward()[net.outputs[0]] for _ in range(2))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(net.backward(**{net.outputs[0]: np.ones((2, 8))})["x_0"], second)


def test_trace_failure_names_the_line_and_the_fix():
    line_number = Gate.forward.__code__.co_firstlineno + 1
    with pytest.raises(caffe.CaffeLabError, match=rf"test_opaque.py, line {line_number} .*opaque=\['1.0'\]"):
        caffe.load_model(create_gated_model(), (2, 4, 6, 6))


@pytest.mark.parametrize(
    ("selector", "message"),
    [("1.1", "Did you mean"), (nn.Linear, "class Linear"), (nn.ReLU(), "this ReLU"), (3, "got 3")],
)
def test_unknown_selector(selector, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.load_model(create_gated_model(), (2, 4, 6, 6), opaque=selector)


def test_saved_net_in_another_process(tmp_path, monkeypatch):
    net = caffe.load_model(create_gated_model(), (2, 4, 6, 6), opaque=Gate)
    paths = net.save_model(tmp_path / "gated")
    monkeypatch.setattr(opaque, "_functions", {})
    with pytest.raises(caffe.CaffeLabError, match=r"opaque layer \(Gate\).*partial=True"):
        caffe.Net(*paths, caffe.TEST)
    assert "0" in caffe.Net(*paths, caffe.TEST, partial=True).blobs


def test_instance_norm_with_running_statistics():
    check_import(nn.InstanceNorm2d(4, track_running_stats=True).eval(), opaque_labels=["aten.instance_norm"])
