"""The engine's order, budget, type check, record and depth."""

import pytest

import symcomp.tensor as st
from symcomp.graph.traverse import toposort
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import fn
from symcomp.ops.reduction import reduce_all
from symcomp.ops.views import cut
from symcomp.rewrite.engine import STEPS_PER_NODE, Rule, RuleError, rewrite
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.patterns import pattern_rule

x = st.vector("x", shape=(3,))
sin_to_cos = pattern_rule("sin_to_cos", lambda a: (fn.sin(a), fn.cos(a)))
cos_to_sin = pattern_rule("cos_to_sin", lambda a: (fn.cos(a), fn.sin(a)))
cos_to_tan = pattern_rule("cos_to_tan", lambda a: (fn.cos(a), fn.tan(a)))


def plain(y):
    return lift_checks([y._node]).values[0]


def rewritten(value, *rules, record=None):
    return rewrite([plain(value)], rules, record)[0]


def test_results_are_rewritten_again_and_recorded():
    record = []
    assert rewritten(st.sin(x), sin_to_cos, cos_to_tan, record=record) is plain(st.tan(x))
    assert record == [
        (sin_to_cos, plain(st.sin(x)), plain(st.cos(x))),
        (cos_to_tan, plain(st.cos(x)), plain(st.tan(x))),
    ]


def test_earlier_rules_win():
    assert rewritten(st.cos(x), cos_to_tan, cos_to_sin) is plain(st.tan(x))
    assert rewritten(st.cos(x), cos_to_sin, cos_to_tan) is plain(st.sin(x))


def test_rules_that_undo_each_other_stop():
    assert rewritten(st.sin(x), sin_to_cos, cos_to_sin).op.label in ("sin", "cos")


def test_a_rule_that_grows_forever_meets_the_budget():
    record, value = [], st.sin(x)
    rewritten(value, pattern_rule("grow", lambda a: (fn.sin(a), fn.sin(-a))), record=record)
    assert len(record) == STEPS_PER_NODE * (len(toposort([plain(value)])) + 25)


@pytest.mark.parametrize(
    "change", [Cast("float32"), lambda a: reduce_all("sum", a), lambda a: cut(a, 0, 0, 2)]
)
def test_a_rule_that_changes_the_type_is_named(change):
    with pytest.raises(RuleError, match=r"careless turned float64\[3\]"):
        rewritten(st.sin(x), Rule("careless", "exact", ("sin",), change))


def test_names_and_origins_carry_over():
    value = st.sin(st.vector()).copy("wave")
    new = rewritten(value, sin_to_cos)
    assert (new.name, new.origin) == ("wave", value._node.origin)


def test_depth():
    value = expected = x
    for _ in range(5000):
        value, expected = st.sin(value), st.cos(expected)
    assert rewritten(value, sin_to_cos) is plain(expected)
