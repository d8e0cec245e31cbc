"""Deriving a net for single samples from one that is being trained."""

from copy import deepcopy

from ..formats.prototxt import Definition
from ..layer_types.base import require
from ..net.net import Net
from .array_inputs import create_unique_name
from .fine_tuning import find_prediction, find_upstream
from .runners import copy_device, copy_overrides


def create_inference_net(net: Net) -> Net:
    """Return a TEST net of the layers that compute the prediction of `net`, with a batch of 1, and shared parameters.

    Input layers replace its data layers, and a loss is replaced by the Softmax or Sigmoid that it applies.
    """
    graph, scores = net.graph, find_prediction(net.graph)
    upstream = find_upstream([scores.producer])
    message = deepcopy(graph.definition.net)
    del message.layer[:], message.output[:]
    for node in filter(upstream.__contains__, graph.nodes):
        if node.bottoms or node.slots:
            spec = message.layer.add()
            spec.CopyFrom(node.spec)
            del spec.include[:], spec.exclude[:], spec.loss_weight[:]
            continue
        for top in (top for top in node.tops if upstream.intersection(top.consumers)):
            shape = net.runtime.view.data[top].shape
            require(shape, f"{node.source_location}: its top {top.name!r} has no shape yet. Run the net once.")
            message.layer.add(
                name=top.name, type="Input", top=[top.name], input_param={"shape": [{"dim": (1, *shape[1:])}]}
            )
    losses = (node for node in scores.consumers if node.layer.loss_normalization)
    if loss := next(losses, None):
        name, layer_type = create_unique_name("prob", graph), str(loss.layer.loss_normalization).title()
        spec = message.layer.add(name=name, type=layer_type, bottom=[scores.name], top=[name])
        if loss.spec.HasField("softmax_param"):
            spec.softmax_param.CopyFrom(loss.spec.softmax_param)
    inference_net = Net(
        Definition(message, graph.definition.source),
        dtype=net.dtype,
        engine="tuned" if net.runtime.is_tuned else "plain",
    )
    copy_device(net, inference_net)
    copy_overrides(net, inference_net)
    inference_net.share_with(net)
    inference_net.labels, inference_net.preprocessing = net.labels, net.preprocessing
    return inference_net
