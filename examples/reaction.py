"""Fits the rate constants of Robertson's stiff reaction to noisy concentrations."""

import argparse

import numpy as np
import scipy.integrate
import scipy.optimize
from matplotlib.figure import Figure

import symcomp as sc
import symcomp.tensor as st
from symcomp.integrate import solve_ivp

TRUTH = {"A -> B": 0.04, "B + C -> A + C": 1e4, "2 B -> B + C": 3e7}
START = [1.0, 0.0, 0.0]
NOISE = np.array([[0.01], [1e-6], [0.01]])  # B is scarce, and is measured more finely


def kinetics(t, y, rates):
    slow, back, fast = rates[0] * y[0], rates[1] * y[1] * y[2], rates[2] * y[1] ** 2
    return [back - slow, slow - back - fast, fast]


def simulate(times, seed=0):
    """Measurements, made with SciPy's solver."""
    options = {"args": [[*TRUTH.values()]], "rtol": 1e-9, "atol": 1e-14}
    exact = scipy.integrate.solve_ivp(kinetics, (0, times[-1]), START, "LSODA", times, **options).y
    return exact + NOISE * np.random.default_rng(seed).normal(size=exact.shape)


def compile_model(target):
    """From the rates' logarithms and the times: the concentrations, and their Jacobian."""
    logs, times = st.vector("logs", shape=(3,)), st.vector("times")
    options = {"args": [st.exp(logs)], "rtol": 1e-6, "atol": 1e-11}
    y = solve_ivp(kinetics, (0, times[-1]), START, "Radau", times, **options).y
    return sc.function([logs, times], [y, sc.jacobian(y, logs)], target=target)


def fit(model, times, measured):
    """The rates' logarithms, and their standard errors."""
    best = scipy.optimize.least_squares(
        lambda logs: ((model(logs, times)[0] - measured) / NOISE).ravel(),
        np.log([1.0, 1e3, 1e6]),
        lambda logs: (model(logs, times)[1] / NOISE[..., None]).reshape(-1, 3),
    )
    return best.x, np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))


def plot(path, times, measured, fine, fitted):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for label, factor, dots, curve in zip(["A", "10,000 B", "C"], [1, 1e4, 1], measured, fitted):
        [line] = axes.semilogx(fine, factor * curve, label=label)
        axes.plot(times, factor * dots, ".", color=line.get_color())
    axes.set(xlabel="time", ylabel="concentration")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="measure at 30 times, not 100")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "numpy"])
    parser.add_argument("--plot", metavar="FILE", help="draw the fit into this image file")
    options = parser.parse_args()

    times = np.geomspace(1e-4, 1e6, 30 if options.quick else 100)
    model, measured = compile_model(options.target), simulate(times)
    logs, errors = fit(model, times, measured)
    for (name, true), log, error in zip(TRUTH.items(), logs, errors):
        print(f"{name:>14}: {np.exp(log):.3g} +- {error:.1%} (true: {true:g})")
    if options.plot:
        fine = np.geomspace(times[0], times[-1], 300)
        plot(options.plot, times, measured, fine, model(logs, fine)[0])


if __name__ == "__main__":
    main()
