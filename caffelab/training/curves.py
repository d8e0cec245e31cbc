"""The recorded losses, outputs and learning rates of a run."""

from array import array
from bisect import bisect_left

import numpy as np

from ..arrays import Array

MAX_POINTS = 200_000  # of one curve; beyond this, its older half is averaged in pairs


class Curve:
    """One quantity by iteration. `iterations` and `values` are arrays of equal length; `last` is the latest value."""

    def __init__(self) -> None:
        self._iterations, self._values = array("d"), array("d")

    @property
    def iterations(self) -> Array:
        return np.array(self._iterations[: len(self)])

    @property
    def values(self) -> Array:
        return np.array(self._values)

    @property
    def last(self) -> float:
        return self._values[-1]

    def add_point(self, iteration: int, value: float) -> None:
        """Append a point, replacing any at `iteration` or later."""
        self.truncate(iteration)
        if len(self) >= MAX_POINTS:
            half = MAX_POINTS // 4 * 2
            for points in (self._iterations, self._values):
                points[:half] = array("d", np.reshape(points[:half], (-1, 2)).mean(axis=1))
        self._iterations.append(iteration)
        self._values.append(value)

    def truncate(self, iteration: int) -> None:
        length = bisect_left(self._iterations, iteration, 0, len(self))
        del self._values[length:], self._iterations[length:]

    def downsample(self, count: int) -> tuple[Array, Array]:
        """Return the iterations and the values of at most `count` points, each the mean of consecutive points."""
        bin_size = 1 << ((max(len(self), 1) - 1) // count).bit_length()  # Doubling keeps old bins stable.
        starts = np.arange(0, len(self), bin_size)
        bin_sizes = np.diff(starts, append=len(self))
        with np.errstate(all="ignore"):
            return np.add.reduceat(self.iterations, starts) / bin_sizes, np.add.reduceat(
                self.values, starts
            ) / bin_sizes

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Curve of {len(self)} points>"


class Curves(dict[str, Curve]):
    """Curves by names such as "train loss", "test accuracy" and "learning rate". The second test net uses "test1"."""

    def add_points(self, iteration: int, prefix: str, values: dict[str, float]) -> None:
        for name, value in values.items():
            if (key := f"{prefix} {name}") not in self:
                self[key] = Curve()
            self[key].add_point(iteration, value)

    def truncate(self, iteration: int) -> None:
        """Remove the points at `iteration` and later."""
        for name, curve in list(self.items()):
            curve.truncate(iteration)
            if not curve:
                del self[name]
