"""Comparing one of the importers' operations with PyTorch, in values, dtypes and gradients."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.formats.prototxt import Definition
from caffelab.interop.assembly import assemble_net
from caffelab.interop.builder import NetBuilder
from caffelab.interop.operands import Weight

torch = pytest.importorskip("torch")
F = torch.nn.functional


def sample(*shape):
    """Return normal float32 values, which depend only on `shape`."""
    return np.random.default_rng(shape or 0).standard_normal(shape, np.float32)


def create_weight(key, *shape):
    return Weight(key, np.random.default_rng(list(key.encode())).uniform(0.5, 1.5, shape).astype(np.float32))


def assert_matches_pytorch(operation, reference, *operands, layer_types=None, checks_gradients=True):
    """Compare `operation(builder, *operands)` with `reference(*operands)`. Each array operand is an input of the net.

    `layer_types` lists the expected layers other than inputs and stored values, separated by spaces.
    """
    builder = NetBuilder()
    inputs = {f"x{index}": x for index, x in enumerate(operands) if isinstance(x, np.ndarray)}
    arguments = [builder.add_input(f"x{i}", x) if f"x{i}" in inputs else x for i, x in enumerate(operands)]
    for index, result in enumerate(_to_tuple(operation(builder, *arguments))):
        builder.add_output(f"y{index}", result)
    if layer_types is not None:
        assert [record.type for record in builder.layers if record.bottoms] == layer_types.split()
    definition, weights = assemble_net(builder)[:2]
    net = caffe.Net(Definition(definition, "operation"), weights=weights or None)
    outputs, tensors = net.forward(**inputs), list(map(_to_tensor, operands))
    top_diffs, loss = {}, 0
    for (name, actual), expected in zip(outputs.items(), _to_tuple(reference(*tensors)), strict=True):
        np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=2e-5, atol=2e-6, strict=True)
        if expected.requires_grad:
            top_diffs[name] = sample(*actual.shape)
            loss = loss + (expected * torch.tensor(top_diffs[name])).sum()
    if not top_diffs or not checks_gradients:
        return
    net.backward(**top_diffs)
    loss.backward()
    blobs = {name: net.blobs[name] for name in inputs}
    blobs |= {p.name: blob for spec in definition.layer for p, blob in zip(spec.param, net.layer_dict[spec.name].blobs)}
    for index, (operand, tensor) in enumerate(zip(operands, tensors)):
        if torch.is_tensor(tensor) and tensor.grad is not None:
            diff = blobs[operand.key if isinstance(operand, Weight) else f"x{index}"].diff.reshape(tensor.shape)
            np.testing.assert_allclose(diff, tensor.grad.numpy(), rtol=1e-4, atol=1e-5, err_msg=f"operand {index}")


def _to_tuple(results):
    return tuple(results) if isinstance(results, tuple) else (results,)


def _to_tensor(operand):
    if isinstance(operand, Weight):
        return torch.tensor(operand.values, requires_grad=operand.trainable)
    return (
        torch.tensor(operand, requires_grad=operand.dtype.kind == "f") if isinstance(operand, np.ndarray) else operand
    )
