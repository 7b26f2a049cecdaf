"""The floating-point functions against mpmath, and against NumPy or SciPy at special values."""

import functools
import itertools
import re
from fractions import Fraction
from pathlib import Path

import mpmath as mp
import numba
import numpy as np
import pytest
import scipy.special

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu import scalars, special

SAMPLES = 120
DTYPES = [np.float32, np.float64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def documented_bounds():
    """The manual's table of bounds in ulp, so that it cannot drift from what is tested."""
    page = (Path(__file__).parents[3] / "docs" / "accuracy.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \| ([\d.]+) \|$", page, re.MULTILINE)
    return {
        name: {np.float32: float(single), np.float64: float(double)}
        for names, single, double in rows
        for name in re.findall(r"`(\w+)`", names)
    }


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e10 else 1 / (x * mp.sqrt(mp.pi))


def ndtr(x):
    return mp.ncdf(x) if abs(x) < 1e10 else mp.mpf(x > 0)


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    start = mp.mpf(scipy.special.ndtri(float(p)))
    return start - (mp.ncdf(start) - p) / mp.npdf(start)


def betaln(a, b):
    with mp.workprec(100 + max(0, mp.mag(max(a, b)))):
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


ALL, POSITIVE, UNIT, EXPONENT = (-np.inf, np.inf), (0, np.inf), (-1, 1), (-1100, 1100)
# Each function's exact form, then the range of each operand.
EXACT = {
    "exp": (mp.exp, EXPONENT),
    "exp2": (lambda x: 2**x, EXPONENT),
    "expm1": (mp.expm1, EXPONENT),
    "sinh": (mp.sinh, EXPONENT),
    "cosh": (mp.cosh, EXPONENT),
    "tanh": (mp.tanh, ALL),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), EXPONENT),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), EXPONENT),
    "logaddexp": (lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), EXPONENT, EXPONENT),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, (-1, np.inf)),
    "arcsinh": (mp.asinh, ALL),
    "arccosh": (mp.acosh, (1, np.inf)),
    "arctanh": (mp.atanh, UNIT),
    "power": (mp.power, POSITIVE, EXPONENT),
    "sqrt": (mp.sqrt, POSITIVE),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), ALL),
    "hypot": (mp.hypot, ALL, ALL),
    "sin": (mp.sin, ALL),
    "cos": (mp.cos, ALL),
    "tan": (mp.tan, ALL),
    "arcsin": (mp.asin, UNIT),
    "arccos": (mp.acos, UNIT),
    "arctan": (mp.atan, ALL),
    "arctan2": (mp.atan2, ALL, ALL),
    "erf": (mp.erf, ALL),
    "erfc": (mp.erfc, (-50, 50)),
    "erfcx": (erfcx, (-30, np.inf)),
    "erfinv": (mp.erfinv, UNIT),
    "ndtr": (ndtr, ALL),
    "log_ndtr": (log_ndtr, ALL),
    "ndtri": (ndtri, (0, 1)),
    "gamma": (mp.gamma, (-200, 200)),
    "gammaln": (mp.loggamma, POSITIVE),
    "digamma": (mp.digamma, POSITIVE),
    "betaln": (betaln, POSITIVE, POSITIVE),
    "i0": (lambda x: mp.besseli(0, x), EXPONENT),
    "i1": (lambda x: mp.besseli(1, x), EXPONENT),
    "i0e": (lambda x: mp.besseli(0, abs(x)) * mp.exp(-abs(x)), ALL),
    "i1e": (lambda x: mp.sign(x) * mp.besseli(1, abs(x)) * mp.exp(-abs(x)), ALL),
}
# These subtract terms of about this size, so their error near a zero is absolute.
SMALLEST_SCALE = {"logaddexp": 1.0, "betaln": 8.0}


@functools.cache
def kernel(name):
    function = getattr(scalars, name, None) or getattr(special, name)

    def unary(out, x):
        for i in range(len(out)):
            out[i] = function(x[i])

    def binary(out, x, y):
        for i in range(len(out)):
            out[i] = function(x[i], y[i])

    is_unary = name in EXACT and len(EXACT[name]) == 2
    return numba.njit(unary if is_unary else binary, error_model="numpy", no_cfunc_wrapper=True)


def evaluate(name, *operands):
    operands = [np.array(each) for each in np.broadcast_arrays(*operands)]
    out = np.empty_like(operands[0])
    kernel(name)(out, *operands)
    return out


