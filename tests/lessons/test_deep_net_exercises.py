"""The exercises of notebooks 11 to 13 accept PyTorch's results, and name the mistakes that students make."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import caffelab as caffe
from caffelab import lessons
from caffelab.lessons.handout import copy_lessons
from tests.support.lessons import MALFORMED_ANSWERS, run_exercises

STEM = [(7, 2, 1), (3, 2, 1), (3, 1, 1)]
QUERY, KEYS = [0, 0, 2, 2], [[1, 0, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0], [1, 0, 1, 0]]
check_stem = partial(lessons.check_field_size, layers=STEM)
check_paths = partial(lessons.check_path_counts, layers=[(3, 1, 1)] * 3)
check_dilations = partial(lessons.check_dilations, removed_strides=(2, 2))
check_channels = partial(lessons.check_dense_channels, input_channels=64, growth=32, unit=6)
check_tokens = partial(lessons.check_token_shape, shape=(3, 224, 224), patch=16)
check_weights = partial(lessons.check_attention_weights, query=QUERY, keys=KEYS)


def count_paths_in_pytorch(layers):
    """Return the gradient of the first output of all-ones convolutions, cropped to its nonzero part."""
    y = x = torch.zeros(1, 1, 80, 80, dtype=torch.float64, requires_grad=True)
    for kernel, stride, dilation in layers:
        y = functional.conv2d(y, torch.ones(1, 1, kernel, kernel, dtype=x.dtype), stride=stride, dilation=dilation)
    gradient = torch.autograd.grad(y[0, 0, 0, 0], x)[0][0, 0].numpy()
    size = np.flatnonzero(gradient[0])[-1] + 1
    return gradient[:size, :size]


def compute_residual_gradient(*arrays):
    x, weights, top_diff = map(torch.tensor, arrays)
    return torch.autograd.grad((x.requires_grad_() + weights @ x.relu()) @ top_diff, x)[0]


def attend_in_pytorch(*arrays):
    return functional.scaled_dot_product_attention(*(torch.tensor(array, dtype=torch.float64) for array in arrays))


@pytest.mark.parametrize("seed", range(15))
def test_path_counts_and_field_sizes_match_pytorch(seed):
    layers = np.random.default_rng(seed).integers(1, (5, 3, 4), (1 + seed % 3, 3)).tolist()
    expected = count_paths_in_pytorch(layers)
    np.testing.assert_array_equal(lessons.count_paths(layers), expected)
    assert lessons.check_field_size(len(expected), layers)
    assert lessons.check_path_counts(expected[0], layers)


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (lessons.check_field_formula, lambda layers: len(count_paths_in_pytorch(layers))),
        (lessons.check_batch_norm, lambda x: functional.batch_norm(torch.tensor(x), None, None, training=True)),
        (lessons.check_batch_norm, lambda x: torch.nn.BatchNorm2d(x.shape[1])(torch.tensor(x).float())),
        (lessons.check_residual_gradient, compute_residual_gradient),
        (lessons.check_patches, lambda x, patch: functional.unfold(torch.tensor(x), patch, stride=patch).T),
        (lessons.check_attention, attend_in_pytorch),
        (check_tokens, functional.unfold(torch.zeros(3, 224, 224), 16, stride=16).T.shape),
        (check_weights, attend_in_pytorch([QUERY], KEYS, np.eye(4))[0].round(decimals=2)),
    ],
)
def test_pytorchs_answers_pass(check, answer):
    assert check(answer), check(answer).message


def grow_field(layers, add_width, update_step=lambda step, stride: step * stride):
    size, step = 1, 1
    for kernel, stride, dilation in layers:
        size, step = size + add_width(kernel, stride, dilation, step), update_step(step, stride)
    return size


def normalize(x, axis, epsilon=1e-5, ddof=0, power=0.5):
    return (x - x.mean(axis, keepdims=True)) / (x.var(axis, ddof=ddof, keepdims=True) + epsilon) ** power


def attend(queries, keys, values, divisor=None, is_shifted=False, **sum_options):
    scores = queries @ keys.T / (divisor or queries.shape[1] ** 0.5)
    exponentials = np.exp(scores - is_shifted * scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(**{"axis": 1, "keepdims": True} | sum_options) @ values


def split_blocks(x, patch, order):
    blocks = x.reshape(len(x), x.shape[1] // patch, patch, -1, patch)
    return blocks.transpose(order).reshape(-1, len(x) * patch**2)


@pytest.mark.parametrize(
    ("check", "answer", "hint"),
    [
        (check_stem, 11, "each later layer"),
        (check_stem, 13, "do not add up"),
        (check_stem, 15, "not only in the next"),
        (check_stem, 18, "already 1 pixel"),
        (check_stem, 29, "own stride"),
        (check_stem, 63, "multiply only if"),
        (check_stem, 361, "not its area"),
        (lessons.check_field_formula, partial(grow_field, add_width=lambda k, s, d, j: (k - 1) * j), "Dilation spr"),
        (lessons.check_field_formula, partial(grow_field, add_width=lambda k, s, d, j: (k * d - 1) * j), "spans"),
        (lessons.check_field_formula, partial(grow_field, add_width=lambda k, s, d, j: k * d * j), "first element"),
        (lessons.check_field_formula, partial(grow_field, add_width=lambda k, s, d, j: (k - 1) * j * s), "own stride"),
        (check_paths, [1, 2, 3, 4, 3, 2, 1], "give a triangle"),
        (check_paths, [1, 6, 15, 20, 15, 6, 1], "Pascal"),
        (check_dilations, (2, 2), "not only its own"),
        (check_dilations, (2, 2), "Dilation 2 of 2 is not 2."),
        (check_dilations, (2, 3), "multiply"),
        (check_dilations, (4, 2), "later stage"),
        (lessons.check_batch_norm, partial(normalize, axis=0), "rows and columns"),
        (lessons.check_batch_norm, partial(normalize, axis=None), "its own mean"),
        (lessons.check_batch_norm, partial(normalize, axis=1), "axes to average over"),
        (lessons.check_batch_norm, partial(normalize, axis=(2, 3)), "InstanceNorm"),
        (lessons.check_batch_norm, partial(normalize, axis=(1, 2, 3)), "LayerNorm"),
        (lessons.check_batch_norm, partial(normalize, axis=(0, 2, 3), ddof=1), "n − 1"),
        (lessons.check_batch_norm, partial(normalize, axis=(0, 2, 3), power=1), "square root"),
        (lessons.check_batch_norm, partial(normalize, axis=(0, 2, 3), epsilon=0), "division by zero"),
        (lessons.check_gradient_trend, "vanish", "same number"),
        (lessons.check_residual_gradient, lambda x, w, dy: w.T @ dy * (x > 0), "branch alone"),
        (lessons.check_residual_gradient, lambda x, w, dy: 1 + w.T @ dy * (x > 0), "not 1"),
        (lessons.check_residual_gradient, lambda x, w, dy: dy + w.T @ dy, "x is negative"),
        (lessons.check_residual_gradient, lambda x, w, dy: (dy + w.T @ dy) * (x > 0), "only the branch"),
        (lessons.check_residual_gradient, lambda x, w, dy: dy + w @ dy * (x > 0), "transposed"),
        (lessons.check_residual_gradient, lambda x, w, dy: dy + w.T @ (dy * (x > 0)), "reverses the order"),
        (lessons.check_residual_gradient, lambda x, w, dy: dy + np.maximum(w.T @ dy, 0), "sign of x"),
        (check_channels, 256, "its own new channels"),
        (check_channels, 160, "block's input too"),
        (check_tokens, (196, 256), "values in a patch is not 256. A patch holds all 3 channels"),
        (check_tokens, (768, 196), "patches first"),
        (check_tokens, (197, 768), "class token"),
        (lessons.check_patches, lambda x, patch: caffe.im2col(x, patch, patch), "a token is a row"),
        (lessons.check_patches, lambda x, patch: caffe.im2col(x, patch).T, "stride must equal"),
        (lessons.check_patches, partial(split_blocks, order=(0, 1, 2, 3, 4)), "strips"),
        (lessons.check_patches, partial(split_blocks, order=(3, 1, 0, 2, 4)), "row of the grid"),
        (lessons.check_patches, partial(split_blocks, order=(1, 3, 2, 4, 0)), "channel changes slowest"),
        (lessons.check_patches, partial(split_blocks, order=(0, 1, 3, 2, 4)), "holds all channels"),
        (check_weights, [0.1, 0.78, 0.01, 0.1], "by √d before"),
        (check_weights, [0.25, 0.5, 0, 0.25], "exponential of each"),
        (check_weights, [0.21, 0.58, 0, 0.21], "e⁰ is 1"),
        (lessons.check_attention, partial(attend, divisor=1), "by √d before"),
        (lessons.check_attention, partial(attend, axis=0), "along each row"),
        (lessons.check_attention, partial(attend, axis=None), "its own sum"),
        (lessons.check_attention, partial(attend, keepdims=False), "keepdims"),
        (lessons.check_attention, partial(attend, is_shifted=True, axis=0), "along each row"),
        (lessons.check_attention, partial(attend, is_shifted=True, axis=None), "its own sum"),
        (lessons.check_attention, partial(attend, is_shifted=True, keepdims=False), "keepdims"),
        (lessons.check_attention, lambda q, k, v: attend(k, q, v), "belongs to a query"),
        (lessons.check_attention, lambda q, k, v: attend(q, k, v, len(q) ** 0.5), "number of tokens"),
        (lessons.check_shuffle_prediction, "similar", "order of its terms"),
    ],
)
def test_a_mistake_gets_its_hint(check, answer, hint):
    verdict = check(answer)
    assert not verdict and hint in verdict.message, verdict.message


def test_path_panels_share_one_pixel_size():
    figure = lessons.plot_paths([(3, 1, 1)], [(3, 1, 1)] * 4)
    assert [axes.get_xlim() for axes in figure.axes] == [(-3.5, 5.5), (-0.5, 8.5)]
    assert [text.get_text() for text in figure.axes[0].texts] == ["1"] * 9


def test_malformed_answers_get_a_verdict():
    value_checks = [check_stem, check_paths, check_dilations, check_channels, check_tokens, check_weights]
    for answer in MALFORMED_ANSWERS:
        for check in (*value_checks, lessons.check_gradient_trend, lessons.check_shuffle_prediction):
            assert not check(answer)
        for check in (lessons.check_field_formula, lessons.check_residual_gradient, lessons.check_patches):
            assert not check(lambda *_, answer=answer: answer)


def test_a_class_gets_blank_exercises_and_solutions_that_pass(tmp_path):
    copy_lessons(tmp_path / "class")
    for name, count in (("11_receptive_fields.ipynb", 5), ("12_deep_nets.ipynb", 4), ("13_attention.ipynb", 5)):
        assert [verdict.ok for verdict in run_exercises(tmp_path / "class-solutions" / name)] == [True] * count
        messages = [verdict.message for verdict in run_exercises(tmp_path / "class" / name)]
        assert messages == ["There is no answer here yet."] * count
