"""Lets a product write ``base + rate * (a @ b)`` itself, which saves a pass over its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from symcomp.graph.leaves import constant
from symcomp.graph.node import Node
from symcomp.loops.elements import Buffer, Load, buffer_of, own_indices, uses, whole
from symcomp.loops.statements import (
    External,
    Procedure,
    Stage,
    Statement,
    procedures,
    walk,
    with_blocks,
)
from symcomp.ops.formula import Term
from symcomp.ops.matmul import matmul


def update_in_gemm(main: Procedure) -> None:
    """Merges a product into the stage that reads it, if that is such a sum and its only reader."""
    for procedure in procedures(main):
        readers = Counter(procedure.results)
        for statement in walk(procedure.body):
            loaded = map(buffer_of, statement.loads)
            readers.update({buffer.storage for buffer in (*loaded, *statement.inputs())})
        procedure.body = _in_block(procedure.body, readers)


def _in_block(block: Sequence[Statement], readers: Counter[Buffer]) -> list[Statement]:
    kept: dict[Statement, None] = {}
    movable: dict[Node, External] = {}  # by the element of the result
    touching: dict[Buffer, list[Node]] = {}  # the keys of the products that use each storage
    for statement in block:
        statement = with_blocks(statement, lambda inner: _in_block(inner, readers))
        for element in (x for written in statement.writes for x in touching.pop(written, ())):
            movable.pop(element, None)
        if isinstance(statement, External) and statement.op == matmul:
            [target] = statement.targets
            if target.is_temporary and readers[target.storage] == 1:
                movable[element := whole(target)] = statement
                for used in statement.reads | statement.writes:
                    touching.setdefault(used, []).append(element)
        elif isinstance(statement, Stage) and movable and (found := _update(statement, movable)):
            product, statement = found
            del kept[product]
        kept[statement] = None
    return list(kept)


def _update(stage: Stage, products: dict[Node, External]) -> tuple[External, External] | None:
    """The product that a stage adds to an array, and one that does the work of both."""
    target, sign = stage.target, stage.value.op.label
    is_whole = stage.position == own_indices(target.shape) and stage.extents == target.shape
    if stage.combine or not is_whole or sign not in ("add", "subtract"):
        return None
    for base, term in [stage.value.inputs, stage.value.inputs[::-1]][: 1 + (sign == "add")]:
        rate = constant(1, term.dtype)
        if term.op.label == "multiply":
            rate, term = term.inputs[:: -1 if term.inputs[0] in products else 1]
        product = products.get(term)
        if product and isinstance(base.op, Load) and base is whole(base.op.buffer):
            rate = rate if sign == "add" else (-Term(rate)).node
            operands = [*product.operands, base.op.buffer]
            both = External(matmul, operands, [target], stage.source, (*product.scalars, rate))
            varies = any(uses(rate, axis) for axis in range(len(target.shape)))
            alike = target.shape == product.targets[0].shape == base.op.buffer.shape
            if alike and not varies and both.reads.keys().isdisjoint(product.writes | both.writes):
                return product, both
    return None
