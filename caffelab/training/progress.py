"""A progress bar for a solver, on a terminal or in a notebook."""

import sys
from typing import Self

from tqdm import tqdm

from .solver import Solver


class ProgressBar:
    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        in_notebook = "ipykernel" in sys.modules  # where standard error is shown in red
        self._bar = tqdm(
            total=solver.param.max_iter,
            initial=solver.iter,
            file=sys.stdout if in_notebook else sys.stderr,
            disable=False if in_notebook else None,
            leave=False,
            mininterval=0.25,
        )
        solver.add_observer(self._update_bar)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def _update_bar(self, is_idle: bool) -> None:
        if not self._bar.disable:
            curves = self._solver.curves
            labels = [f"{name} {curves[name].last:.3g}" for name in ("train loss", "test accuracy") if name in curves]
            self._bar.set_postfix_str(", ".join(labels), refresh=False)
            self._bar.update(self._solver.iter - self._bar.n)
