import pytest

import caffelab as caffe
from caffelab.errors import format_suggestion


def test_a_notebook_shows_the_callers_line_and_the_message():
    with pytest.raises(caffe.CaffeLabError) as exception_info:
        caffe.Net.from_text("layer { nmae: 'x' }")
    line, message = exception_info.value._render_traceback_()
    assert "nmae: 'x'" in line
    assert message == f"CaffeLabError: {exception_info.value}"


def test_a_whole_word_of_a_name_suggests_it():
    assert format_suggestion("lr", ["larc", "lr_policy", "base_lr"]).startswith(" Did you mean 'base_lr'")
