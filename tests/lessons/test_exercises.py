"""Each usual mistake is made here as a student would make it, by changing a part of a solution that uses loops."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab import lessons

POSITIONS = "for top in range(0, x.shape[1] - k + 1, stride) for left in range(0, x.shape[2] - k + 1, stride)"
SWAPPED_POSITIONS = "for left in range(0, x.shape[2] - k + 1, stride) for top in range(0, x.shape[1] - k + 1, stride)"
IM2COL = f"""
def solution(x, k, stride, pad):
    x = np.pad(x, [(0, 0), (pad, pad), (pad, pad)])
    return np.array([x[:, top : top + k, left : left + k].ravel() {POSITIONS}]).T
"""
COL2IM = f"""
def solution(columns, shape, k, stride, pad):
    x = np.zeros((shape[0], shape[1] + 2 * pad, shape[2] + 2 * pad))
    for column, (top, left) in zip(columns.T, [(top, left) {POSITIONS}]):
        x[:, top : top + k, left : left + k] += column.reshape(-1, k, k)
    return x[:, pad : pad + shape[1], pad : pad + shape[2]]
"""


def define_solution(source, old, new):
    assert old in source
    names = {"np": np}
    exec(source.replace(old, new), names)
    return names["solution"]


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("", "", "Right in all 6"),
        (POSITIONS, SWAPPED_POSITIONS, "The columns are in the wrong order"),
        (".ravel()", ".mT.ravel()", "downward first"),
        (".ravel()", ".transpose(1, 2, 0).ravel()", "channels alternate"),
        (".ravel()", "[:, ::-1, ::-1].ravel()", "flipped"),
        ("np.pad(x,", "np.pad(x.mT,", "Height and width are swapped"),
        (").T", ")", "is transposed"),
        (").T", ").reshape(len(x) * k * k, -1)", "reshape does not transpose"),
        (", stride)", ")", "stride is not used"),
        ("(pad, pad)", "(0, 0)", "padding is missing"),
        ("(pad, pad)", "(pad, 0)", "four sides"),
        ("[(0, 0), (pad, pad), (pad, pad)]", "pad", "channel axis"),
        ("x[:, top", "x[0, top", "first channel"),
        (" - k + 1", " - k", "last position"),
        ("x.shape[2]", "x.shape[1]", "not square"),
        (" - k + 1", "", "cut short"),
        (", stride)", ", stride / 1)", "use //"),
    ],
)
def test_im2col_hint_fits_the_mistake(old, new, expected_text):
    assert expected_text in lessons.check_im2col(define_solution(IM2COL, old, new)).message


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("", "", "Right in all 6"),
        ("+=", "=", "overwrites"),
        (POSITIONS, SWAPPED_POSITIONS, "The columns are in the wrong order"),
        ("(-1, k, k)", "(-1, k, k).mT", "downward first"),
        ("(-1, k, k)", "(k, k, -1).transpose(2, 0, 1)", "channels alternate"),
        ("columns.T", "columns.reshape(columns.shape[::-1])", "not one row"),
        ("[:, pad : pad + shape[1], pad : pad + shape[2]]", "", "still there"),
        ("pad : pad + shape[1], pad : pad + shape[2]", "pad:-pad, pad:-pad", "is empty"),
        ("pad : pad + shape", ":shape", "four sides"),
        (", stride)", ")", "stride is not used"),
    ],
)
def test_col2im_hint_fits_the_mistake(old, new, expected_text):
    assert expected_text in lessons.check_col2im(define_solution(COL2IM, old, new)).message


@pytest.mark.parametrize(
    ("function", "expected_text"),
    [
        (lambda columns, dy: columns @ dy.T, "transposed"),
        (lambda columns, dy: dy @ columns, "as many columns as"),
        (lambda columns, dy: dy * columns, "element by element"),
        (lambda columns, dy: dy @ columns.T / dy.shape[1], "mean"),
        (lambda columns, dy: dy.sum(1), "bias"),
    ],
)
def test_weight_gradient_hint_fits_the_mistake(function, expected_text):
    assert expected_text in lessons.check_weight_gradient(function).message


@pytest.mark.parametrize(
    ("answer", "expected_text"),
    [
        (np.array([8.0, 3, 5]), "Right: 8×3×5"),
        ((8, (3, 5)), "inner brackets"),
        ((1, 8, 3, 5), "Leave out the batch axis"),
        ((8, 3, 5, 1), "a list of 4 numbers"),
        ("8×3×5", "quotation marks"),
        ((3, 5, 8), "another order"),
        ((2, 3, 5), "input's number"),
        ((8, 3, 5.33), "integer"),
        ((8, 7, 14), "moves 3 elements"),
        ((8, 2, 4), "first position"),
        ((8, 3, 6), "The width is not 6. The input has 18 elements on that axis, and the window spans 5"),
    ],
)
def test_shape_hint_fits_the_mistake(answer, expected_text):
    assert expected_text in lessons.check_shape(answer, (2, 11, 18), 8, 3, stride=3, dilation=2).message


def test_first_mismatch_is_highlighted():
    verdict = lessons.check_im2col(lambda x, *sizes: caffe.im2col(x.mT, *sizes))
    assert (verdict.ok, verdict.mismatch_index) == (False, (0, 1))
    assert "[0, 1]: 4, not 2" in verdict.message
    assert verdict._repr_html_().count("font-weight: bold") == 2


def test_only_a_reduction_without_keepdims_gets_that_hint():
    def normalize(x):
        return (x - x.mean((0, 2, 3))) / np.sqrt(x.var((0, 2, 3)) + 1e-5)

    verdicts = [lessons.check_batch_norm(normalize), lessons.check_im2col(lambda x, *sizes: x[0, :2] + x[0])]
    assert ["Pass keepdims=True" in verdict.message for verdict in verdicts] == [True, False]
