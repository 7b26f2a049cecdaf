"""The grammar of the loop form, which both targets compile: procedures of statements on buffers.

    procedure := name(arguments; extents) -> results: block
    block     := statement*
    statement := check condition                          Check
               | if condition: block else: block          If
               | loop step < length: block until stop     Loop
               | lanes group < length: block              Lanes, a loop in any order
               | results = name(arguments; extents)       Call, of another procedure
               | targets = routine(operands)              External
               | for i, j < extents: target[position] = value      Stage, until scheduling
               | for index in range(start, stop, step): block      For, after it
               | target[address] = value                           Store, after it
               | kernel(parameters): block                         Kernel, after it
               | allocate buffers                                  Allocate, once memory is planned

A value, a condition or a size is a scalar expression over loop indices and loads (`elements.py`).
Scheduling also brings in a target's own statements, among them its kind of `Kernel`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator
from symcomp.graph.node import Node, Shape, Size
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import (
    Buffer,
    Place,
    buffer_of,
    cost_of,
    index,
    indices,
    loads_in,
    uses,
)
from symcomp.ops.routine import Routine


class Statement:
    """`reads` and `writes` are storages, and include those of any statements inside."""

    source: Node | None = None

    def expressions(self) -> Iterable[Size | None]:
        return ()

    def inputs(self) -> Iterable[Buffer]:
        """The buffers that it reads other than through its expressions."""
        return ()

    def outputs(self) -> Iterable[Buffer]:
        return ()

    def blocks(self) -> Sequence[list[Statement]]:
        return ()

    def binds(self) -> Sequence[Node]:
        """The loop indices that exist inside it."""
        return ()

    def defines(self) -> Sequence[Node]:
        """The loop indices that exist from here to the end of its block."""
        return ()

    @cached_property
    def loads(self) -> list[Node]:
        shapes = (size for buffer in (*self.inputs(), *self.outputs()) for size in buffer.shape)
        return loads_in([*self.expressions(), *shapes])

    @cached_property
    def reads(self) -> dict[Buffer, None]:
        own = (buffer.storage for buffer in (*map(buffer_of, self.loads), *self.inputs()))
        inner = (buffer for block in self.blocks() for s in block for buffer in s.reads)
        return dict.fromkeys([*own, *inner])

    @cached_property
    def writes(self) -> dict[Buffer, None]:
        inner = (buffer for block in self.blocks() for s in block for buffer in s.writes)
        return dict.fromkeys([*(buffer.storage for buffer in self.outputs()), *inner])

    @cached_property
    def check_kinds(self) -> set[bool]:
        """The values of `on_sizes` among the checks that it may make."""
        blocks = [self.procedure.body] if isinstance(self, Call) else self.blocks()
        own = {self.on_sizes} if isinstance(self, Check) else set()
        return own.union(*[statement.check_kinds for block in blocks for statement in block])


@dataclass(eq=False)
class Stage(Statement):
    """A perfect loop nest: ``target[position] = value`` for index k in ``range(extents[k])``.

    The axes are in the order of memory, outermost first. With `combine` ("sum", "prod", "max" or
    "min") the value is combined into the target: starting from that operation's identity if
    `fresh`, else from what the target holds. Plain writes to one place happen in loop order.
    With `running`, the last axis is a scan instead: each element is the combination so far, where
    a `factor` multiplies the previous element first. With `ragged_steps`, which counts all its
    steps, the second extent depends on the first index.
    """

    target: Buffer
    position: tuple[Size, ...]
    extents: Shape
    value: Node
    combine: str | None = None
    fresh: bool = True
    running: bool = False
    factor: Node | None = None
    source: Node | None = None
    ragged_steps: Size | None = None

    def expressions(self) -> Iterable[Size | None]:
        return (self.value, self.factor, *self.position, *self.extents)

    def binds(self) -> Sequence[Node]:
        return indices(len(self.extents))

    def outputs(self) -> Iterable[Buffer]:
        return (self.target,)

    @cached_property
    def cost(self) -> int:
        return cost_of(self.value) + 1

    @property
    def steps(self) -> Size:
        return sizes.product(self.extents) if self.ragged_steps is None else self.ragged_steps

    @property
    def running_dtype(self) -> str:
        """A running sum of float32 is taken in float64, as other long sums are."""
        return accumulator(self.target.dtype) if self.combine == "sum" else self.target.dtype

    def reduces(self, axis: int) -> bool:
        """Whether all steps along an axis go to the same element."""
        return not any(uses(entry, axis) for entry in self.position)

    def separates(self, axis: int) -> bool:
        """Whether different steps along an axis are sure to write different elements."""
        for entry in self.position:
            terms = sizes.terms_of(entry)
            if terms.pop((index(axis),), 0):
                others = (atom for atoms in terms for atom in atoms)
                if not any(uses(atom, k) for atom in others for k in range(len(self.extents))):
                    return not (self.running and axis == len(self.extents) - 1)
        return False

    def is_serial(self, axis: int) -> bool:
        """Whether the steps along an axis must run one after another."""
        return not (self.separates(axis) or (self.fresh and self.combine and self.reduces(axis)))


class Matrix(NamedTuple):
    """An operand of a product: rows `stride` apart, from an offset that may use stack indices."""

    buffer: Buffer
    offset: Size
    stride: Size
    transposed: bool


@dataclass(eq=False)
class External(Statement):
    """Has the target's function for a routine fill whole buffers.

    A matrix product reads two `Matrix` views, for each index of its leading axes, and its scalar is
    the inner length. With a third operand and a second scalar, it is ``base + rate * (a @ b)``;
    only a target with the pass `update_in_gemm` meets that form.
    """

    op: Routine
    operands: Sequence[Buffer | Matrix]
    targets: list[Buffer]
    source: Node | None = None
    scalars: tuple[Size, ...] = ()

    def expressions(self) -> Iterable[Size | None]:
        views = (x for x in self.operands if isinstance(x, Matrix))
        return (*(size for x in views for size in (x.offset, x.stride)), *self.scalars)

    def binds(self) -> Sequence[Node]:
        return indices(len(self.targets[0].shape) - 2)

    def inputs(self) -> list[Buffer]:
        return [x.buffer if isinstance(x, Matrix) else x for x in self.operands]

    def outputs(self) -> Iterable[Buffer]:
        return self.targets


@dataclass(eq=False)
class Check(Statement):
    """Ends the call unless the condition holds. `source` is the check; None is a variant's guard.

    What follows a check on sizes is safe only after it. Other checks can wait until the end.
    """

    condition: Node
    details: list[Node]
    on_sizes: bool
    source: Node | None = None
    assumes: Literal["shapes", "short sums", "short traces"] = "shapes"  # what a guard stands for

    def expressions(self) -> Iterable[Size | None]:
        return (self.condition, *self.details)


@dataclass(eq=False)
class Loop(Statement):
    """Runs the body for `step` in ``range(length)``, or in reverse, until `stop` holds after it."""

    step: Node
    length: Size
    reverse: bool
    body: list[Statement] = field(default_factory=list)
    stop: Node | None = None
    source: Node | None = None

    def expressions(self) -> Iterable[Size | None]:
        return (self.length, self.stop)

    def binds(self) -> Sequence[Node]:
        return (self.step,)

    def blocks(self) -> Sequence[list[Statement]]:
        return (self.body,)


@dataclass(eq=False)
class Lanes(Loop):
    """A loop whose steps may run at once. Each is a group of some of `count` lanes.

    A group writes only its own temporaries, and its own rows of other arrays, which it never reads.
    """

    count: Size = 0


@dataclass(eq=False)
class If(Statement):
    condition: Node
    then: list[Statement]
    otherwise: list[Statement]
    source: Node | None = None

    def expressions(self) -> Iterable[Size | None]:
        return (self.condition,)

    def blocks(self) -> Sequence[list[Statement]]:
        return (self.then, self.otherwise)


@dataclass(eq=False)
class Store(Statement):
    """Writes one element, or combines a value into it. `ordered` forbids reassociation."""

    target: Buffer
    address: Place
    value: Node
    combine: str | None = None
    ordered: bool = False
    source: Node | None = None

    def expressions(self) -> Iterable[Size | None]:
        if isinstance(self.address, tuple):
            return (self.value, *self.address, *self.target.shape[1:])
        return (self.value, self.address)

    @property
    def offset(self) -> Size:
        return self.target.address(self.address)

    @cached_property
    def loads(self) -> list[Node]:
        return loads_in(self.expressions())  # a flat address needs no sizes

    def outputs(self) -> Iterable[Buffer]:
        return (self.target,)


@dataclass(eq=False)
class For(Statement):
    index: Node
    start: Size
    stop: Size
    body: list[Statement]
    step: Size = 1

    def expressions(self) -> Iterable[Size | None]:
        return (self.start, self.stop, self.step)

    def binds(self) -> Sequence[Node]:
        return (self.index,)

    def blocks(self) -> Sequence[list[Statement]]:
        return (self.body,)


@dataclass(eq=False)
class Call(Statement):
    """Runs a procedure. The three lists pair up with its own, and the caller owns the results.

    A scalar that `is_variable` is passed by value. All other buffers are passed by address.
    """

    procedure: Procedure
    arguments: list[Buffer]
    extents: list[Size]
    results: list[Buffer]
    source: Node | None = None

    def expressions(self) -> Iterable[Size | None]:
        return self.extents

    def inputs(self) -> Iterable[Buffer]:
        return self.arguments

    def outputs(self) -> Iterable[Buffer]:
        return self.results


class Kernel(Statement):
    """A body that a target runs on many threads, as a function of its own.

    Outlining finds its `parameters`, and its `definition`: the first kernel that is like it.
    """

    body: list[Statement]
    private: list[Buffer]  # the variables and small arrays that exist only inside
    parameters: list[Buffer | Node]
    definition: Kernel

    def blocks(self) -> Sequence[list[Statement]]:
        return (self.body,)

    def inside(self) -> Sequence[object]:
        """All that its function is written from."""
        return (self.body, self.private)


@dataclass(eq=False)
class Allocate(Statement):
    """Gives memory to results, and to temporaries from their slots. It may end the call."""

    buffers: list[Buffer]

    def expressions(self) -> Iterable[Size | None]:
        return (size for buffer in self.buffers for size in buffer.shape)


@dataclass
class MemoryPlan:
    """Where temporaries live: in one procedure's frame, or in slots that all procedures share."""

    on_stack: list[Buffer] = field(default_factory=list)
    slots: dict[Buffer, int] = field(default_factory=dict)

    @property
    def spare_slot(self) -> int:
        return max(self.slots.values(), default=-1) + 1


