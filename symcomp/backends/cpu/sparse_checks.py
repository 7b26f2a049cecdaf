"""Lets a sparse product, which reads every index anyway, stand in for the check of its matrix."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.checks import Require, is_size_check
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Type, outputs_of
from symcomp.graph.traverse import operands, rebuild, toposort, with_inputs
from symcomp.ops.control import Branch, Cond, Loop, cond
from symcomp.ops.formula import Term, fn
from symcomp.ops.routine import Routine
from symcomp.ops.sparse import SparseProduct, is_sound
from symcomp.rewrite.lifting import Program, lift_checks
from symcomp.tensor.variable import Variable


class ProductByRows(Routine):
    """A `SparseProduct` that walks the rows as stored, and whether it has found them sound."""

    transposed: bool

    def infer(self, *inputs: Node) -> list[Type]:
        return [SparseProduct(self.transposed).infer(*inputs), Type("bool", ())]


def with_checks_in_products(program: Program) -> Program:
    """The check then runs only if the product has met a fault.

    It must wait for the checks on sizes that the product needs, so it moves to the end. If it would
    pass a check on values, which the fault could upset, then nothing changes.
    """
    values, checks = program
    late = [x for x in checks if not is_size_check(x)]
    if not all(isinstance(x.op, Require) and len(x.inputs) == 2 for x in late) or not late:
        return program
    products = [x for x in toposort(values, edges=_always_read) if isinstance(x.op, SparseProduct)]
    found = [next((x for x in products if _tests(x, check)), None) for check in late]
    if None in found:
        return program

    def by_rows(old: Node, new: Node) -> Node:
        return with_flag(new)[0] if old in found else new

    def with_flag(product: Node) -> Sequence[Node]:
        return outputs_of(ProductByRows(*product.op.parameters)(*product.inputs))

    checks = [x for x in checks if x not in late]
    new = rebuild([*checks, *values], visit=by_rows)
    checks = [new[x] for x in checks]
    for check, product in zip(late, filter(None, found)):
        (holds, width), routine = check.inputs, new[product].inputs[0]
        own = product.shape[0] if product.op.parameters[0] else product.inputs[3].shape[0]
        is_known = Term(outputs_of(routine)[1]) & fn.equal(sizes.size_node(own), width)
        either = cond(is_known.node, Branch([constant(True, "bool")], []), Branch([holds], []))
        checks.append(with_inputs(check, [*outputs_of(either), width]))
    return Program([new[x] for x in values], checks)


def _always_read(node: Node) -> Sequence[Node]:
    return () if isinstance(node.op, Loop | Cond) else operands(node)


def _tests(product: Node, check: Node) -> bool:
    holds, width = check.inputs
    own = is_sound(*map(Variable, [*product.inputs[1:3], width]))
    return is_float(product.dtype) and lift_checks([own._node]).values == [holds]
