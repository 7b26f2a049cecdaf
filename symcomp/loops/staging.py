"""Lowers a graph to statements, block by block."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from symcomp.graph import sizes
from symcomp.graph.checks import Require, is_size_check, is_true
from symcomp.graph.leaves import Constant, Extent, constant
from symcomp.graph.node import Identity, Node, Output, Shape, Size, Type
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import Either, toposort
from symcomp.loops.array_staging import lower_operation
from symcomp.loops.checkpoints import are_short
from symcomp.loops.contraction import contract, count_users
from symcomp.loops.elements import Buffer, buffer_of, load, loads_in, own_indices, whole
from symcomp.loops.forms import Forms
from symcomp.loops.fusion import Nest, fuse
from symcomp.loops.lanes import group_sizes, has_lanes
from symcomp.loops.outlining import as_call
from symcomp.loops.pads import is_deferred, lower_padding
from symcomp.loops.recomputation import Recomputation
from symcomp.loops.statements import (
    Call,
    Check,
    If,
    Lanes,
    Loop,
    Procedure,
    Stage,
    Statement,
    walk,
)
from symcomp.loops.sum_blocks import SumBlocks
from symcomp.loops.values import RECOMPUTED, Allowed, Value, Values, is_expansion
from symcomp.loops.variants import Variant
from symcomp.ops import call, control
from symcomp.ops.control import Cond, LoopParts, branches
from symcomp.ops.elementwise import Pointwise
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Iota
from symcomp.ops.schedule import is_large, lazy_invariants, needs, schedule, shared_by_branches
from symcomp.ops.views import Slice, Transpose, View
from symcomp.rewrite.lifting import Program, can_raise
from symcomp.transforms.updates import swept, updated

_MOST_SEPARATE_GUARDS, _GUARDS_IN_A_TEST = 32, 8


def stage_program(variant: Variant, allowed: Allowed) -> Procedure:
    """The statements of a variant whose graph has been through all rewriting."""
    copies = Recomputation({})
    procedure = _stage(variant, allowed, set(), copies)
    costly, repeated = _expansions_in_memory(procedure.body), copies.repeated()
    if costly or repeated:
        return _stage(variant, allowed, costly, Recomputation(repeated))
    return procedure


def _expansions_in_memory(body: list[Statement]) -> set[Shape]:
    """The shapes of arrays, larger than all that they are made of, which fusion cannot remove."""
    found = {
        stage.target: stage.source.shape
        for stage in walk(body)
        if isinstance(stage, Stage) and stage.source and stage.target.is_temporary
        if stage.combine is None and sizes.static_count(stage.extents) is None
        if stage.cost > RECOMPUTED and is_expansion(stage.value, len(stage.extents))
    }
    if not found:
        return set()
    users = count_users(body)
    for block in (body, *(inner for statement in walk(body) for inner in statement.blocks())):
        for nest in fuse(block):
            for buffer in contract(nest, users) if isinstance(nest, Nest) else ():
                found.pop(buffer, None)
    return set(found.values())


def _stage(
    variant: Variant, allowed: Allowed, costly_shapes: set[Shape], copies: Recomputation
) -> Procedure:
    program, sums = variant.program, SumBlocks(variant.long_sums)
    values = Values([*variant.guards, *program.roots], costly_shapes, allowed, sums)
    _lower_block(values, copies, variant.guards)
    for guard in _joined([values[guard].element for guard in variant.guards]):
        values.statements.append(Check(guard, [], on_sizes=True))
    arguments = []
    for position, node in enumerate(variant.arguments):
        _lower_block(values, copies, node.inputs)
        arguments.append(Buffer(node.dtype, values.shape(node), node, argument=position))
        values.bind(node, arguments[-1])
    copies.begin(values)
    _lower_block(values, copies, program.roots)
    results = [_result(values, node, position) for position, node in enumerate(program.values)]
    body = [*sums.guards(), *_without_unused(values.statements)]
    return Procedure(arguments, variant.extents, results, body, variant.long_sums)


def _joined(guards: list[Node]) -> list[Node]:
    """A few guards read best one by one. Many compile faster with several to a branch."""
    if len(guards) <= _MOST_SEPARATE_GUARDS:
        return guards
    starts = range(0, len(guards), _GUARDS_IN_A_TEST)
    groups = (map(Term, guards[start : start + _GUARDS_IN_A_TEST]) for start in starts)
    return [functools.reduce(operator.and_, group).node for group in groups]


def _result(values: Values, node: Node, position: int) -> Buffer:
    # A scalar stays a variable for its other readers.
    held = values.buffer_holding(node) if node.shape else None
    is_own = held and held.storage in values.owned and held.storage.is_temporary
    fits = held and held.storage.shape == held.shape
    result = held.storage if held and is_own and fits else values.copy(node)
    result.result = position
    return result


def _lower_block(values: Values, copies: Recomputation, roots: Sequence[Node]) -> None:
    order = schedule(roots, values.known, values.shared)
    members, scopes = set(order), {scope for scope, _ in copies.loops}
    waiting = shared_by_branches(order, values.known, values.shared, scopes)
    room = _room_for_shared(values, copies, [x for nodes in waiting.values() for x in nodes])
    values.due |= members
    checks = set(filter(can_raise, order))
    for node in order:
        if node in values.known:
            continue
        if isinstance(op := node.op, Scatter) and node.free:
            _lower_block(values, copies, _reads_before(values, node, set() if checks else members))
        for x in waiting.get(node, ()):
            _share(values, copies, x, room, as_procedure=True)
        with derived_from(node.origin):
            if node in values.shared:
                fetch, found = values.shared[node]
                statement, values.known[node] = fetch(), found
                values.statements.append(statement)
            elif isinstance(op, Output):
                values.known[node] = value = values.known[node.inputs[0]][op.index]
                if value.stored and (buffer := values.buffer_holding(node)):
                    buffer.outcome = node
                    values.bind(node, buffer)
            elif isinstance(op, Require):
                condition, *details = (values[operand].element for operand in node.inputs)
                if not is_true(condition):
                    waits = is_size_check(node) or values.waits_for_checks
                    values.statements.append(Check(condition, details, waits, node))
                values.known[node] = Value(constant(True))
            elif isinstance(op, control.Loop):
                _lower_loop(values, copies, node)
            elif isinstance(op, call.Call):
                _lower_call(values, copies, node, op.body)
            elif isinstance(op, Cond):
                _lower_cond(values, copies, node)
            elif not is_deferred(values, node, members):
                _lower_result_sizes(values, copies, getattr(node, "results", ()))
                if not lower_padding(values, node):
                    copies.lower(values, node, lower_operation)
        values.due.discard(node)
        checks.discard(node)


def _reads_before(values: Values, update: Node, block: set[Node]) -> list[Node]:
    """The lookups in an array that can come before its update, which can then be in place."""
    array, _, *place = update.inputs
    forms = [array, *(x for x in values.consumers[array] if isinstance(x.op, Transpose))]
    read = (x for form in forms for x in values.consumers.get(form, ()))
    users = (x for x in read if isinstance(x.op, Gather | Slice))
    # The element that is about to be written is safe to read, even if only a branch needs it.
    own = None if place[0].shape else (array, *place)
    plain = Pointwise | Gather | View | Iota | sizes.SizeOp | Constant
    work = ((x, toposort([x], values.known)) for x in users if x in block or x.inputs == own)
    return [x for x, nodes in work if all(isinstance(n.op, plain) for n in nodes)]


def _room_for_shared(
    values: Values, copies: Recomputation, nodes: list[Node]
) -> Callable[[str], Node]:
    """Gives out an element for each flag and scalar of shared values, with all flags cleared.

    They lie in one array for each dtype, or each procedure of a chain would pass on all below it.
    """
    scalars = Counter(kind.dtype for node in nodes for kind in _kinds(node) if not kind.shape)
    scalars.update(["bool"] * len(nodes))
    arrays = {dtype: Buffer(dtype, (count,), hint="kept") for dtype, count in scalars.items()}
    copies.depths |= dict.fromkeys(arrays.values(), len(copies.loops))
    if nodes:
        values.assign(arrays["bool"], constant(False))
    places = {dtype: iter(range(count)) for dtype, count in scalars.items()}
    return lambda dtype: load(arrays[dtype], [next(places[dtype])])


def _kinds(node: Node) -> list[Type]:
    return getattr(node, "results", [node.type])


def _share(
    values: Values,
    copies: Recomputation,
    node: Node,
    room: Callable[[str], Node],
    as_procedure: bool = False,
) -> None:
    """Leaves a value to the first branch that needs it. Each has a copy of the work, or a call."""
    _lower_result_sizes(values, copies, _kinds(node))
    is_known, *homes = (
        whole(Buffer(dtype, tuple(map(values.size, shape)), node)) if shape else room(dtype)
        for dtype, shape in [Type("bool", ()), *_kinds(node)]
    )
    copies.depths |= dict.fromkeys(map(buffer_of, homes), len(copies.loops))
    is_bundle, is_unknown = hasattr(node, "results"), fn.invert(is_known).node

    def work() -> list[Statement]:
        with values.block() as body, copies.in_loop(values, Identity()):
            values.shared.pop(node, None)
            _lower_block(values, copies, [node])
            found = values.known[node] if is_bundle else [values[node]]
            for home, kind, value in zip(homes, _kinds(node), found):
                target, position = buffer_of(home), sizes.as_shape(home.inputs)
                values.stage(target, position, target.shape if kind.shape else (), value.element)
            values.stage(buffer_of(is_known), sizes.as_shape(is_known.inputs), (), constant(True))
        return body

    def fetch() -> Statement:
        return If(is_unknown, [copy.copy(calling)] if as_procedure else work(), [], node)

    if as_procedure:
        body = work()
        outer = {buffer for buffer, depth in copies.depths.items() if depth <= len(copies.loops)}
        calling = as_call(body, outer, "shared", Forms())
        # It may run late, so nothing that it reads is updated in place.
        values.owned |= dict.fromkeys(values.owned.keys() & calling.arguments)
    else:  # a store of no elements keeps an array's memory outside the loop, from step to step
        for array in map(buffer_of, homes):
            values.stage(array, [0] * len(array.shape), (0,), constant(0, array.dtype))
    stored = [Value(home, 1, stored=True) for home in homes]
    values.shared[node] = fetch, stored if is_bundle else stored[0]


def _lower_result_sizes(values: Values, copies: Recomputation, kinds: Sequence[Type]) -> None:
    if unknown := [n for kind in kinds for n in kind.shape if isinstance(n, Node)]:
        _lower_block(values, copies, unknown)


def _result_buffers(values: Values, copies: Recomputation, node: Node, count: int) -> list[Buffer]:
    kinds = node.results[:count]
    _lower_result_sizes(values, copies, kinds)
    return [values.own(Buffer(k.dtype, tuple(map(values.size, k.shape)), node)) for k in kinds]


def _stored(buffers: Sequence[Buffer]) -> list[Value]:
    return [Value(whole(buffer), 1, stored=True) for buffer in buffers]


def _made_here(values: Values, node: Node, shape: Shape, taken: list[Buffer]) -> Buffer | None:
    """The array of this shape that the current block made for a value, if it is free to pass on."""
    held = values.buffer_holding(node)
    if held is None or held not in values.owned or held.data is not None:
        return None
    is_free = all(held is not other.storage for other in taken)
    return held if is_free and shape and held.shape == shape else None


def _taken_over(
    values: Values, base: Node, shape: Shape, user: Node, reads: Sequence[Node]
) -> tuple[Buffer, Node | None] | None:
    """The buffer of a large array that a loop or a branch may overwrite, and its holder."""
    fits = is_large(base) and values.shape(base) == shape
    if not fits or (buffer := values.reclaimed(base, user, reads)) is None:
        return None
    holder, values.owned[buffer.storage] = values.owned[buffer.storage], None
    return buffer, holder


def _lower_call(values: Values, copies: Recomputation, node: Node, body: call.Body) -> None:
    procedure = body.once(_procedure, values.allowed, values.sums.long_sums, name=node.name)
    extents, arguments = [], []
    for x, operand in zip(body.inputs, node.inputs):
        if isinstance(x.op, Extent):
            extents.append(values.size(operand))
        else:
            arguments.append(values.materialize(operand) if x.shape else values.copy(operand))
    targets = _result_buffers(values, copies, node, len(node.results))
    results = [target for target, y in zip(targets, body.results) if not _is_passed(y)]
    for buffer in (*arguments, *results):
        buffer.addressed |= not buffer.shape
    values.statements.append(Call(procedure, arguments, extents, results, node))
    found = zip(body.results, _stored(targets))
    values.known[node] = [Value(y) if _is_passed(y) else value for y, value in found]


def _is_passed(result: Node) -> bool:
    """Whether a result only says that the body's checks have passed, as any that returns has."""
    return not result.shape and result.dtype == "bool" and is_true(result)


