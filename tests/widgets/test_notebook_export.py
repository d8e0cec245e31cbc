"""Static previews in a notebook that nbconvert exports."""

import re
from urllib.parse import unquote

import nbformat
import pytest

from tests.support.model_files import CONVOLUTION_NET


def test_exported_notebook_has_a_static_preview(tmp_path):
    nbconvert = pytest.importorskip("nbconvert")
    code = f"import caffelab as caffe\ncaffe.GraphView(caffe.Net.from_text({CONVOLUTION_NET!r}))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbconvert.preprocessors.ExecutePreprocessor().preprocess(notebook, {"metadata": {"path": tmp_path}})
    page, _ = nbconvert.HTMLExporter().from_notebook_node(notebook)
    images = re.findall(r'<img[^>]*src="data:image/svg\+xml,([^"]+)"', page)
    assert any(">conv</text>" in unquote(image) for image in images)
