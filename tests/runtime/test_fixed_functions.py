"""What a function computes is fixed when it is made, whatever is defined or edited later."""

import copy
import pickle

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends import cache
from symcomp.graph.node import Op, Type, outputs_of
from symcomp.ops.composite import Composite
from symcomp.ops.formula import Term, fn
from symcomp.rewrite.user_rules import rules_in_force
from symcomp.tensor.variable import Variable

x, y = st.vector("x"), st.vector("y")


@pytest.fixture(autouse=True)
def no_rules_left():
    yield
    for rule in rules_in_force():
        rule.remove()


def sinc(v):
    return st.sin(v) / v, st.where(v == 0, 1, st.sin(v) / v)


def copies(f, folder):
    f.save(folder / "f")
    return [copy.copy(f), copy.deepcopy(f), pickle.loads(pickle.dumps(f)), sc.load(folder / "f")]


def test_later_variants_and_reports_keep_a_rule(target):
    rule = sc.rule(sinc)
    f = sc.function([x, y], y * (st.sin(x) / x), target=target, check_nan=True)
    report, source = f.explain(), getattr(f, "source", None)
    rule.remove()
    assert f([0, 0], [2]).tolist() == [2, 2]
    assert "sinc" in report and f.explain() == report and getattr(f, "source", None) == source


def test_copies_keep_a_rule_and_take_no_later_one(tmp_path):
    rule = sc.rule(sinc)
    f = sc.function([x], [st.sin(x) / x, st.cos(x)], target="numpy")
    rule.remove()
    later = sc.rule(lambda v: (st.cos(v), 7))
    for g in copies(f, tmp_path):
        assert g([0]) == [1, 1]
    assert rules_in_force() == (later,)


def test_a_lambdified_function_keeps_its_rules_and_settings_for_other_ranks(monkeypatch):
    a, rule = sympy.Symbol("a"), sc.rule(sinc)
    f = sc.lambdify(a, [sympy.sin(a) / a, sympy.log(1 + sympy.exp(a + 800))], target="numpy")
    rule.remove()
    monkeypatch.setattr(sc.config, "stabilize", False)
    for g in f, pickle.loads(pickle.dumps(f)):
        assert_allclose(g(np.zeros(1)), [[1], [800]])


CELL = """
def make(c):
    @sc.rule
    def marked(v):
        return st.sin(v) * c, v * 0 + c

for c in {}:
    make(c)

sc.rule(lambda v: (st.cos(v), c))
"""


def test_a_factory_adds_rules_and_a_cell_that_is_run_again_replaces_its_own():
    def run(*constants):
        exec(CELL.format(constants), {"sc": sc, "st": st, "__name__": "notebook"})
        marked = st.concatenate([st.sin(x) * c for c in (3.0, 5.0, 7.0)] + [st.cos(x)])
        return marked.eval({x: [0]}).tolist(), len(rules_in_force())

    assert run(3.0, 5.0) == run(3.0, 5.0) == ([3, 5, 0, 5], 3)
    assert run(3.0, 7.0) == ([3, 0, 7, 7], 3)


class Scaled(Composite):
    helper = staticmethod(lambda v: v * 2)

    def infer(self, v):
        return v.type

    def expand(self, v):
        return self.helper(Term(v)).node


def test_an_edited_composite_gets_new_code_and_leaves_earlier_functions_alone(
    target, monkeypatch, tmp_path
):
    def made():
        return sc.function([x, y], Variable(Scaled()(x._node)) + y, target=target)

    first = made()
    monkeypatch.setattr(Scaled, "helper", staticmethod(lambda v: v * 3))
    assert made()([1, 1], [0, 0]).tolist() == [3, 3]
    assert first([1, 1], [0]).tolist() == [2, 2]
    assert all(g([1], [0]) == 2 for g in copies(first, tmp_path))


def test_an_expansion_is_kept_as_written_whatever_it_holds(monkeypatch):
    monkeypatch.setattr(Op, "classes", dict(Op.classes))

    class Softmax(Composite):  # named like one of symcomp's
        def infer(self, v):
            return [v.type, v.type, Type(v.dtype, ())]

        def expand(self, v):
            total = sc.loop(lambda c, row: (c + row, None), 0.0, Variable(v))[0]
            return [fn.log(1 + fn.exp(v)).node, Scaled()(v), total._node]

    outputs = [*map(Variable, outputs_of(Softmax()(x._node))), st.softmax(x)]
    found = sc.function([x], outputs, target="numpy")([800])
    assert found == [np.inf, 1600, 800, 1]


def test_nothing_is_stored_once_the_source_of_symcomp_has_been_edited(monkeypatch, tmp_path):
    monkeypatch.setattr(sc.config, "_cache_dir", tmp_path)
    cache.fetch("before the edit", lambda: b"code")
    monkeypatch.setattr(cache, "IMPORTED", 0.0)
    assert cache.fetch("after the edit", lambda: b"code") == b"code"
    assert cache.info().entries == 1
