"""Running a notebook's exercises, and the malformed answers that every check must explain."""

from decimal import Decimal

import nbformat
import numpy as np

from caffelab import lessons
from caffelab.lessons.verdict import Verdict

_RECURSIVE_LIST = []
_RECURSIVE_LIST += [_RECURSIVE_LIST] * 2

MALFORMED_ANSWERS = [
    *(None, ..., "", "64×112×112", b"1", True, 1j, 10**5000, float("nan"), Decimal("sNaN"), object(), int, np.zeros),
    *((), [[]], {1, 2, 3}, {"channels": 1}, (64, (112, 112)), (1, ..., 3), ("1", "2", "3"), (1, None, np.inf)),
    *(iter([1, 2, 3]), slice(3), np, _RECURSIVE_LIST, [np.ones((2, 2)), np.ones((2, 3))], np.zeros((0, 3))),
    *(np.array(["a"]), np.array(None), np.array([1, [2]], object), np.ones(3, complex), np.zeros(3, "i4,f4")),
    *(np.broadcast_to(0.0, (10**6, 10**6)), np.zeros(3, "datetime64[s]"), np.ones((1,) * 64), [np.ones((1,) * 64)]),
]


def run_exercises(path, names=None):
    """Run a notebook's exercises in the namespace `names`, and return the Verdict of each check."""
    names, results = {"np": np, "lessons": lessons} | (names or {}), []
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code" and "lessons.check" in cell.source:
            code, check = cell.source.rsplit("\n", 1)
            exec(code, names)
            results.append(eval(check, names))
    assert all(isinstance(verdict, Verdict) for verdict in results)
    return results
