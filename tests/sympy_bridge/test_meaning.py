"""A SymPy expression keeps its meaning at small, large and negative arguments, or is refused."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special
from sympy.codegen import cfunctions, numpy_nodes
from sympy.logic.boolalg import Exclusive
from sympy.utilities.lambdify import implemented_function

import symcomp as sc
import symcomp.tensor as st
from symcomp.sympy_bridge import closed_forms

x, y, t = sp.symbols("x y t")
i, j, n = sp.symbols("i j n", integer=True)


def interpreted(args, exprs):
    return sc.lambdify(args, exprs, target="numpy")


SIZES = [1e-30, 1e-9, 0.03, 0.3, 1 - 2**-40, 1 + 2**-40, 2.5, 7.0, 40.25, 300.5, 1e9 + 0.5]
POINTS = [*SIZES, *(-size for size in SIZES)]
NAMES = """sin cos tan cot sec csc sinh cosh tanh coth sech csch asin acos atan acot asec acsc asinh
acosh atanh acoth asech acsch exp log sqrt sinc gamma factorial erf erfc harmonic floor sign"""
UNARY = {getattr(sp, name)(x): getattr(mpmath, name) for name in NAMES.split()} | {
    cfunctions.expm1(x): mpmath.expm1,
    cfunctions.log1p(x): mpmath.log1p,
    sp.besseli(1, x): lambda a: mpmath.besseli(1, a),
    sp.binomial(x, 3): lambda a: mpmath.binomial(a, 3),
    sp.binomial(x, 40): lambda a: mpmath.binomial(a, 40),
    sp.polylog(1, x): lambda a: -mpmath.log1p(-a),
    sp.catalan(x): lambda a: mpmath.binomial(2 * a, a) / (a + 1),
}
PAIRS = list(
    itertools.product([1e-20, 1e-3, 0.3, 7.0, 8.5, 200.25, -2.0, -6.5], [0.25, 3.0, 8.0, -1.75])
)
BINARY = {
    sp.RisingFactorial(x, y): mpmath.rf,
    sp.FallingFactorial(x, y): mpmath.ff,
    sp.erf2(x, y): lambda a, b: mpmath.erf(b) - mpmath.erf(a),
    sp.binomial(x, y): mpmath.binomial,
    sp.beta(x, y): mpmath.beta,
    numpy_nodes.logaddexp2(x, y): lambda a, b: mpmath.log(2**a + 2**b, 2),
}


@pytest.mark.parametrize("expr", [*UNARY, *BINARY], ids=str)
def test_functions_against_mpmath(expr):
    points = [(a, 0) for a in POINTS] if expr in UNARY else [*PAIRS, (1e12, 2.5), (-8.0, -7.0)]
    found, compared = interpreted([x, y], expr)(*np.transpose(points)), 0
    for point, value in zip(points, found):
        with mpmath.workdps(70):
            try:
                exact = (UNARY | BINARY)[expr](*map(mpmath.mpf, point[: 1 + (expr in BINARY)]))
            except ValueError:  # a pole
                continue
        if mpmath.im(exact):
            assert np.isnan(value), point
        elif mpmath.isfinite(exact):
            assert_allclose(value, float(mpmath.re(exact)), 1e-11, 1e-300, err_msg=str(point))
            compared += 1
    assert compared >= 5


def test_loggamma_of_a_negative_number_is_not_real():
    whole, real = interpreted(x, [sp.loggamma(x), sp.re(sp.loggamma(x))])([-0.5, 3])
    assert_allclose(whole, [np.nan, np.log(2)])
    assert_allclose(real, np.log([2 * np.sqrt(np.pi), 2]))


def test_harmonic_numbers_of_higher_orders():
    points = [1e-20, 0.015, -0.02, 0.3, 7, -2.5]
    for order in (2, 3):
        with mpmath.workdps(40):
            exact = [
                float(mpmath.zeta(order) - mpmath.zeta(order, mpmath.mpf(a) + 1)) for a in points
            ]
        assert_allclose(interpreted(x, sp.harmonic(x, order))(points), exact, 1e-12)


def test_counting_functions_are_whole():
    counts = range(12)
    for expr in (sp.factorial2(n), sp.catalan(n), sp.rf(3, n), sp.ff(9, n), sp.LeviCivita(n, 1, 2)):
        assert interpreted(n, expr)(counts).tolist() == [int(expr.subs(n, k)) for k in counts]
    assert interpreted([x, y], Exclusive(x > 0, y > 0))([1, 1], [1, 0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        (sp.expint(y, x), "expint"),
        (sp.lerchphi(x, 1, 2), "lerchphi"),
        (sp.hyper([1], [4, 5], x), "hyper"),
        *((f(sp.Ci(x), evaluate=False), "may not be one") for f in (sp.re, sp.im, sp.arg)),
        (sp.exp(sp.MatrixSymbol("A", 2, 2)), "applyfunc"),
        (sp.Sum(x / (i**3 + j**3), (i, 1, sp.oo), (j, 1, 3)), "finite limits"),
        (sp.Product(1 + x / i**3, (i, 1, sp.oo)), "finite limits"),
        (sp.Derivative(sp.Sum(sp.sin(i * x) / i**3, (i, 1, sp.oo)), x), "finite limits"),
        (sp.zeta(sp.Sum(sp.sin(i) ** 2, (i, 1, 10**30))), "doit"),
        (sp.Sum(x / i, (i, 1, 10**12)), "at most"),
        (sp.Sum(x, (i, 1, 10**6), (j, 1, 10**6)), "at most"),
        (sp.Sum(x * i, (i, 5, 1)), "increasing"),
        (sp.Integral(t**t, t), "both limits"),
        (sp.Integral(sp.DiracDelta(t**t - x), (t, 0, 2)), "impulses"),
        (sp.Sum(x**i / sp.factorial(i), (i, 3, sp.oo)), "finite limits"),
        (sp.Limit(sp.sin(x * t) / t - sp.sin(x), t, 0), "doit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_has_no_safe_form_is_refused(expr, words, monkeypatch):
    monkeypatch.setattr(closed_forms, "_MOST_CALLS", 200_000)
    with pytest.raises(NotImplementedError, match=words):
        sc.lambdify([x, y], expr)


def test_parts_of_what_is_known_to_be_real():
    p = sp.Symbol("p", positive=True)
    parts = [f(p**y + sp.log(p), evaluate=False) for f in (sp.re, sp.im)]
    assert interpreted([p, y], parts)(1, 0.5) == [1, 0]


@pytest.mark.parametrize("count", [1e12, 1e30, np.inf])
def test_a_sum_of_too_many_terms_is_refused_at_the_call(count):
    with pytest.raises(ValueError, match=r"at most|whole number"):
        interpreted(n, sp.Sum(1 / i**2, (i, 1, n)))(count)


def test_integrals_of_polynomials_do_not_cancel():
    bump = interpreted([x, y], sp.Integral((t - 1) ** 20, (t, x, y)))
    assert_allclose(bump(1, [1.125, 0]), [0.125**21 / 21, -1 / 21], rtol=1e-12)
    assert_allclose(interpreted(x, sp.Integral(t * y, (t, 0, y), (y, 0, x)))([1, 2]), [1 / 8, 2])
    assert sc.from_sympy(sp.Integral(x * t, (t, 0, 1)), {x: st.fvector()}).dtype == "float32"


@pytest.mark.parametrize("order", [0, 1, 5, 100])
def test_spherical_bessel_functions(order):
    points = np.array([0, 1e-9, 0.4, np.pi, -2.5, order + 0.99, order + 1.01, 0.6 * order, -500])
    j_n, y_n = interpreted(x, [sp.jn(order, x), sp.yn(order, x)])(points)
    with mpmath.workdps(40):  # on Windows, SciPy's has four digits at pi
        series = [z**order * mpmath.hyp0f1(order + 1.5, -z * z / 4) for z in mpmath.matrix(points)]
        exact = [float(each / mpmath.fac2(2 * order + 1)) for each in series]
    assert_allclose(j_n, exact, 1e-11, 1e-300)
    assert_allclose(y_n, special.spherical_yn(order, points), 1e-11)


def test_a_spherical_bessel_function_of_a_high_symbolic_order_underflows():
    orders = np.array([3, 100, 150, 200])
    found = interpreted([x, y], sp.jn(x, y))(orders, 0.4)
    assert_allclose(found, special.spherical_jn(orders, 0.4), 1e-11)


def test_the_second_derivative_of_lowergamma_near_zero():
    u = st.scalar()
    slope = sc.grad(sc.from_sympy(sp.lowergamma(y, x), {x: u, y: 1}), u)
    assert_allclose(sc.grad(slope, u).eval({u: 1e-20}), -1)


def test_integrals_with_a_closed_form_do_not_cancel():
    ends = np.array([0, 1e-9, 0.01, 0.5, 3, 40, 1e6])
    found = interpreted(x, sp.Integral(t**5 * sp.exp(-t), (t, 0, x)))(ends)
    assert_allclose(found, 120 * special.gammainc(6, ends), 1e-12)
    found = interpreted(x, sp.Integral(sp.sin(t), (t, 0, x)))(ends)
    assert_allclose(found, 2 * np.sin(ends / 2) ** 2, 1e-12)
    assert_allclose(interpreted([x, y], sp.Integral(1 / t, (t, x, y)))(-2, -1), -np.log(2))
    u = st.vector("u")
    slope = sc.grad(sc.from_sympy(sp.Integral(sp.exp(-t), (t, 0, x)), {x: u}).sum(), u)
    assert_allclose(sc.function([u], slope, target="numpy")(ends), np.exp(-ends), 1e-12)


def test_a_closed_form_that_fails_gives_way_to_quad():
    tails = interpreted(x, sp.Integral(sp.exp(-(t**2)), (t, x, 1000)))([0, 10])
    assert_allclose(tails, special.erfc([0, 10]) * np.sqrt(np.pi) / 2, 1e-10)
    with pytest.raises(RuntimeError, match="quad failed"):
        interpreted([x, y], sp.Integral(1 / t**2, (t, x, y)))(-1, 1000)


def test_integrals_without_a_closed_form(monkeypatch):
    monkeypatch.setattr(closed_forms, "_MOST_CALLS", 0)
    laplace = sp.Integral(sp.exp(-x * t) * t**y, (t, 0, sp.oo))
    exprs = [
        sp.Piecewise((laplace, x > 0), (-1, True)),
        sp.Sum(sp.Integral(sp.cos(i * t), (t, 0, x)), (i, 1, 2)),
        sp.Integral(sp.exp(t + i), (t, 0, i), (i, 0, 1)),
    ]
    a, b = np.array([2, -1]), np.array([[0.5], [3]])
    found = interpreted([x, y], exprs)(a, b)
    assert_allclose(found[0], np.where(a > 0, special.gamma(b + 1) / 2 ** (b + 1), -1), 1e-9)
    assert_allclose(found[1][0], np.sin(a) + np.sin(2 * a) / 2, 1e-12)
    assert_allclose(found[2], (np.e - 1) ** 2 / 2, 1e-12)
    u = st.fvector("u")
    area = sc.from_sympy(sp.Integral(t**t, (t, 0, x)), {x: u})
    assert area.dtype == "float32"
    assert_allclose(sc.function([u], sc.grad(area.sum(), u), target="numpy")([2, 3]), [4, 27])


def test_closed_forms_that_cannot_cancel():
    exprs = [x * sp.Sum(1 / i**2, (i, 1, sp.oo)), sp.Sum(x**i / sp.factorial(i), (i, 0, sp.oo))]
    exprs += [sp.Limit(sp.sin(x * t) / t, t, 0), sp.Integral(x**2, x)]
    assert_allclose(interpreted(x, exprs)(3), [np.pi**2 / 2, np.exp(3), 3, 9], 1e-14)


def test_a_series_is_nan_where_it_diverges():
    f = interpreted(x, [sp.Sum(x**i, (i, 0, sp.oo)), sp.Sum(3 * i * x**i, (i, 1, sp.oo))])
    assert_allclose(f([0.5, 2, -1]), [[2, np.nan, np.nan], [6, np.nan, np.nan]])


def test_slopes_of_absolute_values_at_their_kinks():
    exprs = [abs(x).diff(x), (y * abs(x - y)).diff(x), abs(x**2 - 4).diff(x)]
    found = interpreted([x, y], exprs)([-2, 0, 3], 3)
    assert_allclose(found, [[-1, 0, 1], [-3, -3, 0], [0, 0, 6]])


def test_bernoulli_numbers_have_a_slope_at_zero():
    a = st.vector("a")
    value = sc.from_sympy(sp.bernoulli(x), {x: a})
    found, slope = sc.function([a], [value, sc.grad(value.sum(), a)], target="numpy")([0, 2, 3])
    assert_allclose([*found, slope[0]], [1, 1 / 6, 0, -np.euler_gamma])


def test_dirac_delta_away_from_its_point():
    r = sp.Symbol("r", real=True)
    assert interpreted(r, (abs(r) ** 3).diff(r, 2))([-2, 3]).tolist() == [12, 18]
    assert interpreted(r, sp.DiracDelta(r))([0, 1]).tolist() == [np.inf, 0]


def test_a_piecewise_guards_its_indices():
    a = sp.IndexedBase("a")
    steps = sp.Piecewise((a[i + 1] - a[i], i < n), (0, True))
    f = interpreted([a, n], sp.Sum(steps, (i, 0, 2)))
    assert f([1, 4, 9], 2) == 8
    with pytest.raises(IndexError):
        f([1, 4, 9], 3)


def test_symbolic_powers_of_matrices():
    B, given = sp.MatrixSymbol("B", 2, 2), np.array([[1.0, 1], [1, 0]])
    expected = [np.linalg.matrix_power(given, k) for k in (5, 0, -3, 8)]
    assert_allclose(interpreted([B, n], B**n)(given, [5, 0, -3, 8]), expected)


def test_implemented_functions_and_sympys_keywords():
    on_variables = implemented_function("on_variables", lambda u: np.exp(u) + 1)
    on_numbers = implemented_function("on_numbers", math.erf)
    expr = on_variables(x) + on_numbers(2 * x)
    f = sc.lambdify(x, expr, "scipy", dummify=True, docstring_limit=0, target="numpy")
    assert_allclose(f([0, 1]), [2, np.e + 1 + math.erf(2)])
    with pytest.raises(ValueError, match="no implementation"):
        sc.lambdify(x, expr, use_imps=False)


def test_special_functions_keep_sympys_order_of_operands():
    exprs = [sp.besselj(y, x), sp.besselk(1, x), sp.lowergamma(y, x), sp.uppergamma(y, x)]
    exprs += [sp.LambertW(-x / 2, -1), sp.zeta(y, x), sp.expint(3, x), sp.li(x), sp.Ci(x)]
    exprs += [sp.assoc_legendre(y, 1, x), sp.assoc_laguerre(y, 2, x), sp.hyper([1, y], [4], x)]
    exprs += [sp.betainc(y, 2, x / 2, x), sp.elliptic_e(x), sp.airybiprime(x), sp.jn(y, x)]
    exact = [float(expr.subs({x: sp.Rational(1, 2), y: 3}).evalf(30)) for expr in exprs]
    assert_allclose(interpreted([x, y], exprs)(0.5, 3), exact, 1e-12)


def test_coefficients_beyond_float64():
    big = sp.Integer(10) ** 400
    exprs = [x**200 / sp.factorial(200), -big / x**201, sp.exp(1000) * sp.exp(-9 * x), x**3 / big]
    exprs += [big * sp.exp(-x * y) * x, big * x**-150 * y**-7]
    exact = [float(expr.subs({x: 100, y: 9}).evalf(30)) for expr in exprs]
    assert_allclose(interpreted([x, y], exprs)(100, 9), exact, 1e-12)
    assert_allclose(interpreted(x, x / big)([1, 1e300]), [0, 1e-100], 1e-14)
    with pytest.raises(OverflowError, match="coefficient"):
        interpreted(x, sp.log(big * x))


def test_labelled_data_is_read_by_name():
    pd = pytest.importorskip("pandas")
    frame, f = pd.DataFrame({"y": [30.0, 40.0], "x": [1.0, 2.0]}), interpreted([[x, y]], x - y)
    for data in (frame, frame.to_records(), dict(frame), {y: [30, 40], x: [1, 2]}):
        for _ in range(3):  # so that the call expects a plain matrix
            f(np.ones((2, 2)))
        assert f(data).tolist() == [-29, -38]
    assert f(frame.iloc[0]) == f(pd.Series([1, 30])) == -29
    assert sc.from_sympy(x - y, {(x, y): frame}).eval().tolist() == [-29, -38]
    assert sc.from_sympy(x - y, {(x, y): st.constant([1.0, 30.0])}).eval() == -29
    with pytest.raises(ValueError, match="labels differ"):
        interpreted([x, y], x - y)(frame["x"], frame["y"][::-1])
    for data in (pd.DataFrame(np.ones((2, 2))), pd.Series({"y": 1, "z": 2})):
        with pytest.raises(ValueError, match="no 'x'"):
            f(data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["binomial", "ff", "rf"])
def test_slopes_of_factorials_at_whole_numbers_are_right_or_nan(name):
    a, b = st.vector("a"), st.vector("b")
    value = sc.from_sympy(getattr(sp, name)(x, y), {x: a, y: b})
    points = list(itertools.product([-2, -0.5, 0, 1, 3.5], [0, 1, 2, 3]))
    f = sc.function([a, b], sc.grad(value.sum(), [a, b]), target="numpy")
    for slopes, order in zip(f(*np.array(points).T), [(1, 0), (0, 1)]):
        known = np.flatnonzero(~np.isnan(slopes))
        with mpmath.workdps(40):
            exact = [mpmath.diff(getattr(mpmath, name), points[k], order) for k in known]
        assert len(known) >= 6
        assert_allclose(slopes[known], np.array(exact, float), atol=1e-12)
