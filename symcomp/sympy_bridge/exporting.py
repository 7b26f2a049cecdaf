"""Converts variables to SymPy expressions: scalars, one element of an array, or matrices."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction

from symcomp.graph.containers import arranged, listed
from symcomp.graph.dtypes import is_inexact
from symcomp.graph.leaves import AxisSize, Constant, Input, value_of
from symcomp.graph.node import Node, Size
from symcomp.graph.sizes import Larger, Meet, Polynomial, Smaller, static_count
from symcomp.graph.traverse import toposort
from symcomp.ops import views
from symcomp.ops.chain import MaskedProduct
from symcomp.ops.complex_functions import Holomorphic
from symcomp.ops.complex_parts import Pair, Part
from symcomp.ops.control import Cond, branches, producer
from symcomp.ops.elementwise import Cast, Elementwise, Pointwise, StopGradient
from symcomp.ops.formula import Term, fn
from symcomp.ops.notation import describe
from symcomp.ops.reduction import Shrink
from symcomp.rewrite.barriers import Logarithm, Opaque, Refined
from symcomp.rewrite.engine import node_rule, rewrite
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.structure_rules import VIEW_RULES
from symcomp.sympy_bridge.functions import INCOMPLETE_TO_SYMPY, LOGIC_TO_SYMPY, TO_SYMPY
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.calls import inlined

LARGEST_EXPLICIT = 400
MOST_CHOICES = 10  # in one condition, which SymPy writes out for each of their combinations
_REARRANGING = ("slice", "pad", "concatenate", "reshape", "gather", "scatter")
_NAMED_NUMBERS = {math.pi: sympy.pi, 2 * math.pi: 2 * sympy.pi, math.e: sympy.E}

# Composites by their textbook formulas, from the operation and its operands.
_DEFINITIONS: dict[str, Callable[..., Term]] = {
    "logsumexp": lambda op, x: fn.log(op.total(fn.exp(x))),
    "weighted_logsumexp": lambda op, a, b: fn.log(op.total(Term(b) * fn.exp(a))),
    "weighted_exp": lambda op, a, b: Term(b) * fn.exp(a),
    "softmax": lambda op, x: fn.exp(x) / op.spread(op.total(fn.exp(x)), x),
    "log_softmax": lambda op, x: Term(x) - fn.log(op.spread(op.total(fn.exp(x)), x)),
    **dict.fromkeys(["norm", "norm_slope", "root_mean_square"], lambda op, *xs: op.definition(*xs)),
}
# Linear algebra, from the operation and its operands as SymPy's matrices.
_OF_MATRICES: dict[str, Callable[..., Any]] = {
    "matmul": lambda op, a, b: a * b,
    "inverse": lambda op, a: sympy.Inverse(a),
    "solve": lambda op, a, b: sympy.Inverse(a.T if op.transposed else a) * b,
    "det": lambda op, a: sympy.Determinant(a),
    "det_sign": lambda op, a: sympy.sign(sympy.Determinant(a)),
    "log_abs_det": lambda op, a: sympy.log(abs(sympy.Determinant(a))),
    "adjugate": lambda op, a: sympy.Determinant(a) * sympy.Inverse(a),
}


def export_formulas(exprs: Any, symbols: Mapping[Any, Any]) -> Any:
    return arranged(Exporter([as_tensor(x) for x in listed(exprs)], symbols).results(), exprs)


def _number(value: Any) -> Any:
    """A NumPy scalar, as the simple fraction or the constant that it rounds from, if any."""
    if value.dtype.kind == "c":
        return _number(value.real) + sympy.I * _number(value.imag)
    if value.dtype.kind != "f" or not np.isfinite(value):
        return sympy.sympify(value.item())
    fraction = Fraction(value.item()).limit_denominator(12)
    is_simple = abs(value) < 2**53 and fraction.denominator not in (5, 10)  # 0.2 stays a decimal
    if is_simple and value.dtype.type(float(fraction)) == value:
        return sympy.Rational(fraction)
    return _NAMED_NUMBERS.get(value.item()) or sympy.Float(float(str(value)))


def _complex(real: Any, imag: Any) -> Any:
    """The number with these parts, in one piece if they are those of another or its conjugate."""
    z = real.args[0] if isinstance(real, sympy.re) else real
    wholes = {sympy.im(z): z, -sympy.im(z): sympy.conjugate(z)} if z is not real else {}
    return wholes.get(imag, real + sympy.I * imag)


def _only_renames_a_size(node: Node) -> bool:
    """A formula takes sizes that meet to be equal, which makes some steps the identity."""
    if node.op.label in ("slice", "pad"):
        x, start, _ = node.inputs
        lengths = (y.shape[vars(node.op)["axis"]] for y in (x, node))
        whole = all(isinstance(n, Node) and isinstance(n.op, AxisSize | Meet) for n in lengths)
        return whole and value_of(start) == 0 and vars(node.op).get("step", 1) == 1
    return isinstance(node.op, views.Stretch | Shrink)


@node_rule("algebraic", "chain", "chain_matmul")
def _plain_product(node: Node) -> Node:
    """A formula has no NaN for the masks of a derivative to keep out."""
    assert isinstance(node.op, MaskedProduct)
    return node.op.plain(*node.inputs)


def _values_read(node: Node) -> Sequence[Node]:
    if isinstance(node.op, AxisSize):
        return ()
    if isinstance(node.op, Logarithm):
        return node.inputs[2:] or node.inputs[:1]
    if (bundle := producer(node, Cond)) is not None:
        condition, *sides = branches(bundle)
        return [condition, *(side.values[vars(node.op)["index"]] for side in sides)]
    return node.inputs[:1] if isinstance(node.op, views.Linear) else node.inputs


class Exporter:
    """In matrix form, a scalar expression for an array stands for that value in every place."""

    def __init__(self, outputs: Sequence[Variable], symbols: Mapping[Any, Any]) -> None:
        given = [x._node for x in (*outputs, *map(as_tensor, symbols))]
        nodes = lift_checks(inlined(given, every=True)).values
        nodes = rewrite(nodes, [*VIEW_RULES, _plain_product])
        self.roots = nodes[: len(outputs)]
        self.forms = dict(zip(nodes[len(outputs) :], map(sympy.sympify, symbols.values())))
        self.order = toposort(self.roots, self.forms, _values_read)
        self.as_matrices = any(form.is_Matrix for form in self.forms.values())
        self.as_matrices |= not all(map(self.is_elementwise, self.order))
        self.names = {str(form) for form in self.forms.values()}
        self.reserved = {node.name for node in self.order if isinstance(node.op, Input)}
        self.sizes: dict[Node, Any] = {}

    def is_elementwise(self, node: Node) -> bool:
        if isinstance(node.op, views.Broadcast):
            return node.op.axes == tuple(range(len(node.op.axes)))
        if isinstance(node.op, Constant):
            return not node.ndim
        return _only_renames_a_size(node) or isinstance(
            node.op, Pointwise | Input | AxisSize | Meet | Polynomial
        )

    def limit_choices(self) -> None:
        choices: dict[Node, set[Node]] = {}
        for node in self.order:
            found = {choice for x in node.inputs for choice in choices.get(x, ())}
            if node.op.label == "where":
                if len(choices.get(node.inputs[0], ())) > MOST_CHOICES:
                    raise self.refusal(node, f"a condition on over {MOST_CHOICES} other choices")
                found.add(node)
            choices[node] = set(itertools.islice(found, MOST_CHOICES + 1))

    def results(self) -> list[Any]:
        self.limit_choices()
        for node in self.order:
            if self.as_matrices and node.ndim > 2:
                raise self.refusal(node, "an array of more than two dimensions")
            self.forms[node] = self.convert(node)
        return [
            self.matrix(x) if self.as_matrices and x.ndim else self.forms[x] for x in self.roots
        ]

    def refusal(self, node: Node, what: str | None = None) -> NotImplementedError:
        return NotImplementedError(
            f"to_sympy has no form for {what or node.op.label}, in {describe(node)}"
        )

    def fresh_name(self, wanted: str, own: str | None = None) -> str:
        """A name that is not in use, nor that of an input other than its `own`."""
        name, count = wanted, 1
        while name in self.names or (name in self.reserved and name != own):
            name = f"{wanted}_{(count := count + 1)}"
        self.names.add(name)
        return name

    def size(self, size: Size) -> Any:
        if isinstance(size, int) or isinstance(size.op, Constant):
            return sympy.Integer(size if isinstance(size, int) else int(size.op.evaluate()))
        if isinstance(size.op, Polynomial):
            operands = [self.size(x) for x in size.inputs]
            return sum(c * math.prod(operands[k] for k in factors) for c, factors in size.op.terms)
        if isinstance(size.op, Larger | Smaller):
            return (sympy.Max if isinstance(size.op, Larger) else sympy.Min)(
                *map(self.size, size.inputs)
            )
        if isinstance(size.op, Meet):
            met = toposort([size], edges=lambda x: x.inputs if isinstance(x.op, Meet) else ())
            return self.size(min(met, key=lambda x: x.serial))
        if not isinstance(size.op, AxisSize):
            raise self.refusal(size, "a size that is computed")
        if size not in self.sizes:
            name = self.fresh_name(f"n{len(self.sizes) + 1}")
            self.sizes[size] = sympy.Symbol(name, integer=True, positive=True)
        return self.sizes[size]

    def shape(self, node: Node) -> tuple[Any, ...]:
        """Rows and columns; a vector is a column."""
        return (*map(self.size, node.shape), sympy.S.One, sympy.S.One)[:2]

    def matrix(self, node: Node) -> Any:
        form = self.forms[node]
        if isinstance(form, _Conditions):
            raise self.refusal(node, "a matrix of truth values")
        if form.is_Matrix:
            return form
        if self.is_small(node):
            return sympy.ImmutableMatrix(*self.shape(node), lambda i, j: form)
        return form * sympy.OneMatrix(*self.shape(node))

    def is_small(self, node: Node) -> bool:
        count = static_count(node.shape)
        return count is not None and count <= LARGEST_EXPLICIT

    def entry(self, node: Node, i: Any, j: Any) -> Any:
        form = self.forms[node]
        return form[i, j] if form.is_Matrix else form

    def convert(self, node: Node) -> Any:
        op, label = node.op, node.op.label
        if isinstance(op, Input):
            name = self.fresh_name(node.name or "x", node.name)
            if self.as_matrices and node.ndim:
                if node.dtype == "bool":
                    raise self.refusal(node, "an array of truth values")
                return sympy.MatrixSymbol(name, *self.shape(node))
            return sympy.Symbol(name)
        if isinstance(op, Constant):
            numbers = [_number(value) for value in op.evaluate().flat]
            if node.ndim and node.dtype == "bool":
                raise self.refusal(node, "a constant array of truth values")
            return sympy.ImmutableMatrix(*self.shape(node), numbers) if node.ndim else numbers[0]
        if isinstance(op, AxisSize | Meet | Polynomial | Larger | Smaller):
            return self.size(node)
        if isinstance(op, Elementwise | Cast | Part | Pair | Holomorphic | Logarithm):
            return self.pointwise(node)
        if isinstance(op, StopGradient | Opaque | Refined) or _only_renames_a_size(node):
            return self.forms[node.inputs[0]]
        if label in _REARRANGING and (explicit := self.rearranged(node)) is not None:
            return explicit
        if label in _DEFINITIONS:
            return self.through(_DEFINITIONS[label](op, *node.inputs))
        if label in _OF_MATRICES:
            return _OF_MATRICES[label](op, *map(self.matrix, node.inputs))
        if method := getattr(self, f"convert_{label}", None):
            return method(node, *_values_read(node))
        raise self.refusal(node)

    def scalar_function(self, node: Node) -> Any:
        source = node.inputs[-1].dtype
        if isinstance(node.op, Cast):
            if source == "bool":
                return lambda x: sympy.Piecewise((1, x), (0, True))
            if node.dtype == "bool":
                return lambda x: sympy.Ne(x, 0)
            truncates = is_inexact(source) and not is_inexact(node.dtype)
            if not (truncates or is_inexact(node.dtype) or np.can_cast(source, node.dtype)):
                raise self.refusal(node, "a cast of integers that may wrap")
            return TO_SYMPY["trunc"] if truncates else lambda x: x
        if isinstance(node.op, Holomorphic):
            function, part = TO_SYMPY[node.op.function], sympy.im if node.op.imaginary else sympy.re
            return lambda *parts: part(function(*map(_complex, parts[::2], parts[1::2])))
        if isinstance(node.op, Logarithm):
            incomplete = INCOMPLETE_TO_SYMPY.get(node.op.of)
            return lambda *x: sympy.log(incomplete(*x)) if incomplete else x[0]
        if isinstance(node.op, Part | Pair):
            return {"real": sympy.re, "imag": sympy.im, "complex": _complex}[node.op.label]
        table = LOGIC_TO_SYMPY if source == "bool" else TO_SYMPY
        if node.op.label not in table:
            raise self.refusal(node)
        return table[node.op.label]

    def pointwise(self, node: Node) -> Any:
        function, label = self.scalar_function(node), node.op.label
        operands = _values_read(node)
        forms = [self.forms[x] for x in operands]
        varying = [form for form in forms if form.is_Matrix]
        if not varying:
            return function(*forms)
        if node.dtype == "bool":
            return _Conditions(lambda i, j: function(*(self.entry(x, i, j) for x in operands)))
        plain = not any(isinstance(form, _Conditions | sympy.MatrixBase) for form in varying)
        if plain and label == "negative":
            return -forms[0]
        if plain and label in ("add", "subtract") and len(varying) == 2:
            return forms[0] + forms[1] if label == "add" else forms[0] - forms[1]
        if plain and label in ("multiply", "scale"):
            return sympy.HadamardProduct(*forms) if len(varying) == 2 else forms[0] * forms[1]
        if plain and label == "divide" and not forms[1].is_Matrix:
            return forms[0] / forms[1]
        if plain and len(set(varying)) == 1:
            d = sympy.Dummy("d")
            body = function(*(d if form.is_Matrix else form for form in forms))
            if isinstance(inner := varying[0], ElementwiseApplyFunction):
                body, inner = body.subs(d, inner.function(d)), inner.expr
            return inner if body == d else ElementwiseApplyFunction(sympy.Lambda(d, body), inner)
        return self.from_entries(
            node, lambda i, j: function(*(self.entry(x, i, j) for x in operands))
        )

    def from_entries(self, node: Node, entry: Any) -> Any:
        if not node.ndim:
            return entry(0, 0)
        if self.is_small(node):
            return sympy.ImmutableMatrix(*self.shape(node), entry)
        i, j = sympy.Dummy("i", integer=True), sympy.Dummy("j", integer=True)
        body = entry(i, j if node.ndim == 2 else 0)
        return sympy.FunctionMatrix(*self.shape(node), sympy.Lambda((i, j), body))

    def rearranged(self, node: Node) -> Any:
        """The result entry by entry, where all is small and the positions are constants."""
        count = {"concatenate": len(node.inputs), "scatter": 2}.get(node.op.label, 1)
        arrays, positions = node.inputs[:count], [value_of(x) for x in node.inputs[count:]]
        if not all(map(self.is_small, (node, *arrays))) or any(x is None for x in positions):
            return None
        if node.op.label == "reshape" and _drops_units(node):
            return None
        if any(sympy.Tuple(*self.matrix(x).shape).free_symbols for x in arrays):
            return None  # an input of unknown size, which was checked to have a known one
        entries = (np.array(self.matrix(x).as_explicit().tolist(), object) for x in arrays)
        operands = [values.reshape(x.shape) for values, x in zip(entries, arrays)]  # type: ignore[arg-type]
        result = np.ravel(node.op.evaluate(*operands, *positions)).tolist()
        return sympy.ImmutableMatrix(*self.shape(node), result) if node.ndim else result[0]

    def convert_broadcast(self, node: Node, x: Node) -> Any:
        form = self.forms[x]
        if not form.is_Matrix:
            return form
        as_rows = vars(node.op)["axes"] == (0,)
        if isinstance(form, _Conditions):
            return _Conditions(lambda i, j: form[j if as_rows else i, 0])
        copies = self.shape(node)[0 if as_rows else 1]
        columns = form if copies == 1 else form * sympy.OneMatrix(1, copies)
        return columns.T if as_rows else columns

    def convert_transpose(self, node: Node, x: Node) -> Any:
        form = self.forms[x]
        return form.T if form.is_Matrix else form

    def convert_reshape(self, node: Node, x: Node) -> Any:
        if not _drops_units(node):
            raise self.refusal(node, "a reshape of unknown or large size")
        if not node.ndim:
            return self.entry(x, 0, 0)
        turns = (x.shape[0] == 1) != (node.shape[0] == 1)
        return self.convert_transpose(node, x) if turns else self.forms[x]

    def convert_slice(self, node: Node, x: Node) -> Any:
        assert isinstance(node.op, views.Slice)
        start, axis, step = self.size(node.inputs[1]), node.op.axis, node.op.step
        return self.from_entries(
            node,
            lambda i, j: self.entry(x, *((i, start + step * j) if axis else (start + step * i, j))),
        )

    def convert_gather(self, node: Node, x: Node, *indices: Node) -> Any:
        if indices[0].op.label == "iota" and indices == (indices[0],) * 2:
            return self.from_entries(node, lambda i, _: self.entry(x, i, i))
        if indices[0].ndim:
            raise self.refusal(node, "indexing by an array")
        known = [self.forms[index] for index in indices]
        return self.from_entries(node, lambda i, j: self.entry(x, *[*known, i][:2]))

    def convert_output(self, node: Node, *operands: Node) -> Any:
        if producer(node, Cond) is None or operands[1].shape != operands[2].shape:
            raise self.refusal(node, node.inputs[0].op.label)
        condition, a, b = operands
        return self.through(fn.where(views.spread(condition, a.shape), a, b))

    def convert_iota(self, node: Node, length: Node) -> Any:
        return self.from_entries(node, lambda i, _: i)

    def convert_sum(self, node: Node, x: Node) -> Any:
        axes = vars(node.op)["axes"]
        series = sympy.Sum if node.op.label == "sum" else sympy.Product

        def entry(kept: Any, _: Any) -> Any:
            running = {axis: sympy.Dummy("kl"[axis], integer=True) for axis in axes}
            term = self.entry(x, *(running.get(axis, kept) for axis in range(2)))
            limits = [(k, 0, self.size(x.shape[axis]) - 1) for axis, k in running.items()]
            if not isinstance(self.forms[x], sympy.MatrixBase):
                return series(term, *limits)
            return series(term, *limits).doit(deep=False)

        return self.from_entries(node, entry)

    convert_prod = convert_sum

    def convert_max(self, node: Node, x: Node) -> Any:
        if not self.is_small(x) or 0 in x.shape:
            raise self.refusal(node, f"the {node.op.label} of an unknown or large size")
        extreme = sympy.Max if node.op.label == "max" else sympy.Min
        entries = self.matrix(x).as_explicit()
        if not node.ndim:
            return extreme(*entries)
        lines = entries.col if vars(node.op)["axes"] == (0,) else entries.row
        return self.from_entries(node, lambda i, _: extreme(*lines(i)))

    convert_min = convert_max

    def through(self, definition: Term) -> Any:
        """The form of a composite by its textbook definition, which has no guards."""
        for step in toposort([definition.node], self.forms, _values_read):
            self.forms[step] = self.convert(step)
        return self.forms[definition.node]


class _Conditions:
    """A matrix of truth values, which SymPy lacks, by its entries."""

    is_Matrix = True

    def __init__(self, entry: Any) -> None:
        self.entry = functools.cache(entry)

    def __getitem__(self, index: tuple[Any, Any]) -> Any:
        return self.entry(*index)

    @property
    def T(self) -> _Conditions:
        return _Conditions(lambda i, j: self[j, i])


def _drops_units(node: Node) -> bool:
    """Whether a reshape only removes or adds axes of length 1."""
    new, old = ([n for n in x.shape if n != 1] for x in (node, node.inputs[0]))
    return new == old or len(new) == len(old) == 1
