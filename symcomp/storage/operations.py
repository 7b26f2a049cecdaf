"""The name, the operands, the precondition and the parameters of each stored operation.

Files must load for ever, so a row may be added, be pointed at other code, or gain a last parameter
that `upgraded` supplies. Its name, the order of its parameters and its meaning never change.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from symcomp.graph import checks, dtypes, leaves, marks, node, sizes
from symcomp.graph.node import BUNDLE, Node, Op
from symcomp.graph.traverse import Where, toposort
from symcomp.ops import (
    call,
    chain,
    complex_factorizations,
    complex_functions,
    complex_parts,
    composite,
    control,
    convolution,
    elementwise,
    fourier,
    indexing,
    joining,
    linalg,
    linalg_banded,
    linalg_composites,
    linalg_determinants,
    linalg_equations,
    linalg_orthogonal,
    linalg_positive,
    linalg_qr,
    matmul,
    norms,
    ordering,
    reduction,
    sparse,
    user_functions,
    views,
    weighted,
    windows,
)
from symcomp.ops.scalar_table import SCALARS
from symcomp.rewrite import barriers
from symcomp.storage import preconditions as needs
from symcomp.storage.container import MOST_DIMENSIONS, is_count
from symcomp.tensor import draws, samplers
from symcomp.transforms import batching, custom, exposing, gradient, implicit, simplifying
from symcomp.transforms.colouring import Colouring

# A recipe names a transform, which is known once its module has been imported.
_WITH_RECIPES = batching, gradient, simplifying

Test = Callable[[Any], Any]


def _one_of(*choices: str) -> Test:
    return lambda value: value in choices


def _tuple_of(test: Test, most: int = MOST_DIMENSIONS) -> Test:
    return lambda value: type(value) is tuple and len(value) <= most and all(map(test, value))


def _integer(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**64


def _step(value: Any) -> bool:
    return _integer(value) and value != 0


def _positive(value: Any) -> bool:
    return is_count(value) and value > 0


def _flag(value: Any) -> bool:
    return type(value) is bool


def _order(value: Any) -> bool:
    return type(value) is float and math.isfinite(value) and value not in (0, 1)


def _axes(value: Any) -> bool:
    return _tuple_of(is_count)(value) and list(value) == sorted(set(value))


def _factors(value: Any) -> bool:
    return _axes(value) and set(value) <= {0, 1}


def _permutation(value: Any) -> bool:
    return _tuple_of(is_count)(value) and sorted(value) == list(range(len(value)))


def _positive_pair(value: Any) -> bool:
    return _tuple_of(_positive)(value) and len(value) == 2


def _term(value: Any) -> bool:
    return len(value) == 2 and _integer(value[0]) and _tuple_of(is_count)(value[1])


def _message(value: Any) -> bool:
    return type(value) is str and not re.search("[{}]", re.sub(r"\{\{|\}\}|\{[0-3]\}", "", value))


def _instance(*kinds: type) -> Test:
    return lambda value: isinstance(value, kinds)


def _declared(value: Any) -> bool:
    return value is None or is_count(value)


_dtype, _identity = _one_of(*dtypes.NAMES), _instance(node.Identity)
_user_function = _instance(user_functions.UserFunction)  # only a pickle can hold one


class StoredOp(NamedTuple):
    """`operands` is a regular expression over the letters that `operand_letter` gives."""

    kind: type[Op]
    operands: re.Pattern[str]
    precondition: needs.Precondition | None  # None if it is never run
    parameters: dict[str, Test]  # by field, in their stored order


def operand_letter(x: Node) -> str:
    """n: a size, i: other int64, c: a condition, f: inexact, x: another array, B: a bundle."""
    if x.dtype == BUNDLE:
        return "B"
    if x.dtype == "int64":
        return "i" if x.ndim else "n"
    return "f" if dtypes.is_inexact(x.dtype) else "c" if x.type == ("bool", ()) else "x"


def upgraded(name: str, values: list[Any], operands: Sequence[Node]) -> list[Any]:
    """The parameters of a record, with those that were added after it was written."""
    if name != "require" or len(values) != 3:
        return values
    error, message, _ = values
    if message.startswith("index {0}") and operands[1:]:  # one from data is clamped
        sources = toposort(operands[1:2], Where(lambda x: isinstance(x.op, leaves.AxisSize)))
        on_values = any(isinstance(x.op, leaves.Input) for x in sources)
    elif error == "OverflowError":
        on_values = len(operands) > 1  # of a cast, which gives the number that does not fit
    else:
        on_values = error in ("IndexError", "LinAlgError", "ZeroDivisionError") and not operands[1:]
    return [*values, "values" if on_values else "sizes"]


def _row(
    kind: type[Op], operands: str, need: needs.Precondition | None, /, **parameters: Test
) -> StoredOp:
    """In `operands`, A stands for any array."""
    return StoredOp(kind, re.compile(operands.replace("A", "[^B]")), need, parameters)


_WINDOW: dict[str, Test] = {"axis": is_count, "stride": _positive, "dilation": _positive}
_CONVOLUTION: dict[str, Test] = {"stride": _positive_pair, "dilation": _positive_pair}

# fmt: off
OPERATIONS = {
    "constant": _row(leaves.Constant, "", needs.nothing, data=_instance(leaves.Data)),
    "input": _row(leaves.Input, "", needs.nothing, identity=_identity, dtype=_dtype,
                  declared=_tuple_of(_declared)),
    "placeholder": _row(leaves.Placeholder, "n*", needs.nothing, identity=_identity, dtype=_dtype),
    "extent": _row(leaves.Extent, "", needs.nothing, identity=_identity),
    "checked": _row(node.Checked, "A.+", None),
    "mark": _row(marks.Mark, "A", None, identity=_identity),
    "recipe": _row(marks.Recipe, "A*", None, transform=_one_of(*exposing.TRANSFORMS),
                   lengths=_tuple_of(is_count)),
    "derived": _row(marks.Derived, "AB", None, index=is_count),
    "require": _row(checks.Require, "cn{0,4}", needs.nothing, error=_one_of(*checks.ERRORS),
                    message=_message, attached=_flag, kind=_one_of("sizes", "values")),
    "result": _row(node.Output, "B", needs.nothing, index=is_count),

    "axis_size": _row(leaves.AxisSize, "A", needs.nothing, axis=is_count),
    "size_polynomial": _row(sizes.Polynomial, "n+", needs.nothing, terms=_tuple_of(_term, 2**16)),
    "size_maximum": _row(sizes.Larger, "nn", needs.nothing),
    "size_minimum": _row(sizes.Smaller, "nn", needs.nothing),
    "size_quotient": _row(sizes.Quotient, "nn", needs.nothing),
    "size_broadcast": _row(sizes.Meet, "n+", needs.nothing),
    "size_choice": _row(control.Choose, "cnn", needs.nothing),

    "elementwise": _row(elementwise.Elementwise, "A+", needs.one_type, name=SCALARS.__contains__),
    "cast": _row(elementwise.Cast, "A", needs.alike, dtype=_dtype),
    "part": _row(complex_parts.Part, "f", needs.complex_operand, name=_one_of("real", "imag")),
    "complex": _row(complex_parts.Pair, "ff", needs.one_type),
    "holomorphic": _row(complex_functions.Holomorphic, "f+", needs.holomorphic,
                        function=complex_functions.FUNCTIONS.__contains__, imaginary=_flag),
    "stop_gradient": _row(elementwise.StopGradient, "A", needs.alike),
    "opaque": _row(barriers.Opaque, "A", needs.alike),
    "refined": _row(barriers.Refined, "AA", needs.alike),
    "logarithm": _row(barriers.Logarithm, "fff*", needs.one_type,
                      of=_one_of("", "gammainc", "gammaincc", "betainc", "betaincc")),
    "chain": _row(chain.Chain, "ff[cx]{0,2}", needs.alike, masked=_factors),
    "chain_matmul": _row(chain.ChainMatmul, "ffx{0,2}", needs.masked_product, masked=_factors),
    "draw": _row(draws.Draw, "A+", needs.nothing),
    "gamma_shape": _row(samplers.GammaShape, "f", needs.nothing),
    "custom_derivative": _row(custom.Custom, "A+", needs.nothing,
                              derivative=_instance(custom.Derivative)),

    "broadcast": _row(views.Broadcast, "An*", needs.broadcast, axes=_axes),
    "stretch": _row(views.Stretch, "An", needs.stretch, axis=is_count),
    "shrink": _row(reduction.Shrink, "An", needs.stretch, axis=is_count),
    "reshape": _row(views.Reshape, "An*", needs.reshape),
    "transpose": _row(views.Transpose, "A", needs.nothing, order=_permutation),
    "slice": _row(views.Slice, "Ann", needs.cut, axis=is_count, step=_step),
    "pad": _row(joining.Pad, "Ann", needs.pad, axis=is_count, step=_step),
    "concatenate": _row(joining.Concatenate, "A+", needs.concatenate, axis=is_count),
    "iota": _row(joining.Iota, "n", needs.lengths),
    "unfold": _row(windows.Unfold, "Ann", needs.unfold, **_WINDOW),
    "fold": _row(windows.Fold, "An", needs.fold, **_WINDOW),
    "gather": _row(indexing.Gather, "A(n+|i+)", needs.gather, in_range=_flag),
    "scatter": _row(indexing.Scatter, "AA(n+|i+)", needs.scatter, mode=_one_of("add", "set"),
                    in_range=_flag),
    "argsort": _row(ordering.Argsort, "A", needs.argsort),

    "reduce": _row(reduction.Reduce, "A", needs.nothing, kind=_one_of("sum", "prod", "max", "min"),
                   axes=_axes),
    "arg_reduce": _row(reduction.ArgReduce, "A", needs.nothing, kind=_one_of("max", "min"),
                       axis=is_count),
    "cumulative": _row(reduction.Cumulative, "AA?", needs.cumulative,
                       kind=_one_of("sum", "prod", "affine"), axis=is_count, reverse=_flag),
    "logsumexp": _row(composite.Logsumexp, "f", needs.nothing, axes=_axes),
    "weighted_logsumexp": _row(weighted.WeightedLogsumexp, "ff", needs.one_type, axes=_axes),
    "weighted_exp": _row(weighted.WeightedExp, "ff", needs.alike),
    "softmax": _row(composite.Softmax, "f", needs.nothing, axes=_axes),
    "log_softmax": _row(composite.LogSoftmax, "f", needs.nothing, axes=_axes),
    "norm": _row(norms.Norm, "f", needs.nothing, axes=_axes, order=_order),
    "norm_slope": _row(norms.NormSlope, "f", needs.nothing, axes=_axes, order=_order),
    "root_mean_square": _row(norms.RootMeanSquare, "ff", needs.counted, axes=_axes),

    "matmul": _row(matmul.Matmul, "AA", needs.product),
    "convolve": _row(convolution.Convolve, "ff", needs.convolve, **_CONVOLUTION),
    "convolve_to_input": _row(convolution.ConvolveToInput, "ffnn", needs.convolve, **_CONVOLUTION),
    "convolve_to_kernels": _row(convolution.ConvolveToKernels, "ffnn", needs.convolve,
                                **_CONVOLUTION),
    "fourier": _row(fourier.Fourier, "fn", needs.spectrum, kind=fourier.ADJOINTS.__contains__,
                    axis=is_count),
    "cholesky": _row(linalg.Cholesky, "f", needs.square),
    "lu": _row(linalg.LU, "f", needs.square),
    "triangular_solve": _row(linalg.TriangularSolve, "ff", needs.square, lower=_flag, unit=_flag),
    "eigh": _row(linalg_orthogonal.Eigh, "f", needs.square, vectors=_flag),
    "eig": _row(complex_factorizations.Eig, "f", needs.square, vectors=_flag),
    "qr": _row(linalg_qr.QR, "f", needs.matrices, complete=_flag),
    "svd": _row(linalg_orthogonal.SVD, "f", needs.matrices, vectors=_flag, complete=_flag),
    "solve": _row(linalg_composites.Solve, "ff", needs.square, transposed=_flag),
    "inverse": _row(linalg_composites.Inverse, "f", needs.square),
    "pseudo_inverse": _row(linalg_composites.PseudoInverse, "ff", needs.pseudo_inverse),
    "adjugate": _row(linalg_determinants.Adjugate, "f", needs.square),
    "adjugate_derivative": _row(linalg_determinants.AdjugateDerivative, "ff+", needs.directions),
    "det": _row(linalg_determinants.Det, "f", needs.square),
    "det_sign": _row(linalg_determinants.DetSign, "f", needs.square),
    "log_abs_det": _row(linalg_determinants.LogAbsDet, "f", needs.square),
    "positive_solve": _row(linalg_positive.PositiveSolve, "ff", needs.square),
    "positive_inverse": _row(linalg_positive.PositiveInverse, "f", needs.square),
    "half_log_det": _row(linalg_positive.HalfLogDet, "f", needs.square),
    "banded_solve": _row(linalg_banded.BandedSolve, "ff", needs.banded, lower=is_count,
                         upper=is_count),
    "sylvester": _row(linalg_equations.Sylvester, "fff", needs.sylvester),
    "symmetric_sylvester": _row(linalg_equations.SymmetricSylvester, "fff", needs.sylvester),
    "square_root": _row(linalg_equations.SquareRoot, "f", needs.square),
    "symmetric_root": _row(linalg_equations.SymmetricRoot, "f", needs.square),
    "polar_factor": _row(linalg_equations.PolarFactor, "f", needs.matrices),
    "squared_distance": _row(linalg_positive.SquaredDistance, "ff", needs.square),

    "sparse_product": _row(sparse.SparseProduct, "A[xi][xi]An", needs.sparse_product,
                           transposed=_flag),
    "sparse_solve": _row(sparse.SparseSolve, "A[xi][xi]A", None, transposed=_flag),
    "sparsity": _row(sparse.Sparsity, "AA", None,
                     dense_rows=_one_of("other", "symmetric", "same")),
    "sparsity_part": _row(sparse.SparsityPart, "Bn?", None, part=_one_of(*Colouring._fields)),

    "step": _row(control.Step, "", needs.nothing, scope=_identity),
    "carry": _row(control.Carry, "n*", needs.lengths, scope=_identity, identity=_identity,
                  dtype=_dtype),
    "loop": _row(control.Loop, "nc.*", needs.loop, scope=_identity, carries=is_count,
                 traces=is_count, reverse=_flag),
    "filled": _row(control.Filled, "An", needs.filled),
    "call": _row(call.Call, "A*", needs.called, body=_instance(call.Body), scope=_identity),
    "implicit": _row(implicit.Implicit, "fA*", needs.nothing, body=_instance(call.Body)),
    "handle": _row(user_functions.Handle, "", needs.nothing, function=_user_function),
    "user_call": _row(user_functions.UserCall, "AA+", needs.nothing, function=_user_function),
    "cond": _row(control.Cond, "c.*", needs.nothing, values=is_count, then_checks=is_count),
}
# fmt: on

NAMES = {row.kind: name for name, row in OPERATIONS.items()}


def preconditions(x: Node) -> list[Node]:
    """The boolean scalars that must hold before `x` is computed."""
    own = OPERATIONS[NAMES[type(x.op)]].precondition
    assert own is not None, x.op.label
    return [condition.node for condition in (*needs.unwrapped(x), *own(x.op, *x.inputs))]
