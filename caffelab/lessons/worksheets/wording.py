"""The sentences on a worksheet and on its key."""

import numpy as np

from ...analysis.im2col.dependencies import Dependencies
from ...analysis.im2col.derivation import derive_element
from ...analysis.im2col.diagram import FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT
from ...analysis.im2col.panel import ElementFlag
from ...analysis.im2col.sandbox import PAIR_SETTINGS, Sandbox
from ...arrays import format_shape
from .problems import Problem

RESULT_NAMES = {FORWARD: "output", WEIGHT_GRADIENT: "weight gradient", INPUT_GRADIENT: "input gradient"}
_CONVENTIONS = {
    "convolution": "The filter is not flipped, and there is no bias.",
    "deconvolution": "In the forward pass, each input element adds a scaled copy of the filter to the output, "
    "not flipped. There is no bias.",
}


def format_title(sandbox: Sandbox, mode: str) -> str:
    return f"{sandbox.kind.capitalize()}: the {RESULT_NAMES[mode]}"


def format_task(sandbox: Sandbox, problem: Problem, has_columns: bool) -> str:
    """Return the task, with every convention on which the answer depends."""
    diagram, is_padded = problem.diagram, any(sandbox.pad)
    settings = [
        f"{name} {format_shape(value if name == 'kernel' or value[0] != value[1] else value[:1])}"
        for name in PAIR_SETTINGS[1:]
        if (value := getattr(sandbox, name)) != (1, 1) or name != "dilation"
    ] + [f"{sandbox.group} groups"] * (sandbox.group > 1)
    layer = f"{'An' if sandbox.kind.startswith('a') else 'A'} {sandbox.kind} layer"
    sentences = [f"{layer} has {', '.join(settings[:-1])} and {settings[-1]}."]
    if any(height != width for height, width in (sandbox.stride, sandbox.pad, sandbox.dilation)):
        sentences.append("Pairs are height×width.")
    if sandbox.kind in _CONVENTIONS:
        sentences.append(_CONVENTIONS[sandbox.kind])
    if is_padded:
        sentences.append(
            {
                "deconvolution": "The pad is cut from each side of the output.",
                "max pooling": "Padding is never the maximum.",
                "average pooling": "The padding is zeros, which count in the mean.",
            }.get(sandbox.kind, "The padding is zeros, on each side.")
        )
    if sandbox.is_pooling and any(after > pad for (_, after), pad in zip(diagram.margins, sandbox.pad)):
        edge = "padding" if is_padded else "input"
        sentences.append(f"A last window may hang over the edge of the {edge}; the part outside does not count.")
    if diagram.mode != FORWARD:
        sentences.append("The top diff is the gradient of the loss with respect to the output.")
    result = RESULT_NAMES[diagram.mode]
    if has_columns:
        matrix = "column matrix" if diagram.panels_by_type["columns"].name == "columns" else "column gradient"
        sentences.append(
            f"Fill in the {matrix}, and then the {result}. The matrix has one "
            "column for each window. Take the windows row by row, and each window's elements too"
            f"{', one channel after another' * (diagram.example.image_shape[0] > 1)}."
        )
        if diagram.pooling and (flags := diagram.panels_by_type["columns"].flags) is not None:
            sentences += ["Skip the elements marked /."] * bool((flags & ElementFlag.BLANK).any())
    else:
        sentences.append(f"Fill in the {result}, and show your work for one element.")
    return " ".join(sentences)


def format_worked_example(problem: Problem) -> str:
    """Return the arithmetic of an element of the answer's first map: of those with the most terms, the largest."""
    diagram, answer = problem.diagram, problem.answer
    first_map = answer.reshape(-1, *answer.shape[-2:])[0]
    top, left = diagram.window.pad if diagram.flow == "fold" else (0, 0)
    ranks = abs(first_map)
    if diagram.flow == "fold" and diagram.argmax_indices is None:
        coverage = diagram.panels_by_type["coverage"].values[0, top:, left:][: len(ranks), : ranks.shape[1]]
        ranks = np.where(coverage == coverage.max(), ranks, -1)
    flat_index = int(ranks.argmax())
    row, column = divmod(flat_index, first_map.shape[1])
    element = (0, 0, flat_index) if diagram.flow == "outer" else (0, row + top, column + left)
    derivation = derive_element(Dependencies(diagram), problem.result_panel, element)
    equation = " = ".join(dict.fromkeys(filter(None, (derivation.steps, derivation.full_result or derivation.result))))
    location = " of the first map" * (answer.size > first_map.size)
    remark = ""
    if diagram.argmax_indices is not None and diagram.flow == "fold":
        remark = " It gets the top diff of each window whose maximum it is."
    elif diagram.flow == "fold":
        remark = " There is one term for each window that covers it."
    return f"Row {row}, column {column}{location}, counting from 0: {equation}.{remark}"
