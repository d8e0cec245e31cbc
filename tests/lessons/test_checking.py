import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caffelab import lessons
from caffelab.lessons.checking import Case, check_choice, check_function, check_values
from tests.support.lessons import MALFORMED_ANSWERS

EXPECTED = np.array([[1.0, 2, 3], [4, 5, 7]])
LEAVES = st.one_of(st.none(), st.integers(), st.floats(), st.text(max_size=3), st.complex_numbers(), st.booleans())


def check_result(result, expected=EXPECTED):
    return check_function(lambda: result, [Case("this case", (), expected)], "The general hint.")


def assert_all_checks_reject(answer):
    for verdict in (
        lessons.check_shape(answer, (3, 224, 224), 64, 7, 2, 3),
        check_values(answer, 123.456, description="a number", hint="No."),
        check_values(answer, [123.456, 2], description="two numbers", hint="No."),
        check_choice(answer, "the first", {"the second": "No."}),
        check_function(answer, [Case("this case", (), EXPECTED)], "No."),
        check_result(answer),
        check_result(answer, [123.456, 2]),
    ):
        assert not verdict
        assert 10 < len(verdict.message) < 400
        assert "inhomogeneous" not in verdict.message
        assert "✗" in verdict._repr_html_()


def test_malformed_answers_get_a_short_verdict():
    for answer in MALFORMED_ANSWERS:
        assert_all_checks_reject(answer)


@settings(max_examples=100)
@given(st.recursive(LEAVES, lambda items: st.lists(items, max_size=3) | st.tuples(items, items, items), max_leaves=8))
def test_random_answers_get_a_short_verdict(answer):
    assert_all_checks_reject(answer)


@pytest.mark.parametrize(
    ("result", "expected_text"),
    [
        (EXPECTED.T, "is transposed"),
        (EXPECTED.ravel(), "only the shape"),
        (EXPECTED[None], "extra axis"),
        (EXPECTED[::-1], "All the rows"),
        (EXPECTED[:, ::-1], "All the columns"),
        (EXPECTED[::-1, ::-1], "All the values"),
        (-EXPECTED, "sign"),
        (EXPECTED / 4, "4 times too small"),
        (EXPECTED * 3, "3 times the expected"),
        (EXPECTED * 0, "Every element is 0"),
        (EXPECTED * np.nan, "NaN"),
        (EXPECTED + 0.001, "1.001, not 1. The general hint."),
        (EXPECTED.copy, "parentheses"),
        (None, "`return`"),
        (EXPECTED.astype(np.float32).tolist(), "Right"),
    ],
)
def test_generic_mistakes_are_recognized(result, expected_text):
    assert expected_text in check_result(result).message


@pytest.mark.parametrize(
    ("actual", "expected", "texts"),
    [(0.999999, 1.74078, ("1", "1.74")), (2.3349, 2.3333, ("2.335", "2.333")), (1234.4, 5678.9, ("1234", "5679"))],
)
def test_a_mismatch_has_the_fewest_digits_that_show_it(actual, expected, texts):
    verdict = check_result(np.array([actual]), np.array([expected]))
    assert "{}, not {}.".format(*texts) in verdict.message
    assert tuple(re.findall(r">([^<]+)</td>", verdict._repr_html_())[-2:]) == texts


def test_exception_is_located_in_the_innermost_function_of_the_student():
    def pad_input(x):
        return np.pad(x, -1)

    assert "`return np.pad(x, -1)`, raised ValueError" in lessons.check_im2col(lambda x, *sizes: pad_input(x)).message
    assert "must accept 4 arguments" in lessons.check_im2col(lambda x: x).message
    assert "SystemExit" in lessons.check_im2col(lambda *arguments: sys.exit()).message


def test_typed_answers_get_the_hint_of_their_mistake():
    def check(answer):
        mistakes = {"Halved.": 0.25}
        return check_values(answer, 0.5, description="a number", hint="Other.", mistakes=mistakes, tolerance=0.01)

    assert check(0.505)
    assert [check(answer).message for answer in (0.25, 3)] == ["It is not 0.25. Halved.", "It is not 3. Other."]
    assert check_choice(" Max ", "max", {"mean": "It smooths."})
    assert "It smooths." in check_choice("mean", "max", {"mean": "It smooths."}).message
