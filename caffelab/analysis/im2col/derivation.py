"""The arithmetic that gives one element of a diagram its value."""

import numpy as np

from ..formatting import format_count
from .dependencies import Dependencies, ElementIndex
from .diagram import Diagram
from .equation import Caption, Derivation
from .panel import ElementFlag, Panel
from .remarks import describe_empty_result


def derive_element(dependencies: Dependencies, panel: Panel, element: ElementIndex) -> Derivation:
    """Return the derivation of `element` of `panel`."""
    diagram, panel_type = dependencies.diagram, panel.panel_type
    flags = ElementFlag(0 if panel.flags is None else int(panel.flags[element]))
    derivation = Derivation(
        _format_element_name(panel, element),
        None if ElementFlag.BLANK in flags else float(panel.values[element]),
        is_float32=panel.values.dtype == np.float32,
    )
    if panel_type in ("image", "coverage", "forward_input"):
        _derive_image_element(dependencies, panel, element, flags, derivation)
    elif panel_type == "bias":
        _derive_bias_element(dependencies, panel, element[1], derivation)
    elif _has_empty_window(dependencies, panel, element):
        derivation.remark = f"Its window is empty, wholly past the edge. {describe_empty_result(diagram)}"
    elif products := list(dependencies.iterate_products(panel, element)):
        filters, rows, positions = (slice(part.start, part.stop) for part in products[0])
        if panel_type == "columns":
            _derive_column_element(dependencies, flags, filters, rows.start, positions.start, derivation)
        elif panel_type in ("weights", "kernels") and panel.is_result:
            derivation.factors = [
                diagram.get_matrix("matrix")[filters.start],
                diagram.get_matrix("columns")[rows.start],
            ]
            derivation.term_positions = _list_playback_positions(diagram)
            derivation.remark = "One term for each window position, since the weight was used at all of them."
        elif panel_type in ("weights", "kernels"):
            derivation.remark = (
                f"The same weight is used at all {format_count(diagram.position_count, 'window position')}."
            )
        elif panel.is_result:
            _derive_window_sum(dependencies, filters.start, rows, positions.start, derivation)
        else:
            derivation.remark = _describe_scatter(dependencies)
    elif panel_type == "columns":
        derivation.remark = "It is not its window's maximum, so it gets no gradient."
    else:
        derivation.remark = "This window passes the edge, so FLOOR drops it."
    return derivation


def pose_question(diagram: Diagram, panel: Panel, derivation: Derivation, caption: Caption) -> Caption:
    """Return `caption`, that of `derivation`, without the parts that give a masked result away."""
    has_one_operand = sum(map(len, derivation.factors)) + (derivation.bias is not None) == derivation.divisor == 1
    is_routed = diagram.argmax_indices is not None and diagram.flow == "fold"
    is_folded = panel.panel_type in (
        "image",
        "coverage",
    )  # Its terms are column gradients, and their count is coverage.
    hides_expansion = has_one_operand or is_routed or (is_folded and diagram.unfolded)
    expansion, remark = (
        "" if hides_expansion else caption.expansion,
        "" if is_routed or is_folded else derivation.remark,
    )
    return Caption(caption.subject, expansion, "?" * bool(caption.result), remark)


def _list_playback_positions(diagram: Diagram) -> list[int]:
    return list(range(diagram.position_count * diagram.shows_partial_sums))


def _has_empty_window(dependencies: Dependencies, panel: Panel, element: ElementIndex) -> bool:
    """Return whether `element` is the result or the top diff of a pooling window that starts after the input."""
    diagram, window = dependencies.diagram, dependencies.window
    if not diagram.pooling or panel.panel_type == "columns":
        return False
    position = divmod(element[2], dependencies.grid[1]) if panel.panel_type == "matrix" else element[1:]
    axes = zip(position, window.stride, window.pad, diagram.example.image_shape[1:])
    return any(index * stride - pad >= length for index, stride, pad, length in axes)


def _describe_margin(flags: ElementFlag) -> str:
    if ElementFlag.EXTRA in flags:
        return "It lies past the edge. "
    return "It is padding. " * (ElementFlag.PADDING in flags)


def _format_element_name(panel: Panel, element: ElementIndex) -> str:
    """Return the panel's name, followed by the indices of `element` in its array."""
    indices = element[1:2] if panel.panel_type == "bias" else element[-panel.array.ndim :]
    return f"{panel.name}{'ᵀ' * panel.transposed}{list(indices)}"


