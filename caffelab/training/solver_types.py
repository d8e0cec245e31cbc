"""pycaffe's solver classes, one for each update rule."""

from typing import Any

from ..arrays import Shape
from ..formats.files import FilePath
from ..formats.schema import Message
from .settings import read_settings
from .solver import Solver


def get_solver(source: FilePath | Message, /, *, inputs: dict[str, Shape] | None = None, **fields: Any) -> Solver:
    """Return a solver of the `type` that `source` and `fields` specify. The arguments are those of `Solver`."""
    solver_type = read_settings(source, fields).message.type
    return _SOLVER_CLASSES.get(solver_type, Solver)(source, inputs=inputs, **fields)


class SGDSolver(Solver):
    """A `Solver` that uses the SGD update rule, whatever `type` its settings have."""

    solver_type = "SGD"


class NesterovSolver(Solver):
    """A `Solver` that uses the Nesterov update rule, whatever `type` its settings have."""

    solver_type = "Nesterov"


class AdaGradSolver(Solver):
    """A `Solver` that uses the AdaGrad update rule, whatever `type` its settings have."""

    solver_type = "AdaGrad"


class RMSPropSolver(Solver):
    """A `Solver` that uses the RMSProp update rule, whatever `type` its settings have."""

    solver_type = "RMSProp"


class AdaDeltaSolver(Solver):
    """A `Solver` that uses the AdaDelta update rule, whatever `type` its settings have."""

    solver_type = "AdaDelta"


class AdamSolver(Solver):
    """A `Solver` that uses the Adam update rule, whatever `type` its settings have."""

    solver_type = "Adam"


_SOLVER_CLASSES = {
    solver_class.solver_type: solver_class
    for solver_class in (SGDSolver, NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver)
}
