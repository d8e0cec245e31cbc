"""Importing tiny PyTorch modules, and comparing the nets with them."""

import copy
from collections import Counter

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from caffelab.interop.loading import import_model


class Lambda(nn.Module):
    """A module that computes `function(*inputs)`, or `function(self, *inputs)` if it has `attributes`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function, self.takes_self = function, bool(attributes)
        for name, attribute in attributes.items():
            setattr(self, name, attribute)

    def forward(self, *x):
        return self.function(self, *x) if self.takes_self else self.function(*x)


def create_tensors(inputs, seed=0, batch_size=None):
    """Return a tensor for each shape or tensor in `inputs`, with `batch_size` samples if that is given."""
    generator = torch.Generator().manual_seed(seed)
    tensors = [item if torch.is_tensor(item) else torch.randn(item, generator=generator) for item in inputs]
    if batch_size is None:
        return tensors
    tiled = [tensor[torch.arange(batch_size) % len(tensor)] for tensor in tensors]
    return [torch.randn(x.shape, generator=generator) if x.is_floating_point() else x for x in tiled]


def list_opaque_labels(net):
    return [node.layer.param.label for node in net.runtime.read().graph.nodes if node.type == "Opaque"]


def assert_close(actual, expected, label, tolerance=1e-4):
    expected = expected.detach().numpy()
    assert actual.shape == expected.shape, label
    magnitude = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0)).max(initial=1e-2)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * magnitude, err_msg=label)


def assert_net_matches(net, module, tensors, tolerance=1e-4):
    """Compare the outputs, the submodules' outputs, and the gradients of the inputs and parameters."""
    module, results, call_counts = copy.deepcopy(module), {}, Counter()

    def record_result(path, result):
        call_counts[path] += 1
        if torch.is_tensor(result):
            results[path] = result.detach().clone()

    for path, submodule in list(module.named_modules())[1:]:
        submodule.register_forward_hook(lambda _, args, result, path=path: record_result(path, result))
    leaves = [tensor.clone().requires_grad_(tensor.is_floating_point()) for tensor in tensors]
    outputs = [y for y in tree_leaves(module(*(leaf.clone() for leaf in leaves))) if torch.is_tensor(y)]
    for name, tensor in zip(net.inputs, tensors):
        net.blobs[name].reshape(*tensor.shape)
    actual = net.forward(**{name: tensor.numpy() for name, tensor in zip(net.inputs, tensors, strict=True)})
    for name, expected in zip(net.outputs, outputs, strict=True):
        assert_close(actual[name], expected, name, tolerance)
    opaque_scopes = tuple(node.spec.scope for node in net.runtime.read().graph.nodes if node.type == "Opaque")
    for path, expected in results.items():
        if call_counts[path] == 1 and not path.startswith(opaque_scopes):
            assert_close(net.peek(path), expected, path, tolerance)

    seeds = dict(zip(net.outputs, create_tensors([y.shape for y in outputs], seed=3)))
    differentiable = {name: y for name, y in zip(net.outputs, outputs) if y.requires_grad}
    if not differentiable:
        return
    torch.autograd.backward(list(differentiable.values()), [seeds[name] for name in differentiable])
    net.clear_param_diffs()
    net.backward(**{name: seed.numpy() for (name, seed), y in zip(seeds.items(), outputs) if y.is_floating_point()})
    for name, leaf in zip(net.inputs, leaves):
        if leaf.requires_grad:
            expected = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            assert_close(net.blobs[name].diff, expected, f"the gradient of {name}", 10 * tolerance)
    blobs = {
        entry.name: blob
        for node in net.runtime.read().graph.nodes
        for entry, blob in zip(node.spec.param, net.params.get(node.name, ()))
    }
    for key, parameter in module.named_parameters():
        if parameter.grad is not None and parameter.grad.abs().max() > 1e-4:
            diff = blobs[key].diff.reshape(parameter.shape)
            assert_close(diff, parameter.grad, f"the gradient of {key}", 10 * tolerance)


def check_import(model, *inputs, opaque_labels=(), batch_size=3, **options):
    """Import `model`, a module or a function, compare the two on `inputs` and at `batch_size`, and return the net."""
    module = model if isinstance(model, nn.Module) else Lambda(model).eval()
    inputs = inputs or [(2, 4, 6, 6)]
    net = import_model(module, tuple(create_tensors(inputs)), **options)
    assert list_opaque_labels(net) == list(opaque_labels), list_opaque_labels(net)
    assert_net_matches(net, module, create_tensors(inputs, seed=1))
    if batch_size:
        net.source = None
        assert_net_matches(net, module, create_tensors(inputs, seed=2, batch_size=batch_size))
    return net
