"""`simplify` and ``fastmath=True``: the forms they reach, and that values and errors stay."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.ops.formula import Term
from symcomp.rewrite.algebra.cost import total_cost
from symcomp.rewrite.algebra.rules import RULES
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor import cos, exp, log, sin, sqrt
from symcomp.tensor.variable import Variable

x, y, z = INPUTS = [st.vector(name) for name in "xyz"]
POINTS = np.random.default_rng(0).uniform(0.5, 2, (3, 20))


def cost(*values):
    return total_cost(lift_checks([value._node for value in values]).values)


def values(*outputs, **options):
    return sc.function(INPUTS, list(outputs), target="numpy", **options)(*POINTS)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (x - x, "full((?,), 0)"),
        (x / x, "full((?,), 1)"),
        (0 * x, "full((?,), 0)"),
        ((x + y) - x, "y"),
        (2 * x + y + 3 * x, "y + 5*x"),
        (2 * (x + y) - 2 * y, "2*x"),
        (x * y - y * x, "full((?,), 0)"),
        (x * y / (z * x), "y/z"),
        (x / y / z, "x/(y*z)"),
        (x * y + x * z, "(y + z)*x"),
        (x**3 / x**2, "x"),
        (x**y * x**z, "x**(y + z)"),
        (sqrt(x) * sqrt(x), "x"),
        (sqrt(x**2), "absolute(x)"),
        (exp(x) * exp(y) / exp(z), "exp(x + y - z)"),
        (exp(log(x)), "x"),
        (log(x) - log(y), "log(x/y)"),
        (log(x * y) - log(y), "log(x)"),
        (z * sin(x) ** 2 + y + cos(x) ** 2 * z, "y + z"),
        ((x**2 - y**2) / (x - y), "x + y"),
        (sin(x) * cos(y) + cos(x) * sin(y), "sin(x + y)"),
        (sc.grad((x * log(x) - x).sum(), x), "log(x)"),
    ],
    ids=str,
)
def test_known_forms(given, expected):
    simple = sc.simplify(given)
    assert sorted(str(simple)) == sorted(expected)  # in any order of the terms
    assert_allclose(*values(simple, given), atol=1e-13, strict=True)


@pytest.mark.parametrize(
    "rule", [r for r in RULES if hasattr(r.apply, "__wrapped__")], ids=lambda r: r.name
)
def test_each_pair_of_formulas_is_equal_and_cheaper(rule):
    formulas = rule.apply.__wrapped__
    a, b = (Term(v._node) for v in st.broadcast_arrays(x, y))
    savings = []
    for terms in ([a, b], [a, a.like(2)]):
        old, new = (Variable(t.node) for t in formulas(*terms[: formulas.__code__.co_argcount]))
        assert_allclose(*values(old, new, stabilize=False))
        savings.append(cost(old) - cost(sc.simplify(old)))
    assert max(savings) > 0


def random_formulas(rng):
    pool = [x, y, z, st.as_tensor(2.0), st.as_tensor(0.5)]
    steps = [st.add, st.subtract, st.multiply, st.divide] * 2
    steps += [lambda a, b, f=f: f(a) for f in (exp, log, sqrt, sin, cos, st.negative, st.square)]
    steps += [lambda a, b, n=n: a**n for n in (-1, 3, 1.5)]
    for _ in range(14):
        a, b = (pool[k] for k in rng.integers(len(pool), size=2))
        pool.append(steps[rng.integers(len(steps))](a, b))
    return [pool[-1] + pool[-2] * pool[-3] - pool[-4] / x, pool[-5] * y]


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas_keep_their_values_and_cost_no_more(seed):
    given = random_formulas(np.random.default_rng(seed))
    simple = sc.simplify(given)
    assert cost(*simple) <= cost(*given)
    expected = values(*given, stabilize=False)
    for found in (values(*simple), values(*given, fastmath=True)):
        for a, b in zip(found, expected):
            assert_allclose(a[abs(b) < 1e6], b[abs(b) < 1e6], rtol=1e-7, atol=1e-9)


def test_shared_work_is_not_counted_as_saved():
    a, b = exp(x), exp(y)
    assert str(sc.simplify([a * b, a, b])[0]) == "exp(x)*exp(y)"


def test_a_root_does_not_spread_over_a_square():
    assert sc.simplify((x * x) ** 0.5 * y).eval({x: [-2], y: [1]}) == 2


def test_errors_shapes_and_dtypes_stay():
    with pytest.raises(ValueError, match="length 3"):
        sc.simplify((x + y) - y).eval({x: [1, 2], y: [1, 2, 3]})
    assert sc.simplify((x + y) - y).eval({x: [1], y: [1, 2]}).tolist() == [1, 1]
    single = st.fmatrix("single")
    assert sc.simplify(single / single).eval({single: [[0, 2]]}).dtype == "float32"


def test_only_fastmath_does_algebra(target):
    outputs = [x / x, (x + y) - x]
    plain, fast = (
        sc.function([x, y], outputs, target=target, fastmath=on)([0, 1e16], [1, 1])
        for on in (False, True)
    )
    np.testing.assert_array_equal(plain, [[np.nan, 1], [1, 0]])
    np.testing.assert_array_equal(fast, [[1, 1], [1, 1]])


def test_fastmath_keeps_stability_and_the_unselected_side_out_of_gradients():
    outputs = [log(1 / (1 + exp(-x))), sc.grad(st.where(x > 0, sqrt(x) * x, 0).sum(), x)]
    assert sc.function([x], outputs, target="numpy", fastmath=True)([-800]) == [-800, 0]


def test_depth():
    total = x
    for k in range(1500):
        total = total + x if k % 2 else total - 0.5 * x
    assert str(sc.simplify(total)) == "376*x"
