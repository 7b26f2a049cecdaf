"""Times differential equations with their gradients, beside diffrax and CasADi if installed.

Each problem runs on each system in a new process. A peer counts only where its results agree.
"""

import argparse
import importlib.util
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from run import in_new_process

TOLERANCE = 1e-8


class Problem(NamedTuple):
    """A call gives the path's sum of squares and its gradient, or for many rows each last state."""

    slope: Callable
    start: list
    times: np.ndarray
    rates: np.ndarray
    is_stiff: bool = False


def epidemic(y, k):
    infected, ill, cured = k[0] * y[0] * y[2], k[1] * y[1], k[2] * y[2]
    return [-infected, infected - ill, ill - cured, cured]


def food_web(y, k):
    return [y[i] * (1 - sum(k[5 * i + j] * y[j] for j in range(5))) for i in range(5)]


def enzyme(y, k):
    bound, made = 1e5 * k[0] * y[0] * y[1] - 1e4 * k[1] * y[2], 10 * k[2] * y[2]
    return [-bound, made - bound, bound - made, made]


def oscillator(y, k):
    return [y[1], k[0] * (1 - y[0] ** 2) * y[1] - k[1] * y[0]]


uniform = np.random.default_rng(1).uniform
PROBLEMS = {
    "epidemic": Problem(epidemic, [1, 0, 1e-3, 0], np.arange(1.0, 101), np.array([0.5, 0.2, 0.1])),
    "food_web": Problem(food_web, [0.1] * 5, np.arange(1.0, 31), uniform(0.1, 1, 25)),
    "enzyme": Problem(enzyme, [1, 0.01, 0, 0], np.geomspace(1e-4, 30, 25), np.ones(3), True),
    "oscillators": Problem(oscillator, [2, 0], np.array([20.0]), uniform(0.2, 4, (1000, 2))),
}


def symcomp(slope, start, times, rates, is_stiff):
    import symcomp as sc
    from symcomp.integrate import solve_ivp

    k, rows = sc.tensor.vector("k"), sc.tensor.matrix("rows")
    method, limits = "Radau" if is_stiff else "RK45", {"rtol": TOLERANCE, "atol": TOLERANCE}
    y = solve_ivp(lambda t, y: slope(y, k), (0, times[-1]), start, method, times, **limits).y
    if rates.ndim == 2:
        return sc.function([rows], [sc.vectorize(y[:, -1], {k: rows})])
    return sc.function([k], [cost := (y**2).sum(), sc.grad(cost, k)])


def diffrax(slope, start, times, rates, is_stiff):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    term = diffrax.ODETerm(lambda t, y, k: jax.numpy.stack(slope(y, k)))
    course = diffrax.Kvaerno5() if is_stiff else diffrax.Tsit5(), 0, times[-1], None
    control = diffrax.PIDController(rtol=TOLERANCE, atol=TOLERANCE)
    options = {"saveat": diffrax.SaveAt(ts=times), "stepsize_controller": control}

    def path(k):
        return diffrax.diffeqsolve(term, *course, np.double(start), k, **options).ys

    if rates.ndim == 2:
        compiled = jax.jit(jax.vmap(lambda k: [path(k)[-1]]))
    else:
        compiled = jax.jit(jax.value_and_grad(lambda k: (path(k) ** 2).sum()))
    return lambda k: jax.block_until_ready(compiled(k))


def casadi(slope, start, times, rates, is_stiff):
    import casadi

    y, k = casadi.SX.sym("y", len(start)), casadi.SX.sym("k", rates.shape[-1])
    equation = {"x": y, "p": k, "ode": casadi.vertcat(*slope(y, k))}
    options = {"reltol": TOLERANCE, "abstol": TOLERANCE}
    given = casadi.MX.sym("given", rates.shape[-1])
    path = casadi.integrator("path", "cvodes", equation, 0, times, options)(x0=start, p=given)["xf"]
    if rates.ndim == 2:
        each = casadi.Function("each", [given], [path[:, -1]]).map(len(rates))
        return lambda rows: [each(rows.T).T]
    cost = casadi.sumsqr(path)
    return casadi.Function("fit", [given], [cost, casadi.jacobian(cost, given)])


SYSTEMS = {"symcomp": symcomp, "diffrax": diffrax, "casadi": casadi}


def measure(name, system, cache):
    """The seconds of a median call, those from import to the first result, and the results."""
    os.environ["SYMCOMP_CACHE_DIR"] = cache
    began, rates = time.perf_counter(), PROBLEMS[name].rates
    compiled = SYSTEMS[system](*PROBLEMS[name])
    results = [np.array(x).ravel() for x in compiled(rates)]
    first, timer = time.perf_counter() - began, timeit.Timer(lambda: compiled(rates))
    number = 1 + int(0.05 / timer.timeit(1))
    return statistics.median(timer.repeat(7, number)) / number, first, results


def table_row(name, systems):
    with tempfile.TemporaryDirectory() as cache:
        found = [in_new_process(measure, name, system, cache) for system in systems]
    cells, calls, norm = [], [], np.linalg.norm
    for call, first, results in found:
        agrees = all(norm(a - b) <= 1e-4 * norm(a) for a, b in zip(found[0][2], results))
        cells += [f"{call * 1e6:,.0f}" if agrees else "differs", f"{first:.2f}"]
        calls += [call] * agrees
    lead = f"{min(calls[1:]) / calls[0]:.1f}" if calls[1:] else ""
    return f"| {' | '.join([name, *cells, lead])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"any of {', '.join(PROBLEMS)}; all by default")
    parser.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[1:], default=list(SYSTEMS)[1:])
    options = parser.parse_args()
    if unknown := set(options.problems) - PROBLEMS.keys():
        parser.error(f"there is no problem {', '.join(unknown)}")
    systems = ["symcomp", *filter(importlib.util.find_spec, options.peers)]
    for absent in set(options.peers) - set(systems):
        print(f"{absent} is not installed, and is skipped")
    print(f"| Problem | {' | '.join(f'{x}, µs | First, s' for x in systems)} | Lead |")
    print("|---" + "|--:" * (2 * len(systems) + 1) + "|")
    for name in options.problems or PROBLEMS:
        print(table_row(name, systems), flush=True)


if __name__ == "__main__":
    main()
