"""Times PyMC models on symcomp and on PyTensor's Numba mode: a gradient, and a whole cold run."""

import argparse
import os
import statistics
import tempfile
import time
import timeit

import numpy as np
from run import in_new_process

MODELS = {}


def register(define):
    MODELS[define.__name__] = define


@register
def eight_schools(pm, pt, rng):
    effects = pm.Normal("mean", 0, 5) + pm.HalfCauchy("spread", 5) * pm.Normal("z", shape=8)
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    pm.Normal("y", effects, errors, observed=[28.0, 8, -3, 7, -1, 1, 18, 12])


@register
def correlated_slopes(pm, pt, rng):
    group, x = rng.integers(80, size=1000), rng.normal(size=1000)
    truth = rng.normal(size=(80, 2))
    y = rng.normal(truth[group, 0] + truth[group, 1] * x)
    scales = pm.HalfNormal.dist(2, shape=2)
    factor, *_ = pm.LKJCholeskyCov("factor", eta=2, n=2, sd_dist=scales)
    lines = pm.MvNormal("lines", pm.Normal("mean", shape=2), chol=factor, shape=(80, 2))
    pm.Normal("y", lines[group, 0] + lines[group, 1] * x, pm.HalfNormal("noise"), observed=y)


@register
def logistic_regression(pm, pt, rng):
    x = rng.normal(size=(2000, 20))
    y = rng.logistic(x[:, :3].sum(1)) > 0
    pm.Bernoulli("y", logit_p=pm.Data("x", x) @ pm.Normal("weights", shape=20), observed=y)


@register
def negative_binomial(pm, pt, rng):
    x = rng.normal(size=2000)
    y = rng.poisson(np.exp(1 + x / 2) * rng.gamma(4, 1 / 4, 2000))
    mean = pt.exp(pm.Normal("level") + pm.Normal("slope") * x)
    pm.NegativeBinomial("y", mean, pm.HalfNormal("shape", 5), observed=y)


@register
def mixture(pm, pt, rng):
    y, ordered = rng.normal(rng.choice([-4, 0, 4], 1000)), pm.distributions.transforms.ordered
    centers = pm.Normal("centers", [-3, 0, 3], 2, transform=ordered)
    weights, widths = pm.Dirichlet("weights", np.ones(3)), pm.HalfNormal("widths", shape=3)
    pm.NormalMixture("y", weights, centers, widths, observed=y)


@register
def garch(pm, pt, rng):
    shock, memory = pm.Beta("shock", 2, 5), pm.Beta("memory", 2, 5)
    pm.GARCH11("y", pm.HalfNormal("floor"), shock, memory, 1.0, observed=rng.standard_t(6, 500))


@register
def gaussian_process(pm, pt, rng):
    x = np.linspace(0, 10, 100)
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("length", 4, 2))
    y, noise = rng.normal(np.sin(x), 0.3), pm.HalfNormal("noise")
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, noise)


def pytensors_gradient(pm, model):
    """PyTensor's compiled function of a flat vector, without its wrapper or any shared data."""
    frozen = pm.model.transform.optimization.freeze_dims_and_data(model)
    by_name = {v.name: v for v in frozen.value_vars}  # freezing changes their order
    values, logp = [by_name[v.name] for v in model.value_vars], frozen.logp()
    stable = pm.pytensorf.rewrite_pregrad(logp)
    outputs = [logp, pm.pytensorf.gradient(stable, values)]
    outputs, flat = pm.pytensorf.join_nonshared_inputs(frozen.initial_point(), outputs, values)
    return pm.compile([flat], outputs, mode="NUMBA").vm.jit_fn


def measure(name, is_ours, cache, draws):
    """Seconds from the model to its draws, seconds for a gradient, and that gradient."""
    os.environ.update(
        SYMCOMP_CACHE_DIR=cache, NUMBA_CACHE_DIR=cache, PYTENSOR_FLAGS=f"base_compiledir={cache}"
    )
    import pymc as pm
    import pymc.model.transform.optimization
    import pytensor.tensor as pt

    import symcomp.pymc

    with pm.Model() as model:
        MODELS[name](pm, pt, np.random.default_rng(0))
    sample, began = symcomp.pymc.sample if is_ours else pm.sample, time.perf_counter()
    sample(draws, model=model, chains=2, cores=2, random_seed=0, quiet=True, progressbar=False)
    whole = time.perf_counter() - began
    f = symcomp.pymc.logp_and_grad(model) if is_ours else pytensors_gradient(pm, model)
    start = model.initial_point()
    point = np.concatenate([start[v.name].ravel() for v in model.value_vars]) + 0.1
    gradient, timer = np.hstack(f(point)), timeit.Timer(lambda: f(point))
    count, _ = timer.autorange()
    return whole, min(timer.repeat(5, count)) / count, gradient


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="model", help=", ".join(MODELS))
    parser.add_argument("--draws", type=int, default=1000)
    options, leads = parser.parse_args(), []
    if unknown := set(options.names) - MODELS.keys():
        parser.error(f"there is no model {', '.join(unknown)}")
    print("| Model | Gradient, µs | PyTensor | Lead | Model to draws, s | `pm.sample` | Lead |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.names or MODELS:
        rows = []
        for is_ours in (True, False):
            with tempfile.TemporaryDirectory() as cache:
                rows.append(in_new_process(measure, name, is_ours, cache, options.draws))
        wholes, calls, gradients = zip(*rows)
        np.testing.assert_allclose(*gradients, rtol=1e-6, atol=1e-6, equal_nan=False)
        leads.append((calls[1] / calls[0], wholes[1] / wholes[0]))
        cells = calls[0] * 1e6, calls[1] * 1e6, leads[-1][0], *wholes, leads[-1][1]
        print(f"| {name} |", *(f"{cell:.1f} |" for cell in cells), flush=True)
    call, whole = map(statistics.geometric_mean, zip(*leads))
    print(f"| Geometric mean | | | {call:.1f} | | | {whole:.1f} |")


if __name__ == "__main__":
    main()