def _procedure(body: call.Body, allowed: Allowed, long_sums: bool, name: str | None) -> Procedure:
    extents = [x for x in body.inputs if isinstance(x.op, Extent)]
    arguments = [x for x in body.inputs if x not in extents]
    program = Program([y for y in body.results if not _is_passed(y)], body.checks)
    procedure = stage_program(Variant(program, arguments, extents, [], long_sums), allowed)
    return dataclasses.replace(procedure, name=name or "subgraph")


def _lower_cond(values: Values, copies: Recomputation, node: Node) -> None:
    condition, *sides = branches(node)
    targets = _result_buffers(values, copies, node, len(node.results))
    holders: dict[Buffer, Node | None] = {}
    for k, pair in enumerate(zip(*(side.values for side in sides))):
        chain = toposort(pair, edges=lambda x: () if x in values.known else updated(x))
        bases = (x for x in chain if values.known.get(x))
        found = (_taken_over(values, x, targets[k].shape, node, ()) for x in bases)
        if taken := next(filter(None, found), None):
            targets[k], holders[taken[0].storage] = taken
    in_place = [k for k, target in enumerate(targets) if target.storage in holders]
    blocks: list[list[Statement]] = []
    for side in sides:
        with values.block() as statements, values.reading(node, side.roots):
            values.owned |= holders
            _lower_block(values, copies, side.roots)
            moves = _moves(values, {targets[k]: side.values[k] for k in in_place})
            for k, value in enumerate(side.values):
                if k in in_place:
                    continue
                shape, element = values.shape(value), values[value].element
                if not blocks and (made := _made_here(values, value, targets[k].shape, targets)):
                    targets[k] = made  # or a guarded loop would keep each trace twice
                else:
                    values.stage(targets[k], own_indices(shape), shape, element, source=value)
            for move in moves:
                values.assign(*move)
        blocks.append(statements)
    for target in targets:
        values.own(target.storage)
    values.statements.append(If(values[condition].element, blocks[0], blocks[1], node))
    values.known[node] = _stored(targets)


