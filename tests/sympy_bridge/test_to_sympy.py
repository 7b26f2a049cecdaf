"""`to_sympy`, by known forms and by the round trip, and the LaTeX that comes from it."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.ops.scalar_table import SCALARS
from symcomp.sympy_bridge.functions import TO_SYMPY
from symcomp.tensor.arithmetic import apply_scalar

x, y = sp.symbols("x y")


def test_elementwise_formulas_and_gradients():
    a, b = st.vector("x"), st.vector("y")
    value = st.sin(a) ** 2 * st.exp(b / 3) + 0.1 * st.pi
    expected = sp.sin(x) ** 2 * sp.exp(y / 3) + 0.1 * np.pi
    assert sc.to_sympy(value) == expected
    assert sc.to_sympy(sc.grad(value.sum(), [a, b])) == [expected.diff(x), expected.diff(y)]


def test_incomplete_functions_come_back_by_name_or_are_refused():
    a, b, special = st.vector("x"), st.vector("y"), st.special
    assert sc.to_sympy(special.gammainc(a, b)) == sp.lowergamma(x, y) / sp.gamma(x)
    assert sc.to_sympy(special.log_gammaincc(a, b)) == sp.log(sp.uppergamma(x, y) / sp.gamma(x))
    assert sc.to_sympy(special.betainc(a, 2, b)) == sp.betainc_regularized(x, 2, 0, y)
    assert sc.to_sympy(special.betaincc(a, 2, b)) == sp.betainc_regularized(x, 2, y, 1)
    for integral in (sc.grad(special.gammainc(a, b).sum(), a), special.stdtr(a, b)):
        with pytest.raises(NotImplementedError, match="a condition on over 10 other choices"):
            sc.to_sympy(integral)


@pytest.mark.parametrize("name", sorted(TO_SYMPY.keys() - {"where", "scale", "polygamma"}))
def test_each_scalar_function(name):
    inputs = [st.scalar(s) for s in "xyzw"[: SCALARS[name].arity]]
    first = 2 if name.startswith(("eval_", "expn")) else 1.3 if name == "arccosh" else 0.7
    point = {"lambertw": [0.7, 0], "lpmv": [1, 2, 0.3]}.get(name, [first, 0.4, 0.6, 0.2])
    value = apply_scalar(name, *inputs)
    form = sc.to_sympy(value).subs(dict(zip(sp.symbols("x y z w"), point)))
    found = bool(form) if value.dtype == "bool" else float(form.rewrite(sp.erfinv))
    assert_allclose(found, value.eval(dict(zip(inputs, point))), rtol=1e-12)


def test_matrix_forms():
    A, v = st.matrix("A", shape=(3, 3)), st.vector("v", shape=(3,))
    M, c = sp.MatrixSymbol("A", 3, 3), sp.MatrixSymbol("v", 3, 1)
    assert sc.to_sympy(2 * A.T @ v - v) == 2 * M.T * c - c
    assert sc.to_sympy(st.linalg.solve(A, v)) == M.I * c
    slope = sc.to_sympy(sc.grad(v @ A @ v, v))
    assert slope.as_explicit().expand() == (M * c + M.T * c).as_explicit().expand()


FORMULAS = [
    lambda A, v, s: ((A @ v - s) ** 2).sum(),
    lambda A, v, s: st.tanh(A * v + s).mean(0) @ v,
    lambda A, v, s: st.logsumexp(A @ v) + st.softmax(v * s) @ v,
    lambda A, v, s: st.maximum(A @ v, v * s).sum(),
    lambda A, v, s: st.linalg.det(A) * s + v @ st.linalg.solve(A, v),
    lambda A, v, s: (A / v[:, None]).sum() * s,
]


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("formula", FORMULAS)
def test_round_trip_with_gradients(formula, size):
    A, v, s = st.matrix("A", shape=(size, size)), st.vector("v", shape=(size,)), st.scalar("s")
    given = {A: np.array([[2, 0.3], [-0.4, 1.5]]), v: np.array([0.7, -1.2]), s: 0.9}
    value = formula(A, v, s)
    for output in [value, *sc.grad(value, [A, v, s])]:
        form = sc.to_sympy(output)
        values = {"A": given[A], "v": given[v][:, None], "s": given[s]}
        symbols = form.atoms(sp.Symbol, sp.MatrixSymbol)
        known = {a: values[a.name] for a in symbols if a.name in values}
        known |= {a: 2 for a in symbols if a.name.startswith("n")}
        expected = sc.function([A, v, s], output, target="numpy")(*given.values())
        assert_allclose(sc.from_sympy(form, known).eval().reshape(expected.shape), expected)


def test_small_arrays_entry_by_entry():
    v, a, b = st.vector("v", shape=(3,)), st.scalar("x"), st.scalar("y")
    c = sp.MatrixSymbol("v", 3, 1)
    assert sc.to_sympy(st.stack([a * b, a + 1])) == sp.Matrix([x * y, x + 1])
    assert sc.to_sympy(sc.grad(v[0] * v[2] ** 2, v)) == sp.Matrix([c[2] ** 2, 0, 2 * c[0] * c[2]])


def test_symbols_are_distinct_and_can_be_chosen():
    a, b, t = st.scalar("x"), st.scalar("x"), sp.Symbol("t", positive=True)
    assert len(sc.to_sympy(a - b).free_symbols) == 2
    assert sc.to_sympy(st.sqrt(a * a), {a: t}) == t


def test_what_has_no_form_is_named():
    with pytest.raises(NotImplementedError, match="cumsum"):
        sc.to_sympy(st.vector("v").cumsum())


def test_latex():
    assert (st.scalar("alpha") / st.vector("x_1"))._repr_latex_() == (
        r"$\displaystyle \frac{\alpha}{x_{1}}$"
    )
    assert st.vector("v").cumsum()._repr_latex_() is None
    assert st.maximum(st.vector(), np.nan)._repr_latex_() is None
    deep = st.scalar("x")
    for _ in range(100):
        deep = st.sin(deep) * deep
    assert deep._repr_latex_() is None


def test_names_stay_text_in_latex():
    name, escaped = "$\\input{a}<b>\n", r"\mathrm{\$\backslash input\{a\}\lt b\gt \backslash n}"
    for value in (st.scalar(name) + 1, st.matrix(name) @ st.vector("v")):
        assert escaped in value._repr_latex_()


def test_diagonals_and_branches():
    a, v, s = st.matrix("A"), st.vector("v"), st.scalar("s")
    symbols = {a: sp.MatrixSymbol("A", 2, 2), v: sp.MatrixSymbol("v", 2, 1), s: x}
    a2, v2 = st.specify_shape(a, (2, 2)), st.specify_shape(v, (2,))
    values = {a: np.array([[1.0, 2], [3, 5]]), v: np.array([7.0, 11]), s: -2.0}
    for formula in (st.trace(a2 @ a2), st.diag(v2) @ a2, sc.ifelse(s > 0, s, s * s)):
        back = sc.lambdify(list(symbols.values()), sc.to_sympy(formula, symbols), target="numpy")
        assert_allclose(back(values[a], values[v][:, None], values[s]), formula.eval(values))


def test_any_number_of_lengths_that_meet_share_the_first_one_s_symbol():
    vectors = [st.vector(f"x{k}") for k in range(40)]
    assert sc.to_sympy(sum(vectors).shape[0] - vectors[0].shape[0]) == 0
