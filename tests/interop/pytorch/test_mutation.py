import pytest
import torch
from torch import nn

from tests.support.pytorch_import import Lambda, check_import


def write_slices(x):
    y = x * 1
    earlier_view = y.flatten(2)
    y[:, 1] += 1
    y[:, 2:, ::2].mul_(x[:, :1, :3])
    y[..., 0] = 0
    y[:, :, 1] = x[:, :, 2]
    return y, earlier_view


def write_through_views(x):
    y = x.clone()
    y.permute(0, 2, 3, 1)[..., :2].add_(x[:, 0, :, :, None])
    y.view(len(y), -1)[:, 5:9].add_(2)
    y.narrow(2, -3, 2).neg_()
    return y


def write_base(x):
    y = x.cos()
    view, copy = y[:, :2], y.transpose(1, 2).reshape(len(y), -1)
    y.mul_(3)
    return view, copy


def write_masks(x):
    y = x * 1
    y[y > 1] = 2
    y[:, [0, 2]] = x[:, 1:3]
    mask = x > 0
    mask &= x < 1
    return y.unsqueeze_(1), mask


def fill_new_tensor(x):
    y = torch.zeros(len(x), 5, 6, 6)
    y[:, 1:] = x
    return y


def write_without_gradient(x):
    y = x * 2
    y.data.clamp_(-1, 1)
    with torch.no_grad():
        y += 1
        scale = x.float().abs().amax(1, True)
    return y * scale + x


def write_diagonal(x):
    y = x * 1
    y.diagonal(dim1=2, dim2=3).zero_()
    return y


@pytest.mark.parametrize(
    "function", [write_slices, write_through_views, write_base, write_masks, fill_new_tensor, write_without_gradient]
)
def test_mutation(function):
    check_import(function)


def test_unusual_view_is_written_by_an_opaque_layer():
    check_import(write_diagonal, opaque_labels=["aten.diagonal", "write_view"])


def test_in_place_module_changes_its_input_for_later_readers():
    relu = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))
    check_import(Lambda(lambda self, x: self.relu(x) + x, relu=relu))


def test_in_place_opaque_module_changes_its_input_for_later_readers():
    module = Lambda(lambda self, x: self.relu(x) + x, relu=nn.ReLU(inplace=True))
    check_import(module, opaque="relu", opaque_labels=["ReLU"])
