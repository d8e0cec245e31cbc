import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import caffelab as caffe
from tests.support.pytorch_import import Lambda, assert_net_matches, check_import, create_tensors


def drop_by_bernoulli(self, x):
    return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.75).div_(0.75) if self.training else x


def drop_by_floor(self, x):
    return x.div(0.75) * (0.75 + torch.rand(len(x), 1, 1, 1)).floor_() if self.training else x


def attend(self, x):
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.25 if self.training else 0)


def list_dropouts(net):
    layers = [node.layer for node in net.runtime.read().graph.nodes if node.type == "Dropout"]
    return [(layer.ratio, list(layer.param.shared_axis)) for layer in layers]


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    ("drop", "shared_axes"),
    [
        (nn.Dropout(0.25), []),
        (nn.Dropout2d(0.25), [2, 3]),
        (Lambda(drop_by_bernoulli, unused=None), [1, 2, 3]),
        (Lambda(drop_by_floor, unused=None), [1, 2, 3]),
    ],
)
def test_dropout_is_active_in_training(drop, shared_axes, is_training):
    module = Lambda(lambda self, x: self.drop(x) + x, drop=drop).train(is_training)
    net = caffe.load_model(module, (1, 2, 3, 3), phase=caffe.TRAIN)
    assert list_dropouts(net) == [(0.25, shared_axes)]
    net.blobs["x_0"].reshape(200, 2, 3, 3)
    (y,) = net.forward(x_0=np.ones((200, 2, 3, 3))).values()
    np.testing.assert_allclose(np.unique(y), [1, 1 + 1 / 0.75], rtol=1e-6)
    assert not np.ptp(y, axis=tuple(shared_axes)).any()


@pytest.mark.parametrize(
    "module",
    [
        Lambda(attend, unused=None),
        Lambda(lambda self, x: self.attention(x, x, x)[0], attention=nn.MultiheadAttention(4, 2, dropout=0.25)),
    ],
)
def test_attention_dropout_is_found_in_eval_mode(module):
    assert list_dropouts(caffe.load_model(module.eval(), (2, 3, 4))) == [(0.25, [])]


def test_disabled_dropout_has_no_layer():
    assert not list_dropouts(caffe.load_model(Lambda(lambda x: F.dropout(x, training=False).cos()), (2, 3)))


@pytest.mark.parametrize("is_training", [False, True])
def test_batch_norm_trains_like_pytorch(is_training):
    module, tensors = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3, momentum=0.3)), create_tensors([(4, 2, 3, 3)])
    net = caffe.load_model(module.train(is_training), tensors[0], **({} if is_training else {"phase": caffe.TRAIN}))
    assert_net_matches(net, module.train(), tensors)
    module(*tensors)
    np.testing.assert_allclose(net.params["1"][3].data, module[1].running_var, rtol=1e-5)


def test_frozen_batch_norm_stays_frozen():
    module, tensors = nn.Sequential(nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3)), create_tensors([(4, 3)])
    assert_net_matches(caffe.load_model(module, tensors[0]), module, tensors)


def test_new_container_of_eval_modules_is_in_the_test_phase():
    net = caffe.load_model(nn.Sequential(nn.Dropout(0.25).eval(), nn.Tanh()), (2, 3))
    assert (net.phase, list_dropouts(net)) == (caffe.TEST, [(0.25, [])])


def test_parameters_that_training_overwrites_keep_their_values():
    def scale(self, x):
        if self.training:
            self.weight.data.add_(1)
        return x * self.weight

    check_import(Lambda(scale, weight=nn.Parameter(torch.rand(6))).eval())
