"""Specializes a graph to what is assumed of its arguments' sizes, and lists those assumptions."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from symcomp.graph import sizes
from symcomp.graph.checks import Require, is_true
from symcomp.graph.leaves import AxisSize, Constant, Extent, constant, placeholder
from symcomp.graph.node import Identity, Node, Output, Size, Type
from symcomp.graph.state import state_of
from symcomp.graph.traverse import Either, Where, rebuild, substitute, toposort
from symcomp.loops.assumptions import Assumptions
from symcomp.ops import views
from symcomp.ops.call import Body, Call, remade
from symcomp.ops.control import Carry, new_carry
from symcomp.ops.elementwise import Cast, Elementwise
from symcomp.ops.formula import fn
from symcomp.ops.reduction import Shrink
from symcomp.rewrite.lifting import Program


@dataclass
class Variant:
    """A program that is right for all arguments whose `extents` pass the `guards`."""

    program: Program
    arguments: list[Node]
    extents: list[Node]  # each unknown size of each argument
    guards: list[Node]
    long_sums: bool


def from_sizes(order: Sequence[Node]) -> set[Node]:
    """The nodes of a topological order that follow from the arguments' sizes alone."""
    found: set[Node] = set()
    for node in order:
        scalar = not node.shape and isinstance(
            node.op, Constant | sizes.SizeOp | Elementwise | Cast
        )
        if isinstance(node.op, Extent | AxisSize) or (scalar and found.issuperset(node.inputs)):
            found.add(node)
    return found


def specialize(
    program: Program, leaves: Sequence[Node], assumed: Assumptions, names: Mapping[Node, str] = {}
) -> Variant:
    """The program on placeholders of its own, so that compiling it changes no user's node.

    The copies of nodes that have no name get these `names`.
    """

    def named(old: Node, copy: Node) -> Node:
        if old in names and not copy.name:
            if isinstance(old.op, Carry):
                return new_carry(old.op.scope, copy.type, names[old])
            if copy.serial > old.serial and copy.inputs:
                copy.name = names[old]
        return copy

    extents, guards, arguments = [], [], []
    for position, (leaf, name) in enumerate(zip(leaves, argument_names(leaves, names))):
        shape = list(leaf.shape)
        for axis, size in enumerate(leaf.shape):
            if isinstance(size, Node):
                shape[axis] = extent = Extent(Identity())()
                extent.name = f"{name}_{_size_word(axis, leaf.ndim)}"
                extents.append(extent)
                if (position, axis) in assumed.ones:
                    shape[axis] = 1
                    guards.append(fn.equal(extent, 1).node)
        arguments.append(placeholder(Type(leaf.dtype, tuple(shape)), name))
        arguments[-1].origin = leaf.origin
    copies = rebuild(program.roots, dict(zip(leaves, arguments)), named)
    roots = [*arguments, *(copies[root] for root in program.roots)]
    count = len(arguments)
    if assumed.equal:
        while equal := _equal_sizes(roots):
            guards += [fn.equal(old, new).node for old, new in equal.items()]
            roots = substitute(roots, equal)
        # A check on sizes inside a loop or a branch would stand in the way of moving work out.
        order, top = toposort(roots), set(roots)
        known = from_sizes(order)
        inner = [
            n for n in order if isinstance(n.op, Require) and n.inputs[0] in known and n not in top
        ]
        guards += [check.inputs[0] for check in inner]
        roots = substitute(roots, dict.fromkeys(inner, constant(True)))
    for old, new in zip(arguments, roots):
        new.name = old.name
    guards = [guard for guard in dict.fromkeys(guards) if not is_true(guard)]
    long_sums = assumed.long_sums or not assumed.equal  # the general variant takes any sizes
    return Variant(program.with_roots(roots[count:]), roots[:count], extents, guards, long_sums)


def argument_names(leaves: Sequence[Node], inferred: Mapping[Node, str] = {}) -> list[str]:
    """The user's names; a leaf without one is numbered among those of its kind."""
    counts: Counter[str] = Counter()
    names, taken = [], {None, *(leaf.name for leaf in leaves)}
    for leaf in leaves:
        kind = "shared" if state_of(leaf) else leaf.op.label
        counts[kind] += 1
        other = f"{kind}{counts[kind]}" if inferred.get(leaf) in taken else inferred[leaf]
        names.append(leaf.name or other)
    return names


