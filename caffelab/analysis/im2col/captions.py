"""The text that accompanies a diagram: the size formula, the product, and the layer's source code."""

import inspect
import textwrap

from .diagram import FORWARD, WEIGHT_GRADIENT, Diagram
from .panel import PanelType


def format_size_formula(diagram: Diagram) -> list[str]:
    """Return the output size formula with the current values: one line, or one for each axis if they differ."""
    example, window, lines = diagram.example, diagram.window, []
    pads = zip(window.pad, window.pad_end)
    axes = zip(example.x.shape[1:], example.top_shape[1:], window.kernel, window.stride, pads, window.dilation)
    dilated, (opening, closing) = max(window.dilation) > 1, "⌈⌉" if window.round_up else "⌊⌋"

    def format_rule(size: object, kernel: object, stride: object, pads: tuple, dilation: object) -> str:
        span = f"({dilation}·({kernel} − 1) + 1)" if dilated else kernel
        padding = f"2·{pads[0]}" if window.is_symmetric else f"({pads[0]} + {pads[1]})".replace("+ -", "− ")
        if diagram.is_deconvolution:
            return f"({size} − 1)·{stride} + {span} − {padding}"
        return f"{opening}({size} + {padding} − {span}) / {stride}{closing} + 1"

    for size, output, kernel, stride, pad, dilation in axes:
        remaining = size + sum(pad) - dilation * (kernel - 1) - 1
        formula_size = (
            output
            if diagram.is_deconvolution
            else (-(-remaining // stride) if window.round_up else remaining // stride) + 1
        )
        adjustment = (
            " − 1 (the last would start in the padding)"
            if output < formula_size
            else " + 1 (Caffe keeps one)" * (output > formula_size)
        )
        lines.append(f"{format_rule(size, kernel, stride, pad, dilation)}{adjustment} = {output}")
    general = format_rule("size", "kernel", "stride", ("pad", "end pad"), "dilation")
    if lines[0] == lines[1]:
        return [f"output size = {general} = {lines[0]}"]
    return [f"output size = {general}", f"height {lines[0]}", f"width {lines[1]}"]


def describe_operation(diagram: Diagram) -> str:
    """Return the layer's type and window, such as "max pooling, kernel 2×2, stride 2"."""
    name = "deconvolution" if diagram.is_deconvolution else "convolution"
    if diagram.pooling:
        return f"{'max' if diagram.pooling.method == 'MAX' else 'average'} pooling, kernel {diagram.window}"
    return f"{name}, kernel {diagram.window}" + f", {diagram.example.groups} groups" * (diagram.example.groups > 1)


def format_equation(diagram: Diagram) -> str:
    """Return the matrix product of this pass, in terms of its panels' names, or the operation if none is shown."""
    if diagram.pooling or not diagram.unfolded:
        return describe_operation(diagram)
    slots = {panel.slot: panel for panel in diagram.panels if panel.panel_type != "bias"}
    return f"{slots['result'].name} = {slots['left'].title} × {slots['right'].title}"


def annotate_source(diagram: Diagram) -> list[tuple[str, list[str]]]:
    """Return each source line of the layer's methods for this pass, with the names of the panels that it computes."""
    layer, panels = diagram.example.layer, diagram.panels_by_type
    outputs_by_pattern: dict[str, list[PanelType]]
    if diagram.pooling:
        stem = "compute_max" if diagram.argmax_indices is not None else "compute_average"
        methods = [stem] if diagram.mode == FORWARD else [f"{stem}_gradient", "fold_windows"]
        outputs_by_pattern = {
            "columns = ": ["columns"],
            "return columns": ["matrix", "grid", "rounded"],
            "sum(columns": ["matrix", "grid", "rounded"],
            "col2im(": ["image", "coverage"],
        }
        outputs_by_pattern |= {"_scatter_to_argmax": ["columns"], "element_diff": ["columns"]}
    else:
        stem = {FORWARD: "forward_sample", WEIGHT_GRADIENT: "compute_weight_gradient"}.get(
            diagram.mode, "compute_input_gradient"
        )
        methods = [stem, *["add_bias" if diagram.mode == FORWARD else "compute_bias_gradient"] * ("bias" in panels)]
        product: PanelType = {"unfold": "matrix", "fold": "columns", "outer": "weights"}[diagram.flow]  # type: ignore[assignment]
        outputs_by_pattern = {
            "im2col(": ["columns"],
            "matmul(": [product],
            "col2im(": ["image", "coverage"],
            "product.": ["grid"],
        }
        outputs_by_pattern |= {" @ ": [product], "+= bias": ["bias"], "sum(": ["bias"]}
    lines = [line for name in methods for line in textwrap.dedent(inspect.getsource(getattr(layer, name))).splitlines()]

    def find_outputs(line: str) -> list[str]:
        matches = (types for pattern, types in outputs_by_pattern.items() if pattern in line)
        return [panels[panel_type].name for types in matches for panel_type in types if panel_type in panels]

    return [(line, find_outputs(line)) for line in lines]
