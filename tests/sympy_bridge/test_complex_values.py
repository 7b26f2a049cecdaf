"""Complex numbers to and from SymPy, against SymPy's own values."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.sympy_bridge import closed_forms
from symcomp.sympy_bridge.complex_values import ON_COMPLEX

x, z, t = sp.symbols("x z t")
NAMES = [name for name in ON_COMPLEX if name.islower() and hasattr(sp, name)]
FORMULAS = [getattr(sp, name)(z) for name in NAMES]
FORMULAS += [abs(z), sp.sqrt(-z), z ** sp.Rational(-3, 2), sp.cbrt(z), z**z, (-2) ** z, sp.arg(-z)]


def exact(formulas, symbol, points):
    return [[complex(f.subs(symbol, sp.nsimplify(p)).n()) for p in points] for f in formulas]


def test_functions_take_sympys_side_of_each_cut():
    points = np.array([2, -2, 0.5, -0.5, 2j, -2j, 0.5j, -0.5j, 1 + 2j, -0.25 - 3j])
    f, expected = sc.lambdify(z, FORMULAS, target="numpy"), exact(FORMULAS, z, points)
    for found in (f(points), f(-(-points + 0j))):  # with either sign of zero
        for formula, values, wanted in zip(FORMULAS, found, expected):
            assert_allclose(values, wanted, 1e-14, 1e-15, err_msg=str(formula))


def test_parts_of_what_leaves_the_real_numbers():
    inside = [sp.sqrt(x), sp.log(abs(x) - 1), sp.asin(x), x**x, sp.sqrt(-sp.sqrt(x)), sp.acosh(x)]
    formulas = [part(y, evaluate=False) for y in inside for part in (sp.re, sp.im, sp.arg)]
    points = [-2.5, -0.5, 0.25, 3]
    found = sc.lambdify(x, formulas, target="numpy")(points)
    assert {y.dtype.name for y in found} == {"float64"}
    assert_allclose(found, exact(formulas, x, points), 1e-14, 1e-15)


def test_the_dtype_follows_the_formula_and_the_arguments(target):
    f = sc.lambdify([x, [z, t]], [abs(1 / (1 + sp.I * x)), sp.sqrt(z) + t], target=target)
    for _ in range(3):
        assert f(0, [-4 + 0j, 1])[1] == 1 + 2j
    size, root = f(1, [4, 1])
    assert_allclose([size, root], [0.5**0.5, 3])
    assert size.dtype == root.dtype == "float64"
    assert_allclose(f([2j], np.array([1j, 0], "complex64")), [[1], [1j**0.5]])


def test_matrices_sums_and_calculus(monkeypatch):
    monkeypatch.setattr(closed_forms, "_MOST_CALLS", 200_000)  # one integral has no closed form
    A, v, k = sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("v", 2, 1), sp.Symbol("k", integer=True)
    formulas = [
        A.adjoint() * A.I + sp.conjugate(A),
        sp.DotProduct(v, v),
        sp.Sum(sp.exp(sp.I * k * z), (k, 0, 2)),
        sp.Integral(z * sp.exp(sp.I * x * t), (t, 0, 1)),
        sp.Integral(sp.exp(sp.I * x * sp.sin(t)), (t, -sp.pi, sp.pi)),
        sp.Derivative(sp.conjugate(z) * x**2, x),
        sp.Matrix([sp.asin(2), sp.Piecewise((sp.I, x > 0), (1, True))]),
    ]
    a, c = np.array([[1, 2j], [3, 1 - 1j]]), 0.5 + 1j
    found = sc.lambdify([A, v, z, x], formulas, target="numpy")(a, a[:, 1:], c, 3)
    expected = [
        a.conj().T @ np.linalg.inv(a) + a.conj(),
        -4 - 2j,
        np.exp(1j * np.arange(3) * c).sum(),
        c * np.expm1(3j) / 3j,
        2 * np.pi * float(sp.besselj(0, 3)),
        6 * c.conjugate(),
        [[complex(sp.asin(2))], [1j]],
    ]
    for value, wanted in zip(found, expected):
        assert_allclose(value, wanted, 1e-13)


@pytest.mark.parametrize("function", [sp.gamma, sp.floor, sp.erf, sp.Heaviside, sp.loggamma])
def test_other_functions_refuse_by_name(function):
    with pytest.raises(NotImplementedError, match=f"{function.__name__} only for real numbers"):
        sc.lambdify(x, function(x), target="numpy")(1j)


def test_a_real_symbol_refuses_a_complex_value():
    real = sp.Symbol("r", real=True)
    with pytest.raises(TypeError, match="r is declared real"):
        sc.lambdify(real, sp.conjugate(real), target="numpy")(1j)


def test_formulas_and_gradients_go_back_to_sympy():
    u, w = st.scalar("x"), st.scalar("z", dtype="complex128")
    assert sc.to_sympy(st.exp(0.5j * u) * w.conj()) == sp.exp(sp.I * x / 2) * sp.conjugate(z)
    slope = sc.grad(abs(st.sqrt(w) / (u + w)) + st.angle(w), w)
    expected = slope.eval({u: 0.5, w: 1 - 2j})
    assert_allclose(complex(sc.to_sympy(slope).subs({x: 0.5, z: 1 - 2 * sp.I})), expected)