def draw(rng, dtype, low, high, count):
    """Numbers strictly inside a range: from every binade, of ordinary size, and near 1."""
    info, size = np.finfo(dtype), 40 * count
    overflow = np.log(info.max)
    sizes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, size),
        2 ** rng.uniform(-10, 45, size),
        1 + rng.choice([-1, 1], size) * 2 ** rng.uniform(-info.nmant, 0, size),
        overflow + rng.uniform(-1, 1, size),
        *(rng.uniform(0, limit, size) for limit in (1, 3, 10, 40, 1.06 * overflow)),
    ]
    x = (np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * size)).astype(dtype)
    return rng.permutation(x[(x > low) & (x < high)])[:count]


def worst_error(found, exact, operands, smallest_scale=0.0):
    """The largest error in units in the last place, and the operands that give it."""
    dtype, errors = found.dtype.type, []
    with mp.workprec(110):
        for result, *point in zip(found.tolist(), *(each.tolist() for each in operands)):
            truth = exact(*map(mp.mpf, point))
            nearest = dtype(float(truth))
            if np.isfinite(nearest) and np.isfinite(result):
                ulp = float(np.spacing(dtype(max(abs(nearest), smallest_scale))))
                errors.append((float(abs(result - truth) / ulp), point))
            else:
                errors.append((0.0 if result == nearest else np.inf, point))
    return max(errors)


def measure(name, dtype, count):
    exact, *ranges = EXACT[name]
    rng = np.random.default_rng(0)
    operands = [draw(rng, dtype, *each, count) for each in ranges]
    return worst_error(evaluate(name, *operands), exact, operands, SMALLEST_SCALE.get(name, 0.0))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_error_is_within_the_documented_bound(name, dtype):
    error, point = measure(name, dtype, SAMPLES)
    assert error <= documented_bounds()[name][dtype], point


