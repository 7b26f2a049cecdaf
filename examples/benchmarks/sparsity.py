"""Times sparse derivatives beside CasADi, if it is installed, and sparse products beside SciPy.

A derivative's row is the Jacobian of some residuals together with the Hessian of their squares.
"""

import argparse
import importlib.util
import statistics
import time
import timeit

import numpy as np
import scipy.sparse

import symcomp as sc
import symcomp.tensor as st


def rocket(m, x):
    """Collocation of a climb through thinning air, with each time's unknowns side by side."""
    height, speed, mass, thrust = (x[k::4] for k in range(4))
    rates = speed, (thrust - speed**2 * m.exp(-height)) / mass - 1, -thrust / 2
    states = zip((height, speed, mass), rates)
    return [y[1:] - y[:-1] - 0.001 * (rate[1:] + rate[:-1]) for y, rate in states]


def flame(m, x):
    """Heat that spreads along a line, and is released faster where it is hot."""
    return [x[2:] - 2 * x[1:-1] + x[:-2] + 0.1 * m.exp(x[1:-1])]


def power_grid(m, x):
    """The flows along the lines of a random network, from the phases at their ends."""
    start, end = np.random.default_rng(1).integers(0, 2000, (2, 5000))
    return [m.sin(x[start] - x[end] / 2)]


def by_symcomp(residuals, at):
    x = st.vector("x")
    r = st.concatenate(residuals(st, x))
    f = sc.function([x], [sc.jacobian(r, x, sparse=True), sc.hessian(r @ r, x, sparse=True)])
    return lambda: f(at)


def by_casadi(residuals, at):
    import casadi

    x, given = casadi.SX.sym("x", len(at)), casadi.DM(at)
    r = casadi.vertcat(*residuals(casadi, x))
    results = [casadi.jacobian(r, x), casadi.hessian(casadi.sumsqr(r), x)[0]]
    f = casadi.Function("f", [x], results, {"cse": True})
    return lambda: f(given)


def derivatives(residuals, size):
    at = np.random.default_rng(0).uniform(0.5, 1.5, size)
    peer = importlib.util.find_spec("casadi") and (lambda: by_casadi(residuals, at))
    return lambda: by_symcomp(residuals, at), peer


def product(formula, *columns, size=20_000):
    """Of a matrix that is an argument, and so is checked at each call. Rows have 10 entries."""
    rng = np.random.default_rng(0)
    places = tuple(rng.integers(0, size, (2, 10 * size), "int32"))
    matrix = scipy.sparse.csr_array((rng.random(10 * size), places), (size, size))
    dense, f = rng.random((size, *columns)), sc.jit(formula)
    return lambda: lambda: [f(matrix, dense)], lambda: lambda: [formula(matrix, dense)]


ROWS = {
    "rocket": lambda: derivatives(rocket, 4000),
    "flame": lambda: derivatives(flame, 10_000),
    "power_grid": lambda: derivatives(power_grid, 2000),
    "matrix_vector": lambda: product(lambda a, x: a @ x),
    "vector_matrix": lambda: product(lambda a, x: x @ a),
    "matrix_matrix": lambda: product(lambda a, x: a @ x, 16),
}


def measure(build):
    """The seconds of a median call, those to the first result, and the results."""
    began = time.perf_counter()
    results = (call := build())()
    first = time.perf_counter() - began
    results = [y.sparse() if hasattr(y, "sparse") else y for y in results]  # CasADi's as SciPy's
    return statistics.median(timeit.repeat(call, number=20, repeat=15)) / 20, first, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; all by default")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := set(names) - ROWS.keys():
        parser.error(f"there is no row {', '.join(unknown)}")
    print("| Problem | symcomp, µs | First, s | Peer, µs | First, s | Lead |")
    print("|---" + "|--:" * 5 + "|")
    for name in names:
        ours, peer = ROWS[name]()
        call, first, results = measure(ours)
        cells = [name, f"{call * 1e6:,.0f}", f"{first:.2f}", "", "", ""]
        if peer:
            other, first, expected = measure(peer)
            if not all(abs(a - b).max() <= 1e-10 * abs(b).max() for a, b in zip(results, expected)):
                raise SystemExit(f"the results for {name} differ from the peer's")
            cells[3:] = f"{other * 1e6:,.0f}", f"{first:.2f}", f"{other / call:.1f}"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
