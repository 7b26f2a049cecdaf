"""Immutable, interned nodes, and the protocol of the operations that they apply."""

from __future__ import annotations

import itertools
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, dataclass_transform

from symcomp.graph.dtypes import COMPLEX
from symcomp.graph.forking import after_fork
from symcomp.graph.origin import Origin, current_origin

Size: TypeAlias = "int | Node"
Shape: TypeAlias = "tuple[Size, ...]"
Tangents: TypeAlias = "Sequence[Node | None]"  # None stands for zero

# The dtype of a node that has several results, or none.
BUNDLE = "bundle"


class Type(NamedTuple):
    dtype: str
    shape: Shape


class Identity:
    """A token that sets an input, a loop or a random draw apart from all others."""

    __slots__ = ()


@dataclass_transform(frozen_default=True)
class Op:
    """A primitive operation. Its annotated fields are its parameters, compared by value.

    Calling an operation on nodes gives a node. Operations trust their operands: dtypes and shapes
    are made to agree, and checks are attached, by the tensor language above them.
    """

    fields: ClassVar[tuple[str, ...]] = ()
    # Parameters that only word a message, and so do not enter the digest.
    cosmetic: ClassVar[tuple[str, ...]] = ()
    # What decides its code beyond its parameters and symcomp's own source, for the digest.
    content_key: ClassVar[str] = ""
    # Whether lifting takes this operation off, and whether its operands are only kept, not needed.
    marks: ClassVar[bool] = False
    dormant: ClassVar[bool] = False
    # The tables of `rewrite/splitting.py` decide this, so `symcomp.methods` defines it.
    _takes_complex: ClassVar[Callable[[Op], bool]]
    classes: ClassVar[dict[str, type[Op]]] = {}
    _label: ClassVar[str]
    _key: tuple[Any, ...]
    _hash: int

    def __init_subclass__(cls) -> None:
        own = cls.__annotations__
        cls.fields += tuple(name for name, kind in own.items() if "ClassVar" not in str(kind))
        Op.classes[cls.__name__] = cls
        cls._label = re.sub("(?<=[^A-Z_])(?=[A-Z])", "_", cls.__name__).lower()

    def __init__(self, *values: Any, **named: Any) -> None:
        state = vars(self)
        state.update(zip(self.fields, values), **named)
        state["_key"] = key = (type(self), *[getattr(self, name) for name in self.fields])
        state["_hash"] = hash(key)

    @property
    def parameters(self) -> tuple[Any, ...]:
        return self._key[1:]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self._key == other._key

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parameters))})"

    def replace(self, **changes: Any) -> Any:
        """This operation with some parameters changed."""
        return type(self)(**dict(zip(self.fields, self.parameters)) | changes)

    @property
    def label(self) -> str:
        """The name that formulas and rule indexes know this operation by."""
        return self._label

    @property
    def held(self) -> Sequence[Node]:
        """The roots of the closed graphs among its parameters, on which its value depends."""
        return ()

    def __call__(self, *inputs: Node) -> Node:
        simpler = self.simplify(*inputs)
        if simpler is None:
            return intern(self, inputs)
        return checked(simpler, *inputs)  # an operand that drops out still raises its errors

    def infer(self, *inputs: Any) -> Type | list[Type]:
        """The type of the result, or a list of them for an operation with several results."""
        raise NotImplementedError(f"{self.label} has no type rule")

    def simplify(self, *inputs: Any) -> Node | None:
        """A node of exactly the same value that stands in for this application, if one is plain."""
        return None

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        """The loops whose variables the result depends on."""
        free = _CLOSED
        for node in inputs:
            if not node.free <= free:
                free = free | node.free if free else node.free
        return free

    def evaluate(self, *values: Any) -> Any:
        """The result by NumPy. It must not change or keep its operands."""
        raise NotImplementedError(f"{self.label} has no NumPy form")

    def forward(self, node: Node, tangents: Tangents) -> Any:
        """The tangent of the result (a list for several results), linear in `tangents`."""
        raise NotImplementedError(f"{self.label} has no derivative")

    def transpose(self, node: Node, cotangent: Any, linear: Sequence[bool]) -> Tangents:
        """The cotangents of the leading operands, where this is linear in those marked."""
        raise NotImplementedError(f"{self.label} is not linear")

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Any:
        """The result with a leading axis of `size`, which the operands marked already have."""
        raise NotImplementedError(f"{self.label} has no batching rule")

    def as_size(self, node: Node, depth: int) -> Size:
        """An integer scalar result in the canonical form of sizes."""
        return node