def reference(name, *operands):
    wide = [each.astype(np.float64) for each in operands]
    if name == "softplus":
        return np.logaddexp(0, *wide)
    if name in ("i0", "i1"):
        # SciPy gives NaN at infinity.
        return getattr(scipy.special, name)(np.clip(*wide, -1e300, 1e300))
    name = {"sigmoid": "expit"}.get(name, name)
    return (getattr(np, name, None) or getattr(scipy.special, name))(*wide)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.tiny, 0.5, 1, 2, 3, 2000, info.max, np.inf, np.nan]
    values = [sign * size for size in sizes for sign in (1, -1)]
    if name == "betaln":
        values = [0.5, 1, 2, 2000, np.nan]
    # Repeated, so that each value meets both the vector loop and its scalar remainder.
    points = list(itertools.product(values, repeat=len(EXACT[name]) - 1))
    operands = np.array(points * 7, dtype).T
    found, expected = evaluate(name, *operands), reference(name, *operands).astype(dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-6 if dtype == np.float32 else 1e-11)
    if name not in ("gammaln", "betaln"):
        zero = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zero]), np.signbit(expected[zero]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_next_to_multiples_of_half_pi(name, dtype):
    angles = (np.rint(2 ** np.linspace(0, 45, 300)) * (np.pi / 2)).astype(dtype)
    error, point = worst_error(evaluate(name, angles), EXACT[name][0], [angles])
    assert error <= documented_bounds()[name][dtype], point


@pytest.mark.parametrize("dtype", DTYPES)
def test_power_with_results_across_the_range(dtype):
    rng = np.random.default_rng(3)
    x = rng.uniform(0.5, 2, 2000).astype(dtype)
    y = (rng.uniform(-1.06, 1.01, len(x)) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    error, point = worst_error(evaluate("power", x, y), mp.power, [x, y])
    assert error <= documented_bounds()["power"][dtype], point


@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_powers(dtype):
    exponents, x = [-127, -7, -4, 9, 10, 63, 127], st.vector(dtype=dtype)
    f = sc.function([x], [x**n for n in exponents])
    assert " power(" not in f.source
    rng, info = np.random.default_rng(3), np.finfo(dtype)
    edges = np.array([0, 1, np.inf, np.nan, info.max, info.smallest_subnormal], dtype)
    edges = np.concatenate([edges, -edges])
    for k, n in enumerate(exponents):
        results = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, 300)
        bases = (2 ** (results / n) * rng.choice([-1, 1], 300)).astype(dtype)
        error, point = worst_error(f(bases)[k], mp.power, [bases, np.full(300, n)])
        assert error <= documented_bounds()["power"][dtype], point
        assert f(edges)[k].astype(str).tolist() == (edges**n).astype(str).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_by_arrays_of_integers(dtype):
    x, n = st.vector(dtype=dtype), st.wvector()
    f = sc.function([x, n], x**n)
    assert " power(" not in f.source
    rng, info = np.random.default_rng(3), np.finfo(dtype)
    exponents = rng.choice([*range(-34, 0), *range(2, 34), 1000, -(2**15)], 900).astype("int16")
    results = rng.uniform(info.minexp - info.nmant - 2, info.maxexp - 1, 900)
    with np.errstate(all="ignore"):
        bases = (2 ** (results / exponents) * rng.choice([-1, 1], 900)).astype(dtype)
    usable = np.isfinite(bases) & (bases != 0)
    bases, exponents = bases[usable], exponents[usable]
    error, point = worst_error(f(bases, exponents), mp.power, [bases, exponents.astype(dtype)])
    assert error <= documented_bounds()["power"][dtype], point
    edges = np.array([0, 1, np.inf, np.nan, info.max, info.smallest_subnormal], dtype)
    bases, exponents = (a.ravel() for a in np.meshgrid([*edges, *-edges], np.int16(range(-33, 34))))
    with np.errstate(all="ignore"):
        expected = bases**exponents
    assert f(bases, exponents).astype(str).tolist() == expected.astype(str).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_powers_stay_finite_just_below_overflow(dtype):
    top, exponents = np.finfo(dtype).max, [-127, -21, -12, 9, 12, 16, 19, 27, 31, 127]
    x, n = st.matrix(dtype=dtype), st.wvector()
    edges = (float(top) ** (1 / np.array(exponents))).astype(dtype)[:, None]
    bases = edges + np.spacing(edges) * np.arange(-300, 301, dtype=dtype)
    constant = st.stack([x[k] ** exponent for k, exponent in enumerate(exponents)])
    exact = [[Fraction(float(b)) ** k for b in row] for row, k in zip(bases, exponents)]
    wanted = [[float(y) if y <= float(top) else np.inf for y in row] for row in exact]
    for found in sc.function([x, n], [constant, x ** n[:, None]])(bases, np.int16(exponents)):
        np.testing.assert_allclose(found, wanted, 2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_that_people_expect_to_be_exact(dtype):
    def check(name, expected, *operands):
        found = evaluate(name, *(np.asarray(each, dtype) for each in operands))
        np.testing.assert_array_equal(found, np.asarray(expected, dtype))

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    check("exp2", np.ldexp(1.0, exponents), exponents)
    check("log2", exponents, np.ldexp(1.0, exponents))
    check("log10", range(23), [float(10**k) for k in range(23)])
    for name, x, y in [("exp", 0, 1), ("log", 1, 0), ("cos", 0, 1), ("cosh", 0, 1), ("i0", 0, 1)]:
        check(name, [y], [x])
    for name, x, y in [("sigmoid", 0, 0.5), ("ndtr", 0, 0.5), ("tanh", 30, 1), ("erf", 7, 1)]:
        check(name, [y], [x])
    pairs = itertools.product(range(-300, 300), range(30))
    exact = [(b**e, b, e) for b, e in pairs if abs(b**e) < 2**info.nmant]
    check("power", *zip(*exact))


@pytest.mark.parametrize(
    ("name", "exact"), [("gammaln", lambda x: mp.loggamma(x).real), ("digamma", mp.digamma)]
)
def test_reflection_to_negative_arguments(name, exact):
    x = draw(np.random.default_rng(1), np.float64, -1e6, 0, SAMPLES)
    error, point = worst_error(evaluate(name, x), exact, [x], smallest_scale=8.0)
    assert error <= documented_bounds()[name][np.float64], point


@pytest.mark.parametrize("dtype", DTYPES)
def test_polygamma(dtype):
    rng = np.random.default_rng(2)
    n = rng.choice([0, 1, 1, 2, 3, 6, 15], SAMPLES).astype(dtype)
    x = draw(rng, dtype, 0, 1e9, SAMPLES)
    error, point = worst_error(evaluate("polygamma", n, x), mp.polygamma, [n, x])
    assert error <= documented_bounds()["polygamma"][dtype], point

    edges = [0, -1, -2, -0.3, -7.8, -40.25, np.inf, np.nan]
    n, x = np.array(list(itertools.product([1, 2, 3], edges)), dtype).T
    expected = scipy.special.polygamma(n.astype(int), x.astype(np.float64))
    np.testing.assert_allclose(
        evaluate("polygamma", n, x), expected, rtol=1e3 * np.finfo(dtype).eps
    )
    assert np.isnan(evaluate("polygamma", np.array([-1, 1.5, np.nan], dtype), dtype(2))).all()


def test_betaln_at_negative_arguments_and_poles():
    values = [-20.3, -2.6, -0.2, 0, 0.7, 5, 50.1]
    a, b = np.array([p for p in itertools.product(values, values) if p != (0, 0)]).T
    np.testing.assert_allclose(evaluate("betaln", a, b), scipy.special.betaln(a, b), rtol=1e-12)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for function_name in EXACT:
            print(
                function_name, *(measure(function_name, each, 5000) for each in DTYPES), flush=True
            )
