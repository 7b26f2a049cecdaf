"""NumPy's broadcasting as explicit nodes, and the checks on sizes that go with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import literal_text, require
from symcomp.graph.dtypes import is_integer
from symcomp.graph.node import Node, Shape, Size, checked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn
from symcomp.ops.notation import describe
from symcomp.tensor.conversion import as_integer
from symcomp.tensor.variable import Variable, as_tensor


def term(size: Size) -> Term:
    """A size, ready to be compared in the condition of a check."""
    return Term(sizes.size_node(size))


def named(x: Node) -> str:
    """A node's formula, ready to stand in a check's message."""
    return literal_text(describe(x))


def sized(x: Node, axis: int, detail: int) -> str:
    """Words for one size of `x`, which is the check's detail of that number."""
    along = f" along axis {axis}" if x.ndim > 1 else ""
    return f"{named(x)}, of length {{{detail}}}{along}"


def require_equal(a: Size, b: Size, message: str) -> Node | None:
    """A check that two sizes, ``{0}`` and ``{1}`` in the message, are equal."""
    return None if a == b else require(fn.equal(term(a), term(b)).node, ValueError, message, a, b)


def require_shapes(a: Shape, b: Shape, first: str, second: str) -> list[Node | None]:
    """Checks that two shapes are equal. `first` and `second` say what has each, with a verb."""
    return [
        require_equal(*pair, f"{first} length {{0}} along axis {axis}, but {second} {{1}}")
        for axis, pair in enumerate(zip(a, b))
    ]


def as_size(value: Any, what: str = "a size") -> tuple[Size, Node | None]:
    """An integer argument as a size, and the node whose checks the result must keep."""
    if not isinstance(value, Variable):
        try:
            return as_integer(value), None
        except TypeError:
            raise TypeError(f"{what} must be an integer, not {value!r}") from None
    node = as_tensor(value)._node
    if node.ndim or not is_integer(node.dtype):
        raise TypeError(f"{what} must be an integer scalar, not {value} ({value.type})")
    if node.dtype == "uint64":
        node = fn.minimum(node, 2**63 - 1).node
    return sizes.as_size(Cast("int64")(node)), node


def broadcast(operands: Sequence[Node], verb: str = "broadcast", link: str = "with") -> list[Node]:
    """The operands in one shape. An error reads "cannot {verb} x {link} y"."""
    if all(x.shape == operands[0].shape for x in operands):
        return list(operands)
    shape, checks = broadcast_shape(operands, verb, link)
    return [checked(expand(x, shape), *checks) for x in operands]


def broadcast_shape(
    operands: Sequence[Node],
    verb: str,
    link: str,
    core: int = 0,
    error: type[Exception] = ValueError,
) -> tuple[Shape, list[Node]]:
    """The shape that the operands broadcast to, less their last `core` axes, and its checks."""
    rank = max(x.ndim for x in operands)
    shape: list[Size] = []
    checks = []
    for back in range(rank, core, -1):
        size: Size = 1
        holder = operands[0]
        for x in operands:
            own = x.shape[-back] if x.ndim >= back else 1
            if not _surely_meet(size, own):
                a, b = term(size), term(own)
                fits = fn.equal(a, b) | fn.equal(a, 1) | fn.equal(b, 1)
                first, second = sized(holder, holder.ndim - back, 0), sized(x, x.ndim - back, 1)
                message = f"cannot {verb} {first}, {link} {second}"
                checks.append(require(fits.node, error, message, size, own))
            holder = x if size == 1 else holder
            size = sizes.meet(size, own)
        shape.append(size)
    return tuple(shape), checks


def _surely_meet(a: Size, b: Size) -> bool:
    if isinstance(a, int) or isinstance(b, int):
        return a == b or 1 in (a, b)
    return sizes.meet(a, b) in (a, b)


def expand(x: Node, shape: Shape) -> Node:
    """`x` broadcast to a shape that some check has shown it to fit."""
    leading = len(shape) - x.ndim
    for axis, size in enumerate(shape[leading:]):
        x = views.Stretch(axis)(x, sizes.size_node(size))
    return views.spread(x, shape[:leading])


def broadcast_to(x: Node, shape: Shape, goal: str = "the shape asked for") -> Node:
    """`x` broadcast one way, to `shape`. `goal` names that shape in an error."""
    if x.ndim > len(shape):
        raise ValueError(
            f"cannot broadcast {describe(x)}, of {x.ndim} dimensions, to {goal}, of {len(shape)}"
        )
    checks = []
    for axis, (own, size) in enumerate(zip(x.shape, shape[len(shape) - x.ndim :])):
        if own not in (1, size):
            fits = fn.equal(term(own), term(size)) | fn.equal(term(own), 1)
            message = (
                f"cannot broadcast {sized(x, axis, 0)}, to {literal_text(goal)}, of length {{1}}"
            )
            checks.append(require(fits.node, ValueError, message, own, size))
    return checked(expand(x, shape), *checks)
