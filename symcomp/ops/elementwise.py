"""Operations that act on each element alone. Their operands already have one shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX, is_float
from symcomp.graph.leaves import Constant, constant, value_of
from symcomp.graph.node import Node, Size, Tangents, Type, complex_refusal
from symcomp.ops import views

_SIZE_ARITHMETIC: dict[str, Any] = {
    "add": sizes.add,
    "subtract": sizes.subtract,
    "multiply": sizes.multiply,
    "negative": lambda a: sizes.multiply(-1, a),
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "floor_divide": sizes.quotient,
}
_ON_BOOL = dict.fromkeys(["add", "maximum"], "bitwise_or")
_ON_BOOL |= dict.fromkeys(["multiply", "scale", "minimum"], "bitwise_and")
# Past these bounds an integer expression is one opaque size, which is right but less known.
_DEEPEST_SIZE, _LONGEST_SIZE = 24, 16


class Code(NamedTuple):
    """For each target, the module of its package that has a function of the row's name."""

    cpu: str
    cuda: str | None  # None if it cannot run there


class Scalar(NamedTuple):
    """A row of the scalar table. `scalar_table.row` explains the columns."""

    cost: int
    compute: Callable[..., Any]
    partials: tuple[Callable[..., Any] | None, ...]
    jvp: Callable[[Node, Tangents], Node | None]
    code: Code
    sympy: str | Callable[..., Any] | None
    boolean: bool
    commutative: bool

    @property
    def arity(self) -> int:
        return len(self.partials)


class Pointwise(views.Stackable):
    """The base of the operations whose result has the shape of every operand."""

    def infer(self, *inputs: Any) -> Type:
        return inputs[0].type


class Elementwise(Pointwise):
    """A row of the scalar table."""

    name: str

    # Filled by `scalar_table`, whose derivatives are written in this operation.
    rows: ClassVar[dict[str, Scalar]] = {}

    @property
    def label(self) -> str:
        return self.name

    @property
    def row(self) -> Scalar:
        return self.rows[self.name]

    def infer(self, *inputs: Node) -> Type:
        dtype = inputs[-1].dtype
        assert len(inputs) == self.row.arity, self.name
        assert all(x.dtype == dtype for x in inputs[self.name == "where" :]), (self.name, inputs)
        shape = sizes.common_shape(x.shape for x in inputs)
        return Type("bool" if self.row.boolean else dtype, shape)

    def simplify(self, *inputs: Node) -> Node | None:
        if is_float(inputs[-1].dtype):
            return None  # floats wait for the stabilizing rules: log(exp(800)) is 800
        if self.name in _ON_BOOL and inputs[0].dtype == "bool":
            return Elementwise(_ON_BOOL[self.name])(*inputs)
        if all(isinstance(x.op, Constant) and not x.shape for x in inputs):
            with np.errstate(all="ignore"):
                return constant(self.evaluate(*map(value_of, inputs)))
        if self.name in ("bitwise_and", "bitwise_or") and inputs[0].dtype == "bool":
            for known, other in (inputs, inputs[::-1]):
                if (value := literal(known)) is not None:
                    return other if value == (self.name == "bitwise_and") else known
        if self.name in ("equal", "not_equal", "less", "less_equal"):
            return self._compare_sizes(*inputs)
        return None

    def _compare_sizes(self, a: Node, b: Node) -> Node | None:
        if a.shape or a.dtype != "int64":
            return None
        x, y = sizes.as_size(a), sizes.as_size(b)
        if a is b or (x == y and _are_lengths(x)):  # (2 * n) // 2 is not n if it wraps around
            return constant(self.name in ("equal", "less_equal"))
        if self.name.startswith("less") and _are_lengths(x, y):
            slack = int(self.name == "less")
            if sizes.at_least(y, sizes.add(x, slack)):
                return constant(True)
            if sizes.at_least(x, sizes.add(y, 1 - slack)):
                return constant(False)
        return None

    def evaluate(self, *values: Any) -> Any:
        dtype = "bool" if self.row.boolean else values[-1].dtype
        return np.asarray(self.row.compute(*values), dtype)

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return self.row.jvp(node, tangents)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        *first, last = node.inputs
        match self.name, list(linear):
            case "add", _:
                return [cotangent, cotangent]
            case "subtract", _:
                return [cotangent, Elementwise("negative")(cotangent)]
            case "negative", _:
                return [self(cotangent)]
            case "where", _:
                zero = zeros_like(cotangent)
                return [None, self(first[0], cotangent, zero), self(first[0], zero, cotangent)]
            case "scale" | "multiply" | "divide", [True, False]:
                return [self(cotangent, last)]
            case "multiply", [False, True]:
                return [None, self(first[0], cotangent)]
        raise NotImplementedError(f"{self.name} is not linear in its tangent")

    def as_size(self, node: Node, depth: int) -> Size:
        if self.name not in _SIZE_ARITHMETIC or depth > _DEEPEST_SIZE:
            return node
        size = _SIZE_ARITHMETIC[self.name](*(sizes.as_size(x, depth + 1) for x in node.inputs))
        terms = sizes.terms_of(size)
        small = all(len(atoms) <= 8 and abs(c) < 2**62 for atoms, c in terms.items())
        return size if small and len(terms) <= _LONGEST_SIZE else node