def _size_word(axis: int, rank: int) -> str:
    return {1: ["size"], 2: ["rows", "columns"]}[rank][axis] if rank <= 2 else f"size{axis}"


def _meeting_sizes(order: Sequence[Node]) -> Iterator[tuple[Size, ...]]:
    for node in order:
        if isinstance(node.op, views.Stretch | Shrink):
            yield node.shape[node.op.axis], node.inputs[0].shape[node.op.axis]
        elif isinstance(node.op, sizes.Meet):
            yield (node,)
        elif isinstance(node.op, Call):
            body, given = _fitted(node, node.op.body)
            inner = sizes.as_shape(body.outside(body.once(_equal_within), given))
            yield from zip(inner[::2], inner[1::2])
        elif isinstance(node.op, Require) and node.inputs[0].op.label == "equal":
            operands = node.inputs[0].inputs
            if operands[0].dtype == "int64":
                yield sizes.as_shape(operands)


def _equal_within(body: Body) -> list[Node]:
    """Pairs of sizes that are taken to be equal in a body, one after the other."""
    return [size for pair in _equal_sizes([*body.checks, *body.results]).items() for size in pair]


def with_fitted_bodies(program: Program, change: Callable[[Body], Body]) -> Program:
    """The program with each body fitted to its call's sizes, and then changed."""

    def visit(old: Node, node: Node) -> Node:
        if isinstance(node.op, Call):
            body, operands = _fitted(node, node.op.body)
            return remade(node, change(body), operands)
        if isinstance(node.op, Output) and isinstance(op := node.inputs[0].op, Call):
            result = op.body.results[node.op.index]
            return result if result is constant(True) and not op.body.checks else node
        return node

    new = rebuild(program.roots, visit=visit)
    return program.with_roots([new[root] for root in program.roots])


def _fitted(node: Node, body: Body) -> tuple[Body, list[Node]]:
    """A call's body, told which of its sizes are numbers or equal, and the operands that remain."""
    first: dict[Size, Node] = {}
    known = {}
    for x, operand in zip(body.inputs, node.inputs):
        if isinstance(x.op, Extent):
            size = sizes.as_size(operand)
            known[x] = sizes.size_node(size) if isinstance(size, int) else first.setdefault(size, x)
    operands = [y for x, y in zip(body.inputs, node.inputs) if known.get(x, x) is x]
    return body.once(_with_sizes, *((x, n) for x, n in known.items() if n is not x)), operands


def _with_sizes(body: Body, *known: tuple[Node, Node]) -> Body:
    new = rebuild(itertools.chain(*body.graphs), replaced := dict(known))
    inputs = (new[x] for x in body.inputs if x not in replaced)
    return Body(inputs, map(new.__getitem__, body.results), map(new.__getitem__, body.checks))


def _equal_sizes(roots: Sequence[Node]) -> dict[Node, Node]:
    """A replacement for each size that is taken to equal a better known one."""
    order = toposort(roots)
    position = {node: k for k, node in enumerate(order)}
    known = from_sizes(order)
    leader: dict[Size, Size] = {}

    def find(size: Size) -> Size:
        while size in leader:
            size = leader[size]
        return size

    def rank(size: Size) -> tuple[int, int]:
        return (0, 0) if isinstance(size, int) else (1, position[size])

    def join(group: Iterable[Size]) -> Size | None:
        """Takes the usable sizes of a group to be equal, and gives the best known of them."""
        members = (met.get(size, size) for size in group)
        usable = {find(x): None for x in members if isinstance(x, int) or x in known}
        ranked = sorted(usable, key=rank)
        leader.update({other: ranked[0] for other in ranked[1:] if isinstance(other, Node)})
        return ranked[0] if ranked else None

    met: dict[Size, Size | None] = {}  # one member stands for all the sizes that meet
    others = Either(met, Where(lambda node: not isinstance(node.op, sizes.Meet)))
    for group in _meeting_sizes(order):
        for meet in toposort((size for size in group if isinstance(size, Node)), others):
            met[meet] = join(meet.inputs)
        join(group)
    # Earlier sizes replace later ones, so no replacement can hold what it replaces.
    direct = {old: sizes.size_node(find(old)) for old in leader if isinstance(old, Node)}
    settled = rebuild(direct.values(), visit=lambda old, new: direct.get(old, new))
    return {old: settled[new] for old, new in direct.items() if settled[new] is not old}
