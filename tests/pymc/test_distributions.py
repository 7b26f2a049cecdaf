"""The log density and log-CDF of every distribution are PyTensor's, in value and gradient."""

import contextlib

import numpy as np
import pytest

pytest.importorskip("pymc", reason="needs the pymc extra, and so Python 3.12")

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from symcomp.pymc import logp_and_grad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PLAIN = "FAST_COMPILE"
REAL, POSITIVE, UNIT = [-1.3, 0.2, 2.1], [0.7, 1.4, 3.2], [0.15, 0.5, 0.9]
COUNTS, LABELS = np.array([0, 2, 5]), np.array([0, 2, 1])
PATH, ROWS = [0.3, -0.2, 0.5, 1.1], [[0.3, -0.2], [1.0, 0.4], [-0.6, 0.1]]
RING = np.roll(np.eye(4, dtype=int), 1, 0) + np.roll(np.eye(4, dtype=int), -1, 0)


def of(name, *args, **options):
    """A distribution. Floats and lists of them become free, and functions are given `free`."""
    return lambda free: getattr(pm, name).dist(
        *map(free, args), **{key: free(x) for key, x in options.items()}
    )


def factor(free):
    return pt.tril(free([[1.2, 0.0], [0.4, 0.9]]))


def covariance(free):
    lower = factor(free)
    return lower @ lower.T


def shares(free):
    return pt.special.softmax(free([0.1, -0.4, 0.6]), axis=0)


def fixed(x):
    return lambda free: x


NORMAL, PAIR = of("Normal", 0.1, 1.3), of("MvNormal", [0.1, 0.2], chol=factor)
# The values, then the arguments of `dist`, with those that go by name in a dict.
TABLE = {
    "AR": (PATH, [0.2, 0.5], 0.8, {"init_dist": NORMAL, "constant": True, "steps": 3}),
    "AsymmetricLaplace": (REAL, 1.4, 0.3, 0.8),
    "Bernoulli": (np.array([0, 1]), 0.3),
    "Beta": (UNIT, 1.6, 2.3),
    "BetaBinomial": (2, 1.6, 2.3, 7),
    "Binomial": (COUNTS, 7, 0.3),
    "CAR": (PATH, [0.1, 0.0, 0.2, 0.3], RING, [0.4], [1.5]),
    "Categorical": (LABELS, shares),
    "Cauchy": (REAL, 0.3, 1.2),
    "Censored": (np.array([-1.0, 0.3, 2.0]), NORMAL, -1, 2),
    "ChiSquared": (POSITIVE, 2.6),
    "CustomDist": (POSITIVE, 0.3, {"dist": fixed(lambda m, size: pt.exp(pm.Normal.dist(m)))}),
    "DensityDist": (REAL, 0.3, {"logp": fixed(lambda value, m: -((value - m) ** 4))}),
    "DiracDelta": (np.array([2, 2]), 2),
    "Dirichlet": (shares, POSITIVE),
    "DirichletMultinomial": (COUNTS, 7, POSITIVE),
    "DiscreteUniform": (COUNTS, -1, 7),
    "DiscreteWeibull": (COUNTS, 0.7, 1.2),
    "EulerMaruyama": (
        *(PATH, 1, fixed(lambda x, a: (-a * x, a)), lambda free: (free(0.4),)),
        {"init_dist": NORMAL, "steps": 3},
    ),
    "ExGaussian": (REAL, 0.3, 1.2, {"nu": 0.8}),
    "Exponential": (POSITIVE, 1.3),
    "Flat": (REAL,),
    "GARCH11": (PATH, 0.4, 0.3, 0.2, 0.8, {"steps": 3}),
    "Gamma": (POSITIVE, 2.2, 1.3),
    "GaussianRandomWalk": (PATH, 0.1, 0.8, {"init_dist": NORMAL, "steps": 3}),
    "Geometric": (COUNTS + 1, 0.3),
    "Gumbel": (REAL, 0.3, 1.2),
    "HalfCauchy": (POSITIVE, 1.2),
    "HalfFlat": (np.array(np.inf),),
    "HalfNormal": (POSITIVE, 1.2),
    "HalfStudentT": (POSITIVE, 3.5, 1.2),
    "HurdleGamma": (np.array([0, 0.7, 2.0]), 0.6, 2.2, 1.3),
    "HurdleLogNormal": (np.array([0, 0.7, 2.0]), 0.6, 0.2, 1.3),
    "HurdleNegativeBinomial": (COUNTS, 0.6, 2.2, 1.3),
    "HurdlePoisson": (COUNTS, 0.6, 2.2),
    "HyperGeometric": (2, 20, 8, 6),
    "ICAR": (PATH, RING, 1.3),
    "Interpolated": (UNIT, np.linspace(0, 1, 4), np.array([1.0, 3, 2, 1])),
    "InverseGamma": (POSITIVE, 2.2, 1.3),
    "KroneckerNormal": (PATH, PATH[::-1], lambda free: [covariance(free), np.eye(2) + 0.3]),
    "Kumaraswamy": (UNIT, 1.6, 2.3),
    "LKJCholeskyCov": (
        *(POSITIVE, fixed(1.5), 2, of("Exponential", 1.3, shape=2)),
        {"compute_corr": False},
    ),
    "LKJCorr": (lambda free: pt.stack([[1, 0], [pt.sin(t := free(0.3)), pt.cos(t)]]), 2, 1.5),
    "Laplace": (REAL, 0.3, 1.2),
    "LogNormal": (POSITIVE, 0.3, 1.2),
    "Logistic": (REAL, 0.3, 1.2),
    "LogitNormal": (UNIT, 0.3, 1.2),
    "MatrixNormal": (ROWS[:2], ROWS[1:], {"rowcov": covariance, "colchol": factor}),
    "Mixture": (POSITIVE, shares, lambda free: [NORMAL(free), *[pm.Exponential.dist(2)] * 2]),
    "Moyal": (REAL, 0.3, 1.2),
    "Multinomial": (COUNTS, 7, shares),
    "MvGaussianRandomWalk": (ROWS, [0.1, 0.2], {"cov": covariance, "init_dist": PAIR, "steps": 2}),
    "MvNormal": (ROWS, [0.1, 0.2], {"tau": covariance}),
    "MvStudentT": (ROWS, 3.5, {"mu": [0.1, 0.2], "scale": covariance}),
    "MvStudentTRandomWalk": (
        ROWS,
        {"nu": 3.5, "mu": [0.1, 0.2], "chol": factor, "init_dist": PAIR, "steps": 2},
    ),
    "NegativeBinomial": (COUNTS, 2.2, 1.3),
    "Normal": (REAL, 0.3, 1.2),
    "NormalMixture": (PATH, shares, REAL, POSITIVE),
    "OrderedLogistic": (LABELS, 0.3, [-0.5, 0.8]),
    "OrderedMultinomial": (COUNTS, 0.3, [-0.5, 0.8], 7),
    "OrderedProbit": (LABELS, 0.3, [-0.5, 0.8], 1.2),
    "Pareto": (POSITIVE, 2.2, 0.5),
    "Poisson": (COUNTS, 2.2),
    "PolyaGamma": (np.array(UNIT), fixed(1.5), fixed(0.4)),  # PyMC has no gradient for it
    "RandomWalk": (PATH, NORMAL, of("Laplace", 0.1, 0.7), 3),
    "Rice": (POSITIVE, 1.1, 0.9),
    "SkewNormal": (REAL, 1.5, 0.3, 1.2),
    "SkewStudentT": (REAL, 2.2, 3.1, {"mu": 0.3, "sigma": 1.2}),
    "StickBreakingWeights": (shares, 1.5, 2),
    "StudentT": (REAL, 3.5, 0.3, {"sigma": 1.2}),
    "Triangular": (REAL, -2.0, 3.0, 0.5),
    "Truncated": (POSITIVE, of("Gamma", 2.2, 1.3), 0.5, 4.0),
    "TruncatedNormal": (REAL, 0.3, 1.2, {"lower": -2.0, "upper": 3.0}),
    "Uniform": (REAL, -2.0, 3.0),
    "VonMises": (REAL, 0.3, 1.2),
    "Wald": (POSITIVE, 1.1, 0.9),
    "Weibull": (POSITIVE, 1.6, 2.3),
    "Wishart": (covariance, 4, covariance),
    "ZeroInflatedBinomial": (COUNTS, 0.6, 7, 0.3),
    "ZeroInflatedNegativeBinomial": (COUNTS, 0.6, 2.2, 1.3),
    "ZeroInflatedPoisson": (COUNTS, 0.6, 2.2),
    "ZeroSumNormal": (lambda free: shares(free) - 1 / 3, 1.2, {"shape": 3}),
}
BASES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
ALIASES = {"Lognormal", "WishartBartlett"}