@dataclass(eq=False)
class Procedure:
    """Reads its arguments and writes its results. `extents` are the sizes and steps it is told.

    A whole function is one too, whose extents are the unknown sizes of each argument in turn.
    """

    arguments: list[Buffer]
    extents: list[Node]
    results: list[Buffer]
    body: list[Statement]
    long_sums: bool = True
    name: str = "run"
    memory: MemoryPlan = field(default_factory=MemoryPlan)
    # From outlining: the first procedure that is like it, and whether it is not worth optimizing.
    definition: Procedure = field(init=False, repr=False)
    only_directs: bool = False


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """The statements of a block and of those inside it, in the order that they are written."""
    pending = list(block)[::-1]
    while pending:
        yield (statement := pending.pop())
        for inner in reversed(statement.blocks()):
            pending += reversed(inner)


def procedures(main: Procedure) -> list[Procedure]:
    """A procedure and all that it calls, each before its callers."""
    return toposort(
        [main], edges=lambda each: [s.procedure for s in walk(each.body) if isinstance(s, Call)]
    )


def all_statements(main: Procedure) -> Iterator[Statement]:
    return (statement for procedure in procedures(main) for statement in walk(procedure.body))


def with_blocks(
    statement: Statement, change: Callable[[list[Statement]], list[Statement]]
) -> Statement:
    """A loop or a branch with its blocks changed. Any other statement stays as it is."""
    if isinstance(statement, Loop):
        return dataclasses.replace(statement, body=change(statement.body))
    if isinstance(statement, If):
        then, otherwise = map(change, statement.blocks())
        return dataclasses.replace(statement, then=then, otherwise=otherwise)
    return statement


def after_checks(block: Sequence[Statement]) -> int:
    """The position of the first statement that is not a check."""
    return next((k for k, s in enumerate(block) if not isinstance(s, Check)), len(block))
