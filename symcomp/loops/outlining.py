"""Moves runs of statements into procedures, and gives code that is alike one definition.

Compilers take more than linear time over a long function, and Python's parser refuses a deep one.
So each kernel is defined once for all its likes, and a loop or a branch that lies too deep becomes
a procedure. A long procedure keeps only what directs the work: each run that repeats, such as a
layer of a network, becomes a call of one procedure, and other scalar code is cut into pieces.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import Buffer, buffer_of, loads_in
from symcomp.loops.forms import Form, Forms
from symcomp.loops.statements import (
    Call,
    Check,
    For,
    If,
    Kernel,
    Loop,
    Procedure,
    Statement,
    Store,
    procedures,
    walk,
    with_blocks,
)

# Loops and branches inside one another. Python allows 20 loops, and a stage adds its own.
DEEPEST = 12
# In branches, loops and calls. Plain arithmetic counts for less, since a cut slows it.
_HEAVIEST_WHOLE, _HEAVIEST_PIECE, _LIGHTEST_PIECE = 400, 100, 2
_NODES_IN_UNIT_WEIGHT = 32
# How many later statements of its form are tried as the start of a statement's next period.
_PERIODS_TRIED = 32


def outline_procedures(
    main: Procedure,
    for_length: bool,
    by_value: Container[Buffer] = (),
    alone: Callable[[Statement], str | None] = lambda statement: None,
) -> None:
    """`by_value` are variables that are passed in another way than the rest.

    A statement for which `alone` has a name becomes a procedure by itself.
    """
    forms = Forms()
    for procedure in procedures(main):
        outliner = _Outliner(procedure, forms)
        procedure.body = outliner.shallow(procedure.body, 0)
    for procedure in procedures(main) if for_length else ():
        outliner = _Outliner(procedure, forms)
        if outliner.total(procedure.body) > _HEAVIEST_WHOLE:
            procedure.body, procedure.only_directs = outliner.cut(procedure.body), True

    def apart(block: list[Statement]) -> list[Statement]:
        return [
            as_call([s], s.writes, name, forms) if (name := alone(s)) else with_blocks(s, apart)
            for s in block
        ]

    for procedure in procedures(main):
        procedure.body = apart(procedure.body)
    _share_definitions(main, forms, by_value)


def outline_lanes(procedure: Procedure, lanes: Iterable[Loop]) -> None:
    """Makes the body of each of these loops one call, so that a thread has its own temporaries."""
    for loop in lanes:
        loop.body[:] = [_Outliner(procedure, Forms()).outlined(list(loop.body), "lanes")]


def as_call(run: list[Statement], shared: Container[Buffer], name: str, forms: Forms) -> Call:
    """Makes a procedure of statements. What they write is its own, unless it is `shared`."""
    written, steps = {b for statement in run for b in statement.writes}, _steps(run)
    operands = forms.of([*map(forms.of_statement, run)], _arrays(run, shared)).operands
    buffers = [x for x in operands if isinstance(x, Buffer)]
    arguments = [buffer for buffer in buffers if buffer not in written]
    results = [buffer for buffer in buffers if buffer in written and buffer in shared]
    extents = [x for x in operands if isinstance(x, Node) and x not in steps]
    for buffer in results:
        buffer.addressed |= buffer.is_variable
    source = next((s.source for s in reversed(list(walk(run))) if s.source), None)
    procedure = Procedure(arguments, extents, results, run, name=name)
    return Call(procedure, arguments, list(extents), results, source)


def _share_definitions(main: Procedure, forms: Forms, by_value: Container[Buffer]) -> None:
    firsts: dict[Hashable, Any] = {}

    def kind(operand: Any) -> Hashable:
        if isinstance(operand, Buffer):
            return operand.dtype, operand.is_variable, operand in by_value
        return operand.definition if isinstance(operand, Procedure) else None

    def first_like(code: Kernel | Procedure, form: Form, *more: Hashable) -> Any:
        return firsts.setdefault((form.key, form.axes(), *map(kind, form.operands), more), code)

    for procedure in procedures(main):
        for kernel in (s for s in walk(procedure.body) if isinstance(s, Kernel)):
            form, own = forms.of_definition(kernel), {*kernel.private, *_steps(kernel.body)}
            given = [x for x in form.operands if x not in own]
            kernel.parameters = sorted(given, key=lambda x: isinstance(x, Node))
            kernel.definition = first_like(kernel, form)
        procedure.definition = procedure
        if procedure is not main:
            given = [*procedure.arguments, *procedure.extents, *procedure.results]
            places = {x: k for k, x in enumerate(given)}
            body = [forms.of_statement(statement) for statement in procedure.body]
            form = forms.of(body, _arrays(procedure.body, places))
            form = form._replace(operands=[*form.operands, *given])  # with those that it ignores
            procedure.definition = first_like(procedure, form, *map(places.get, form.operands))


def depth_of(block: Sequence[Statement]) -> int:
    """How many blocks lie inside one another in it, at most."""
    depth = 0
    while block := [s for statement in block for inner in statement.blocks() for s in inner]:
        depth += 1
    return depth


def _steps(block: Iterable[Statement]) -> set[Node]:
    return {statement.step for statement in walk(block) if isinstance(statement, Loop)}


def _own_statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Those of a block and of its loops and branches."""
    for statement in block:
        yield statement
        if isinstance(statement, Loop | If):
            for inner in statement.blocks():
                yield from _own_statements(inner)