class Node:
    """The result of an operation on other nodes. Equal expressions are the same object.

    `name` and `origin` ride beside a node: they are no part of its identity or its digest.
    """

    __slots__ = (
        *("__weakref__", "dtype", "free", "guarded", "inputs", "marked", "name", "op"),
        *("origin", "results", "serial", "shape", "size_form"),
    )

    op: Op
    inputs: tuple[Node, ...]
    dtype: str
    shape: Shape
    results: list[Type]  # of a bundle
    free: frozenset[Identity]
    guarded: bool  # whether a check is attached to this node or to one that it comes from
    marked: bool  # likewise, for the mark of one of the user's variables
    serial: int
    name: str | None
    origin: Origin | None
    size_form: Size | None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"<{self.name or self.op.label} #{self.serial}: {self.dtype}, {self.ndim}-d>"


class Checked(Op):
    """Its first operand, valid only if the checks within the other operands pass."""

    def __call__(self, *inputs: Node) -> Node:
        return checked(*inputs)  # a substitution may have left a witness without checks

    def infer(self, value: Node, *witnesses: Node) -> Type:
        return value.type

    def as_size(self, node: Node, depth: int) -> Size:
        value = node.inputs[0]
        return value.op.as_size(value, depth)


def checked(value: Node, *witnesses: Node | None) -> Node:
    """`value`, raising whatever errors the witnesses raise. Their values are not computed."""
    kept = [w for w in witnesses if w is not None and w is not value and w.guarded]
    if not kept:
        return value
    if isinstance(value.op, Checked):
        value, *earlier = value.inputs
        kept = earlier + kept
    return intern(Checked(), (value, *dict.fromkeys(kept)))


def unchecked(node: Node) -> Node:
    """The node beneath any checks that are attached directly to it."""
    while isinstance(node.op, Checked):
        node = node.inputs[0]
    return node


_CLOSED: frozenset[Identity] = frozenset()
_table: weakref.WeakValueDictionary[tuple, Node] = weakref.WeakValueDictionary()
_serials = itertools.count()
_lock = threading.RLock()


@after_fork
def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


def intern(op: Op, inputs: tuple[Node, ...]) -> Node:
    """The one node that applies `op` to `inputs`."""
    # Serial numbers in the key, not nodes: the table must keep nothing alive.
    key = (op._key, *[node.serial for node in inputs])
    if (node := _table.get(key)) is not None:
        return node
    for operand in inputs:
        if operand.dtype in COMPLEX and not op._takes_complex():
            raise complex_refusal(op.label)
    node = Node()
    node.op, node.inputs = op, inputs
    inferred = op.infer(*inputs)
    if isinstance(inferred, Type):
        node.dtype, node.shape = inferred
    else:
        node.dtype, node.shape, node.results = BUNDLE, (), inferred
    node.free = op.scopes(*inputs)
    node.guarded, node.marked = getattr(op, "attached", False), op.marks
    for operand in () if op.dormant else inputs:
        node.guarded |= operand.guarded
        node.marked |= operand.marked
    node.serial = next(_serials)
    node.name = node.size_form = None
    node.origin = current_origin()
    with _lock:
        return _table.setdefault(key, node)


def complex_refusal(what: str) -> TypeError:
    """Names the function that the user called too, unless it is an operator or `what` itself."""
    callee = (origin := current_origin()) and origin.site.callee
    name = callee.co_name if callee else what
    is_told = name in (what, "function", "method") or name.startswith("_")
    return TypeError(
        f"{what if is_told else f'{name} needs {what}, which'} does not take complex numbers; "
        "choose a real quantity with st.real, st.imag, st.angle or abs"
    )


class Output(Op):
    """One result of a bundle."""

    index: int

    def infer(self, bundle: Node) -> Type:
        return bundle.results[self.index]

    def evaluate(self, values: Sequence[Any]) -> Any:
        return values[self.index]


def outputs_of(bundle: Node) -> list[Node]:
    return [Output(index)(bundle) for index in range(len(bundle.results))]
