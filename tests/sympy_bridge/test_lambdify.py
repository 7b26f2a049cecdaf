"""`lambdify` and `from_sympy` against SymPy's own values."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize
from sympy.codegen import cfunctions
from sympy.codegen.matrix_nodes import MatrixSolve
from sympy.physics.mechanics import dynamicsymbols

import symcomp as sc
import symcomp.tensor as st
from symcomp.sympy_bridge.functions import FROM_SYMPY

x, y, z = sp.symbols("x y z")
i, j, n = sp.symbols("i j n", integer=True)


def interpreted(args, exprs):
    return sc.lambdify(args, exprs, target="numpy")


UNARY = """sin cos tan cot sec csc sinh cosh tanh coth sech csch asin acos atan acot asec acsc asinh
acosh atanh acoth asech acsch exp log sqrt cbrt Abs sign floor ceiling frac sinc gamma digamma
trigamma factorial erf erfc erfinv erfcinv Heaviside re im conjugate arg"""
SCALARS = [
    *(getattr(sp, name)(x) for name in UNARY.split()),
    *(getattr(cfunctions, name)(x) for name in ("expm1", "log1p", "exp2", "log2", "log10")),
    *(f(x, y) for f in (sp.atan2, sp.Mod, sp.Max, sp.Min, sp.beta, sp.binomial, cfunctions.hypot)),
    *(x**e for e in (-1, -3, 20, y, sp.Rational(3, 2), sp.Rational(-1, 2), sp.Rational(2, 3))),
    *(sp.loggamma(x**2), sp.polygamma(2, x), sp.besseli(0, x), sp.besseli(1, x)),
    *(-2 * x / (3 * y), 1 - x - y, x - 1, sp.Max(x, y, 0), sp.log(x, 3), 2**x),
    sp.Piecewise((x, x < 0), (y, sp.And(x >= 1, sp.Ne(y, 2))), (7, True)),
    sp.pi * x + sp.E + sp.EulerGamma + sp.GoldenRatio + sp.zeta(3) + sp.sqrt(2),
    *(10**30 * x, sp.Rational(10**400 + 1, 3 * 10**400) * x, sp.log(10**400) + x),
    # These come through SymPy's own rewriting.
    *(
        sp.RisingFactorial(x**2, y),
        sp.erf2(x, y),
        sp.SingularityFunction(x, 1, 2),
        sp.catalan(x**2),
    ),
    *(sp.Derivative(sp.sin(x * y), x), sp.Integral(z * x, (z, 0, y)), sp.Poly(x**2 + y, x)),
]


@pytest.mark.parametrize("expr", SCALARS, ids=lambda expr: str(expr)[:40])
def test_scalar_functions(expr):
    f, compared = interpreted([x, y], expr), 0
    for a, b in [(0.3, 1.7), (1.6, 0.4), (-0.7, 2.2), (-2.4, -0.9), (2.5, 3.0)]:
        if expr.has(sp.erfinv, sp.erfcinv) and not 0 < a < 1:
            continue
        exact = expr.as_expr().doit().subs({x: sp.Float(a, 30), y: sp.Float(b, 30)})
        exact = exact.rewrite(sp.erfinv).evalf(20)
        if exact.is_real:
            assert_allclose(f(a, b), float(exact), rtol=1e-12, atol=1e-15)
            compared += 1
    assert compared


def test_every_function_has_a_sympy_name():
    from sympy.codegen import numpy_nodes, scipy_nodes

    modules = (sp, cfunctions, numpy_nodes, scipy_nodes)
    unknown = [name for name in FROM_SYMPY if not any(hasattr(m, name) for m in modules)]
    assert set(unknown) <= {"isinf", "maximum", "minimum"}  # new in SymPy 1.14


def test_binomials_of_whole_numbers_are_whole():
    pairs = [(a, b) for a in range(-6, 30) for b in range(-2, 33)]
    found = interpreted([x, y], sp.binomial(x, y))(*np.transpose(pairs))
    assert_array_equal(found, [int(sp.binomial(a, b)) for a, b in pairs])


def test_logic():
    p, q = x > 0, y <= 1
    exprs = [p & q, p | q, p ^ q, ~(p & q), p >> q, sp.Equivalent(p, q), sp.ITE(p, q, ~q), sp.true]
    for a, b in [(1, 1), (1, 2), (0, 1), (0, 2)]:
        found = interpreted([x, y], exprs)(a, b)
        assert all(value.dtype == bool for value in found)
        assert found == [bool(e.subs({x: a, y: b})) for e in exprs]


def test_piecewise_without_a_match_is_nan():
    assert_array_equal(interpreted(x, sp.Piecewise((x, x > 0)))([1, -1]), [1, np.nan])


def test_constants_and_entries_broadcast(target):
    f = sc.lambdify([x, y], [(5 * x).diff(x), sp.Matrix([x, y]), x * y], target=target)
    slope, column, product = f(np.array([1.0, 2, 3]), 7)
    assert_array_equal(slope, [5, 5, 5])
    assert_array_equal(column, [[[1], [7]], [[2], [7]], [[3], [7]]])
    assert_array_equal(product, [7, 14, 21])
    assert [value.shape for value in f(1.0, 2.0)] == [(), (2, 1), ()]


def test_ranks_may_change_between_calls():
    f = interpreted([x, [y, z]], x + y * z)
    calls = [(1, [2, 3]), (1, np.array([2, 3])), (1, [[2, 4], 3]), ([[1], [2]], np.ones((2, 3)))]
    for a, (b, c) in [call for call in calls * 2 for _ in range(3)]:
        assert_array_equal(f(a, [b, c]), np.add(a, np.multiply(b, c)), strict=False)
    for a, pair in [call for call in calls * 2 for _ in range(3)]:
        assert_array_equal(f(a, pair), np.add(a, np.multiply(*pair)))


def test_arrangement_of_results():
    found = interpreted("x, y", {"a": (x, [y, 2]), "b": sp.Array([[x, y, 1]])})(3, y=4)
    assert found["a"] == (3, [4, 2])
    assert_array_equal(found["b"], [[3, 4, 1]])
    assert interpreted([], sp.pi)() == np.pi
    assert interpreted([[x, [y]], z], x - y * z)([1, [2]], 3) == -5


def test_symbols_are_real():
    assert_array_equal(interpreted(x, abs(x).diff(x))([-2, 3]), [-1, 1])


def test_dynamic_symbols_and_their_derivatives():
    q = dynamicsymbols("q")
    f = interpreted([q, q.diff()], sp.sin(q).diff() + q)
    assert_allclose(pickle.loads(pickle.dumps(f))(0.5, 2), 2 * np.cos(0.5) + 0.5)


A, B = sp.MatrixSymbol("A", 3, 3), sp.MatrixSymbol("B", 3, 3)
v = sp.MatrixSymbol("v", 3, 1)
MATRICES = [
    *(A * B.T * v - x * v, A.I * v, A**3 + sp.Identity(3), A**-2, sp.HadamardProduct(A, B)),
    *(sp.Trace(A * B) + sp.Determinant(A) + A[0, 2], A[1:, :2], sp.KroneckerProduct(A, v)),
    *(sp.BlockMatrix([[A, v], [v.T, sp.ZeroMatrix(1, 1)]]), sp.HadamardPower(A, x)),
    *(A.applyfunc(lambda e: sp.sin(x * e)), sp.Matrix([[x, 1, 0]]) * A),
    *(sp.Sum(A[i, i] * x**i, (i, 0, 2)), sp.FunctionMatrix(2, 3, sp.Lambda((i, j), i * x + j))),
]


@pytest.mark.parametrize("expr", MATRICES, ids=lambda expr: str(expr)[:40])
def test_matrix_expressions_alone_and_stacked(expr):
    rng = np.random.default_rng(0)
    stacks = [rng.uniform(1, 2, (2, *shape)) for shape in [(3, 3), (3, 3), (3, 1), ()]]
    f = interpreted([A, B, v, x], expr)
    for k in range(2):
        arrays = [stack[k] for stack in stacks]
        given = dict(zip([A, B, v], map(sp.ImmutableMatrix, arrays[:3]))) | {x: sp.Float(arrays[3])}
        exact = expr.xreplace(given).doit()
        exact = np.array(exact.as_explicit() if exact.is_Matrix else exact, float)
        assert_allclose(f(*arrays), exact, rtol=1e-9, strict=True)
        assert_allclose(f(*stacks)[k], exact, rtol=1e-9, strict=True)


def test_sizes_come_from_the_arguments():
    M, a = sp.MatrixSymbol("M", n, n), sp.IndexedBase("a", shape=(n,))
    assert_array_equal(interpreted(M, M + n * sp.Identity(n))(np.ones((2, 2))), [[3, 1], [1, 3]])
    assert interpreted(a, sp.Sum(a[i] ** 2, (i, 0, n - 1)))([1, 2, 3]) == 14


def test_sums_and_products():
    a, values = sp.IndexedBase("a"), np.array([1.0, 2, 3, 4])
    exprs = [
        sp.Sum(a[i] * x**i, (i, 0, n - 1)),
        sp.Sum(a[i] * a[j], (j, i + 1, n - 1), (i, 0, n - 1)),
        sp.Sum(x, (i, 1, n)) + sp.Sum(2**-i / i, (i, 1, 5)),
        sp.Product(x + a[n - i], (i, 1, n)),
    ]
    f = interpreted([a, n, x], exprs)
    for count in (0, 1, 4):
        found = f(values, count, [0.5, 2.0])
        for k, point in enumerate([0.5, 2.0]):
            head, fifths = values[:count], sum(2**-m / m for m in range(1, 6))
            pairs = (head.sum() ** 2 - head @ head) / 2
            exact = [head @ point ** np.arange(count), pairs, count * point + fifths]
            assert_allclose([value[k] for value in found], [*exact, np.prod(point + head)])
    with pytest.raises(IndexError):
        f(values, 5, 1.0)
    with pytest.raises(ValueError, match="whole number"):
        f(values, 2.5, 1.0)


def test_shared_subexpressions_are_visited_once():
    expr, exact = x, 0.3
    for _ in range(60):
        expr = sp.Add(sp.sin(expr, evaluate=False), sp.cos(expr, evaluate=False), evaluate=False)
        exact = np.sin(exact) + np.cos(exact)
    assert_allclose(interpreted(x, expr)(0.3), exact)


def test_formulas_are_stabilized():
    f = interpreted(x, [sp.exp(x) - 1, sp.log(1 + x), 1 - sp.cos(x), sp.log(1 + sp.exp(1 / x))])
    assert_allclose(f(1e-20), [1e-20, 1e-20, 5e-41, 1e20])


def test_scipy_takes_it_as_it_is(target):
    t = sp.Symbol("t")
    rhs = sp.Matrix([y, -x])
    f, jac = (sc.lambdify([t, [x, y]], e, target=target) for e in (list(rhs), rhs.jacobian([x, y])))
    path = integrate.solve_ivp(f, (0, 1), [0, 1], "Radau", jac=jac, rtol=1e-7, atol=1e-9)
    assert_allclose(path.y[:, -1], [np.sin(1), np.cos(1)], rtol=1e-5)
    g = sc.lambdify(x, sp.cos(x) - x, target=target)
    assert_allclose(optimize.brentq(g, 0, 1), 0.7390851332)
    assert_allclose(integrate.quad(g, 0, 1)[0], np.sin(1) - 0.5)
    model, times = sc.lambdify([t, x, y], x * sp.exp(-y * t), target=target), np.arange(5.0)
    assert_allclose(optimize.curve_fit(model, times, 2 * np.exp(-times / 2))[0], [2, 0.5])


@pytest.mark.parametrize(
    ("args", "expr", "error", "words"),
    [
        (x, sp.mathieuc(1, 2, x), NotImplementedError, "mathieuc"),
        (x, sp.elliptic_e(x, 0.5), NotImplementedError, "complete integral"),
        (x, sp.zoo * x, NotImplementedError, "no number for zoo"),
        (x, sp.Sum(sp.sin(x**i), (i, 0, sp.oo)), NotImplementedError, "finite limits"),
        (x, x + y, ValueError, "depends on y"),
        (x, sp.Function("f")(x), ValueError, r"f\(x\)"),
        ({x, y}, x, TypeError, "in order"),
        ([x, 1], x, TypeError, "symbols"),
        ([x, x], x, ValueError, "twice"),
        (x, "x + 1", TypeError, "not a SymPy expression"),
    ],
)
def test_what_it_cannot_take_is_named_at_once(args, expr, error, words):
    with pytest.raises(error, match=words):
        sc.lambdify(args, expr)


def test_bad_calls():
    f = interpreted([x, [y, z]], x + y + z)
    for args, error, words in [
        ((1,), TypeError, "missing"),
        ((1, 2), TypeError, "sequence"),
        ((1, [1, 2, 3]), ValueError, "2 values, not 3"),
        (("1", [1, 2]), TypeError, "real numbers"),
        (([1, 2], [[1, 2, 3], 1]), ValueError, "length 3"),
    ]:
        assert f(1, [2, 3]) == f(1, [2, 3]) == 6
        with pytest.raises(error, match=words):
            f(*args)
    with pytest.raises(TypeError, match="taget"):
        sc.lambdify(x, x, taget="cpu")


def test_from_sympy_is_part_of_a_model():
    data, theta = st.fvector("data"), st.fvector("theta")
    curve = sc.from_sympy(y * sp.exp(-z * x) / 3, {x: data, (y, z): theta})
    assert curve.dtype == "float32"
    slope = sc.grad(curve.sum(), theta).eval({data: [0, 1], theta: [3, 0]})
    assert_allclose(slope, [2 / 3, -1], rtol=1e-6)


def test_from_sympy_keeps_the_shape_of_a_sum():
    total = sp.Sum(x**i, (i, 0, 2))
    assert sc.from_sympy(total, {x: 2.0, y: np.ones((4, 5))}).eval().tolist() == 7


def test_sympy_is_imported_only_when_used():
    code = "import sys, symcomp; assert 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_calls_as_they_are_written_for_sympy():
    for options in [{"modules": "numpy"}, {"modules": ["scipy", np], "cse": True}]:
        assert sc.lambdify(x, x + 1, target="numpy", **options)(1) == 2
    for args in [{x: 0, y: 0}.keys(), iter([x, y]), sp.Array([x, y])]:
        assert sc.lambdify(args, x - y, "numpy", target="numpy")(sp.pi, sp.S.Half) == np.pi - 0.5
    with pytest.raises(ValueError, match="mpmath"):
        sc.lambdify(x, x, "mpmath")
    with pytest.raises(TypeError, match="real numbers"):
        interpreted(x, x)(y)


def test_diagonals_solves_and_dot_products():
    a, v = sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("v", 2, 1)
    formulas = [sp.DiagonalOf(a), sp.DiagonalMatrix(a), sp.DiagMatrix(v), sp.DotProduct(v, v)]
    found = interpreted([a, v], [*formulas, MatrixSolve(a, v)])([[2, 1], [0, 4]], [[4], [8]])
    expected = [[[2], [4]], [[2, 0], [0, 4]], [[4, 0], [0, 8]], 80, [[1], [2]]]
    assert [value.tolist() for value in found] == expected


def test_choices_between_numbers_keep_float32():
    formula = x * sp.Piecewise((1, x > 0), (2, True)) + sp.KroneckerDelta(x, 1) + sp.Heaviside(x)
    assert sc.from_sympy(formula, {x: st.fvector()}).dtype == "float32"


@pytest.mark.parametrize("other", [0, 7])
def test_the_numbers_in_a_large_matrix_take_no_code(other):
    symbols = sp.symbols("x:12")
    matrix = sp.diag(*(2 * symbol for symbol in symbols))
    matrix[0, 5] = other
    f, values = sc.lambdify([symbols], matrix), np.arange(24.0).reshape(12, 2)
    expected = np.stack([np.diag(2 * column) for column in values.T])
    expected[:, 0, 5] = other
    assert_array_equal(f(values), expected)
    assert_array_equal(f(values[:, 1]), expected[1])
    assert f.source.count("\n") < 100
