"""The tree into which a graph is folded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from ...graph.node import Node, Value


@dataclass(eq=False, repr=False)
class Block:
    """One layer, or a group of blocks. No path leaves a block and returns to it."""

    nodes: tuple[Node, ...]  # sorted by index; the indices need not be consecutive
    children: "tuple[Block, ...]" = ()  # in topological order
    block_type: str = ""  # such as "dense block"; empty for a layer, or a stack such as a convolution with its ReLU
    repeat_count: int = 0
    name: str = ""
    is_constant: bool = False  # whether it is a layer that depends on no input, such as a Parameter
    is_initially_open: bool = False

    @cached_property
    def id(self) -> str:
        first, last, count = self.nodes[0].index, self.nodes[-1].index, len(self.nodes)
        return f"{first}-{last}" + (f"-{count}" if count != last - first + 1 else "")

    @cached_property
    def indices(self) -> frozenset[int]:
        return frozenset(node.index for node in self.nodes)

    @cached_property
    def main_node(self) -> Node:
        """The first node that is neither a constant, an activation nor a normalization."""
        nodes = [child.main_node for child in self.children if not child.is_constant] or self.nodes
        return next((node for node in nodes if not is_auxiliary(node)), nodes[0])

    @cached_property
    def inputs(self) -> list[Value]:
        """The values that it reads from other blocks."""
        values = (
            [value for child in self.children for value in child.inputs] if self.children else self.nodes[0].bottoms
        )
        return [value for value in dict.fromkeys(values) if value.producer.index not in self.indices]

    @cached_property
    def outputs(self) -> list[Value]:
        """The values that other blocks read, or that no layer reads."""
        if not self.children:
            return self.nodes[0].tops
        values = (value for child in self.children for value in child.outputs)
        return [v for v in values if not v.consumers or not all(node.index in self.indices for node in v.consumers)]

    @property
    def is_source(self) -> bool:
        """Whether it is a layer that provides the net's input."""
        return not (self.children or self.is_constant or self.nodes[0].bottoms)

    def contains(self, index: int) -> bool:
        """Return whether the node at `index` belongs to this block."""
        return index in self.indices


def create_leaf(node: Node, is_constant: bool = False) -> Block:
    return Block((node,), name=node.name, is_constant=is_constant)


def merge_blocks(parts: list[Block], block_type: str = "", repeat_count: int = 0, name: str = "") -> Block:
    """Return a block whose children are `parts`, or the only part itself."""
    if len(parts) == 1:
        return parts[0]
    nodes = sorted((node for part in parts for node in part.nodes), key=attrgetter("index"))
    block = Block(tuple(nodes), tuple(parts), block_type, repeat_count, name)
    if not block_type:
        block.name = block.main_node.name
    return block


def iterate_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield `blocks` and all their descendants, each before its children."""
    for block in blocks:
        yield block
        yield from iterate_blocks(block.children)


def get_family(node: Node) -> str:
    return "problem" if node.error_message else node.layer.family


def is_auxiliary(node: Node) -> bool:
    return get_family(node) in ("activation", "normalization")


def is_stored_operand(node: Node) -> bool:
    """Return whether the top of `node` is its parameter, as with Parameter and Constant."""
    return not node.bottoms and get_family(node) == "input" and bool(node.layer.parameters([]))


def is_side_output(node: Node) -> bool:
    """Return whether `node` only turns one value into an output, as a Sigmoid or a loss does."""
    return (
        get_family(node) in ("activation", "output")
        and not any(top.consumers for top in node.tops)
        and not any(bottom.producer.bottoms for bottom in node.bottoms[1:])
    )