def test_the_table_is_complete():
    assert {*TABLE} == {*pm.distributions.__all__} - BASES - ALIASES - {"Simulator"}


def model_of(name):
    """Its log density weighs that of the values and their log-CDF, each with its own parameters."""
    values, *args = TABLE[name]
    options, point = args.pop() if args and isinstance(args[-1], dict) else {}, {}

    def free(x):
        if not isinstance(x, float | list):
            return x(free) if callable(x) else x
        point[v := pt.tensor(shape=np.shape(x))] = np.array(x)
        return v

    terms = [pm.logp(of(name, *args, **options)(free), free(values))]
    with contextlib.suppress(NotImplementedError):
        terms.append(free(0.5) ** 2 * pm.logcdf(of(name, *args, **options)(free), free(values)))
    with pm.Model() as model:
        flats = {v: pm.Flat(f"q{k}", shape=v.type.shape) for k, v in enumerate(point)}
        for k, term in enumerate(graph_replace(terms, flats, strict=False)):
            pm.Potential(f"term{k}", term)
    return model, [*point.values()]


def flat(parts):
    return np.hstack([np.ravel(x) for x in parts])


@pytest.mark.parametrize("name", TABLE)
def test_value_and_gradient(name):
    model, point = model_of(name)
    ours, logp, start = logp_and_grad(model), model.logp(), flat(point)
    slopes = pt.grad(logp, model.value_vars, disconnected_inputs="ignore")
    compiled = pm.compile(model.value_vars, [logp, *slopes], mode=PLAIN, on_unused_input="ignore")

    def theirs(q):
        parts = np.split(q, np.cumsum([x.size for x in point]))
        return flat(compiled(*(part.reshape(x.shape) for part, x in zip(parts, point))))

    expected = theirs(start)
    # PyTensor lets the unused side of a switch make a slope NaN.
    for k in np.flatnonzero(np.isnan(expected[1:])):
        step = 1e-5 * np.eye(len(start))[k]
        expected[1 + k] = (theirs(start + step)[0] - theirs(start - step)[0]) / 2e-5
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(flat(ours(start)), expected, 1e-6, 1e-7)
    # With the signs changed, most parameters or values are out of range.
    found, expected = ours(-start)[0], theirs(-start)[0]
    assert np.isclose(found, expected, 1e-6) or (np.isnan(expected) and not found > -np.inf)
