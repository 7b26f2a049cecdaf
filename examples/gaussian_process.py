"""Fits a Gaussian process to noisy samples of a curve, by maximizing its marginal likelihood."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from tqdm import tqdm

import symcomp as sc
import symcomp.tensor as st

NOISE = 0.2


def curve(t):
    return np.sin(t) + 0.5 * np.sin(2.3 * t)


def compile_model(target):
    """The negative log-likelihood with its gradient, and the posterior at new points."""
    log_scales, t, y, new = st.vector("log_scales", shape=[3]), *st.vectors("t", "y", "new")
    amplitude, length, noise = st.exp(log_scales)

    def kernel(a, b):
        return amplitude**2 * st.exp(-0.5 * ((a[:, None] - b) / length) ** 2)

    factor = st.linalg.cholesky(kernel(t, t) + noise**2 * st.eye(t.size))
    whitened = st.linalg.solve_triangular(factor, y, lower=True)
    cost = 0.5 * (whitened**2).sum() + st.log(st.diagonal(factor)).sum()

    links = st.linalg.solve_triangular(factor, kernel(t, new), lower=True)
    mean, deviation = whitened @ links, st.sqrt(amplitude**2 - (links**2).sum(axis=0))
    return (
        sc.function([log_scales, t, y], [cost, sc.grad(cost, log_scales)], target=target),
        sc.function([log_scales, t, y, new], [mean, deviation], target=target),
    )


def plot(path, t, y, grid, mean, deviation):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="±2 sd")
    axes.plot(grid, mean, label="posterior mean")
    axes.plot(grid, curve(grid), "k--", linewidth=1, label="true curve")
    axes.plot(t, y, "k.", markersize=3, label="samples")
    axes.set(xlabel="t", ylabel="y")
    axes.legend(ncols=4)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use 100 samples, not 400")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "numpy"])
    parser.add_argument("--plot", metavar="FILE", help="draw the fit into this image file")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    t = rng.uniform(0, 12, 100 if options.quick else 400)
    y = curve(t) + NOISE * rng.normal(size=t.size)
    objective, predict = compile_model(options.target)
    with tqdm(desc="fitting", unit=" steps", disable=None) as progress:
        # The bounds keep the search away from matrices that are singular to rounding.
        settings = {"jac": True, "bounds": [(-4, 3)] * 3, "callback": lambda _: progress.update()}
        fit = minimize(objective, np.zeros(3), (t, y), **settings)

    grid = np.linspace(-1, 13, 281)
    mean, deviation = predict(fit.x, t, y, grid)
    error = (mean - curve(grid))[(grid >= 0) & (grid <= 12)]
    amplitude, length, noise = np.exp(fit.x)
    print(f"amplitude {amplitude:.3f}, length {length:.3f}, noise {noise:.3f} (true: {NOISE})")
    print(f"root-mean-square error of the posterior mean: {np.sqrt(np.mean(error**2)):.3f}")
    if options.plot:
        plot(options.plot, t, y, grid, mean, deviation)


if __name__ == "__main__":
    main()