def _derive_image_element(
    dependencies: Dependencies, panel: Panel, element: ElementIndex, flags: ElementFlag, derivation: Derivation
) -> None:
    diagram, windows = dependencies.diagram, dependencies.find_covering_windows(*element[1:])
    window_count, margin_remark = len(windows), _describe_margin(flags)
    index = [element[0], *(coordinate - pad for coordinate, pad in zip(element[1:], dependencies.window.pad))]
    index_remark = f" Without the padding, it is {index}." if any(dependencies.window.pad) and not margin_remark else ""
    if panel.panel_type == "coverage":
        verb = "covers" if window_count == 1 else "cover"
        derivation.remark = f"{margin_remark}{format_count(window_count, 'window')} {verb} this element."
        derivation.term_positions = sorted(position for _, position in windows if diagram.shows_partial_sums)
    elif panel.panel_type == "forward_input":
        count = len(list(dependencies.iterate_products(panel, element)))
        derivation.remark = margin_remark.strip() or _describe_maximum(count) + index_remark
    elif not panel.is_result:
        read_remark = f"im2col copies it into {format_count(window_count, 'column')}."
        if not diagram.unfolded or not window_count or derivation.value is None:
            subject = format_count(window_count, "window") if window_count else "No window"
            verb = "cover" if derivation.value is None else "read"
            read_remark = f"{subject} {verb}{'s' * (window_count < 2)} it."
        derivation.remark = margin_remark + read_remark + index_remark
    else:
        columns = diagram.get_matrix("columns")
        terms = sorted((positions[0], rows[0]) for _, rows, positions in dependencies.iterate_products(panel, element))
        if derivation.value is not None:
            derivation.factors = [np.array([columns[row, position] for position, row in terms])]
            derivation.term_positions = [position for position, _ in terms if diagram.shows_partial_sums]
        if "bias" in diagram.panels_by_type:
            derivation.bias = float(diagram.get_matrix("bias")[element[0], 0])
        sum_remark = f"{'col2im' if diagram.unfolded else 'It'} adds up its {format_count(len(terms), 'window')}."
        if not window_count:
            sum_remark = "No window covers it."
        elif diagram.argmax_indices is not None:
            sum_remark = _describe_maximum(len(terms))
        derivation.remark = f"{margin_remark}The layer drops it." if margin_remark else sum_remark + index_remark


def _describe_maximum(window_count: int) -> str:
    if not window_count:
        return "No window selects it as its maximum."
    return f"It is selected as the maximum of {format_count(window_count, 'window')}."


def _derive_bias_element(dependencies: Dependencies, panel: Panel, index: int, derivation: Derivation) -> None:
    if panel.is_result:
        derivation.factors = [dependencies.diagram.example.top_diff()[index].ravel()]
        if not dependencies.diagram.is_deconvolution:
            derivation.term_positions = _list_playback_positions(dependencies.diagram)
        derivation.remark = f"The sum of map {index} of the top diff, since the bias was added to all of that map."
    else:
        derivation.remark = f"It is added to every element of output map {index}."


def _derive_column_element(
    dependencies: Dependencies, flags: ElementFlag, filters: slice, row: int, position: int, derivation: Derivation
) -> None:
    diagram = dependencies.diagram
    channel, tap = divmod(row, dependencies.window.taps)
    kernel_offset, window = divmod(tap, dependencies.window.kernel[1]), divmod(position, dependencies.grid[1])
    location = f"element {kernel_offset} of window {window}, channel {channel}"
    if diagram.flow != "fold":
        derivation.remark = (
            f"{_describe_margin(flags)}{'It stands for' if flags & ElementFlag.BLANK else 'A copy of'} {location}."
        )
        return
    if derivation.value is None:
        derivation.remark = "It lies past the edge, so it gets no gradient."
        return
    derivation.remark = f"col2im adds it to {location}."
    sources = diagram.get_matrix("matrix")[filters, position]
    if diagram.pooling is None:
        derivation.factors = [diagram.get_matrix("weights")[filters, row % dependencies.group_rows], sources]
    elif diagram.argmax_indices is None:
        derivation.factors, derivation.divisor = [sources], _get_divisor(dependencies, position)


def _derive_window_sum(
    dependencies: Dependencies, filter_index: int, rows: slice, position: int, derivation: Derivation
) -> None:
    diagram = dependencies.diagram
    column = diagram.get_matrix("columns")[rows, position]
    if diagram.pooling is None:
        derivation.factors = [diagram.get_matrix("weights")[filter_index], column]
        if "bias" in diagram.panels_by_type:
            derivation.bias = float(diagram.get_matrix("bias")[filter_index, 0])
        part = "its group's part of " * (diagram.example.groups > 1)
        derivation.remark = f"Row {filter_index} of the weights times {part}column {position}." * diagram.unfolded
        return
    flags = diagram.panels_by_type["columns"].flags
    assert flags is not None
    derivation.factors = [column[flags[0, rows, position] & ElementFlag.BLANK == 0]]
    if diagram.argmax_indices is None:
        derivation.divisor = _get_divisor(dependencies, position)
    else:
        derivation.is_maximum, derivation.remark = True, "Of equal values, the first is selected."


def _get_divisor(dependencies: Dependencies, position: int) -> int:
    assert dependencies.diagram.pooling
    return int(dependencies.diagram.pooling.compute_divisors((1, *dependencies.diagram.example.x.shape))[position])


def _describe_scatter(dependencies: Dependencies) -> str:
    diagram = dependencies.diagram
    if diagram.pooling:
        return (
            "Its window shares it evenly."
            if diagram.argmax_indices is None
            else "All of it goes to its window's maximum."
        )
    if diagram.flow == "fold":
        action = "and col2im adds that" if diagram.unfolded else "which is added"
        return f"It scales its filter, {action} onto its window."
    return "It scales its window, which is added to its filter's gradient."