def _lower_loop(values: Values, copies: Recomputation, node: Node) -> None:
    parts = LoopParts.of(node)
    length = values.size(node.inputs[0])
    buffers = _result_buffers(values, copies, node, len(node.results) - 1)
    states, traces = buffers[: len(parts.carries)], buffers[len(parts.carries) :]
    is_guarded = traces and parts.scope in values.allowed.short_traces
    if is_guarded and not is_true(fits := are_short(length, traces)):
        values.statements.append(Check(fits, [], on_sizes=True, assumes="short traces"))
    arrays = swept(parts) | {x for x, y in zip(parts.carries, parts.nexts) if x is y}
    for k, (carry, init) in enumerate(zip(parts.carries, parts.inits)):
        if carry in arrays and (
            taken := _taken_over(values, init, states[k].shape, node, parts.body)
        ):
            states[k] = taken[0]
        else:
            states[k].source = carry
            values.assign(states[k], values[init].element, init)
    for trace, y in zip(traces, parts.traced):
        trace.source, trace.hint = None, f"{y.name}_trace" if y.name else "trace"
    for invariant in needs(node)[1 + len(states) :]:
        if isinstance(values.known[invariant], Value):
            values.cheap(invariant, 1)
    loop = Loop(parts.step, length, parts.reverse, source=node)
    if has_lanes(parts, values.known):
        _lower_lanes(values, copies, loop, states, traces)
        count = sizes.size_node(length)
    else:
        count = _lower_steps(values, copies, loop, parts.step, states, traces)
    values.known[node] = [*_stored([*states, *traces]), Value(count, parts.until is not None)]


