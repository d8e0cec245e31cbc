"""Every remark of the explorer, against windows that are enumerated one element at a time."""

import re
from collections import Counter
from itertools import combinations, count, product, takewhile

import numpy as np
import pytest

import caffelab as caffe
from caffelab.analysis.im2col.dependencies import Dependencies
from caffelab.analysis.im2col.derivation import derive_element
from caffelab.analysis.im2col.diagram import Diagram, list_modes
from caffelab.analysis.im2col.remarks import list_remarks
from caffelab.analysis.im2col.sandbox import KINDS, Sandbox
from tests.support.explorer_examples import generate_sizes, read_state_texts, read_svg_texts


class Geometry:
    """The windows of a sandbox as lists of (y, x), computed from its settings alone."""

    def __init__(self, sandbox, round_mode=None):
        self.sandbox, self.size, self.starts, self.offsets = sandbox, [], [], []
        is_ceil = sandbox.is_pooling and (round_mode or sandbox.round_mode) == "CEIL"
        self.fits_exactly = True
        for size, kernel, stride, pad, dilation in zip(
            sandbox.size, sandbox.kernel, sandbox.stride, sandbox.pad, sandbox.dilation
        ):
            offsets = [tap * dilation for tap in range(kernel)]
            if sandbox.kind == "deconvolution":
                starts = [index * stride - pad for index in range(size)]
                size = starts[-1] + offsets[-1] + 1 - pad
            else:
                starts = list(takewhile(range(-pad, size + pad - offsets[-1]).__contains__, count(-pad, stride)))
            if starts[-1] + offsets[-1] + 1 != size + pad:
                self.fits_exactly = False
                if is_ceil and (starts[-1] + stride < size or not any(sandbox.pad)):
                    starts.append(starts[-1] + stride)
            self.size.append(size)
            self.starts.append(starts)
            self.offsets.append(offsets)
        self.windows = [[(y + i, x + j) for i, j in product(*self.offsets)] for y, x in product(*self.starts)]
        self.reads = Counter(point for window in self.windows for point in window)
        self.coverage = np.array([[self.reads[y, x] for x in range(self.size[1])] for y in range(self.size[0])])
        self.regions = {self.classify(point) for point in self.reads}
        self.empty_count = sum("inside" not in map(self.classify, window) for window in self.windows)

    def classify(self, point):
        if any(index >= size + pad for index, size, pad in zip(point, self.size, self.sandbox.pad)):
            return "past the edge"
        return "inside" if all(0 <= index < size for index, size in zip(point, self.size)) else "padding"


def has_dip(lines):
    return any(0 < b < min(a, c) for line in lines for a, b, c in combinations(line, 3))


def list_pooling_facts(sandbox, mode, im2col):
    geometry, ceil, floor = (Geometry(sandbox, round_mode) for round_mode in (None, "CEIL", "FLOOR"))
    is_max, is_forward, differs = sandbox.kind == "max pooling", mode == "forward", ceil.starts != floor.starts
    empty_count = (ceil if is_forward else geometry).empty_count
    empty_result = "dropped" if not is_forward else "lowest float64" if is_max else "gives 0"
    overhangs, reads_padding = "past the edge" in geometry.regions, "padding" in geometry.regions
    return {
        "Rings mark each window's maximum": is_max,
        "Only the maxima get a gradient": is_max,
        "Padding is never selected": is_max and reads_padding,
        "Padding counts in the mean": not is_max and reads_padding,
        "past the edge does not count": not is_max and overhangs,
        f"Each mean is over {len(geometry.windows[0])} element": not is_max and not overhangs,
        "keeps the marked windows": is_forward and differs,
        "fit exactly, so CEIL and FLOOR agree": is_forward and im2col and floor.fits_exactly,
        "agree, since Caffe drops": is_forward and im2col and not differs and not floor.fits_exactly,
        f"CEIL, {empty_count} windows? of each map (is|are) empty.*{empty_result}": empty_count,
    }


def list_convolution_facts(sandbox, mode, im2col):
    geometry, group = Geometry(sandbox), sandbox.group
    is_deconvolution, arrays = sandbox.kind == "deconvolution", sandbox.get_arrays()
    is_fold = mode == ("forward" if is_deconvolution else "input gradient")
    channels, filters = (sandbox.channels, sandbox.filters)[:: -1 if is_deconvolution else 1]
    taps, positions = len(geometry.windows[0]), len(geometry.windows)
    values, covered = channels * geometry.reads.total(), channels * np.count_nonzero(geometry.coverage)
    is_pointwise = taps == 1 and sandbox.stride == (1, 1) and not any(sandbox.pad)
    has_columns = im2col and not is_pointwise
    dips = [has_dip(geometry.coverage.T), has_dip(geometry.coverage)]
    is_dilated = any(dip and dilation > 1 for dip, dilation in zip(dips, sandbox.dilation))
    is_indivisible = all(kernel % stride for dip, kernel, stride in zip(dips, sandbox.kernel, sandbox.stride) if dip)
    pattern = f"overlap unevenly: {'a checkerboard' if all(dips) else 'stripes'}"
    biases = f" and {sandbox.filters} bias(es)?" * bool(arrays["bias"].any())
    height, depth, width = filters // group, channels // group * taps, positions
    if mode == "weight gradient":
        depth, width = width, depth
    elif is_fold:
        height, depth = depth, height
    return {
        f"^{arrays['weights'].size * positions:,} multiply-add": True,
        rf"^{arrays['weights'].size} weights?{biases}\.": not im2col,
        f"skips {'col2im' if is_fold else 'im2col'}": im2col and is_pointwise,
        "cover only padding": has_columns and not covered,
        rf"col2im adds {values:,} values? up into {covered:,}\.": has_columns and covered and is_fold,
        f"hold {values:,} values?, .*× the {covered:,} that": has_columns and covered and not is_fold,
        f"^{group} groups .* each {height}×{depth} times {depth}×{width}": im2col and group > 1,
        "not flipped": mode == "forward" and not is_fold and taps > 1,
        f"dilated windows {pattern}": is_fold and is_dilated,
        f"does not divide the kernel, so windows {pattern}": is_fold
        and any(dips)
        and not is_dilated
        and is_indivisible,
        "lands on the padding is dropped": is_fold and "padding" in geometry.regions,
    }


