"""Turns work on complex values into work on their parts, before any rule or derivative.

Afterwards, a complex value is only handed over: as an argument or a result, to a call, or to a
routine. An operation takes complex operands if it is listed here, and any other refuses them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX, real_type
from symcomp.graph.leaves import Constant, constant
from symcomp.graph.node import Identity, Node, Op, Output, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import pass_name, toposort, with_inputs
from symcomp.ops import complex_matrices, views
from symcomp.ops.complex_functions import FUNCTIONS, apply, reciprocal
from symcomp.ops.complex_parts import Pair, Parts
from symcomp.ops.control import Branch, Carry, Cond, Loop, LoopParts, cond, new_carry
from symcomp.ops.elementwise import Cast, literal, zeros_like
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import row
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import take_rows
from symcomp.ops.ordering import Argsort
from symcomp.ops.reduction import Cumulative, Reduce

_HANDED_OVER = (
    *("axis_size", "checked", "mark", "derived", "recipe", "tap", "real", "imag", "load_if"),
    *("loop", "cond", "call", "custom", "custom_tangent", "external"),
    *("fft", "ifft", "irfft", "eig", "eigh", "svd", "qr", "lu"),
)
# These treat both parts alike, and mix neither into the other.
_ON_EACH_PART = (
    *("broadcast", "stretch", "shrink", "reshape", "transpose", "slice", "pad", "concatenate"),
    *("gather", "scatter", "unfold", "fold", "filled", "stop_gradient", "opaque"),
    *("add", "subtract", "negative", "where", "rint", "sum", "cumsum"),
)
_PRODUCTS = ("multiply", "chain", "chain_matmul")
_MATRIX_FUNCTIONS = ("inverse", "pseudo_inverse", "polar_factor")
_LARGEST_UNROLLED_POWER = 99  # as in NumPy


def _on_each_part(op: Op, *operands: Any) -> Parts:
    real, imag = (
        op(*(getattr(x, part).node if isinstance(x, Parts) else x for x in operands))
        for part in ("real", "imag")
    )
    return Parts(real, imag)


def _product(op: Op, a: Parts, b: Parts, *masks: Node) -> Parts:
    return a.product(lambda p, q: op(p, q, *masks), b)


def _matmul(a: Parts, b: Parts) -> Parts:
    """A factor that was real takes two products, and not four."""
    if literal(a.imag.node) == 0:
        return b.map(lambda part: matmul(a.real.node, part))
    return a.map(lambda part: matmul(part, b.real.node)) if literal(b.imag.node) == 0 else a @ b


def _cast(op: Cast, x: Parts | Node) -> Parts | Term:
    if not isinstance(x, Parts):
        real = Cast(real_type(op.dtype))(x)
        return Parts(real, zeros_like(real))
    return ~x.is_zero if op.dtype == "bool" else x.map(Cast(real_type(op.dtype)))


def _power(z: Parts, exponent: Parts) -> Parts:
    known: Any = exponent.real.literal if exponent.imag.literal == 0 else None
    if known == 0.5:
        return apply("sqrt", z)
    if known == -1:  # NumPy's reciprocal has other signs of zero than its quotient
        return apply("divide", z.like(1).conj(), z)
    if known not in range(-_LARGEST_UNROLLED_POWER, _LARGEST_UNROLLED_POWER + 1):
        return apply("power", z, exponent)
    result, left = None, abs(int(known))
    while left:
        if left & 1:
            result = z if result is None else result * z
        z, left = z * z, left >> 1
    return z.like(1) if result is None else reciprocal(result) if known < 0 else result


def _sign(z: Parts) -> Parts:
    is_level = z.is_zero | (fn.isinf(z.real) ^ fn.isinf(z.imag))
    level = z.map(lambda x: fn.where(fn.isinf(x), fn.sign(x), 0))
    return level.where(is_level, z.map(lambda x: Term(x) / z.size))


def _arccosh(z: Parts) -> Parts:
    turned = apply("arccos", z).times_i()
    is_below = fn.signbit(z.imag)
    return (-turned).where(is_below, turned)


def _argsort(z: Parts) -> Node:
    """By the real part and then the imaginary one, with NaN last: three stable sorts."""
    flawed = (fn.isnan(z.real).astype("int8") * 2 + fn.isnan(z.imag).astype("int8")).node
    order = Argsort()(z.imag.node)
    for keys in (z.real.node, flawed):
        order = take_rows(order, Argsort()(take_rows(keys, order)))
    return order


def _running_product(z: Parts, reverse: bool = False) -> tuple[Parts, Parts]:
    """The product along the first axis, and those that lead to it."""
    loop = LoopParts(Identity(), z.real.node.shape[0], reverse=reverse)
    factor = z.map(lambda x: row(x, loop.step))
    so_far = factor.map(lambda x: new_carry(loop.scope, x.type))
    # The first factor is not multiplied by 1, which would spoil an infinite one.
    first = sizes.size_node(sizes.add(loop.length, -1) if reverse else 0)
    is_first = views.spread(fn.equal(loop.step, first).node, factor.real.node.shape)
    product = factor.where(Term(is_first), so_far * factor)
    loop.carries, loop.inits, loop.nexts, loop.traced = (
        [part.node for part in x] for x in (so_far, so_far.like(1), product, product)
    )
    built = loop.build()
    return Parts(*built.finals), Parts(*built.traces)


def _prod(op: Reduce, z: Parts) -> Parts:
    shape = z.real.node.shape
    kept, count = views.removed(range(len(shape)), op.axes), (shape[k] for k in op.axes)
    rows = (sizes.product(count), *views.removed(shape, op.axes))
    factors = z.map(lambda x: views.reshape(views.permute(x, op.axes + kept), rows))
    return _running_product(factors)[0]


def _cumprod(op: Cumulative, z: Parts) -> Parts:
    products = _running_product(z.map(lambda x: views.move_axis(x, op.axis, 0)), op.reverse)[1]
    return products.map(lambda x: views.move_axis(x, 0, op.axis))


_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(apply, name) for name in FUNCTIONS},
    "power": _power,
    "exp2": lambda z: apply("exp", z * math.log(2)),
    "log2": lambda z: apply("log", z) * (1 / math.log(2)),
    "log10": lambda z: apply("log", z) * (1 / math.log(10)),
    "sin": lambda z: apply("sinh", z.times_i()).over_i(),
    "cos": lambda z: apply("cosh", z.times_i()),
    "tan": lambda z: apply("tanh", z.times_i()).over_i(),
    "arcsinh": lambda z: apply("arcsin", z.times_i()).over_i(),
    "arctan": lambda z: apply("arctanh", z.times_i()).over_i(),
    "arccosh": _arccosh,
    "sign": _sign,
    "equal": lambda a, b: fn.equal(a.real, b.real) & fn.equal(a.imag, b.imag),
    "not_equal": lambda a, b: fn.not_equal(a.real, b.real) | fn.not_equal(a.imag, b.imag),
    "isnan": lambda z: fn.isnan(z.real) | fn.isnan(z.imag),
    "isinf": lambda z: fn.isinf(z.real) | fn.isinf(z.imag),
    "isfinite": lambda z: fn.isfinite(z.real) & fn.isfinite(z.imag),
    "matmul": _matmul,
    "argsort": _argsort,
}
# Each takes the operation, and then its operands, of which the complex ones are `Parts`.
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_ON_EACH_PART, _on_each_part),
    **dict.fromkeys(_PRODUCTS, _product),
    "cast": _cast,
    "prod": _prod,
    "cumprod": _cumprod,
    **dict.fromkeys(_MATRIX_FUNCTIONS, complex_matrices.function_of),
    **dict.fromkeys(("solve", "positive_solve"), complex_matrices.solve),
    "triangular_solve": complex_matrices.solve_triangular,
    "square_root": complex_matrices.square_root,
    "cholesky": complex_matrices.cholesky,
}
ON_COMPLEX = {*_HANDED_OVER, *_FORMULAS, *_RULES}


class _PartOf(tuple[Identity, int], Identity):
    """Equal each time that a loop is split, so that it and its derivative's copy stay twins."""


