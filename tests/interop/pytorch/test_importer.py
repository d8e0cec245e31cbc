import copy
import dataclasses
import functools
import threading
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn

import caffelab as caffe
from tests.support.pytorch_import import Lambda, assert_close, assert_net_matches, check_import, create_tensors

SHAPE = (2, 4, 6, 6)
recorded = []


@dataclasses.dataclass
class Prediction:
    logits: torch.Tensor
    loss: torch.Tensor | None
    features: tuple


class Head(nn.Module):
    def forward(self, image, scale=1, *, extras):
        return Prediction(image * scale, None, (image + extras["offset"], image.cos()))


class Extractor(nn.Module):
    """It collects a feature with a hook that is a closure over `self`."""

    def __init__(self):
        super().__init__()
        self.body, self.features, self.lock = create_model(), {}, threading.Lock()
        self.body[0].register_forward_hook(lambda module, args, result: self.features.update(conv=result))

    def forward(self, x):
        self.body(x)
        return self.features["conv"]


class CachedTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.cache = nn.Parameter(torch.randn(3)), {}
        self.register_buffer("index", torch.arange(6) % 3)

    def train(self, mode=True):
        self.cache = {} if mode else self.cache
        return super().train(mode)

    def forward(self, x):
        return x + self.cache.setdefault("bias", self.table[self.index])


def create_model():
    return nn.Sequential(nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.Identity(), nn.Dropout(), nn.Flatten()).eval()


def run_net(net):
    return net.forward()[net.outputs[0]]


def test_names_and_scopes():
    net = check_import(nn.Sequential(create_model(), nn.Linear(48, 2)).eval())
    assert [(node.name, node.scope) for node in net.runtime.read().graph.nodes][:2] == [
        ("input", ()),
        ("0.0", ("0", "0")),
    ]
    assert [blob.data.shape for blob in net.params["0.0"]] == [(3, 4, 3, 3), (3,)]


def test_bare_layer_is_a_model():
    check_import(nn.Conv2d(4, 2, 3))


def test_shared_modules_and_tied_weights():
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    module = nn.Sequential(first, nn.Tanh(), first, second)
    state = check_import(module).get_state_dict()
    assert list(state) == list(module.state_dict())
    module.load_state_dict(state)


def test_frozen_parameter_is_not_learned():
    module = nn.Linear(6, 2)
    module.weight.requires_grad = False
    (_, node) = check_import(module).runtime.read().graph.nodes
    assert [entry.lr_mult for entry in node.spec.param] == [0, 1]


def test_inputs_and_outputs_are_named_by_arguments_and_keys():
    image, offset = create_tensors([(2, 3), (2, 3)])
    net = caffe.load_model(Head(), {"image": image, "scale": 2, "extras": {"offset": offset}})
    assert (net.inputs, net.outputs) == (["image", "extras_offset"], ["logits", "features_0", "features_1"])
    assert_close(net.forward()["logits"], 2 * image, "logits")


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: (x.cos(), x), ["output_0", "output_1"]),
        (lambda x: namedtuple("Pair", "mean scale")(x.cos(), x.sin()), ["mean", "scale"]),
        (lambda x: x.max(1), ["values", "indices"]),
    ],
)
def test_tuple_outputs(function, names):
    assert check_import(Lambda(function)).outputs == names


@pytest.mark.parametrize(
    "convert",
    [nn.Module.double, nn.Module.half, nn.Module.bfloat16, nn.DataParallel, torch.compile],
    ids=lambda convert: convert.__name__,
)
def test_dtypes_and_wrappers(convert):
    module, (x,) = create_model(), create_tensors([SHAPE])
    net = caffe.load_model(convert(module), x)
    assert_close(run_net(net), module.float()(x), "the output")
    assert "0" in net.params


@pytest.mark.filterwarnings("ignore:.*jit.*")
@pytest.mark.parametrize(
    ("create", "example", "message"),
    [
        (lambda: torch.jit._trace.trace(nn.Tanh(), torch.ones(1)), SHAPE, "TorchScript.*Pass the nn.Module"),
        (lambda: create_model().to("meta"), SHAPE, "meta device"),
        (lambda: nn.LazyLinear(2), SHAPE, "Call it once"),
        (create_model, None, "needs an example_input"),
        (create_model, (2, 5, 6, 6), r"fails in PyTorch on the example input \(\(2, 5, 6, 6\) float32\)"),
        (Head, {"picture": SHAPE}, r"does not fit forward\(image, scale, extras\)"),
        (lambda: Lambda(lambda x: 3), SHAPE, "returns no tensor"),
        (lambda: Lambda(torch.fft.fft), SHAPE, "view_as_real"),
    ],
)
def test_errors(create, example, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.load_model(create(), example)


def test_module_is_unchanged():
    module = create_model().train()
    module(torch.randn(SHAPE)).sum().backward()
    module[0].register_forward_hook(lambda _, args, result: recorded.append(result.detach().numpy()))
    state, gradient = copy.deepcopy(module.state_dict()), module[0].weight.grad.clone()
    random_state = torch.get_rng_state()
    net = caffe.load_model(module, SHAPE)
    net.params["0"][0].data[...] = 0
    net.forward()
    torch.testing.assert_close((module.state_dict(), module[0].weight.grad), (state, gradient), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(part.training for part in module.modules())
    assert (recorded, [len(part._forward_hooks) for part in module.modules()]) == ([], [0, 1, 0, 0, 0, 0])


def test_net_does_not_alias_the_module():
    module, x = create_model(), torch.ones(SHAPE)
    net, expected = caffe.load_model(module, x), module(x)
    for tensor in (x, *module.state_dict().values()):
        tensor.zero_()
    assert_close(run_net(net), expected, "the output")


def test_hook_that_collects_features():
    module, (x,) = Extractor(), create_tensors([SHAPE])
    net = caffe.load_model(module, x)
    assert not module.features
    assert_close(run_net(net), module(x), "the output")


def test_cached_table_stays_learnable():
    module, tensors = CachedTable().eval(), create_tensors([SHAPE])
    module(*tensors)
    net = caffe.load_model(module, tensors[0])
    assert module.cache
    assert_net_matches(net, module.train(), tensors)


def test_batch_size_as_a_number_is_not_reused_for_another_batch():
    with pytest.raises(caffe.CaffeLabError, match="the batch size cannot change"):
        check_import(lambda x: x / len(x), (1, 3))


def test_global_cache_gets_ordinary_tensors():
    create_ramp = functools.cache(lambda: torch.arange(6.0))
    check_import(lambda x: x * create_ramp())


def test_forward_under_no_grad_keeps_gradients():
    net = caffe.load_model(Lambda(torch.no_grad()(lambda x: x * 2)), (2, 3))
    net.forward()
    assert (net.backward(**{net.outputs[0]: np.ones((2, 3))})["x_0"] == 2).all()


@pytest.mark.parametrize("dynamic_shapes", [None, [{0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}]])
def test_exported_program(dynamic_shapes):
    module = nn.Sequential(create_model(), Lambda(lambda x: x.view(x.shape[0], 2, -1))).eval()
    program = torch.export.export(module, (torch.randn(SHAPE),), dynamic_shapes=dynamic_shapes)
    tensors = create_tensors([(3, 4, 7, 6) if dynamic_shapes else SHAPE])
    net = caffe.load_model(program, tensors[0] if dynamic_shapes else None)
    assert net.inputs == ["input"]
    assert_close(net.forward(input=tensors[0])[net.outputs[0]], module(*tensors), "the output")
    assert_close(net.peek("0.1"), module[0][:2](*tensors), "0.1")
