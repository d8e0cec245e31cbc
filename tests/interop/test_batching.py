"""An imported net runs at any batch size without its source, or says why it cannot."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.interop.operands import get_shape
from caffelab.interop.operations.activations import apply_softmax
from caffelab.interop.operations.attention import attend
from caffelab.interop.operations.indexing import expand, index_axes, roll, select
from caffelab.interop.operations.matrices import apply_linear, apply_matmul
from caffelab.interop.operations.pointwise import apply_binary, apply_unary
from caffelab.interop.operations.reductions import apply_arg_reduce, apply_reduce
from caffelab.interop.operations.shaping import concat, permute, reshape, split, squeeze, stack, transpose, unbind
from tests.support.built_models import Evaluator, create_weight, draw_array, import_function, list_types, run_resized

TOKENS, FEATURES, HEADS = 4, 6, 2
SAMPLE_SHAPE = (TOKENS, FEATURES)


def flatten_samples(b, x):
    return apply_linear(b, reshape(b, x, [get_shape(x)[0], -1]), create_weight(b, "w", 3, TOKENS * FEATURES))


def prepend_class_token(b, x):
    return concat(b, [expand(b, create_weight(b, "token", 1, 1, FEATURES), [get_shape(x)[0], -1, -1]), x], 1)


def append_zeros(b, x):
    return concat(b, [x, np.zeros((get_shape(x)[0], 2, FEATURES))], 1)


def attend_with_packed_projection(b, x):
    packed = apply_linear(b, x, create_weight(b, "qkv", 3 * FEATURES, FEATURES))
    heads = permute(b, reshape(b, packed, [get_shape(x)[0], TOKENS, 3, HEADS, -1]), [2, 0, 3, 1, 4])
    return reshape(b, transpose(b, attend(b, *unbind(b, heads, 0))[0], 1, 2), get_shape(x))


def attend_sequence_first(b, x):
    batch_size = get_shape(x)[0]
    heads = transpose(b, reshape(b, transpose(b, x, 0, 1), [TOKENS, batch_size * HEADS, -1]), 0, 1)
    mask = np.tile(draw_array(HEADS, TOKENS, TOKENS), (batch_size, 1, 1))
    rows = reshape(b, transpose(b, attend(b, heads, heads, heads, mask)[0], 0, 1), [TOKENS * batch_size, FEATURES])
    projected = apply_unary(b, "tanh", apply_linear(b, rows, create_weight(b, "w", 5, FEATURES)))
    return transpose(b, reshape(b, projected, [TOKENS, batch_size, 5]), 0, 1)


def attend_in_shifted_windows(b, x):
    windows = reshape(b, roll(b, x, shifts=[1], axes=[1]), [-1, 2, FEATURES])
    scores = reshape(b, apply_matmul(b, windows, windows, transpose_b=True), [get_shape(x)[0], 2, 2, 2])
    masked = reshape(b, apply_binary(b, "add", scores, draw_array(1, 2, 2, 2)), [-1, 2, 2])
    return reshape(b, apply_matmul(b, apply_softmax(b, masked, -1), windows), get_shape(x))


def share_weights_between_two_views(b, x):
    both = concat(b, [x, apply_unary(b, "sin", x)], 0)
    features = apply_linear(b, both, create_weight(b, "w", 3, FEATURES))
    return apply_binary(b, "sub", *split(b, features, [get_shape(x)[0]] * 2, 0))


def average_stacked_views(b, x):
    return apply_reduce(b, "mean", stack(b, [x, apply_unary(b, "sin", x)], 0), [0])


def normalize_over_merged_tokens(b, x):
    rows = reshape(b, transpose(b, x, 0, 1), [TOKENS, -1])
    return transpose(b, reshape(b, apply_softmax(b, rows, 0), [TOKENS, -1, FEATURES]), 0, 1)


def index_by_sample_number(b, x):
    best_tokens = apply_arg_reduce(b, "max", apply_reduce(b, "mean", x, [2]), 1)
    return index_axes(b, x, [np.arange(get_shape(x)[0]), best_tokens])


def index_by_constants(b, x):
    return index_axes(b, x, [np.arange(get_shape(x)[0])[:, None, None], np.array([[3, 1]])])


def subtract_batch_mean(b, x):
    return apply_binary(b, "sub", x, apply_reduce(b, "mean", x, [0], keepdims=True))


def compare_samples(b, x):
    features = flatten_samples(b, x)
    return apply_softmax(b, apply_matmul(b, features, features, transpose_b=True), 1)


INDEPENDENT_MODELS = [
    flatten_samples,
    prepend_class_token,
    append_zeros,
    attend_with_packed_projection,
    attend_sequence_first,
    attend_in_shifted_windows,
    share_weights_between_two_views,
    average_stacked_views,
    normalize_over_merged_tokens,
    index_by_sample_number,
    index_by_constants,
]


@pytest.mark.parametrize("example_batch_size", [1, 2, 4])
@pytest.mark.parametrize("model", [*INDEPENDENT_MODELS, subtract_batch_mean, compare_samples])
def test_runs_at_other_batch_sizes(model, example_batch_size):
    net = import_function(model, (example_batch_size, *SAMPLE_SHAPE))
    net.source = None
    for batch_size in (3, 1):
        x = draw_array(batch_size, *SAMPLE_SHAPE)
        np.testing.assert_allclose(run_resized(net, x), model(Evaluator(), x), atol=1e-5, strict=True)


@pytest.mark.parametrize("model", INDEPENDENT_MODELS)
def test_forward_all_handles_a_partial_batch(model):
    x = draw_array(5, *SAMPLE_SHAPE)
    actual = import_function(model, (3, *SAMPLE_SHAPE)).forward_all(x=x)["y"]
    np.testing.assert_allclose(actual, model(Evaluator(), x), atol=1e-5)


def test_class_token_gets_the_gradient_of_every_sample():
    net = import_function(prepend_class_token, (2, *SAMPLE_SHAPE))
    assert list_types(net) == ["Parameter", "RepeatBatch", "Concat"]
    gradient = draw_array(*run_resized(net, draw_array(5, *SAMPLE_SHAPE)).shape)
    net.backward(y=gradient)
    np.testing.assert_allclose(net.params["token"][0].diff.ravel(), gradient[:, 0].sum(0), atol=1e-6)


def select_first_sample(b, x):
    return apply_binary(b, "add", x, select(b, x, axis=0, index=0))


def divide_by_batch_size(b, x):
    return apply_binary(b, "div", apply_reduce(b, "sum", x, [0]), get_shape(x)[0])


def append_sample_number(b, x):
    return concat(b, [x, np.arange(2.0).reshape(2, 1, 1) * np.ones((1, 1, FEATURES))], 1)


def append_learned_row_per_sample(b, x):
    return concat(b, [x, create_weight(b, "rows", 2, 1, FEATURES)], 1)


def squeeze_batch_axis(b, x):
    return apply_linear(b, squeeze(b, apply_reduce(b, "mean", x, [1])), create_weight(b, "w", 3, FEATURES))


@pytest.mark.parametrize(
    ("model", "example_batch_size"),
    [
        (select_first_sample, 2),
        (divide_by_batch_size, 1),
        (append_sample_number, 2),
        (append_learned_row_per_sample, 2),
        (squeeze_batch_axis, 1),
    ],
)
def test_fixed_batch_size_is_an_error(model, example_batch_size):
    net = import_function(model, (example_batch_size, *SAMPLE_SHAPE))
    net.source = None
    with pytest.raises(caffe.CaffeLabError, match="the batch size cannot change"):
        run_resized(net, draw_array(3, *SAMPLE_SHAPE))


@pytest.mark.parametrize("seed", range(40))
def test_random_layouts_keep_the_samples_apart(seed):
    """Permutes and merges axes at random, mixes values along the last axis, and restores the layout."""

    def model(b, x):
        generator = np.random.default_rng(seed)
        x = reshape(b, x, [-1, 2, 2, 3, 2])
        order = [*generator.permutation(4), 4]
        permuted = permute(b, x, order)
        shape, cut = get_shape(permuted), generator.integers(1, 4)
        merged = reshape(b, permuted, [np.prod(shape[:cut]), np.prod(shape[cut:4]), 2])
        mixed = apply_softmax(b, apply_linear(b, merged, create_weight(b, "w", 2, 2)), -1)
        return permute(b, reshape(b, apply_unary(b, "sin", mixed), shape), np.argsort(order))

    net, x = import_function(model, (1 + seed % 2, *SAMPLE_SHAPE)), draw_array(5, *SAMPLE_SHAPE)
    net.source = None
    np.testing.assert_allclose(run_resized(net, x), model(Evaluator(), x), atol=1e-5, strict=True)
