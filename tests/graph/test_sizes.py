"""Symbolic sizes: equal ones are identical, and simplifying one never changes its value."""

import functools
import operator
import random

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.leaves import new_input
from symcomp.graph.traverse import toposort
from symcomp.ops.interpreter import Interpreter

X = new_input("float64", [None, None])
M, N = X.shape


def test_equal_sizes_are_one_object():
    assert sizes.multiply(sizes.add(M, 1), N) is sizes.add(N, sizes.multiply(N, M))
    assert sizes.subtract(sizes.add(M, 3), M) == 3
    assert sizes.quotient(sizes.add(sizes.multiply(4, M), 3), 4) is M
    assert sizes.meet(sizes.meet(N, 1), M, N) is sizes.meet(M, N)
    assert sizes.exact_quotient(sizes.multiply(6, M, N), sizes.multiply(2, N)) is sizes.multiply(
        3, M
    )
    once = sizes.maximum(sizes.add(N, -1), 0)
    assert sizes.maximum(sizes.add(once, -1), 0) is sizes.maximum(sizes.add(N, -2), 0)


def test_many_sizes_meet_in_short_lists_and_none_is_lost():
    lengths = new_input("float64", [None] * 60).shape
    met = functools.reduce(sizes.meet, lengths)
    assert max(len(node.inputs) for node in toposort([met])) < 20
    assert set(lengths) <= set(toposort([met]))
    assert sizes.meet(met, lengths[-1], 1) is met is met.op(*met.inputs)


def test_what_is_known_of_a_size_holds_for_its_value():
    rng = random.Random(0)
    operations = [
        (sizes.add, operator.add),
        (sizes.subtract, operator.sub),
        (sizes.multiply, operator.mul),
        (sizes.maximum, max),
        (sizes.minimum, min),
        (sizes.quotient, lambda a, b: a // b if b else 0),
    ]
    for m, n in [(0, 0), (1, 5), (7, 2), (3, 3)]:
        pool = [(M, m), (N, n)] * 3 + [(k, k) for k in (-2, -1, 0, 0, 1, 2)]
        for depth in (12, 60, 200):
            for _ in range(150):
                symbolic, numeric = rng.choice(operations)
                (a, i), (b, j) = rng.choices(pool[:depth], k=2)
                pool.append((symbolic(a, b), numeric(i, j)))
        found = Interpreter(sizes.size_nodes(size for size, _ in pool), {X})({X: np.zeros((m, n))})
        assert found == [value for _, value in pool]
        assert all(value >= 0 for size, value in pool if sizes.is_nonnegative(size))