def split(roots: Sequence[Node], *_: Any) -> list[Node]:
    """The roots of a graph without marks or attached checks, computed from real numbers."""
    order = toposort(roots)
    if COMPLEX.isdisjoint(node.dtype for node in order):
        return list(roots)
    open_scopes = frozenset().union(*(root.free for root in roots))
    new: dict[Node, Node] = {}
    results: dict[Node, list[Node]] = {}  # of each loop and branch
    for node in order:
        op, operands = node.op, [new[x] for x in node.inputs]
        with derived_from(node.origin):
            if isinstance(op, Output) and node.inputs[0] in results:
                found = results[node.inputs[0]][op.index]
            elif isinstance(op, Loop | Cond):
                found = _control(op, operands)
                found.name = found.name or node.name
                parts = iter(outputs_of(found))
                results[node] = [
                    Parts(next(parts), next(parts)).node if kind.dtype in COMPLEX else next(parts)
                    for kind in node.results
                ]
            elif isinstance(op, Carry) and op.dtype in COMPLEX and op.scope not in open_scopes:
                ops = (
                    Carry(op.scope, _PartOf((op.identity, k)), real_type(op.dtype)) for k in (0, 1)
                )
                found = Parts(*(carry(*operands) for carry in ops)).node
            else:
                found = _operation(node, operands)
        new[node] = found
        _pass_name(node, found)
    return [new[root] for root in roots]


def _operation(node: Node, operands: list[Node]) -> Node:
    op, label = node.op, node.op.label
    if isinstance(op, Constant) and node.dtype in COMPLEX:
        return Parts(constant(op.data.array.real), constant(op.data.array.imag)).node
    is_real = COMPLEX.isdisjoint(x.dtype for x in (node, *operands))
    if is_real or (label not in _RULES and label not in _FORMULAS):
        return with_inputs(node, operands)
    given = [Parts.of(x) if x.dtype in COMPLEX else x for x in operands]
    found = _RULES[label](op, *given) if label in _RULES else _FORMULAS[label](*given)
    return found if isinstance(found, Node) else found.node


def _control(op: Loop | Cond, operands: list[Node]) -> Node:
    """A loop or a branch with two values in the place of each complex one."""

    def apart(values: Sequence[Node]) -> list[Node]:
        groups = ([*Parts.of(x)] if x.dtype in COMPLEX else [Term(x)] for x in values)
        return [part.node for group in groups for part in group]

    if isinstance(op, Cond):
        condition, *sides = op.parts(operands)
        return cond(condition, *(Branch(*map(apart, side)) for side in sides))
    loop = op.parts(operands)
    groups = map(apart, (loop.carries, loop.inits, loop.nexts, loop.traced))
    loop.carries, loop.inits, loop.nexts, loop.traced = groups
    return loop.build().node


def _pass_name(old: Node, new: Node) -> None:
    if old.name and isinstance(new.op, Pair):
        for part, word in zip(new.inputs, ("real", "imag")):
            if not part.name and part.serial > old.serial and not isinstance(part.op, Constant):
                part.name = f"{old.name}_{word}"
    pass_name(old, new)
