"""Decoding and preprocessing a batch of image files in parallel."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array, Shape
from ..errors import CaffeLabError
from ..machine import read_cpu_quotas
from .preprocessing import Preprocessing

_MAX_THREAD_COUNT = 16  # Each holds one image at its full size.


def load_images(
    paths: Sequence[str], preprocessing: Preprocessing, shape: Shape, dtype: DTypeLike
) -> tuple[Array, dict[int, CaffeLabError]]:
    """Return an input of `shape` for each path, and the errors by index. The row of an unreadable file is zero."""
    batch, errors = np.zeros((len(paths), *shape), dtype), dict[int, CaffeLabError]()
    pending = iter(range(len(paths)))

    def load_pending() -> None:
        for index in pending:
            try:
                if not os.path.isfile(path := paths[index]):  # Opening a named pipe would block.
                    reason = "is not a file that can be read" if os.path.exists(path) else "does not exist"
                    raise CaffeLabError(f"{path} {reason}.")
                batch[index] = preprocessing.apply(path, shape)
            except CaffeLabError as error:
                error.__context__ = None  # Its frames hold the decoded image.
                errors[index] = error.with_traceback(None)

    with ThreadPoolExecutor(_count_threads(), "caffelab-decode") as pool:
        futures = [pool.submit(load_pending) for _ in range(min(_count_threads(), len(paths)) - 1)]
        load_pending()
        for future in futures:
            future.result()
    return batch, dict(sorted(errors.items()))


@cache
def _count_threads() -> int:
    return min(os.cpu_count() or 1, _MAX_THREAD_COUNT, *read_cpu_quotas())
