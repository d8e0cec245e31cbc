"""Attribution, checked against PyTorch and against explicit passes."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.analysis.features import attribution, maps, maximization
from caffelab.runtime.runtime import Runtime
from caffelab.zoo import densenet as densenets
from caffelab.zoo import hub
from tests.support.nets import assert_close, define_inputs, define_layer, generate_random_prototxt, randomize_net


def assert_close_in_norm(actual, expected, tolerance=1e-3):
    """By norm, because rounding puts a few values on the other side of a ReLU."""
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def compute_guided_gradient(torch, model, x, target):
    for relu in (module for module in model.modules() if isinstance(module, torch.nn.ReLU)):
        relu.register_full_backward_hook(lambda module, into, out: (into[0].clamp(min=0),))
    return torch.autograd.grad(model[:-1](x.requires_grad_())[0, target], x)[0][0].numpy()


@pytest.fixture
def models():
    """A small DenseNet in both frameworks, with a batch of three."""
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("benchmarks.peer")
    torch.manual_seed(0)
    model, x = peer.build_densenet((2, 3), growth=4, classes=7), torch.randn(3, 3, 48, 48)
    model(x)  # so that the running statistics are not the trivial ones
    net = densenets.convert_tensors({key: value.numpy() for key, value in model.eval().state_dict().items()}, size=48)
    net.blobs["data"].reshape(*x.shape)
    net.blobs["data"].data[...] = x
    return torch, peer, model, net, x[1:2].clone()


def test_grad_cam_at_any_layer_matches_pytorch(models):
    _, peer, model, net, x = models
    block = model.features.denseblock1
    modules = {None: model.relu, "concat_2_1": block.denselayer1, "conv2_2/x1/scale": block.denselayer2.norm1}
    for name, module in (modules | {"conv1": model.features.conv0, "conv2_1/x2": block.denselayer1.conv2}).items():
        for target in (None, 2):
            expected = peer.compute_grad_cam(model, module, x, target)
            assert abs(caffe.grad_cam(net, name, target, sample=1) - expected).max() <= 1e-3 * expected.max()


def test_gradients_match_pytorch(models):
    torch, _, model, net, x = models
    path = (0.5 + torch.linspace(0.5, 36.5, 37)[:, None, None, None] / 37 * (x - 0.5)).requires_grad_()
    expected = torch.autograd.grad(model[:-1](path)[:, 4].sum(), path)[0].mean(0) * (x[0] - 0.5)
    assert_close_in_norm(attribution.integrated_gradients(net, 4, steps=37, baseline=0.5, sample=1), expected.numpy())
    first_block = model.features[:5](x.requires_grad_())[0]
    for element, score in ((None, first_block[9].mean()), ((3, 7), first_block[9, 3, 7])):
        expected = torch.autograd.grad(score, x, retain_graph=True)[0][0].numpy()
        assert_close_in_norm(attribution.input_gradient(net, ("concat_2_2", 9, element), sample=1), expected)
    assert_close_in_norm(attribution.guided_backprop(net, 4, sample=1), compute_guided_gradient(torch, model, x, 4))


def test_occlusion_and_ablation_match_pytorch(models):
    torch, _, model, net, x = models
    total, count = np.zeros((2, 48, 48))
    with torch.no_grad():
        for square in (np.s_[..., y : y + 20, z : z + 20] for y in (0, 15, 28) for z in (0, 15, 28)):
            occluded = x.clone()
            occluded[square] = 0
            total[square] += float(model[:-1](x)[0, 3] - model[:-1](occluded)[0, 3])
            count[square] += 1
        assert_close_in_norm(attribution.occlusion(net, 3, size=20, stride=15, sample=1), total / count, 1e-2)
        unit, before = model.features.denseblock1.denselayer1, model(x)[0].numpy()
        for name, module, channels in (("conv2_1/x2", unit.conv2, None), ("concat_2_1", unit, [1, 9])):
            indices = torch.tensor(channels or range(4))
            with module.register_forward_hook(lambda module, _, y, indices=indices: y.index_fill(1, indices, 0)):
                after = model(x)[0].numpy()
            result = attribution.switch_off(net, name, channels, sample=1)
            assert_close_in_norm(result.after - result.before, after - before, 1e-2)


def test_densenet_121_matches_pytorch(densenet):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("benchmarks.peer")
    model, x = peer.load_densenet121(hub.fetch_tensors(densenets.REPOSITORY)), torch.tensor(densenet.blobs["data"].data)
    assert_close_in_norm(caffe.grad_cam(densenet), peer.compute_grad_cam(model, model.relu, x))
    assert_close(maps.class_weights(densenet, "relu5_blk", "tabby"), model.classifier.weight[281].numpy())
    path = (torch.tensor([0.25, 0.75])[:, None, None, None] * x).requires_grad_()
    expected = torch.autograd.grad(model[:-1](path)[:, 285].sum(), path)[0].mean(0) * x[0]
    assert_close_in_norm(attribution.integrated_gradients(densenet, steps=2), expected.numpy(), 1e-2)
    assert_close_in_norm(
        attribution.guided_backprop(densenet, "Egyptian cat"), compute_guided_gradient(torch, model, x, 285), 1e-2
    )


def test_saliency_matches_the_record(densenet, shared):
    record = np.load(shared / "densenet121.npz")
    densenet.set_picture(record["picture"])
    saliency = abs(attribution.input_gradient(densenet)).max(axis=0)
    if densenet.device == "cpu":  # The GPU's kernels are up to 0.7% off at single pixels.
        assert abs(saliency - record["saliency"]).max() < 2e-3 * record["saliency"].max()
    expected = record["saliency"].astype(np.float32)
    assert np.linalg.norm(saliency - expected) < 3e-3 * np.linalg.norm(expected)


def copy_state(net):
    blobs = [*net.blobs.values(), *(blob for blobs in net.params.values() for blob in blobs)]
    return [array.copy() for blob in blobs for array in (blob.data, blob.diff)]


@given(st.integers(0, 10**6), st.sampled_from([caffe.TEST, caffe.TRAIN]))
def test_a_gradient_ignores_losses_and_old_diffs_and_changes_nothing(seed, phase):
    text = generate_random_prototxt(seed)
    net = randomize_net(caffe.Net.from_text(text, phase, dtype=np.float64), seed)
    clean = randomize_net(caffe.Net.from_text(text.replace("loss_weight: 0.5", ""), phase, dtype=np.float64), seed)
    caffe.Stepper(net).run_to(0, backward=True)
    before, node = copy_state(net), net.graph.nodes[1 + seed % (len(net.layers) - 1)] if net.layers[1:] else None
    if node is None:
        return
    actual = attribution.input_gradient(net, (node.index, 0, (1, 2)))
    attribution.guided_backprop(net)
    attribution.integrated_gradients(net, steps=2)
    attribution.occlusion(net, size=3, stride=3)
    attribution.switch_off(net, 0, 0)
    maximization.maximise(net, steps=1)
    for current, original in zip(copy_state(net), before):
        assert_array_equal(current, original)
    if not any("BatchNorm" in line and phase == caffe.TRAIN and "true" in line for line in text.splitlines()):
        name = node.tops[0].name
        seeds = np.zeros(clean.forward(end=node.index)[name].shape)
        seeds[0, 0, 1, 2] = 1
        clean.backward(start=node.index, **{name: seeds})
        assert_close(actual, clean.peek(0, diff=True)[0], 1e-9)


CLASSIFIER = (
    define_inputs(x=(4, 3, 8, 8), label=(4,))
    + define_layer("conv", "Convolution", "x", "h", "convolution_param { num_output: 5 kernel_size: 3 }")
    + define_layer("drop", "Dropout", "h", "h")
    + define_layer("ip", "InnerProduct", "h", "scores", "inner_product_param { num_output: 6 }")
    + define_layer("loss", "SoftmaxWithLoss", "scores label", "loss")
)


def test_a_training_net_is_explained_without_dropout_and_by_its_scores():
    train, test = (randomize_net(caffe.Net.from_text(CLASSIFIER, phase), 0) for phase in (caffe.TRAIN, caffe.TEST))
    train.forward()
    scores = test.forward(end="ip")["scores"][2]
    assert_close(maps.top_classes(train, 1, sample=2)[0].probability, np.exp(scores).max() / np.exp(scores).sum())
    blank = copy.copy(test).forward(x=0, end="ip")["scores"][2]
    # The net is linear, so the attributions sum exactly. 33 steps leave a last batch of one.
    assert_close(attribution.integrated_gradients(train, 3, steps=33, sample=2).sum(), scores[3] - blank[3])


def test_maximization_raises_the_channel_within_the_pixel_range():
    net = caffe.zoo.load("filters")
    image = maximization.maximise(net, ("relu1", 0), steps=60)  # vertical edges
    means, cat_means = (maps.feature_maps(net, "relu1", seen).mean(axis=(1, 2)) for seen in (image, None))
    assert means[0] > max(1.5 * means[1], 5 * cat_means[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: attribution.input_gradient(net, "egdes"), "Did you mean 'edges'"),
        (lambda net: attribution.input_gradient(net, 4), "has 4"),
        (lambda net: attribution.input_gradient(net, 0.5), "A target is"),
        (lambda net: attribution.input_gradient(net, ("conv1", 8)), "8 channels"),
        (lambda net: attribution.input_gradient(net, ("conv1", 0, (0, 112))), "no element"),
        (lambda net: attribution.input_gradient(net, sample=1), "no sample 1"),
        (lambda net: caffe.grad_cam(net, "conv2", ("conv1", 0)), "after the target"),
        (lambda net: caffe.grad_cam("net"), "Expected a Net"),
        (lambda net: attribution.integrated_gradients(net, steps=0), "steps"),
        (lambda net: attribution.integrated_gradients(net, baseline=[1, 2]), "baseline"),
        (lambda net: attribution.occlusion(net, size=8, stride=9), "stride"),
        (lambda net: attribution.switch_off(net, "conv1", [-1]), "8 channels"),
        (lambda net: maps.channel_order(net, "conv1", "size"), "'sparsity'"),
    ],
)
def test_invalid_arguments_are_explained(call, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        call(caffe.zoo.load("filters"))


def test_a_data_layers_batch_is_explained_without_advancing():
    source = define_layer(
        "in", "MemoryData", "", "x label", "memory_data_param { batch_size: 4 channels: 3 height: 8 width: 8 }"
    )
    fed = randomize_net(caffe.Net.from_text(source + CLASSIFIER[CLASSIFIER.index('layer { name: "conv"') :]), 0)
    from_input, x = (
        randomize_net(caffe.Net.from_text(CLASSIFIER), 0),
        np.random.default_rng(0).random((8, 3, 8, 8), np.float32),
    )
    fed.set_input_arrays(x, np.zeros(8, np.float32))
    from_input.blobs["x"].data[...] = x[:4]
    for function in (attribution.integrated_gradients, attribution.occlusion, caffe.grad_cam):
        assert_close(function(fed, sample=3), function(from_input, sample=3))
    fed.forward()
    assert_array_equal(fed.blobs["x"].data, x[:4])


def test_attribution_includes_blob_edits():
    edited, weighted = (randomize_net(caffe.Net.from_text(CLASSIFIER), 0) for _ in range(2))
    edited.forward()
    edited.scale_channel("h", 2, 0)
    for blob in weighted.params["conv"]:
        blob.data[2] = 0
    for function in (attribution.input_gradient, attribution.integrated_gradients, attribution.occlusion):
        assert_close(function(edited, 1, sample=3), function(weighted, 1, sample=3))


@pytest.mark.parametrize("function", [caffe.integrated_gradients, caffe.smooth_grad])
def test_the_sample_itself_runs_only_to_find_the_top_class(function, monkeypatch):
    caffe.set_random_seed(0)
    net, batch_sizes, forward = caffe.zoo.load("lenet", trained=False), [], Runtime.forward
    net.blobs["data"].reshape(1, 1, 28, 28)
    net.blobs["data"].data = np.random.default_rng(0).random((1, 1, 28, 28))
    top_class = int(copy.copy(net).forward()["prob"].argmax())

    def record_forward(runtime, *arguments):
        forward(runtime, *arguments)
        batch_sizes.append(runtime.view.data[runtime.graph.inputs[0]].shape[0])

    monkeypatch.setattr(Runtime, "forward", record_forward)
    assert_array_equal(function(net, top_class, 4), function(net, None, 4))
    assert batch_sizes == [4, 1, 4]
