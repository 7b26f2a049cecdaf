"""Pruning and merging leave a loop all the carries that its body reads."""

import dataclasses

import numpy as np

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.leaves import constant
from symcomp.graph.node import Identity
from symcomp.ops.control import LoopParts, new_carry
from symcomp.ops.formula import fn
from symcomp.ops.interpreter import Interpreter
from symcomp.rewrite.lifting import Program
from symcomp.transforms.loop_pruning import prune_loops


def test_inner_twins_of_which_only_one_reads_a_carry_that_goes():
    one, outer, inner = constant(1.0), Identity(), Identity()
    kept, dropped = (new_carry(outer, one.type) for _ in range(2))
    p, q = (new_carry(inner, one.type) for _ in range(2))
    first = LoopParts(inner, 2, [p], [kept], [fn.sin(p).node])
    second = dataclasses.replace(
        first, carries=[p, q], inits=[kept, one], nexts=[*first.nexts, fn.add(q, dropped).node]
    )
    nexts = [first.build().finals[0], second.build().finals[1]]
    once, twice = (LoopParts(outer, n, [kept, dropped], [one, one], nexts).build() for n in (1, 2))
    pruned = prune_loops(Program([once.finals[0], twice.finals[1]], []))
    assert Interpreter(pruned.roots, ())({}) == [np.sin(np.sin(1.0)), 7]


def test_a_derivative_that_is_held_still_in_a_loop_does_not_make_it_run_twice():
    a, first = st.vector("a", shape=(2,)), st.vector("first", shape=(2,))

    def step(y, _):
        slope = sc.grad((st.sqrt(y) * a).sum(), y)
        return sc.check(st.sin(a * y + sc.gradient.stop_gradient(slope)), y > 0, "positive"), None

    cost = sc.loop(step, first, length=30)[0].sum()
    assert sc.function([a, first], sc.grad(cost, a)).source.count("for step") == 2
