"""Each distribution against SciPy's, at ordinary and extreme parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor.random import RandomStream

COUNT = 10_000
LEVEL = 1e-4


def draw(*variables, target="numpy"):
    return sc.function([], list(variables), target=target)()


def columns(name, cases):
    """A sample for each row of parameters, all from one graph."""
    method = getattr(RandomStream(1), name)
    return draw(method(*np.transpose(cases), size=(COUNT, len(cases))))[0].T


def assert_follows(values, law):
    """A count is spread evenly over its step of the distribution function."""
    levels = law.cdf(values)
    if values.dtype.kind == "i":
        levels -= (levels - law.cdf(values - 1)) * np.random.default_rng(0).random(len(values))
    assert stats.kstest(levels, "uniform").pvalue > LEVEL, (law.args, law.kwds)


LAWS = {
    "lognormal": (lambda m, s: stats.lognorm(s, scale=np.exp(m)), [(1, 2), (-300, 50)]),
    "laplace": (stats.laplace, [(1, 2), (0, 1e-300)]),
    "logistic": (stats.logistic, [(1, 2), (0, 1e300)]),
    "gumbel": (stats.gumbel_r, [(1, 2)]),
    "weibull": (stats.weibull_min, [[0.02], [1.5], [1e8]]),
    "standard_gamma": (stats.gamma, [[2.5]]),
    "chisquare": (stats.chi2, [[0.05], [3], [1e12]]),
    "standard_t": (stats.t, [[0.05], [1], [4], [1e12], [np.inf]]),
    "beta": (stats.beta, [(2, 3), (0.5, 0.5), (0.02, 4), (1e9, 3e9), (1, 1e12)]),
    "poisson": (stats.poisson, [[1e-3], [0.7], [9.99], [10], [33.3], [1000.5], [1e9]]),
    "geometric": (stats.geom, [[0.999], [0.3], [1e-12]]),
    "negative_binomial": (stats.nbinom, [(3, 0.4), (0.01, 1e-3), (1e9, 1 - 1e-8), (2.5, 1e-9)]),
    "vonmises": (lambda mu, k: stats.vonmises(k, mu), [(0, k) for k in (1e-9, 0.3, 4, 1e3, 1e20)]),
}


@pytest.mark.parametrize("name", LAWS)
def test_distribution(name):
    law, cases = LAWS[name]
    for case, values in zip(cases, columns(name, cases)):
        assert_follows(values, law(*case))


def test_distributions_without_parameters():
    rng = RandomStream(2)
    found = draw(rng.standard_cauchy(COUNT, "float32"), rng.standard_exponential(COUNT))
    assert found[0].dtype == "float32"
    assert_follows(found[0], stats.cauchy())
    assert_follows(found[1], stats.expon())


def test_a_huge_poisson_rate_keeps_its_spread_and_its_last_bit():
    [counts] = columns("poisson", [[9e18]])
    assert_follows((counts - 9 * 10**18) / 3e9, stats.norm())
    assert abs((counts & 1).mean() - 0.5) < 0.02


def test_tiny_shapes_choose_a_corner_in_proportion():
    for values in columns("beta", [(1e-5, 3e-5), (1e-300, 3e-300), (1e-310, 3e-310)]):
        assert abs(values.mean() - 0.25) < 0.02


def test_degenerate_parameters():
    rng = RandomStream(3)
    pairs = [
        (rng.poisson(0), 0),
        (rng.geometric([1, 1e-300]), [1, 2**63 - 1]),
        (rng.negative_binomial(3, 1), 0),
        (rng.weibull([0, np.nan]), [0, np.nan]),
        (rng.vonmises([1, 7, 0], [np.inf, 1e300, np.nan]), [1, 7 - 2 * np.pi, np.nan]),
        (rng.dirichlet([[0, 2], [0, 0], [np.nan, 1]]), [[0, 1], [0, 0], [np.nan, np.nan]]),
        (rng.multinomial([0, 5], [0, 1, 0]), [[0, 0, 0], [0, 5, 0]]),
        (rng.multinomial(5, [0.0, 0.0]), [0, 5]),
        (rng.poisson(3, size=(0, 2)), np.zeros((0, 2))),
    ]
    for found, (_, expected) in zip(draw(*(x for x, _ in pairs)), pairs):
        assert_allclose(found, expected, 1e-14)
    assert_follows(draw(rng.vonmises(2, 0, COUNT))[0], stats.uniform(-np.pi, 2 * np.pi))


def test_vectors_have_the_right_margins_and_totals():
    rng, alpha, p = RandomStream(4), np.array([0.1, 2, 5]), [0.2, 1e-12, 0.5, 0.3 - 1e-12]
    shares, counts = draw(rng.dirichlet(alpha, COUNT), rng.multinomial([7, 10**12], p, (1000, 2)))
    assert_allclose(shares.sum(-1), 1)
    for a, values in zip(alpha, shares.T):
        assert_follows(values, stats.beta(a, alpha.sum() - a))
    for n, table in zip([7, 10**12], counts.transpose(1, 2, 0)):
        assert_array_equal(table.sum(0), n)
        for chance, values in zip(p, table):
            assert_follows(values, stats.binom(n, chance))


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("poisson", [-1.0], "negative"),
        ("poisson", [np.nan], "NaN"),
        ("poisson", [1e19], "too large"),
        ("beta", [0.0, 1], "positive"),
        ("standard_t", [0.0], "positive"),
        ("geometric", [0.0], "positive"),
        ("negative_binomial", [1.0, 0], "too small"),
        ("multivariate_normal", [[0, 0], [[1, 2], [2, 1]]], "semidefinite"),
        ("multivariate_normal", [[0, 0], [[1, 0.5], [0, 1]]], "symmetric"),
        ("multivariate_normal", [[0], np.eye(2)], "2"),
        ("dirichlet", [1.0], "dimension"),
        ("multinomial", [3, [0.7, 0.7, 0]], "more than 1"),
    ],
)
def test_parameters_out_of_range(name, given, words):
    with pytest.raises(ValueError, match=words):
        draw(getattr(RandomStream(0), name)(*given))


def test_derivatives_follow_the_draw_or_are_refused():
    rng, x = RandomStream(5), st.scalar("x")
    drawn = [rng.gumbel(0, x), rng.weibull(x), rng.vonmises(x, 2), rng.poisson(x) * x]
    f = sc.function([x], [drawn, [sc.grad(y, x) for y in drawn]], target="numpy")
    (a, b, _, d), slopes = f(2)
    assert_allclose(slopes, [a / 2, -b * np.log(b) / 2, 1, d / 2])
    for y in rng.beta(x, 1), rng.standard_t(x), rng.vonmises(0, x), rng.chisquare(x):
        with pytest.raises(TypeError, match="no derivative"):
            sc.grad(y, x)


def test_multivariate_normal_with_graded_singular_and_stacked_covariances():
    rng, scales = RandomStream(8), np.array([1e-9, 1, 1e9])
    factor = np.array([[1, 0, 0], [0.5, 1, 0], [-2, 1, 0.5]])
    cov = factor @ factor.T * scales * scales[:, None]
    *full, flat = draw(
        *(rng.multivariate_normal(scales, cov, COUNT, method=m) for m in ("svd", "cholesky")),
        rng.multivariate_normal([0, 0], [np.ones((2, 2)), np.diag([0, 4])], (COUNT, 2)),
    )
    for values in full:
        white = np.linalg.solve(factor, (values / scales - 1).T)
        assert_follows((white**2).sum(0), stats.chi2(3))
        assert_allclose(np.cov(white), np.eye(3), atol=0.05)
    assert_allclose(flat[:, 0, 0], flat[:, 0, 1], atol=1e-7)
    assert not flat[:, 1, 0].any()
    assert_follows(flat[:, 1, 1], stats.norm(0, 2))


@pytest.mark.parametrize("check_valid", ["warn", "ignore"])
def test_multivariate_normal_where_a_variance_is_only_rounding(check_valid):
    cov = np.array([[[1e-32, 1e-15], [1e-15, 1]], [[1e-40, 5e-21], [5e-21, 1]]])
    [values] = draw(RandomStream(3).multivariate_normal([0, 0], cov, (COUNT, 2), check_valid))
    assert abs(values[:, 0, 0]).max() < 1e-13
    assert_follows(values[:, 0, 1], stats.norm())
    assert_follows(values[:, 1, 0] * 1e20, stats.norm())


def test_multivariate_normal_has_a_derivative_at_the_identity():
    t, direction = st.scalar("t"), np.array([[1, 2], [2, -3]])
    y = RandomStream(9).multivariate_normal([0, 0], np.eye(2) + t * direction)
    value, slope = sc.function([t], [y, sc.jacobian(y, t)], target="numpy")(0)
    assert_allclose(slope, direction @ value / 2)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("poisson", [900]),
        ("binomial", [900, 0.5]),
        ("negative_binomial", [900, 0.5]),
        ("geometric", [1e-3]),
        ("multinomial", [900, [0.5, 0.5]]),
    ],
)
def test_counts_do_not_wrap_around(name, given):
    method = getattr(RandomStream(0), name)
    [wide] = draw(method(*given, size=5, dtype="int16"))
    assert wide.dtype == "int16" and wide.max() > 255
    with pytest.raises(ValueError, match="too large for uint8"):
        draw(method(*given, size=5, dtype="uint8"))


def test_each_lane_has_its_own_draw():
    rng, n = RandomStream(6), st.lscalar("n")
    one = [rng.poisson(n), rng.multinomial(n, [0.4, 0.6])[0]]
    counts, firsts = draw(*sc.vectorize(one, {n: np.full(30, 20)}))
    assert len(set(counts)) > 5 and len(set(firsts)) > 5
    assert_follows(counts, stats.poisson(20))
    assert_follows(firsts, stats.binom(20, 0.4))


def test_targets_agree(target):
    def sample(target):
        rng = RandomStream(7)
        drawn = rng.poisson([2, 50, 1e15]), rng.vonmises(1, [0, 9]), rng.dirichlet([1e-3, 2])
        return np.concatenate(draw(*drawn, target=target))

    assert_allclose(sample(target), sample("numpy"), 1e-12)
