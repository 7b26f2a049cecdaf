"""Users' own rules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.rewrite.user_rules import rules_in_force, rules_key

x = st.vector("x")


@pytest.fixture
def add_rule():
    added = []
    yield lambda *args, **kwargs: added.append(sc.rule(*args, **kwargs)) or added[-1]
    for rule in added:
        rule.remove()


def one_plus_tanh(a):
    return 1 + st.tanh(a), 2 * st.sigmoid(2 * a)


def test_a_rule_applies_until_it_is_removed(add_rule, target):
    def compiled():
        value = st.tanh(x) + 1
        return sc.function([x], [value, sc.grad(value.sum(), x)], target=target)([-40])

    assert compiled()[0] == 0
    rule = add_rule(one_plus_tanh)
    assert_allclose(compiled(), [[2 * np.exp(-80)], [4 * np.exp(-80)]])
    rule.remove()
    assert compiled()[0] == 0


def test_it_takes_the_dtype_and_shape_that_it_meets(add_rule):
    add_rule(lambda a, b: (st.arctan2(a, 0.1 * b), (a > b) * 2.0))
    m, s = st.fmatrix("m"), st.fscalar("s")
    found = st.arctan2(m, s * 0.1).eval({m: [[0, 2]], s: 1})
    np.testing.assert_array_equal(found, np.float32([[0, 2]]), strict=True)


def test_a_replacement_may_hold_its_pattern(add_rule):
    def relative_growth(a):
        ratio = (st.exp(a) - 1) / a
        return ratio, st.where(a == 0, 1, ratio)

    add_rule(relative_growth)
    found = ((st.exp(x) - 1) / x).eval({x: [0, 1e-20, 1]})
    assert_allclose(found, [1, 1, np.e - 1])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("exact", [7, 7, 7]), ("stabilizing", [0, 7, 7]), ("algebraic", [0, 0, 7])],
)
def test_kinds(add_rule, kind, expected):
    add_rule(lambda a: (st.sin(a), 7), kind=kind)
    options = [{"stabilize": False}, {}, {"fastmath": True}]
    assert [sc.function([x], st.sin(x), target="numpy", **o)([0]) for o in options] == expected


def test_the_key_follows_what_a_rule_does(add_rule):
    def scaled(factor):
        def sine(a):
            return st.sin(a), factor * a

        add_rule(sine)
        assert st.sin(x).eval({x: [1]}) == factor
        return rules_key(rules_in_force())

    assert len({"", scaled(2), scaled(3), scaled(2)}) == 3


@pytest.mark.parametrize(
    ("formulas", "words"),
    [
        (lambda a: st.sin(a), "a pair"),
        (lambda a: (a, a + 0), "must apply a function"),
        (lambda a, b: (st.sin(a), b), "does not use b"),
        (lambda a: (st.sin(a), x), "only its parameters"),
        (lambda a: (st.stack([a, a]).sum(), 2 * a), "elementwise"),
        ("sin", "from a function"),
    ],
)
def test_bad_rules_are_refused(formulas, words):
    with pytest.raises((TypeError, ValueError), match=words):
        sc.rule(formulas)
    assert not rules_in_force()