def _lower_steps(
    values: Values,
    copies: Recomputation,
    loop: Loop,
    step: Size,
    states: list[Buffer],
    traces: list[Buffer],
) -> Node:
    """Fills in a loop, whose source sees `step` as its own. Gives the number of steps that ran."""
    assert loop.source is not None
    parts, count = LoopParts.of(loop.source), sizes.size_node(loop.length)
    if parts.until is not None:
        counter = Buffer("int64", (), hint="steps_run")
        values.assign(counter, constant(0, "int64"))
        count = whole(counter)
    scopes = {scope for scope, _ in copies.loops}
    lazy = lazy_invariants(parts, Either(values.known, values.shared), scopes)
    room = _room_for_shared(values, copies, lazy)
    for invariant in lazy:
        _share(values, copies, invariant, room)
    values.running[parts.scope] = loop.source
    with values.block() as loop.body:
        values.known[parts.step] = Value(sizes.size_node(step))
        for carry, state in zip(parts.carries, states):
            values.own(state.storage)
            values.bind(carry, state.alias(state.shape) if state.shape else state)
        with copies.in_loop(values, parts.scope):
            _lower_block(values, copies, parts.body)
        if parts.until is not None:
            loop.stop = whole(values.copy(parts.until))
            values.assign(counter, (Term(count) + 1).node)
        moves = _moves(values, dict(zip(states, parts.nexts)))
        for trace, y in zip(traces, parts.traced):
            shape = trace.shape[1:]
            values.stage(trace, (step, *own_indices(shape)), shape, values[y].element, source=y)
        for move in moves:
            values.assign(*move)
    del values.running[parts.scope]
    values.statements.append(loop)
    return count


