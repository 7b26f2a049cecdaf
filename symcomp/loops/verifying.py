"""Checks that the loop form is well formed. The tests do so after every pass of every function."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph.leaves import Extent
from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import Load, buffer_of, operands_and_strides
from symcomp.loops.printing import printed_line
from symcomp.loops.statements import (
    Allocate,
    Call,
    Check,
    External,
    For,
    If,
    Kernel,
    Loop,
    Procedure,
    Stage,
    Statement,
    Store,
    procedures,
)


class IllFormed(AssertionError):
    """A pass has a fault."""


def verify(main: Procedure, done: Sequence[str]) -> None:
    """`done` names the passes so far, which decide what statements there may be."""
    for procedure in procedures(main):
        verifier = _Verifier(procedure, procedure is main, done)
        verifier.block(procedure.body, _scopes(procedure.extents), None)
        if unwritten := set(procedure.results) - verifier.written:
            verifier.fail(f"{len(unwritten)} of the results are never written", None)


def _scopes(indices: Sequence[Node]) -> frozenset:
    return frozenset().union(*(index.free for index in indices))


class _Verifier:
    def __init__(self, procedure: Procedure, is_main: bool, done: Sequence[str]) -> None:
        self.procedure, self.done = procedure, done
        # A callee may read what its results held before.
        self.written = {*procedure.arguments, *(() if is_main else procedure.results)}
        self.placed = {*self.written, *procedure.memory.on_stack}
        self.arguments, self.extents = set(procedure.arguments), set(procedure.extents)
        self.seen: set[Node] = set()

    def fail(self, fault: str, statement: Statement | None) -> None:
        shown = [printed_line(statement)] if statement else []
        raise IllFormed("\n".join([f"after {self.done[-1]}, {fault}", *shown]))

    def block(self, block: Sequence[Statement], bound: frozenset, kernel: Kernel | None) -> None:
        for statement in block:
            inside = bound | _scopes(statement.binds())
            if isinstance(statement, Allocate):
                self.placed.update(statement.buffers)
            if fault := self.misplaced(statement, kernel is not None) or _mistyped(statement):
                self.fail(fault, statement)
            if isinstance(statement, Kernel):
                self.placed.update(statement.private)
            # A thread may take a copy of what it is about to write, whatever that holds.
            if kernel and isinstance(statement, Store) and isinstance(statement.value.op, Load):
                self.written.update({buffer_of(statement.value).storage} & kernel.writes.keys())
            if not isinstance(statement, Loop):
                self.reads(statement, inside)
            self.written.update(buffer.storage for buffer in statement.outputs())
            for inner in statement.blocks():
                self.block(inner, inside, statement if isinstance(statement, Kernel) else kernel)
            if isinstance(statement, Loop):  # which looks at its `stop` after its body
                self.reads(statement, inside)
            bound |= _scopes(statement.defines())

    def misplaced(self, statement: Statement, in_kernel: bool) -> str | None:
        kind = type(statement).__name__
        if "make_kernels" not in self.done and isinstance(statement, For | Store | Kernel):
            return f"a {kind} comes before scheduling"
        if "make_kernels" in self.done and isinstance(statement, Stage) and statement.extents:
            return "a loop nest is left unscheduled"
        if in_kernel and isinstance(statement, Kernel | External | Call | Allocate | Stage):
            return f"a kernel holds a {kind}"
        for buffer in (x.storage for x in statement.outputs()):
            if buffer in self.arguments:
                return "an argument is written"
            if "plan_memory" in self.done and not buffer.is_variable and buffer not in self.placed:
                return "an array is written that has no memory"
        return None

    def reads(self, statement: Statement, bound: frozenset) -> None:
        """Checks the indices, sizes and buffers that a statement itself reads."""
        roots = [x for x in statement.expressions() if isinstance(x, Node)]
        if not all(root.free <= bound for root in roots):
            self.fail("an index is used outside its loop", statement)
        nodes = toposort(roots, self.seen, operands_and_strides)
        self.seen.update(nodes)  # what was known once stays so
        read = [*statement.inputs()]
        for node in nodes:
            if isinstance(node.op, Extent) and node not in self.extents:
                self.fail("a size is used that the procedure is not told", statement)
            if isinstance(node.op, Load):
                read.append(node.op.buffer)
                if len(node.inputs) != (1 if node.op.flat else len(node.op.buffer.shape)):
                    self.fail("a load has the wrong number of indices", statement)
        if isinstance(statement, Stage) and statement.combine and not statement.fresh:
            read.append(statement.target)
        if any(buffer.storage not in self.written for buffer in read):
            self.fail("a buffer is read before it is written", statement)


def _mistyped(s: Statement) -> str | None:
    if isinstance(s, Check | If) and s.condition.dtype != "bool":
        return f"a condition is of {s.condition.dtype}"
    if isinstance(s, Stage | Store) and s.value.dtype != s.target.dtype:
        return f"a value of {s.value.dtype} is stored in a buffer of {s.target.dtype}"
    if isinstance(s, Stage) and len(s.position) != len(s.target.shape):
        return "a store has the wrong number of indices"
    if isinstance(s, Call):
        given, taken = (
            [
                len(x.extents),
                *((b.dtype, len(b.shape), b.is_variable) for b in (*x.arguments, *x.results)),
            ]
            for x in (s, s.procedure)
        )
        if given != taken or any(buffer.is_variable for buffer in s.results):
            return "a call does not fit its procedure"
    return None
