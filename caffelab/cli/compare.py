"""`caffelab compare`."""

import argparse
import sys
import traceback
from pathlib import Path
from typing import Any

from ..errors import CaffeLabError
from ..interop.loading import is_onnx_model
from ..net.net import Net
from .loading import MODEL_HELP, add_model_flags, get_model_arguments, is_zoo_model, load_any_model
from .options import Commands

DIFFERENCE_STATUS, ERROR_STATUS = 1, 2


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("compare", help="find where two models differ; exit with 1 if they do, 2 on an error")
    parser.add_argument("reference", metavar="A", help=f"the reference: {MODEL_HELP}")
    parser.add_argument("candidate", metavar="B", help="the candidate, in any of those formats")
    for letter in "ab":
        parser.add_argument(
            f"--weights_{letter}",
            metavar="FILE",
            help=f"the caffemodel of {letter.upper()}; by default, the one with the name of its prototxt",
        )
    parser.add_argument("--image", metavar="FILE", help="the input, which each net prepares by its own preprocessing")
    parser.add_argument("--tolerance", type=float, default=0.0, help="the relative error that one layer may make")
    parser.add_argument("--no_gradients", action="store_true", help="compare only the forward passes")
    add_model_flags(parser)
    parser.set_defaults(run=compare_model_files)


def compare_model_files(options: argparse.Namespace) -> None:
    from ..comparing import compare_models  # The other commands start faster without it.

    try:
        settings = get_model_arguments(options)
        reference = _load_model(options.reference, options.weights_a, settings, "a")
        candidate = _load_model(options.candidate, options.weights_b, settings, "b")
        report = compare_models(
            reference, candidate, options.image, tolerance=options.tolerance, gradients=not options.no_gradients
        )
    except (CaffeLabError, OSError) as error:
        print(f"caffelab: {error}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
    except Exception:  # A Python layer can raise anything, and status 1 would report that as a difference.
        traceback.print_exc()
        sys.exit(ERROR_STATUS)
    print(report)
    if not report.ok:
        sys.exit(DIFFERENCE_STATUS)


def _load_model(model: str, weights: str | None, settings: dict[str, Any], letter: str) -> Net:
    """The flags for a checkpoint apply to whichever model is one."""
    if is_zoo_model(model):
        return load_any_model(model, settings | ({"weights": weights} if weights else {}))
    settings = {name: value for name, value in settings.items() if name == "inputs"}
    is_prototxt = not is_onnx_model(model)
    if is_prototxt and not weights and (sibling := Path(model).parent / f"{Path(model).stem}.caffemodel").is_file():
        weights = str(sibling)
    net = load_any_model(model, settings | ({"weights": weights} if weights else {}), allows_partial=False)
    if is_prototxt and net.params and not weights:
        raise CaffeLabError(f"{model} has no weights to compare. Pass --weights_{letter} FILE.")
    return net
