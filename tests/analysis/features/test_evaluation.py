"""The class activation maps, SmoothGrad and the checks of an attribution, against calculations in PyTorch."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.analysis.features import attribution
from tests.support.feature_nets import define_convolution
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net

torch = pytest.importorskip("torch")
token_nets = pytest.importorskip("tests.support.token_nets")
nn = torch.nn


def create_convolutional_model():
    layers = [nn.Conv2d(3, 6, 3, 2, 1), nn.ReLU(), nn.Conv2d(6, 8, 3, padding=1), nn.Tanh(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8 * 8 * 12, 5))


@pytest.fixture(scope="module", params=["convolutional", "tokens"])
def case(request):
    """A model, its input, its net, a module's path, and a function that arranges that module's output as maps."""
    if request.param == "convolutional":
        return *token_nets.import_model(create_convolutional_model), "1", lambda y: y[1]
    return *token_nets.import_vision_transformer(), "blocks.1.norm1", lambda y: y[1, 1:].T.reshape(-1, 4, 6)


def test_class_activation_maps_match_pytorch(case):
    model, x, net, path, arrange = case
    for target in range(3):
        scores, output = token_nets.record_outputs(model, x, path)
        scores[1, target].backward()
        maps, gradient = arrange(output.detach()), arrange(output.grad)
        assert_close(caffe.hires_cam(net, path, target, 1), (gradient * maps).sum(0).relu().numpy())
        assert_close(caffe.layer_cam(net, path, target, 1), (gradient.relu() * maps).sum(0).relu().numpy())
    assert caffe.hires_cam(net).any()


def test_smooth_grad_matches_pytorch(case):
    model, x, net, *_ = case
    noise = torch.tensor(np.random.default_rng(3).standard_normal((35, *x.shape[1:])), dtype=torch.float32)
    noisy = (x[1] + 0.2 * (x[1].max() - x[1].min()) * noise).requires_grad_()
    expected = torch.autograd.grad(model(noisy)[:, model(x)[1].argmax()].sum(), noisy)[0].mean(0)
    assert_close(caffe.smooth_grad(net, count=35, noise=0.2, seed=3, sample=1), expected.numpy())


def compute_curve(model, start, end, heatmap, target, steps):
    """The probability of `target` while the pixels of `start` become those of `end`, by descending `heatmap`."""
    order, images = torch.tensor(heatmap).flatten().argsort(descending=True, stable=True), []
    for step in range(steps + 1):
        image, indices = start.flatten(1).clone(), order[: round(step * len(order) / steps)]
        image[:, indices] = end.flatten(1)[:, indices]
        images.append(image.reshape(start.shape))
    return model(torch.stack(images)).softmax(1)[:, target].detach()


def test_curves_match_pytorch(case):
    model, x, net, path, _ = case
    gradient, empty = caffe.input_gradient(net, 2, 1), torch.full_like(x[1], 0.5)
    result = caffe.evaluate_attribution(net, gradient, 2, steps=12, baseline=0.5, seed=7, sample=1)
    for prefix, heatmap in (("", gradient.sum(0)), ("random_", np.random.default_rng(7).random((16, 24)))):
        for name, ends in (("deletion", (x[1], empty)), ("insertion", (empty, x[1]))):
            expected = compute_curve(model, *ends, heatmap, 2, 12)
            assert_allclose(getattr(result, prefix + name), expected, 1e-4)
            assert_allclose(getattr(result, f"{prefix}{name}_area"), torch.trapezoid(expected, dx=1 / 12), 1e-4)
    cam = caffe.layer_cam(net, path, sample=1)
    upsampled, top = caffe.over_picture(net, path, cam, smooth=True), model(x)[1].argmax()
    expected = compute_curve(model, x[1], 0 * empty, upsampled, top, 4)
    assert_allclose(caffe.evaluate_attribution(net, cam, steps=4, sample=1).deletion, expected, 1e-4)


def test_weight_randomization_matches_pytorch():
    model, x, net = token_nets.import_model(create_convolutional_model)
    result = caffe.check_weight_randomization(net, caffe.input_gradient, seed=5, sample=1)
    target, random, changed = model(x)[1].argmax(), np.random.default_rng(5), copy.deepcopy(model)
    assert result.layers == ["5", "2", "0"]
    for name, actual, correlation in zip(result.layers, result.maps, result.correlations):
        weights = changed[int(name)].weight.data.flatten(1)
        weights[...] = weights.square().mean(1, True).sqrt() * torch.tensor(random.standard_normal(weights.shape))
        image = x[1:].clone().requires_grad_()
        gradients = [torch.autograd.grad(variant(image)[0, target], image)[0][0] for variant in (model, changed)]
        assert_close(actual, gradients[1].numpy())
        ranks = torch.stack([gradient.abs().sum(0).flatten().argsort().argsort() for gradient in gradients])
        assert correlation == pytest.approx(float(torch.corrcoef(ranks)[0, 1]), abs=1e-3)
    assert_array_equal(net.params["5"][0].data, model[5].weight.detach())

    def detect_edges(net, sample):
        return np.diff(net.blobs[net.inputs[0]].data[sample], axis=2, prepend=0)

    assert_allclose(caffe.check_weight_randomization(net, detect_edges).correlations, 1)


def build_linear_net(size):
    text = define_inputs(x=(1, 1, size, size))
    net = caffe.Net.from_text(
        text + define_layer("ip", "InnerProduct", "x", "y", "inner_product_param { num_output: 1 }")
    )
    net.blobs["x"].data[...] = 1
    return net


def test_curves_of_a_unit_follow_its_value():
    net = build_linear_net(2)
    net.params["ip"][0].data[...] = [1, 4, 2, 3]
    result = caffe.evaluate_attribution(net, caffe.input_gradient(net), ("ip", 0))
    assert (result.deletion.tolist(), result.insertion.tolist()) == ([10, 6, 3, 1, 0], [0, 4, 7, 9, 10])
    assert (result.deletion_area, result.insertion_area) == (3.75, 6.25)


@pytest.mark.parametrize(("size", "stride", "edge"), [(45, 23, 45), (47, 23, 46), (None, None, 46)])
def test_occlusion_has_no_thin_lines(size, stride, edge):
    net = build_linear_net(224)
    net.params["ip"][0].data.reshape(224, 224)[:, 60] = 1 / (size or 46)
    row = caffe.occlusion(net, 0, size, stride)[100]
    # The squares at 23 and 46 hide column 60, and each of them lowers the score by 1.
    assert_allclose(row, np.repeat([0, 0.5, 1, 0.5, 0], [23, edge - 23, 23, 23, 178 - edge]), atol=1e-4)


def test_partial_occlusion_has_only_final_values():
    net = randomize_net(build_linear_net(40), 0)
    first, *_, last = (result for _, result in attribution.iterate_occlusion(net, 0))
    assert 0 < np.isnan(first).mean() < 1
    assert_array_equal(first[~np.isnan(first)], last[~np.isnan(first)])


def test_grad_cam_of_an_element_is_limited_to_what_it_reads():
    text = define_inputs(x=(1, 3, 12, 12)) + define_convolution("a", "x", "num_output: 4 kernel_size: 1")
    text += define_convolution("b", "a", "num_output: 2 kernel_size: 3 pad: 1") + define_layer("c", "TanH", "b", "c")
    net = randomize_net(caffe.Net.from_text(text), 0)
    weights = net.params["b"][0].data[1].sum(axis=(1, 2)) / 144
    everywhere = np.maximum(np.tensordot(weights, caffe.feature_maps(net, "a"), 1), 0)
    for row, column in ((2, 3), (9, 7)):
        expected, field = np.zeros((12, 12)), np.s_[row - 1 : row + 2, column - 1 : column + 2]
        expected[field] = everywhere[field] * (1 - caffe.feature_maps(net, "c")[1, row, column] ** 2)
        assert expected.any()
        assert_allclose(caffe.grad_cam(net, target=("c", 1, (row, column))), expected, 1e-3, 1e-9)


def read_figure(figure):
    return np.concatenate([np.ravel(image.get_array()) for axes in figure.axes for image in axes.images])


HEATMAP = np.random.default_rng(0).random((16, 24))
CALLS = {
    **{
        name: getattr(caffe, name)
        for name in [
            "input_gradient",
            "guided_backprop",
            "smooth_grad",
            "integrated_gradients",
            "occlusion",
            "grad_cam",
            "hires_cam",
            "layer_cam",
            "attention_rollout",
            "input_picture",
        ]
    },
    "get_attention": lambda net, **options: caffe.get_attention(net, "blocks.0", **options),
    "class_weights": lambda net, **options: caffe.class_weights(net, "embed", **options),
    "channel_order": lambda net, **options: caffe.channel_order(net, "embed", **options),
    "switch_off": lambda net, **options: caffe.switch_off(net, "embed", 0, **options).after,
    "curves": lambda net, **options: caffe.evaluate_attribution(net, HEATMAP, steps=2, **options).deletion,
    "randomization": lambda net, **options: caffe.check_weight_randomization(net, stages=1, **options).maps,
    "plot_overlay": lambda net, **options: read_figure(caffe.plot_overlay(net, HEATMAP, **options)),
    "plot_picture": lambda net, **options: read_figure(caffe.plot_picture(net, **options)),
    "plot_layers": lambda net, **options: read_figure(caffe.plot_layers(net, "embed", 1, **options)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_picture_replaces_the_sample_without_changing_the_net(name):
    _, x, original = token_nets.import_vision_transformer()
    net, picture = copy.copy(original), np.random.default_rng(1).integers(0, 256, (16, 24, 3), np.uint8)
    net.preprocessing = "-1 to 1"
    actual = CALLS[name](net, sample=1, picture=picture)
    assert_array_equal(net.blobs[net.inputs[0]].data, x)
    net.set_picture(picture, 1)
    assert_close(np.array(actual), np.array(CALLS[name](net, sample=1)))


def test_a_picture_replaces_a_data_layers_sample():
    source = define_layer("in", "DummyData", "", "x", "dummy_data_param { shape { dim: 2 dim: 3 dim: 4 dim: 4 } }")
    net = randomize_net(caffe.Net.from_text(source + define_convolution("a", "x", "num_output: 2 kernel_size: 1")), 0)
    net.preprocessing, picture = "0 to 1", Image.new("RGB", (4, 4), (10, 120, 250))
    assert caffe.input_picture(net, 1, picture=picture)[0, 0].tolist() == [10, 120, 250]
    assert_close(
        caffe.hires_cam(net, "a", ("a", 0), 1, picture=picture) * 16, caffe.feature_maps(net, "a", picture)[0].clip(0)
    )


def test_maximization_starts_from_a_picture():
    net = caffe.zoo.load("filters")
    image = caffe.input_picture(net)[::-1]
    assert np.corrcoef(caffe.maximise(net, steps=1, picture=image).ravel(), image.ravel())[0, 1] > 0.95


def test_overlay_options():
    net = build_linear_net(4)
    values = np.arange(16.0).reshape(4, 4)
    default = caffe.plot_overlay(net, values).axes[1].images[-1]
    assert (default.get_alpha()[0, 0], default.get_alpha()[3, 3], default.get_clim()) == (0, 0.66, (0, 15))
    image = caffe.plot_overlay(net, values, cmap="inferno", opacity=0.3, scale=40, signed=True).axes[1].images[-1]
    assert (image.get_cmap().name, image.get_alpha(), image.get_clim()) == ("inferno", 0.3, (-40, 40))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: caffe.plot_overlay(net, np.eye(4), cmap="fire"), "cmap must"),
        (lambda net: caffe.plot_overlay(net, np.eye(4), opacity=2), "opacity must"),
        (lambda net: caffe.plot_overlay(net, np.eye(4), scale=0), "scale must"),
        (lambda net: caffe.evaluate_attribution(net, np.eye(5)), "one map of 4×4"),
        (lambda net: caffe.evaluate_attribution(net, np.eye(4) * np.nan), "NaN"),
        (lambda net: caffe.evaluate_attribution(net, "grad_cam"), "array of numbers"),
        (lambda net: caffe.smooth_grad(net, noise=-1), "noise must"),
        (lambda net: caffe.smooth_grad(net, count=0), "count must"),
        (lambda net: caffe.check_weight_randomization(net, np.eye(4)), "must be a function"),
        (lambda net: caffe.check_weight_randomization(net, caffe.input_gradient, (0, 0)), "no layer up to it"),
    ],
)
def test_invalid_arguments_are_explained(call, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        call(build_linear_net(4))