def check_remarks(sandbox):
    """Assert that the remarks are exactly the facts that hold. Return the opening words of each."""
    example, coverage, openings = sandbox.build_example(), Geometry(sandbox).coverage, set()
    for mode, im2col in product(list_modes(example), (True, False)):
        facts = (list_pooling_facts if sandbox.is_pooling else list_convolution_facts)(sandbox, mode, im2col)
        facts[f"miss {(coverage == 0).sum()} of the {coverage.size} element"] = not coverage.all()
        remarks = list_remarks(Diagram(example, mode, im2col))
        expected = [pattern for pattern, holds in facts.items() if holds]
        context = (sandbox, mode, im2col, remarks, expected)
        assert len(remarks) == len(expected), context
        assert all(any(re.search(pattern, remark) for remark in remarks) for pattern in expected), context
        for ratio in re.finditer(r"hold (\d+) values?, ≈?([\d.]+)× the (\d+)", " ".join(remarks).replace(",0", "0")):
            assert float(ratio[2]) == pytest.approx(int(ratio[1]) / int(ratio[3]), rel=0.005)
        openings |= {" ".join(re.findall(r"\b[A-Za-z]{2,}\b", remark)[:3]) for remark in remarks}
    return openings


def test_the_remarks_are_exactly_those_that_hold():
    rng, openings = np.random.default_rng(0), set()
    for kind in KINDS * 40:
        openings |= check_remarks(Sandbox(kind).update(**generate_sizes(rng, kind, max_size=7)))
    rare = {"The stride does", "The dilated windows", "CEIL and FLOOR", "With CEIL windows", "The windows fit"}
    assert openings >= rare


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "deconvolution", "kernel": 2, "stride": 2, "dilation": 2},
        {"kind": "deconvolution", "kernel": 1, "stride": 2},
        {"kind": "max pooling", "size": 5, "kernel": 2, "stride": 2, "pad": 1},
        {"size": 1, "kernel": 1, "stride": 2, "pad": 1},
    ],
)
def test_gaps_and_dropped_windows_are_not_mistaken_for_overlap_or_fit(settings):
    sandbox = Sandbox.from_arguments(**settings)
    check_remarks(sandbox)
    assert not re.search("divide|overlap|exactly", " ".join(list_remarks(Diagram(sandbox.build_example()))))


@pytest.mark.parametrize("kind", KINDS)
def test_the_remark_on_each_element_holds(kind):
    rng = np.random.default_rng(1)
    for _ in range(8):
        sandbox = Sandbox(kind).update(**generate_sizes(rng, kind, max_size=5))
        geometry, example = Geometry(sandbox), sandbox.build_example()
        for mode in list_modes(example):
            dependencies = Dependencies(Diagram(example, mode))
            image, grid = (dependencies.diagram.panels_by_type[name] for name in ("image", "grid"))
            for y, x in np.ndindex(image.values.shape[1:]):
                remark = derive_element(dependencies, image, (0, y, x)).remark
                point = (y - sandbox.pad[0], x - sandbox.pad[1])
                for region in ("padding", "past the edge"):
                    assert (f"{region}. " in remark) == (geometry.classify(point) == region), remark
                if match := re.search(r"(?:into|its|^|\. ) ?(\d+|No) (?:column|window)(?! selects)", remark):
                    assert int(match[1].replace("No", "0")) == geometry.reads[point], remark
                if match := re.search(r"maximum of (\d+)|No window selects", remark):
                    insides = [[p for p in window if geometry.classify(p) == "inside"] for window in geometry.windows]
                    maxima = [max(window, key=example.x[0].__getitem__) for window in insides if window]
                    assert int(match[1] or 0) == maxima.count(point)
            for element, window in zip(np.ndindex(1, *grid.values.shape[1:]), geometry.windows, strict=True):
                is_empty = sandbox.is_pooling and "inside" not in map(geometry.classify, window)
                assert ("empty" in derive_element(dependencies, grid, element).remark) == is_empty


def test_an_empty_window_has_one_value_and_a_remark():
    explorer = caffe.ConvExplorer(kind="max pooling", size=6, kernel=2, stride=3)
    assert "5 windows of each map are empty" in " ".join(explorer.view_state["remarks"])
    assert b"5 windows of each map are empty" in explorer.handle_export("svg")["content"]
    derivation = explorer.point("output", 0, 2, 2)
    assert derivation.value == np.finfo(float).min
    assert "Its window is empty" in derivation.remark
    assert str(derivation).endswith("In full, −1.7976931348623157e308.")
    for texts in (read_svg_texts(explorer), read_state_texts(explorer.view_state["grids"])):
        assert texts["output:0:2:2"] == texts["maxima:0:0:8"] == derivation.result == "≈−∞"
