"""DenseNet-121's input gradient against PyTorch in float64, on the device of the test run.

The gradient is discontinuous wherever a ReLU's input is zero or a pooling window has a tie. A few of its 15 million
ReLU inputs are within float32 rounding of zero, and one of them can change a pixel by 0.6% of the maximum. So the
reference takes the same branches as the net, and those are checked to differ from its own only within rounding.
"""

import numpy as np
import pytest

from caffelab.zoo import densenet as densenet_builder
from caffelab.zoo import hub
from tests.support.nets import assert_close

TARGET_CLASS = 285


def test_the_input_gradient_is_exact_for_the_branches_taken(densenet):
    torch = pytest.importorskip("torch")
    from benchmarks.peer import load_densenet121

    model = load_densenet121(hub.fetch_tensors(densenet_builder.REPOSITORY)).double().requires_grad_(False)[:-1]
    logits = densenet.forward(end="fc6")["fc6"].ravel()
    actual = densenet.backward(start="fc6", fc6=np.arange(1000) == TARGET_CLASS)["data"]
    relu_indices = iter([index for index, view in enumerate(densenet.layers) if view.type == "ReLU"])

    def apply_the_nets_mask(module, inputs, output):
        (z,), mask = inputs, torch.tensor(densenet.peek(next(relu_indices)) > 0)
        assert (z[mask != (z > 0)].abs() < 1e-6 * z.abs().max()).all()
        return z * mask

    def select_the_nets_maxima(module, inputs, output):
        indices = torch.nn.functional.max_pool2d(torch.tensor(densenet.peek("relu1")), 3, 2, 1, return_indices=True)[1]
        maxima = inputs[0].flatten(2).gather(2, indices.flatten(2)).view_as(output)
        assert (output - maxima).max() < 1e-6 * output.max()
        return maxima

    hooks = {torch.nn.ReLU: apply_the_nets_mask, torch.nn.MaxPool2d: select_the_nets_maxima}
    for module in model.modules():
        if type(module) in hooks:
            module.register_forward_hook(hooks[type(module)])
    x = torch.tensor(densenet.blobs["data"].data, dtype=torch.float64, requires_grad=True)
    (expected_logits := model(x)[0])[TARGET_CLASS].backward()
    assert_close(logits, expected_logits.detach().numpy(), 1e-5)
    assert_close(actual, x.grad.numpy(), 1e-5)