def _written(statement: Statement) -> Iterable[Buffer]:
    private = set(statement.private) if isinstance(statement, Kernel) else ()
    return (buffer for buffer in statement.writes if buffer not in private)


def _arrays(block: Iterable[Statement], given: Container[Any]) -> list[Buffer]:
    """The arrays that a procedure with this body allocates for itself."""
    simple = (s for s in _own_statements(block) if not isinstance(s, Loop | If))
    written = dict.fromkeys(buffer for statement in simple for buffer in _written(statement))
    return [buffer for buffer in written if buffer.shape and buffer not in given]


def _sizing(buffers: Iterable[Buffer]) -> set[Buffer]:
    """The storages that the shapes of these are computed from."""
    return {buffer_of(x).storage for x in loads_in(n for b in buffers for n in b.shape)}


class _Outliner:
    def __init__(self, procedure: Procedure, forms: Forms) -> None:
        self.procedure, self.forms = procedure, forms
        self.weight = functools.cache(self._weight)
        self.mentions = functools.cache(self._mentions)

    @functools.cached_property
    def users(self) -> Counter[Buffer]:
        """How many statements need each storage. The caller counts as one."""
        given = Counter([*self.procedure.arguments, *self.procedure.results])
        return self.count_users(self.procedure.body) + given

    def count_users(self, block: Iterable[Statement]) -> Counter[Buffer]:
        return Counter(b for statement in _own_statements(block) for b in self.mentions(statement))

    def _mentions(self, statement: Statement) -> set[Buffer]:
        if isinstance(statement, Loop | If):
            return {buffer_of(load).storage for load in statement.loads}
        return {*statement.reads, *statement.writes, *_sizing(statement.writes)}

    def total(self, block: Iterable[Statement]) -> float:
        return sum(map(self.weight, block))

    def _weight(self, statement: Statement) -> float:
        if isinstance(statement, Store):
            return (len(toposort([statement.value])) + 1) / _NODES_IN_UNIT_WEIGHT
        if isinstance(statement, Loop | If | For):
            return 1 + sum(map(self.total, statement.blocks()))
        return 1 + sum(not buffer.is_variable for buffer in _written(statement))

    def shallow(self, block: list[Statement], depth: int) -> list[Statement]:
        """The block, with a call in the place of each loop or branch that lies too deep."""
        done = []
        for statement in block:
            statement = with_blocks(statement, lambda x: self.shallow(x, depth % DEEPEST + 1))
            is_too_deep = depth == DEEPEST and isinstance(statement, Loop | If)
            done.append(self.outlined([statement], "nested") if is_too_deep else statement)
        return done

    def cut(self, block: list[Statement]) -> list[Statement]:
        done: list[Statement] = []
        end = 0
        for start, stop in self.periods(block):
            if self.is_separable(run := block[start:stop]):
                done += [*self.in_pieces(block[end:start]), self.outlined(run, "repeated")]
                end = stop
        return done + self.in_pieces(block[end:])

    def periods(self, block: list[Statement]) -> Iterator[tuple[int, int]]:
        """The bounds of each run that has the same forms as the run before or after it."""
        keys = [self.forms.of_statement(statement).key for statement in block]
        following, latest = [0] * len(block), dict[int, int]()
        for position in reversed(range(len(block))):
            following[position] = latest.get(keys[position], 0)
            latest[keys[position]] = position
        weights = list(accumulate(map(self.weight, block), initial=0))
        live, start = self.live_variables(block), 0

        def period_from(start: int) -> int:
            again = start
            for _ in range(_PERIODS_TRIED):
                again = following[again]
                if not again or weights[again] - weights[start] > _HEAVIEST_WHOLE:
                    break
                # Plain arithmetic would take longer to call than to do, and a call is one already.
                is_plain = all(isinstance(s, Store | Call) for s in block[start:again])
                is_same = keys[start:again] == keys[again : 2 * again - start]
                if is_same and again > start + 1 and not is_plain:
                    return again - start
            return 0

        while start < len(block):
            if not (period := period_from(start)):
                start += 1
                continue
            # A period can begin anywhere, and the best place has the fewest scalars to hand on.
            start = min(range(start, start + period), key=live.__getitem__)
            first = keys[start : start + period]
            while keys[start : start + period] == first:
                yield start, (start := start + period)

    def live_variables(self, block: Sequence[Statement]) -> list[int]:
        """How many variables are used both before each position, and from there on."""
        spans: dict[Buffer, list[int]] = {}
        for position, statement in enumerate(block):
            for buffer in self.mentions(statement):
                if buffer.is_variable:
                    spans.setdefault(buffer, [position, position])[1] = position
        changes = [0] * (len(block) + 1)
        for first, last in spans.values():
            changes[first + 1] += 1
            changes[last + 1] -= 1
        return list(accumulate(changes))

    def in_pieces(self, block: list[Statement]) -> list[Statement]:
        """The block, with calls in the place of all but the shortest runs that compute."""
        done: list[Statement] = []
        for computes, statements in groupby(block, self.suits_piece):
            for run in self.limited(statements) if computes else [list(statements)]:
                if computes and (
                    self.total(run) >= _LIGHTEST_PIECE or any(s.blocks() for s in run)
                ):
                    done.append(self.outlined(run, "part"))
                else:
                    done += (with_blocks(statement, self.cut) for statement in run)
        return done

    def suits_piece(self, statement: Statement) -> bool:
        """Whether it is worth optimizing. A variant's guard only compares a few sizes."""
        if isinstance(statement, Loop | If):
            return self.weight(statement) <= _HEAVIEST_WHOLE
        is_check = isinstance(statement, Check) and statement.source is not None
        return is_check or isinstance(statement, Store | For)

    def limited(self, statements: Iterable[Statement]) -> list[list[Statement]]:
        """Runs that are quick to compile, and whose arrays can be allocated before they start."""
        runs: list[list[Statement]] = []
        room, written, has_checked = 0.0, set[Buffer](), False
        for statement in statements:
            arrays = [buffer for buffer in statement.writes if buffer.shape]
            is_early = written & _sizing(arrays) or (
                has_checked and not all(array.is_static for array in arrays)
            )
            if self.weight(statement) > room or is_early:
                runs.append([])
                room, written, has_checked = _HEAVIEST_PIECE, set(), False
            runs[-1].append(statement)
            room -= self.weight(statement)
            written.update(statement.writes)
            has_checked |= any(statement.check_kinds)
        return runs

    def is_separable(self, run: list[Statement]) -> bool:
        """Whether the caller can allocate what a run leaves before it starts."""
        inside = self.count_users(run)
        written = {buffer for statement in run for buffer in statement.writes}
        is_checked = any(any(statement.check_kinds) for statement in run)
        left = (buffer for buffer in written if inside[buffer] < self.users[buffer])
        return not is_checked and written.isdisjoint(_sizing(left))

    def outlined(self, run: list[Statement], name: str) -> Call:
        inside = self.count_users(run)
        shared = {buffer for buffer, count in inside.items() if count < self.users[buffer]}
        call = as_call(run, shared, name, self.forms)
        self.users.subtract(inside)
        self.users.update(self.mentions(call))
        return call
