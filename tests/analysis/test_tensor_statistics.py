"""The summary statistics of a tensor."""

import numpy as np

from caffelab.analysis.statistics import compute_statistics


def test_statistics():
    result = compute_statistics(np.array([0, 0, 1, 3, np.nan]), bins=3)
    assert (result.minimum, result.maximum, result.mean, result.zero_fraction, result.non_finite_count) == (
        0,
        3,
        1,
        0.4,
        1,
    )
    assert result.histogram == [2, 1, 1]
