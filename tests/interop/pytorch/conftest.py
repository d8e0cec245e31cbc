import logging

import pytest

pytest.importorskip("torch")
# pytest adds its handlers to a logger that does not propagate, and torch.export then logs every tensor.
logging.getLogger("torch.__trace").propagate = True