def short_sum(a: Size, b: Size) -> Size:
    """`a + b`, as one opaque size if it has many terms, so that running totals stay short."""
    total = sizes.add(a, b)
    if len(sizes.terms_of(total)) <= _LONGEST_SIZE:
        return total
    return sizes.as_size(Elementwise("add")(*sizes.size_nodes([a, b])))


def _are_lengths(*values: Size) -> bool:
    """Whether arithmetic on these cannot wrap around, so that the order of integers holds."""
    return all(
        abs(c) < 2**31 and len(atoms) <= 2 and all(map(sizes.is_nonnegative, atoms))
        for value in values
        for atoms, c in sizes.terms_of(value).items()
    )


class Cast(Pointwise):
    dtype: str

    def infer(self, x: Node) -> Type:
        return Type(self.dtype, x.shape)

    def simplify(self, x: Node) -> Node | None:
        if x.dtype == self.dtype:
            return x
        if x.dtype in COMPLEX and self.dtype not in (*COMPLEX, "bool"):
            raise complex_refusal(f"a cast to {self.dtype}")
        if (value := literal(x)) is not None:
            return full(np.asarray(value, x.dtype), Type(self.dtype, x.shape))
        return None

    def evaluate(self, x: Any) -> Any:
        return np.asarray(x).astype(self.dtype)

    def forward(self, node: Node, tangents: Any) -> Node:
        return self(tangents[0])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [Cast(node.inputs[0].dtype)(cotangent)]


class StopGradient(Pointwise):
    """Its operand, with a derivative of zero. It is removed before code is generated."""

    def evaluate(self, x: Any) -> Any:
        return x

    def forward(self, node: Node, tangents: Tangents) -> None:
        return None


def literal(node: Node) -> Any:
    """The Python number that fills a node, if it is one broadcast constant; else None."""
    source = views.repeated_constant(node)
    return None if source is None else source.op.data.array.item()  # type: ignore[attr-defined]


def full(value: Any, kind: Type) -> Node:
    return views.spread(constant(value, kind.dtype), kind.shape)


def zeros_like(node: Node) -> Node:
    return full(0, node.type)


def or_zeros(tangents: Tangents, primals: Sequence[Node]) -> list[Node]:
    return [zeros_like(x) if t is None else t for t, x in zip(tangents, primals)]


def add_all(terms: Iterable[Node | None]) -> Node | None:
    """The sum of the terms that are not None, or None."""
    total = None
    for term in terms:
        if term is not None:
            total = term if total is None else Elementwise("add")(total, term)
    return total
