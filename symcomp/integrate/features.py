"""Reads from a function's graph what places the features that may lie between a solver's points.

A narrow peak, a box or a pulse nearly always lies at a zero of a difference such as ``x - c``, at a
switch, or where the argument of a function such as `exp` turns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import symcomp.tensor as st
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import AxisSize
from symcomp.graph.marks import Mark, without_marks
from symcomp.graph.node import BUNDLE, Checked, Node, Output, unchecked
from symcomp.graph.sizes import SizeOp
from symcomp.graph.traverse import dependents, operands, toposort
from symcomp.integrate.arrays import joined
from symcomp.integrate.jumps import piece, solver_results
from symcomp.ops.composite import OverAxes
from symcomp.ops.control import Carry, Cond, Loop, LoopParts, producer
from symcomp.ops.elementwise import Elementwise, Pointwise, literal
from symcomp.ops.indexing import Gather
from symcomp.ops.joining import Concatenate, Iota
from symcomp.ops.matmul import Matmul
from symcomp.ops.reduction import Cumulative, Reduce
from symcomp.ops.views import Linear, View
from symcomp.tensor.variable import Variable
from symcomp.transforms.calls import inlined

_COMPARING = "less", "less_equal"
_RECURRING = "sin", "cos", "tan", "remainder", "fmod"
_SUMMING = "sum", "matmul"
_MILD = "add", "subtract", "multiply", "negative", "square", "where", "sin", "cos", "isnan"
# Of one moving operand, these turn nowhere but at its zero.
_STEADY = (
    *("add", "subtract", "multiply", "divide", "negative", "square", "power", "absolute", "sqrt"),
    *("exp", "expm1", "log", "log1p", "sinh", "cosh", "tanh", "sigmoid", "softplus", "erf"),
)
_HARMLESS = (
    *(Pointwise, Linear, Concatenate, Gather, Matmul, Reduce, Cumulative, OverAxes, Iota),
    *(Mark, Checked, Cond, Carry, Output, AxisSize, SizeOp),
)


class Features:
    """Each method gives a vector that depends on `x` and not on the `state`, or else None."""

    def __init__(self, value: Node, x: Node, state: Sequence[Node] = ()) -> None:
        self.x, self.state, self.roots = x, state, inlined([value], every=True)
        self.order = toposort(self.roots, edges=_read)
        self.certain = set(toposort(self.roots, edges=_evaluated))
        self.moving = self.moved(self.roots)
        self.sharpened: set[Node] = set()
        for node in reversed(self.order):
            if node.op.label not in _SUMMING:
                self.sharpened.update(_read(node) if node in self.sharpened else _sharpens(node))

    def differences(self) -> Variable | None:
        """What marks a peak by its zeros."""

        def of(node: Node) -> Iterator[Variable]:
            if node.op.label == "log" and node in self.sharpened:
                yield Variable._of(node)
            elif node.op.label in ("add", "subtract") and node in self.sharpened:
                yield from self._difference(node)

        return self._gathered(of)

    def comparisons(self) -> Variable | None:
        """What marks a jump or a kink by its zeros."""

        def of(node: Node) -> Iterator[Variable]:
            if node.op.label in (*_COMPARING, "maximum", "minimum"):
                yield from self._difference(node)

        return self._gathered(of)

    def cycles(self) -> Variable | None:
        """What marks a recurring peak by its changes: the quotients of remainders."""

        def of(node: Node) -> Iterator[Variable]:
            is_cyclic = node.op.label in ("remainder", "fmod") and node in self.sharpened
            if is_cyclic and (k := piece(node)) is not None:
                yield k

        return self._gathered(of)

    def wraps(self) -> Variable | None:
        """What has a zero just before and just after each place where a remainder starts again."""

        def of(node: Node) -> Iterator[Variable]:
            if node.op.label in ("remainder", "fmod") and is_float(node.dtype):
                x, period = map(Variable._of, node.inputs)
                yield st.sin(math.pi * ((x / period)[..., None] + [-1e-10, 1e-10]))

        return self._gathered(of)

    def knots(self) -> Variable | None:
        """The differences from all entries of the tables that are searched."""

        def of(node: Node) -> Iterator[Variable]:
            if node.op.label in _COMPARING:
                for value, entry in (node.inputs, node.inputs[::-1]):
                    if isinstance((entry := unchecked(entry)).op, Gather) and entry in self.moving:
                        table = entry.inputs[0]
                        if table.ndim == 1 and is_float(table.dtype) and table not in self.moving:
                            yield Variable._of(value)[..., None] - Variable._of(table)

        return self._gathered(of)

    def pieces(self) -> Variable | None:
        """What comparisons, `floor` and the like have chosen."""

        def of(node: Node) -> Iterator[Variable]:
            is_test = node.dtype == "bool" and node.op.label not in _COMPARING
            reads_floats = any(x.dtype != BUNDLE and is_float(x.dtype) for x in node.inputs)
            if reads_floats and not is_test and not node.free and (k := piece(node)) is not None:
                yield k

        return self._gathered(of)

    def stages(self) -> Variable | None:
        """Counts that change at kinks and turns: places in a table, and quarters of a wave."""

        def of(node: Node) -> Iterator[Variable]:
            if producer(node, Loop) and node.dtype == "int64":
                yield Variable._of(node)
            elif (
                node.op.label in ("sin", "cos") and node in self.sharpened and is_float(node.dtype)
            ):
                yield Variable._of(node.inputs[0]) // (math.pi / 2)

        return self._gathered(of)

    def curves(self) -> Variable | None:
        """What marks a peak by its turning points, where no difference does."""
        turning: set[Node] = set()

        def of(node: Node) -> Iterator[Variable]:
            moved = self.moving.intersection(_read(node))
            listed = _sharpens(node) if isinstance(node.op, Elementwise | OverAxes) else ()
            is_steady = node.op.label in _STEADY or isinstance(node.op, View | Checked)
            if moved and (len(moved) > 1 or not is_steady or turning & moved.difference(listed)):
                turning.add(node)
            for x in listed:
                if x in turning and is_float(x.dtype) and not self.may_fail([x]):
                    yield Variable._of(x)

        return self._gathered(of)

    def recurs(self) -> bool:
        """Whether a wave or a remainder may make the same peak many times."""
        return any(x.op.label in _RECURRING for x in self.sharpened & self.moving)

    def may_fail(self, roots: Sequence[Node]) -> bool:
        """Whether some `x` could make these raise, or take very long."""
        moving = self.moved(roots)
        for node in moving - {self.x}:
            if isinstance(node.op, Loop):
                if LoopParts.of(node).until or node.inputs[0] in moving:
                    return True
            elif not isinstance(node.op, _HARMLESS) or moving & {*node.shape}:
                return True
        return False

    def moved(self, roots: Sequence[Node]) -> set[Node]:
        """What in their graph may change with `x`."""
        order = toposort(roots)
        sources = [self.x, *(node for node in order if isinstance(node.op, Carry))]
        return dependents((node for node in order if not isinstance(node.op, AxisSize)), sources)

    def _difference(self, node: Node) -> Iterator[Variable]:
        left, right = map(Variable._of, node.inputs)
        if (left._node in self.moving) != (right._node in self.moving) and is_float(left.dtype):
            yield left + right if node.op.label == "add" else left - right

    def _gathered(self, of: Callable[[Node], Iterator[Variable]]) -> Variable | None:
        """Those in a loop's body are taken at each of its steps."""
        found: dict[Node, None] = {}
        for node in filter(self.moving.__contains__, self.order):
            found |= dict.fromkeys(
                filter(self._is_safe, without_marks([x._node for x in of(node)]))
            )
            if not isinstance(node.op, Loop) or (parts := LoopParts.of(node)).until:
                continue
            if inside := dict.fromkeys(x for x in found if parts.scope in x.free):
                found = {x: None for x in found if x not in inside}
                parts.traced = [*parts.traced, joined(map(Variable._of, inside))._node]
                if node in self.certain and node.inputs[0] not in self.moving:
                    found[parts.build().traces[-1]] = None
        kept = [x for x in found if not x.free and self._reads_only_x(x)]
        return joined(map(Variable._of, kept)) if kept else None

    def _reads_only_x(self, node: Node) -> bool:
        read = set(
            toposort([node], edges=lambda x: () if isinstance(x.op, AxisSize) else operands(x))
        )
        return self.x in read and read.isdisjoint(self.state)

    def _is_safe(self, node: Node) -> bool:
        """Whether its size is fixed, and it can be computed also where its branch is not taken."""
        if any(isinstance(n, Node) and (n.free or n in self.moving) for n in node.shape):
            return False
        extra = toposort([node], self.certain)
        return all(isinstance(x.op, _HARMLESS) or not x.inputs for x in extra)


def _read(node: Node) -> Sequence[Node]:
    """The operands, without checks and the insides of solvers."""
    return (
        node.inputs[:1] if isinstance(node.op, Checked) else operands(node)[solver_results(node) :]
    )


def _evaluated(node: Node) -> Sequence[Node]:
    return node.inputs[:1] if isinstance(node.op, Cond) else operands(node)


def _sharpens(node: Node) -> Sequence[Node]:
    """The operands of whose broad features the node can make narrow ones."""
    op, given = node.op, _read(node)
    if op.label == "divide":
        return given[1:]
    is_mild = op.label in _MILD or (op.label == "power" and literal(given[1]) in range(9))
    passes_on = isinstance(op, Linear | Concatenate | Pointwise | Checked | Cond | Output)
    return () if is_mild or (passes_on and not isinstance(op, Elementwise)) else given
