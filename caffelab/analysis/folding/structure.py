"""Grouping a sequence of blocks by topology alone.

Layers are grouped into stacks (a convolution with its BatchNorm and ReLU), stacks into units (the paths from a fork
to its join), parallel branches into heads, and similar adjacent units into one block. While too many blocks remain,
unbranched sequences are grouped by resolution, then whole, and at last the sequence is cut where few edges cross.
"""

from collections.abc import Callable
from itertools import accumulate, batched, pairwise
from math import ceil, isqrt

from ...arrays import Shape
from ...graph.node import Node, Shapes, Value
from .block import Block, get_family, is_auxiliary, is_side_output, merge_blocks

MAX_CHILDREN = 26
_MAX_FLATTENED_CHILDREN = 64  # of a block that shows the skip connections of all its units at once
_MAX_UNIT_STACKS, _MIN_SEARCH_LENGTH = 240, 16
_MAX_UNIT_DEPTH = 4
_MIN_PARALLEL_BRANCHES = 3


class StructureFolder:
    """Groups blocks of a graph whose values have `shapes`. Edges from `constants` are ignored."""

    def __init__(self, shapes: Shapes, constants: set[Node]) -> None:
        self._shapes, self._constants = shapes, constants

    def fold(self, blocks: list[Block], max_count: int) -> list[Block]:
        """Return `blocks` grouped by every pattern that is found, into at most `max_count`."""
        stacks = self._group_stacks(blocks)
        units = self._group_units(stacks, 2 * len(stacks) // 3)
        return self.limit_count(self._group_repetitions(self._group_heads(units)), max_count)

    def limit_count(self, blocks: list[Block], max_count: int) -> list[Block]:
        """Return `blocks` grouped into at most `max_count`, by the finest rule that achieves it."""
        if len(blocks) <= max_count:
            return blocks
        mean_size = sum(len(block.nodes) for block in blocks) / len(blocks)

        def continues_small_blocks(before: Block, after: Block) -> bool:
            return max(len(before.nodes), len(after.nodes)) <= mean_size and self._feeds_only(before, after)

        for is_continued in (self._continues_stage, continues_small_blocks, self._feeds_only):
            runs = _split_runs(blocks, is_continued) if len(blocks) > max_count else []
            if runs and 3 * max(map(len, runs)) <= 2 * len(blocks):
                blocks = [self._merge(run, "sequence") for run in runs]
        if len(blocks) <= max_count:
            return blocks
        sources = [block for block in blocks[: max_count // 4] if block.is_source]
        sources = sources if blocks[: len(sources)] == sources else []
        others = blocks[len(sources) :]
        part_count = min(max_count - len(sources), max(isqrt(len(others)) + 1, min(len(others) // 4, 12)))
        return sources + [self._merge(part, "sequence") for part in self._cut_evenly(others, part_count)]

    def stack_rearrangements(self, blocks: list[Block]) -> list[Block]:
        """Return `blocks` with each run of layers that only move values, such as Reshape and Permute, as one stack."""

        def is_continued(before: Block, after: Block) -> bool:
            moves_values = all(not b.children and get_family(b.main_node) == "routing" for b in (before, after))
            return moves_values and not any(b.inputs[1:] for b in (before, after)) and self._feeds_only(before, after)

        return [self._merge(run, "") for run in _split_runs(blocks, is_continued)]

    def _merge(self, parts: list[Block], block_type: str, repeat_count: int = 0) -> Block:
        return merge_blocks(self.limit_count(parts, MAX_CHILDREN), block_type, repeat_count)

    def _list_inputs(self, block: Block) -> list[Value]:
        return [value for value in block.inputs if value.producer not in self._constants]

    def _list_outputs(self, block: Block) -> list[Value]:
        return [value for value in block.outputs if value.producer not in self._constants]

    def _get_shape(self, block: Block) -> Shape:
        tops = block.nodes[-1].tops
        return self._shapes.get(tops[0], ()) if tops else ()

    def _feeds_only(self, before: Block, after: Block) -> bool:
        """Return whether only `after` reads the results of `before`."""
        values = self._list_outputs(before)
        is_exclusive = all(
            value.consumers and all(after.contains(n.index) for n in value.consumers) for value in values
        )
        return bool(values) and is_exclusive and not before.is_source

    def _continues_branch(self, before: Block, after: Block) -> bool:
        """Return whether `before` feeds only `after`, which reads nothing else but perhaps an input's size."""
        others = [value for value in self._list_inputs(after) if not before.contains(value.producer.index)]
        is_join = after.main_node.layer.merge_mode or any(value.producer.bottoms for value in others)
        return not (others and is_join) and self._feeds_only(before, after)

    def _continues_stage(self, before: Block, after: Block) -> bool:
        return self._get_shape(before)[2:] == self._get_shape(after)[2:] and self._feeds_only(before, after)

    def _group_stacks(self, blocks: list[Block]) -> list[Block]:
        stacks: list[list[Block]] = []
        primary = None  # the last stack's only node that is not auxiliary
        for block in blocks:
            node = block.main_node
            if not is_auxiliary(node):
                fits = not primary and get_family(node) == "convolution"
            elif primary and get_family(primary) != "convolution":
                follows_sum = primary.layer.merge_mode == "elementwise" and get_family(node) == "activation"
                fits = follows_sum or node.spec.top == node.spec.bottom
            else:
                fits = True
            previous = stacks[-1][-1] if stacks and fits and not block.block_type else None
            if previous and not previous.block_type and self._continues_branch(previous, block):
                stacks[-1].append(block)
                primary = primary if is_auxiliary(node) else node
            else:
                stacks.append([block])
                primary = None if is_auxiliary(node) else node
        return [self._merge(_flatten_stacks(stack), "") if stack[1:] else stack[0] for stack in stacks]

    def _group_units(self, stacks: list[Block], max_length: int, depth: int = 0) -> list[Block]:
        """Group from the last join backward, so that a unit includes the smaller units inside it."""
        units, last, search_length = [], len(stacks) - 1, _MAX_UNIT_STACKS
        while last >= 0:
            first = self._find_unit_start(stacks, last, min(max_length, search_length))
            if first < last:
                search_length = _MAX_UNIT_STACKS
            elif stacks[last].inputs[1:]:  # Thousands of joins that end no unit must not each cost a full search.
                search_length = max(search_length - 2, _MIN_SEARCH_LENGTH)
            unit = self._create_unit(stacks[first:last], stacks[last], depth) if first < last else stacks[last]
            if unit.block_type == "parallel block" and first and self._is_bottleneck_of(stacks[first - 1], unit):
                first -= 1
                unit = merge_blocks([stacks[first], *unit.children], unit.block_type, unit.repeat_count)
            units.append(unit)
            last = first - 1
        return units[::-1]

    def _is_bottleneck_of(self, stack: Block, unit: Block) -> bool:
        """Return whether `stack` is a convolution that reduces the channels only for `unit`."""
        node = stack.main_node
        if stack.block_type or get_family(node) != "convolution" or not self._feeds_only(stack, unit):
            return False
        channel_counts = [self._shapes.get(value, ())[1:2] for value in node.tops[:1] + node.bottoms[:1]]
        return channel_counts[:1] < channel_counts[1:]

    def _find_unit_start(self, stacks: list[Block], last: int, max_length: int) -> int:
        """Return the first index of the shortest single-entry, single-exit range of `stacks` that ends at `last`."""
        join = stacks[last]
        needed, inside = set(self._list_inputs(join)), set(join.indices)
        if len(needed) < 2 or join.block_type or get_family(join.main_node) == "output":
            return last
        is_binary = len(needed) == 2
        for first in range(last - 1, max(last - max_length, -1), -1):
            stack = stacks[first]
            values = self._list_outputs(stack)
            if stack.is_source or not all(v in needed and all(n.index in inside for n in v.consumers) for v in values):
                return last
            if is_binary and self._is_downsampled(stack, join):
                return last  # The levels of an encoder and its decoder stay visible, with their skip connections.
            needed.difference_update(values)
            needed.update(self._list_inputs(stack))
            inside.update(stack.indices)
            if len({value.producer for value in needed}) == 1:
                return first
        return last

    def _is_downsampled(self, stack: Block, join: Block) -> bool:
        """Return whether `stack` is a convolution whose maps are smaller than those of `join`, but not 1×1."""
        inner, outer = self._get_shape(stack), self._get_shape(join)
        is_comparable = get_family(stack.main_node) == "convolution" and len(inner) == len(outer) > 3
        return is_comparable and inner[0] == outer[0] and all(1 < a < b for a, b in zip(inner[2:], outer[2:]))

    def _create_unit(self, body: list[Block], join: Block, depth: int) -> Block:
        if depth < _MAX_UNIT_DEPTH:
            body = self._group_units(body, len(body), depth + 1)
        branches = [self._merge_branch(run) for run in _split_runs(body, self._continues_branch)]
        inputs, mode = self._list_inputs(join), join.main_node.layer.merge_mode
        inner_count = sum(any(branch.contains(value.producer.index) for branch in branches) for value in inputs)
        has_filters = any(get_family(node) == "convolution" for branch in branches for node in branch.nodes)
        is_chained = all(any(a.contains(v.producer.index) for v in b.inputs) for a, b in pairwise(branches))
        if mode == "concat" and has_filters and is_chained and len(branches) == inner_count == len(inputs) - 1:
            block_type, count = "dense block", inner_count
        elif mode == "elementwise" and has_filters and len({self._shapes.get(value) for value in inputs}) == 1:
            block_type, count = "residual block", 1
        elif mode == "concat" and has_filters:
            block_type, count = "parallel block", 1
        else:
            block_type, count = "block", 1
        return merge_blocks([*self.limit_count(branches, _MAX_FLATTENED_CHILDREN), join], block_type, count)

    def _merge_branch(self, run: list[Block]) -> Block:
        layers = _flatten_stacks(run)
        return self._merge(layers if run[1:] and len(layers) <= MAX_CHILDREN // 2 else run, "sequence")

    def _group_heads(self, blocks: list[Block]) -> list[Block]:
        """Merge each join with the branches that feed only it, and each run of similar independent branches."""
        branches: list[list[Block]] = []
        for run in _split_runs(blocks, self._continues_branch):
            head, first = run[0], len(branches)
            if branches and not run[1:] and _is_side_output_of(head, branches[-1][-1]):
                branches[-1].append(head)
                continue
            while first and not head.block_type and self._is_head_of(branches[first - 1], head):
                first -= 1
            if (count := len(branches) - first) >= _MIN_PARALLEL_BRANCHES:
                trunk, heads = _split_off_trunk(branches[first:])
                merged = self._merge([*map(self._merge_branch, heads), head], "branches", count)
                branches[first:] = [*filter(None, [trunk]), [merged, *run[1:]]]
            else:
                branches.append(run)
        result = []
        for group in _split_independent_runs(branches):
            if len(group) >= _MIN_PARALLEL_BRANCHES:
                result.append(self._merge(list(map(self._merge_branch, group)), "branches", len(group)))
            else:
                result += [block for branch in group for block in branch]
        return result

    def _is_head_of(self, branch: list[Block], join: Block) -> bool:
        """Return whether `branch`, which is no group of heads itself, feeds only `join` and its own side outputs."""
        last = next((block for block in reversed(branch) if not is_side_output(block.nodes[-1])), branch[0])
        readers = join.indices.union(*(block.indices for block in branch[branch.index(last) + 1 :]))
        consumers = {node.index for value in self._list_outputs(last) for node in value.consumers}
        is_head = not (branch[0].is_source or branch[0].block_type == "branches")
        return is_head and consumers <= readers and not consumers.isdisjoint(join.indices)

    def _group_repetitions(self, blocks: list[Block]) -> list[Block]:
        def is_repeated(before: Block, after: Block) -> bool:
            if before.block_type != after.block_type or not self._continues_stage(before, after):
                return False
            if before.block_type:
                joins = {block.children[-1].main_node.type for block in (before, after)}
                return before.block_type.endswith("block") and len(joins) == 1
            return before.main_node.type == after.main_node.type and not after.main_node.error_message

        return [self._merge_repetitions(run) if run[1:] else run[0] for run in _split_runs(blocks, is_repeated)]

    def _merge_repetitions(self, run: list[Block]) -> Block:
        if not run[0].block_type:
            return self._merge(run, run[0].main_node.type, len(run))
        sizes = [len(unit.nodes) for unit in run]
        is_alternating = len(run) > 2 and not len(run) % 2 and min(sizes[::2]) > max(sizes[1::2])
        if is_alternating and run[0].block_type == "residual block":  # attention, then an MLP
            pairs = [merge_blocks([*a.children, *b.children], "block", 1) for a, b in batched(run, 2)]
            return self._merge(pairs, "block", len(pairs))
        parts, count = [part for unit in run for part in unit.children], sum(unit.repeat_count for unit in run)
        if run[0].block_type != "parallel block" and len(parts) <= min(3 * len(run), _MAX_FLATTENED_CHILDREN):
            return merge_blocks(parts, run[0].block_type, count)
        return self._merge(run, run[0].block_type, count)

    def _cut_evenly(self, blocks: list[Block], part_count: int) -> list[list[Block]]:
        """Return at most `part_count` ranges of `blocks`. Each cut moves a little to cross the fewest values."""
        positions = {index: position for position, block in enumerate(blocks) for index in block.indices}
        changes = [0] * (len(blocks) + 1)
        for position, block in enumerate(blocks):
            for value in self._list_outputs(block):
                changes[position + 1] += 1
                changes[max([position, *(positions.get(n.index, 0) for n in value.consumers)]) + 1] -= 1
        crossing_counts, size = list(accumulate(changes)), ceil(len(blocks) / part_count)
        offsets = sorted(range(-(size // 3), size // 3 + 1), key=abs)
        cuts = [
            min((cut + offset for offset in offsets if cut + offset < len(blocks)), key=crossing_counts.__getitem__)
            for cut in range(size, len(blocks), size)
        ]
        return [blocks[start:stop] for start, stop in pairwise([0, *cuts, len(blocks)])]


def _split_runs(blocks: list[Block], is_continued: Callable[[Block, Block], bool]) -> list[list[Block]]:
    runs: list[list[Block]] = []
    for block in blocks:
        if runs and is_continued(runs[-1][-1], block):
            runs[-1].append(block)
        else:
            runs.append([block])
    return runs


def _is_side_output_of(block: Block, source: Block) -> bool:
    node = block.nodes[0]
    return (
        len(block.nodes) == 1 and is_side_output(node) and any(source.contains(v.producer.index) for v in node.bottoms)
    )


def _split_off_trunk(branches: list[list[Block]]) -> tuple[list[Block], list[list[Block]]]:
    """Return the start of a branch that is much longer than all others, which continues the trunk, and the rest."""
    *_, second, longest = sorted(branches, key=len)
    excess = len(longest) - len(second) if len(longest) > len(second) + 1 else 0
    return longest[:excess], [branch[excess:] if branch is longest else branch for branch in branches]


def _split_independent_runs(branches: list[list[Block]]) -> list[list[list[Block]]]:
    """Return the runs of `branches` that are independent, and all have the same layer types or end in outputs."""
    runs: list[list[list[Block]]] = []
    run_key: object = None
    produced: set[int] = set()
    for branch in branches:
        is_output = not any(value.consumers for value in branch[-1].outputs)
        key = is_output or [node.type for block in branch for node in block.nodes]
        producers = {value.producer.index for block in branch for value in block.inputs}
        if key != run_key or branch[0].is_source or not producers.isdisjoint(produced):
            runs.append([])
            run_key, produced = key, set()
        runs[-1].append(branch)
        produced.update(*(block.indices for block in branch))
    return runs


def _flatten_stacks(blocks: list[Block]) -> list[Block]:
    """Return `blocks` with each stack replaced by its layers. A layer keeps its constants."""
    return [
        part
        for block in blocks
        for part in (
            block.children if block.children and not (block.block_type or block.children[0].is_constant) else [block]
        )
    ]
