"""The rows of scalar operations and of reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import symcomp as sc
import symcomp.tensor as st
from symcomp.pytensor.conversion import ROWS, convert, rows_of

special = st.special


def _folded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


def _named(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name.lower()) for name in names.split()}


def _round_away(x: Any) -> Any:
    whole = st.trunc(x)
    return st.where(abs(x - whole) >= 0.5, whole + st.sign(x), whole)


# These take their operands as they are.
UNCAST = _named(st, "LT GT LE GE EQ NEQ IsNan IsInf Real Imag Conj Abs") | {
    "Cast": lambda x: x,
    "Complex": lambda real, imag: real + 1j * imag,
    "Identity": lambda x: x,
    "Second": lambda like, x: st.broadcast_arrays(like, x)[1],
    "Switch": st.where,
}
# These take them in the dtype of the result, which is where PyTensor's promotion shows.
CAST = {
    **_named(st, "Sign Ceil Floor Trunc Invert Mod Sqr Sqrt Reciprocal Sigmoid Softplus"),
    **_named(st, "Exp Exp2 Expm1 Log Log2 Log10 Log1p Sin Cos Tan Sinh Cosh Tanh"),
    **_named(st, "ArcSin ArcCos ArcTan ArcTan2 ArcSinh ArcCosh ArcTanh"),
    **_named(special, "Erf Erfc Erfcx Erfinv Erfcinv Owens_t Log1mexp Hyp2F1"),
    **_named(special, "Gamma GammaLn Psi PolyGamma I0 I1 I0e I1e Ive Kve J0 J1 Jv"),
    **_named(special, "GammaInc GammaIncC GammaIncInv GammaIncCInv BetaInc BetaIncInv"),
    "Add": _folded(st.add),
    "Mul": _folded(st.multiply),
    "Sub": st.subtract,
    "Neg": st.negative,
    "TrueDiv": st.divide,
    "IntDiv": st.floor_divide,
    "Pow": st.power,
    "AND": _folded(st.bitwise_and),
    "OR": _folded(st.bitwise_or),
    "XOR": _folded(st.bitwise_xor),
    "Maximum": _folded(st.maximum),
    "Minimum": _folded(st.minimum),
    "Clip": lambda x, low, high: st.where(x < low, low, st.where(x > high, high, x)),
    "RoundHalfToEven": st.rint,
    "RoundHalfAwayFromZero": _round_away,
    "TriGamma": lambda x: special.polygamma(1, x),
}
REDUCTIONS: dict[str, Any] = {"Add": st.sum, "Mul": st.prod, "Maximum": st.max, "Minimum": st.min}
REDUCTIONS |= {"AND": st.all, "OR": st.any}


def unstretched(node: Any, operands: Sequence[Any], rank: int) -> list[Any]:
    """The operands, checked to agree on their first axes, except where a type has length 1.

    PyTensor broadcasts nothing else, and its gradients would be wrong if we did.
    """
    wanted: list[list[Any]] = [[None] * x.ndim for x in operands]
    for axis in range(rank):
        full = [k for k, v in enumerate(node.inputs) if not v.type.broadcastable[axis]]
        full.sort(key=lambda k: operands[k].type.shape[axis] is None)
        for k in full[1:]:
            if operands[k].type.shape[axis] in (None, 1):
                wanted[k][axis] = operands[full[0]].shape[axis]
    return [
        x if all(n is None for n in shape) else st.specify_shape(x, shape)
        for x, shape in zip(operands, wanted)
    ]


def _elementwise(op: Any, node: Any, *operands: Any) -> Any:
    return _scalar(op.scalar_op, node, *unstretched(node, operands, node.outputs[0].ndim))


def _scalar(op: Any, node: Any, *operands: Any) -> Any:
    for function in rows_of(op, UNCAST):
        return function(*operands)
    for function in rows_of(op, CAST):
        return function(*(x.astype(node.outputs[0].dtype) for x in operands))
    for function in rows_of(op, {"Composite": _composite, "ScalarLoop": _scalar_loop}):
        return function(op, *operands)
    return NotImplemented


def _composite(op: Any, *operands: Any) -> Any:
    """Converts one element and batches it, since the inner variables are all scalars."""
    return sc.vectorize(lambda *xs: convert(op.fgraph.outputs, op.fgraph.inputs, xs))(*operands)


def _scalar_loop(op: Any, *operands: Any) -> Any:
    count = len(op.outputs) - op.is_while

    def one_element(steps: Any, *values: Any) -> list[Any]:
        def step(carry: list[Any]) -> list[Any]:
            found = convert(op.outputs, op.inputs, [*carry[:count], *values[count:]])
            return found if op.is_while else [*found, carry[-1]]

        first = [*values[:count], st.constant(np.False_)]
        return sc.while_loop(lambda carry: ~carry[-1], step, first, steps)[: len(op.outputs)]

    return sc.vectorize(one_element)(*operands)


def _reduce(op: Any, node: Any, x: Any) -> Any:
    function = next(rows_of(op.scalar_op, REDUCTIONS), None)
    is_bitwise = function in (st.all, st.any) and node.outputs[0].dtype != "bool"
    if function is None or is_bitwise:
        return NotImplemented
    if function in (st.sum, st.prod):
        dtype = node.outputs[0].dtype
        return function(x, op.axis, dtype=None if dtype == x.dtype else dtype)
    if getattr(op, "initial", False):
        return function(x, op.axis, initial=op.initial_value(node.outputs[0].dtype))
    return function(x, op.axis)


def _accumulate(op: Any, node: Any, x: Any) -> Any:
    """PyTensor declares the operand's dtype, but passes on NumPy's wider integers."""
    wide = (st.cumsum if op.mode == "add" else st.cumprod)(x, op.axis)
    if wide.dtype == x.dtype:
        return wide
    message = f'a running total does not fit in {x.dtype}; use astype("int64") on its operand'
    return sc.check(wide, st.eq(wide, wide.astype(x.dtype)), message)


def _argmax(op: Any, node: Any, x: Any) -> Any:
    axes = range(x.ndim) if op.axis is None else op.axis
    last = st.moveaxis(x, [*axes], [*range(-len(axes), 0)])
    return st.flatten(last, x.ndim - len(axes) + 1).argmax(-1) if axes else st.zeros_like(x)


ROWS.update(
    Elemwise=_elementwise,
    ScalarOp=_scalar,
    CAReduce=_reduce,
    Argmax=_argmax,
    CumOp=_accumulate,
    Softmax=lambda op, _, x: st.softmax(x, op.axis),
    LogSoftmax=lambda op, _, x: st.log_softmax(x, op.axis),
    LogSumExp=lambda op, _, x: st.logsumexp(x, op.axis),
    LogAddExp=lambda op, _, *xs: functools.reduce(st.logaddexp, xs),
    XLogY=lambda op, _, x, y: special.xlogy(x, y),
    XLog1PY=lambda op, _, x, y: special.xlog1py(x, y),
)
