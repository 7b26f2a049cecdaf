"""An expression has one bit pattern, wherever a compiled function uses it.

``SYMCOMP_PROGRAMS=5000 pytest tests/differential`` runs a longer search.
"""

import os
import random
import re

import numpy as np
import pytest
from tied_programs import TiedProgram

import symcomp as sc
import symcomp.tensor as st

COUNT, IN_A_FUNCTION = int(os.environ.get("SYMCOMP_PROGRAMS", "204")), 12
RNG = np.random.default_rng(0)


def check_together(programs, **options):
    inputs = [x for program in programs for x in program.inputs]
    outputs = [x for program in programs for x in program.outputs.values()]
    f = sc.function(inputs, outputs, **options)
    results = iter(f(*(x for program in programs for x in program.arrays)))
    for program in programs:
        program.check([next(results) for _ in program.outputs])


@pytest.mark.parametrize("seed", range(COUNT // IN_A_FUNCTION))
def test_random_formulas_equal_themselves(seed):
    source, fastmath = random.Random(seed), seed % 4 == 3
    programs = [TiedProgram(source) for _ in range(IN_A_FUNCTION)]
    for program in programs if fastmath else ():
        program.is_exact = False
    check_together(programs, fastmath=fastmath)


def test_random_formulas_on_each_target(target):
    source = random.Random(-1)
    check_together([TiedProgram(source) for _ in range(3)], target=target)


@pytest.mark.too_large_to_simulate
def test_maxima_beside_a_shared_product(target):
    a, b, s = st.matrix("a"), st.matrix("b"), st.scalar("s")
    z = a * a + b * b
    cost = z.max(1).sum() + (a * a).mean()
    outputs = [a * s, (a * s + b).argmax(1), sc.grad(cost, b), a[z == z.max()], z.max() - z]
    A, B = RNG.normal(size=(2, 1000, 13))
    _, where, slope, best, gaps = sc.function([a, b, s], outputs, target=target)(A, B, 0.7)
    np.testing.assert_array_equal(where, (A * 0.7 + B).argmax(1))
    assert slope.any(1).all() and len(best) == 1 and gaps.min() == 0


def test_products_round_before_they_are_added(target):
    x, a, b, i = st.fvector("x"), st.vector("a"), st.vector("b"), st.lvector("i")
    outputs = [st.softmax(x * 0.3), st.sqrt(a * a - b * b), (-(a * a))[i].inc(b * b)]
    values = [0.1, 0.2, 0.3, 0.7]
    logits = np.float32([1.1e12, 7.7e11, -3e11])
    weights, *zeros = sc.function([x, a, b, i], outputs, target=target)(
        logits, values, values, range(4)
    )
    np.testing.assert_array_equal(weights, [1, 0, 0])
    np.testing.assert_array_equal(zeros, 0)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_only_sums_and_fastmath_fuse(target):
    a, b, c = st.vectors("a", "b", "c")

    def fuses(output, **options):
        source = sc.function([a, b, c], output, target=target, **options).source
        return "multiply_add(" in source or "accumulate_dot(" in source

    assert fuses(a @ b) and fuses(a * b - c, fastmath=True) and not fuses(a * b - c)


def test_a_sum_in_a_loop_equals_the_copy_that_moves_out(target):
    rows, w = st.matrix("rows"), st.vector("w")

    def step(carry, row):
        best, records = carry
        score = row @ w
        best = st.maximum(best, score)
        return (best, records + st.exp(1e20 * (score - best))), None

    (_, records), _ = sc.loop(step, (-np.inf, 0.0), rows)
    data, weights = RNG.uniform(size=(12, 70)) + np.arange(12)[:, None], RNG.uniform(size=70)
    assert sc.function([rows, w], records, target=target)(data, weights) == 12


def test_a_sum_that_two_branches_need_is_computed_once(target):
    x, p, q = st.matrix("x"), st.scalar("p"), st.scalar("q")

    def both(row):
        total = (row * row).sum()
        return sc.ifelse(p > 0, total, 0.0), sc.ifelse(q > 0, total + 0 * st.exp(row).sum(), 0.0)

    outputs = [*both(x), *sc.loop(lambda c, row: (c, both(row)), 0.0, x)[1]]
    f, data = sc.function([x, p, q], outputs, target=target), RNG.normal(size=(3, 90))
    found = f(data, 1, 1)
    assert found[0] == found[1] and found[2].tolist() == found[3].tolist()
    for signs in (1, 0), (0, 1), (1, 1):
        wanted = [k * (data * data).sum(axis) for axis in (None, 1) for k in signs]
        np.testing.assert_allclose(np.hstack(f(data, *signs)), np.hstack(wanted))


def test_a_size_from_an_elementary_function_is_computed_once():
    x = st.vector("x")
    count = st.exp(st.log(x.shape[0].astype("float64"))).astype("int64")
    f = sc.function([x], st.arange(count).sum(), target="cuda")
    assert len(re.findall(r"(?m)^[^#\n]*\bexp\(", f.source)) == 1
