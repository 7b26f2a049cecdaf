"""Makes a function give only the rows of a shared array that it changes, to be stored in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from symcomp import tensor as st
from symcomp.backends.specification import Specification
from symcomp.graph import sizes
from symcomp.graph.leaves import value_of
from symcomp.graph.node import Node, Type, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import toposort
from symcomp.ops import views
from symcomp.ops.control import Branch, cond
from symcomp.ops.elementwise import full
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Concatenate
from symcomp.rewrite.lifting import Program, lift_checks
from symcomp.tensor.broadcasting import term
from symcomp.tensor.variable import Variable

# What storing rows costs, in elements that could be copied in that time.
_PER_CALL, _PER_ROW, _PER_ELEMENT = 2**14, 200, 4


def with_row_updates(specification: Specification) -> tuple[Program, dict[int, Node]]:
    """The program, and the shared array that each of its updates by rows is for, by position.

    Each adds two results at the end: the places of the rows, and their new values. If they are
    few, then the update itself is empty.
    """
    values, checks = specification.program
    updates = enumerate(specification.updates, len(specification.outputs))
    tables = {k: table for k, table in updates if isinstance(values[k].op, Scatter)}
    order = toposort(specification.program.roots) if tables else []
    uses = Counter([*values, *(x for node in order for x in node.inputs)])
    values, found = list(values), {}
    for k, table in tables.items():
        writes, x = list[Node](), values[k]
        while isinstance(x.op, Scatter) and uses[x] == 1 and len(x.inputs) == len(values[k].inputs):
            writes, x = [x, *writes], x.inputs[0]
        with derived_from(values[k].origin):
            if x is table and (results := _whole_or_rows(table, writes)):
                values[k], found[k] = results[0], table
                values += results[1:]
    return Program(values, checks), found


def _whole_or_rows(table: Node, writes: Sequence[Node]) -> list[Node]:
    """Makes the same writes to a copy of just the rows that they name."""
    depth = len(writes[0].inputs) - 2
    height, row = sizes.product(table.shape[:depth]), table.shape[depth:]
    indices = [_flat_indices(write) for write in writes]
    places, width = Concatenate(0)(*indices), term(sizes.product(row))
    cost = _PER_CALL + term(places.shape[0]) * (_PER_ROW + _PER_ELEMENT * width)
    are_many = (cost > term(height) * width).node
    if value_of(are_many) or (sizes.static_count(table.shape) or _PER_CALL) < _PER_CALL:
        return []
    is_single = places.shape == (1,)
    places = places if is_single else st.sort(Variable(places))._node

    def slots(index: Node) -> Node:
        """Equal indices share the first slot that has their row."""
        if is_single:
            return full(0, index.type)
        return st.searchsorted(Variable(places), Variable(index))._node

    rows = Gather()(views.reshape(table, (height, *row)), places)
    for write, index in zip(writes, indices):
        rows = write.op(rows, views.reshape(write.inputs[1], (*index.shape, *row)), slots(index))
    places, rows = lift_checks([places, Gather()(rows, slots(places))]).values
    empty = [full(0, Type(x.dtype, (0, *x.shape[1:]))) for x in (table, places, rows)]
    sides = Branch([writes[-1], *empty[1:]], []), Branch([empty[0], places, rows], [])
    results = outputs_of(cond(are_many, *sides))
    results[1].name, results[2].name = "places", "rows"
    return results


def _flat_indices(write: Node) -> Node:
    table, _, *indices = write.inputs
    shape = (sizes.product(indices[0].shape),)
    flat: Term | None = None
    for index, size in zip(indices, table.shape):
        length = Term(views.spread(sizes.size_node(size), shape))
        place = fn.minimum(fn.maximum(views.reshape(index, shape), 0), length - 1)
        flat = place if flat is None else flat * length + place
    assert flat is not None
    return flat.node
