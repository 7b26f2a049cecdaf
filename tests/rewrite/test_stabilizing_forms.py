"""Every spelling of a formula has the same value and slope, far out where the plain one fails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import erf, erfc, exp, gammaln, log, log1p, sigmoid, softplus, sqrt, tanh
from symcomp.tensor.special import log1mexp, log_expit, log_ndtr, logit, ndtr, xlog1py, xlogy

x, y = st.scalars("x", "y")
LOG_2, LOG_10, LOG_PI = np.log([2, 10, np.pi])
LOG_ERFC_30 = np.log(special.erfcx(30)) - 900
SLOPE_30 = -2 / np.sqrt(np.pi) / special.erfcx(30)

# The point, the value and the slope, and then the spellings. Wherever it appears, y is 2.
FAMILIES = {
    "log sech squared": (400, 2 * LOG_2 - 800, -2, [
        log(1 - tanh(x) ** 2), log(-st.square(tanh(x)) + 1), log1p(-tanh(x) * tanh(x)),
        2 * log(sqrt(1 - tanh(x) ** 2)), log((1 - tanh(x) ** 2) ** 3) / 3,
        log((1 - tanh(x)) * (1 + tanh(x))), log(3 - 3 * tanh(x) ** 2) - np.log(3),
        log(1 / st.cosh(x) ** 2), log(st.cosh(x) ** -2), xlog1py(y, -tanh(x) ** 2) / 2,
        st.log2(1 - tanh(x) ** 2) * LOG_2, log(abs(tanh(x) ** 2 - 1)),
        log(y * (1 - tanh(x) ** 2)) - LOG_2,
    ]),
    "log of a small probability": (800, -800, -1, [
        log(1 - sigmoid(x)), log1p(-sigmoid(x)), log(-sigmoid(x) + 1), log(-(sigmoid(x) - 1)),
        xlogy(y, 1 - sigmoid(x)) / 2, xlog1py(y, -sigmoid(x)) / 2, logit(sigmoid(-x)),
        -logit(sigmoid(x)), st.log10(1 / (1 + exp(x))) * LOG_10, -st.log2(1 + exp(x)) * LOG_2,
        log(exp(-x) * (1 / (1 + exp(-x)))), log(exp(-x) * (1 + exp(-x)) ** -1),
        log(2 / (2 + 2 * exp(x))), log(0.5 - 0.5 * tanh(x / 2)), log(1 / (1 + np.e**x)),
        log(1 / (1 + 2 ** (x / LOG_2))), log1mexp(log_expit(x)), log1mexp(log1mexp(-x)),
        log1mexp(-exp(-x)), log(1 - exp(-exp(-x))), log(softplus(-x)), log(log1p(exp(-x))),
        log(exp(-x) / (y * (1 + exp(-x)) ** 2)) + LOG_2, log(-log_expit(x)),
        log(sigmoid(x + y) - sigmoid(x)) - np.log(1 - np.exp(-2)),
        log(tanh(x / 2 + y) - tanh(x / 2)) - np.log(2 - 2 * np.exp(-4)),
        log(st.where(y > 0, exp(-x), 0)), log(y ** (-x / LOG_2)),
    ]),
    "log of a large number": (800, 800, 1, [
        log(exp(x) - 1), log(y * st.expm1(x) / 2), log(2 * st.sinh(x)), log(exp(x) - exp(-x)),
        log(-2 * st.sinh(-x)), log(st.sinh(x) / y) + 2 * LOG_2, log(st.cosh(x) - 1) + LOG_2,
        log(st.i0(x) / st.special.i0e(x)), log(st.i1(x) / st.special.i1e(x)),
        log(st.erfcx(-sqrt(x))) - LOG_2, log(1 + y * exp(x)) - LOG_2, log1p(y * exp(x)) - LOG_2,
        log(y + exp(x)), log(exp(x) + y + 1), log(st.exp2(x)) / LOG_2,
        3 * log(st.cbrt(exp(x))),
    ]),
    "probability": (800, 1, 0, [
        exp(x) / (1 + exp(x)), exp(x) * (1 / (exp(x) + 1)), (1 + exp(x)) ** -1 * exp(x),
        y * exp(x) / (2 + 2 * exp(x)), exp(x) / (y * (1 + exp(x))) * 2, (exp(x) - 1) / (exp(x) + 1),
        -(1 - exp(x)) / (1 + exp(x)), exp(x) * (1 / (exp(x) + exp(y))), st.sinh(x) / st.cosh(x),
        y * exp(x) / (y * exp(x) + 3 * exp(y)), exp(x) ** 2 / st.square(1 + exp(x)),
        1 / (1 + y * exp(-x)), exp(x) / (y + exp(x)),
    ]),
    "normal tail": (30, LOG_ERFC_30, SLOPE_30, [
        log(1 - erf(x)), log1p(-erf(x)), log(erf(x + y) - erf(x)), log(erfc(x) - erfc(x + y)),
        log(erf(-x) - erf(-x - y)), log(erfc(-x - y) - erfc(-x)), log(2 - erfc(-x)),
        log(0.5 * (1 + erf(x + y)) - 0.5 * (1 + erf(x))) + LOG_2, log(abs(erf(x) - erf(x + y))),
        log((erf(x + y) - erf(x)) / y) + LOG_2, log(sqrt(1 - erf(x))) * 2,
        log(ndtr(2**0.5 * (x + y)) - ndtr(2**0.5 * x)) + LOG_2,
        log1mexp(log_ndtr(2**0.5 * x)) + LOG_2,
    ]),
    "rising factorial": (1e18, 2 * np.log(1e18), 2e-18, [
        gammaln(x + y) - gammaln(x), -gammaln(x) + gammaln(y + x), gammaln(x) - gammaln(x - y),
        gammaln(x + y) - gammaln(y) - gammaln(x), gammaln(y) - (gammaln(x) - gammaln(x + y)),
        4 * (gammaln((x + 1) / 2) - gammaln(x / 2)) + 2 * LOG_2, log(st.gamma(x + y) / st.gamma(x)),
        gammaln(x + 1) - gammaln(y + 1) - gammaln(x - y + 1) + LOG_2,
        gammaln(x + y) - gammaln(y + 1) - gammaln(x) + LOG_2,
        -(gammaln(y) + gammaln(x) - gammaln(x + y)),
        0.5 * gammaln(x + 2 * y) - 0.5 * gammaln(x),
    ]),
    "near one": (1e-20, 1e-20, 1, [
        exp(x) - 1, (3 * exp(x) - 3) / 3, exp(x) + 2 * x - 1 - 2 * x, (2**x - 1) / LOG_2,
        1 - x - exp(-2 * x), log(x + 1), st.log2(1 + x) * LOG_2, st.log10(1 + x) * LOG_10,
        2 * log(sqrt(1 + x)), log((1 + x) ** 3) / 3, log((1 + x) * (1 + x)) / 2, log(1 / (1 - x)),
        log((y + 2 * x) * (1 / y)), log((y + 2 * x) * y**-1), 2 * ((1 + x) ** 0.5 - 1),
        (exp(x) - exp(-x)) / 2, 4 * sigmoid(x) - 2, xlogy(y, 1 + x) / 2,
    ]),
}  # fmt: skip


@pytest.mark.parametrize("name", FAMILIES)
def test_spellings_agree_in_value_and_slope(name):
    at, value, slope, spellings = FAMILIES[name]
    outputs = [st.stack([z, sc.grad(z, x)]) for z in spellings]
    found = sc.function([x, y], outputs, target="numpy")(at, 2)
    wrong = {k: z for k, z in enumerate(found) if not np.allclose(z, [value, slope], 1e-10, 1e-300)}
    assert not wrong


def test_formulas_that_were_right_stay_right(target):
    v, w = st.vectors("v", "w")
    outputs = [1 / (1 - exp(x)), 1 / (exp(-x) - 1), 1 / log(1 - x), log(1 / (x * y))]
    outputs += [log(exp(v) @ exp(w)), log(st.erf(8 + x) - st.erf(7 + x))]
    found = sc.function([x, y, v, w], outputs, target=target)(0, -1, [-500] * 3, [709] * 3)
    assert_allclose(found, [np.inf, np.inf, np.inf, np.nan, 209 + np.log(3), -51.52823136])


def test_exact_results_stay_exact():
    n = st.vector("n")
    powers = np.arange(1.0, 16)
    assert_array_equal(st.log2(1 + n).eval({n: 2**powers - 1}), powers)
    assert_array_equal(st.log10(n / (y * y)).eval({n: 4 * 10**powers, y: 2}), powers)
    assert_array_equal((2**n - 1).eval({n: powers}), 2**powers - 1)
    assert (y - 1 + exp(x)).eval({x: -50, y: 1}) == np.exp(-50)


def test_even_functions_of_a_size_are_smooth_at_zero():
    spellings = [abs(x) ** 2, abs(x) * abs(x), st.hypot(x, x * x) ** 2, 2 * st.cosh(abs(x))]
    curvatures = [sc.grad(sc.grad(z, x), x) for z in [*spellings, -2 * st.cos(abs(x))]]
    assert_array_equal(sc.function([x], curvatures, target="numpy")(0), 2)


def test_softplus_by_its_two_sides_is_smooth_at_zero():
    spellings = [st.maximum(x, 0) - x * y + log1p(exp(-abs(x)))]
    spellings += [log(1 + exp(-abs(y - x))) + st.maximum(x, y)]
    curvatures = [sc.grad(sc.grad(z, x), x) for z in spellings]
    assert_array_equal(sc.function([x, y], curvatures, target="numpy")(0, 0), 0.25)


def test_a_term_of_zero_beside_an_ordinary_one_keeps_its_slope():
    cost = log(y + exp(x) * (sigmoid(x) - sigmoid(-x)))
    assert_allclose(sc.grad(cost, x).eval({x: 0, y: 2}), 0.25)


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu tanh"])
def test_gated_activations_at_the_ends(name):
    v, (function, *options) = st.fvector("v"), name.split()
    z = getattr(sc.nn, function)(v, *options)
    f = sc.function([v], [z, sc.grad(z.sum(), v)], target="numpy")
    points = np.float32([-np.inf, -1e30, 1e30, np.inf])
    assert_array_equal(f(points), [np.maximum(points, 0), [0, 0, 1, 1]])


def test_a_flat_leaky_relu_is_zero_at_minus_infinity():
    assert sc.nn.leaky_relu(x, y).eval({x: -np.inf, y: 0}) == 0


def test_binary_cross_entropy_of_infinite_logits():
    z = st.vector("z")
    loss = sc.nn.binary_cross_entropy_with_logits(z, [0, 1, 1, 0, 0.5], reduction="none")
    f = sc.function([z], [loss, sc.grad(loss.sum(), z)], target="numpy")
    expected = [[0, 0, np.inf, np.inf, np.inf], [0, 0, -1, 1, 0.5]]
    assert_array_equal(f(np.inf * np.array([-1, 1, -1, 1, 1])), expected)
