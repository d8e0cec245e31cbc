"""`caffelab lab` and `caffelab lessons`: the commands that write notebooks."""

import argparse
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import zoo
from ..errors import CaffeLabError
from ..formats.preprocessing import Preprocessing
from ..formats.prototxt import read_definition
from ..graph.input_substitution import infer_preprocessing
from ..interop.loading import is_onnx_model
from ..proto.caffe_pb2 import Phase
from .imported_models import load_onnx_model
from .loading import (
    MODEL_HELP,
    add_loading_flags,
    get_model_stem,
    get_net_arguments,
    is_zoo_model,
    load_net,
    require_no_checkpoint_settings,
)
from .options import Commands, find_unused_path

_JUPYTER_OPTIONS = ("port", "ip", "browser")
_PREPROCESSING_GUESS_NOTE = (
    "# The file does not say how its images were preprocessed. This is the most common way: edit it if needed."
)


def add_commands(commands: Commands) -> None:
    lab = commands.add_parser(
        "lab",
        help="open a net in JupyterLab",
        description="Write a new notebook in the current directory, and open it in JupyterLab.",
        epilog="Other options, such as --port=8890 or --no-browser, go to JupyterLab.",
    )
    lab.add_argument(
        "net",
        nargs="?",
        default="filters",
        metavar="MODEL",
        help=f"{MODEL_HELP}; the zoo has {', '.join(zoo.names())}; default: %(default)s",
    )
    lab.add_argument("--model", metavar="FILE", help="the same as MODEL")
    add_loading_flags(lab)
    for option in _JUPYTER_OPTIONS:  # Declared, or else `--port 8890` would be read as a net called 8890.
        lab.add_argument(f"--{option}", help=argparse.SUPPRESS)
    lab.set_defaults(run=open_lab, jupyter_arguments=[])
    lessons = commands.add_parser(
        "lessons",
        help="copy the notebooks out for a class",
        description="Write the notebooks with blank exercises to DIR, and with answers to DIR-solutions.",
    )
    lessons.add_argument("output_directory", metavar="DIR", type=Path)
    lessons.set_defaults(run=write_lessons)


def write_lessons(options: argparse.Namespace) -> None:
    from ..lessons.handout import copy_lessons  # It imports nbformat; see `write_notebook`.

    print(*copy_lessons(options.output_directory), sep="\n")


def open_lab(options: argparse.Namespace) -> None:
    notebook = write_notebook(options.model or options.net, get_net_arguments(options), Path.cwd())
    print(f"Opening {notebook.name}. To start the lab, run its first cell with Shift+Enter.", flush=True)
    content = notebook.read_bytes()
    try:
        _run_jupyter_lab(notebook, options)
    except (Exception, SystemExit) as error:
        has_failed = not isinstance(error, SystemExit) or error.code
        if has_failed and notebook.is_file() and notebook.read_bytes() == content:  # The user has saved nothing in it.
            notebook.unlink()
        raise


def _run_jupyter_lab(notebook: Path, options: argparse.Namespace) -> None:
    from jupyterlab.labapp import main as jupyter_lab

    declared = [f"--{name}={value}" for name in _JUPYTER_OPTIONS if (value := vars(options)[name])]
    # In a container, root is the only user, and Jupyter would refuse to start.
    defaults = ["--ServerApp.allow_root=True"]
    if not any("default_url" in argument for argument in options.jupyter_arguments):
        defaults += [f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]  # for the URL that Jupyter prints
    jupyter_lab([str(notebook), *defaults, *options.jupyter_arguments, *declared])


def write_notebook(model: str, settings: dict[str, Any] | None, output_directory: Path) -> Path:
    """Write a notebook that loads `model` with the arguments `settings`, under an unused name. Return its path."""
    import nbformat  # Importing it takes longer than most other commands take to run.

    from ..lessons.handout import save_notebook

    code = "\n".join(
        [
            "# Press Shift+Enter to run this cell.",
            "import caffelab as caffe",
            "",
            *_generate_loading_code(model, settings or {}),
            "lab = caffe.Lab(net)",
            "lab",
        ]
    )
    stepping_code = "# The same from Python; the lab above follows.\nlab.stepper.run_to(1)\nnet.summary()"
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(code), nbformat.v4.new_code_cell(stepping_code)],
        metadata={"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
    )
    path = find_unused_path(output_directory, f"caffelab-{get_model_stem(model)}", ".ipynb")
    save_notebook(path, notebook)
    return path


def _generate_loading_code(model: str, settings: dict[str, Any]) -> list[str]:
    """Return the lines that load the net. It is also loaded here, so errors and downloads show in the terminal."""
    if is_zoo_model(model):
        zoo.load(model, **settings)
        note = ["# Set the image preprocessing of these weights, in the lab's Picture tab or with `preprocessing=`."]
        return [*note * ("weights" in settings), f"net = caffe.zoo.load({_format_arguments(model, settings)})"]
    if not Path(model).exists():
        names = ", ".join(zoo.names())
        raise CaffeLabError(f"{model!r} is neither a file nor a net of the zoo, which has {names} and timm/NAME.")
    require_no_checkpoint_settings(model, settings)
    is_onnx = is_onnx_model(model)
    net, settings = (load_onnx_model if is_onnx else load_net)(model, settings)
    notes = {
        "inputs": "# `inputs` replaces data layers with Input layers. It takes shapes by name.",
        "partial": "# Some layers cannot run. They are marked, and you can step up to the first of them.",
    }
    lines = [
        *(notes[name] for name in notes if name in settings),
        f"net = caffe.{'load_model' if is_onnx else 'Net'}({_format_arguments(model, settings)})",
    ]
    shape = net.blobs[net.inputs[0]].shape if net.inputs else ()
    if not Preprocessing().accepts_shape(shape):
        return lines
    if net.preprocessing:
        lines += ["# net.preprocessing was saved with the model."]
        if not net.preprocessing.accepts_shape(shape):
            return lines
    elif is_onnx:
        preset = "pytorch-imagenet" if shape[1] == 3 else "0 to 1"
        lines += [_PREPROCESSING_GUESS_NOTE, f"net.preprocessing = caffe.Preprocessing.preset({preset!r})"]
    elif (inferred := infer_preprocessing(read_definition(model))) and inferred.accepts_shape(shape):
        lines += ["# This is from the data layer's transform_param.", f"net.preprocessing = caffe.{inferred!r}"]
    else:
        default_arguments = "mean=(104, 117, 123), bgr=True" if shape[1] == 3 else "scale=1 / 255"
        lines += [_PREPROCESSING_GUESS_NOTE, f"net.preprocessing = caffe.Preprocessing({default_arguments})"]
    return [*lines, "net.set_picture(caffe.zoo.SAMPLE_PICTURE)"]


def _format_arguments(model: str, settings: dict[str, Any]) -> str:
    phase = [f"{'phase=' * is_onnx_model(model)}caffe.{Phase.Name(settings['phase'])}"] if "phase" in settings else []
    parts = [repr(model), *phase, *(f"{name}={settings[name]!r}" for name in settings if name != "phase")]
    return line if len(line := ", ".join(parts)) < 80 else "".join(f"\n    {part}," for part in parts) + "\n"