def _moves(values: Values, nexts: Mapping[Buffer, Node]) -> list[tuple[Buffer, Node, Node]]:
    """The assignments that replace what some buffers hold, as if all at once."""
    moves, storages = [], {state.storage for state in nexts}
    for state, value in nexts.items():
        held = values.buffer_holding(value)
        if held is not None and held.storage is state.storage:
            continue  # unchanged, or updated in place
        if any(buffer_of(load).storage in storages for load in loads_in([values[value].element])):
            values.materialize_anew(value)
        moves.append((state, values.cheap(value, 1).element, value))
    return moves


def _lower_lanes(
    values: Values, copies: Recomputation, loop: Loop, states: list[Buffer], traces: list[Buffer]
) -> None:
    """Puts the steps into groups, each of which sums from zero into its row of the totals."""
    assert loop.source is not None
    parts, count, scope = LoopParts.of(loop.source), loop.length, Identity()
    totals = [x for x, carry, y in zip(states, parts.carries, parts.nexts) if carry is not y]
    in_totals = sizes.total(x.count for x in totals)
    groups, each = group_sizes(count, in_totals, values.allowed.most_groups)
    lanes = Lanes(control.Step(scope)(), groups, False, source=loop.source, count=count)
    rows = {x: Buffer(x.dtype, (groups, *x.shape), hint="partial") for x in totals}
    own = {x: Buffer(x.dtype, x.shape, x.source) for x in totals}
    first = sizes.multiply(lanes.step, each)
    loop.length, loop.reverse = sizes.minimum(each, sizes.subtract(count, first)), False
    step = sizes.add(first, loop.step)
    step = sizes.subtract(sizes.add(count, -1), step) if parts.reverse else step
    copies.groups.add(scope)
    with values.block() as lanes.body, copies.in_loop(values, scope):
        values.shared = {}  # other threads may not fill them in
        for total in own.values():
            values.assign(total, constant(0, total.dtype))
        _lower_steps(values, copies, loop, step, [own.get(x, x) for x in states], traces)
        for x in totals:
            values.stage(rows[x], (lanes.step, *own_indices(x.shape)), x.shape, whole(own[x]))
    values.statements.append(lanes)
    for x in totals:
        how, shape = "max" if x.dtype == "bool" else "sum", rows[x].shape
        joined = Buffer(x.dtype, x.shape, x.source)
        values.stage(joined, own_indices(shape)[1:], shape, whole(rows[x]), combine=how)
        values.assign(x, fn.add(whole(x), whole(joined)).node)


def _without_unused(block: list[Statement]) -> list[Statement]:
    """Drops the stages that fill a table of constants which was only read at known places."""
    read = {buffer for statement in block for buffer in statement.reads}

    def is_unused(statement: Statement) -> bool:
        table = isinstance(statement, Stage) and statement.target.data is not None
        return table and read.isdisjoint(statement.writes)

    for inner in (block, *(b for statement in walk(block) for b in statement.blocks())):
        inner[:] = [statement for statement in inner if not is_unused(statement)]
    return block
