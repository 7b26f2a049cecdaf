"""A chain of pendulums on a cart: SymPy derives the equations, and symcomp makes them fast.

    python examples/pendulum.py            # 7 links; writes pendulum.png
    python examples/pendulum.py --quick    # 2 links, no picture

The picture needs matplotlib, which the "examples" extra installs.
"""

import argparse
import time
import timeit

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from sympy.physics.mechanics import dynamicsymbols
from sympy.physics.mechanics.models import n_link_pendulum_on_cart

import symcomp as sc
import symcomp.tensor as st

GRAVITY, CART_MASS, CHAIN_MASS, CHAIN_LENGTH = 9.81, 1.0, 0.5, 1.0


def equations(links):
    """The state, the parameters with their values, and M and F in M @ accelerations = F."""
    kane = n_link_pendulum_on_cart(links, cart_force=False)
    values = {sympy.Symbol("g"): GRAVITY, sympy.Symbol("m0"): CART_MASS}
    for k in range(links):
        values[sympy.Symbol(f"m{k + 1}")] = CHAIN_MASS / links
        values[sympy.Symbol(f"l{k}")] = CHAIN_LENGTH / links
    return [*kane.q, *kane.u], values, kane.mass_matrix, kane.forcing


def compiled_jacobian(state, symbols, mass, forcing):
    """SymPy's derivative of a solve is enormous, so symcomp differentiates this one."""
    t, y, p = (
        st.scalar("t"),
        st.vector("y", shape=[len(state)]),
        st.vector("p", shape=[len(symbols)]),
    )
    M, F = sc.from_sympy([mass, forcing], {tuple(state): y, tuple(symbols): p})
    rates = st.concatenate([y[len(state) // 2 :], st.linalg.solve(M, F[:, 0])])
    return sc.function([t, y, p], sc.gradient.jacobian(rates, y))


def with_sympy_alone(arguments, mass, forcing):
    """The usual way, with the solve left to NumPy: `sympy.cse` stalls on a long symbolic one."""
    system = sympy.lambdify(arguments, [mass, forcing], cse=True)

    def rhs(t, y, p):
        M, F = system(t, y, p)
        return np.concatenate([y[len(y) // 2 :], np.linalg.solve(M, F[:, 0])])

    return rhs


def seconds_per_call(function, *args):
    return min(timeit.repeat(lambda: function(*args), number=200, repeat=10)) / 200


def plot(path, links, file):
    import matplotlib.pyplot as plt

    angles, step = path.y[1 : links + 1], CHAIN_LENGTH / links
    x = path.y[0] + np.cumsum([0 * path.t, *(-step * np.sin(angles))], axis=0)
    y = np.cumsum([0 * path.t, *(step * np.cos(angles))], axis=0)
    figure, (poses, history) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for k in range(0, len(path.t) // 4, 4):
        poses.plot(x[:, k], y[:, k], "o-", markersize=3, color=plt.cm.viridis(4 * k / len(path.t)))
    poses.set(title="The first swing", xlabel="x (m)", ylabel="y (m)", aspect="equal")
    history.plot(path.t, np.transpose([x[0], x[-1]]), label=["cart", "end of the chain"])
    history.set(xlabel="time (s)", ylabel="x (m)")
    history.legend()
    figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="two links, and no picture")
    quick = parser.parse_args().quick
    links, duration = (2, 1.0) if quick else (7, 4.0)

    state, values, mass, forcing = equations(links)
    arguments = [dynamicsymbols._t, state, list(values)]
    rates = sympy.Array([*state[links + 1 :], *mass.LUsolve(forcing)])
    start = np.array([0, *[2.0] * links, *[0] * (links + 1)])
    parameters = np.array(list(values.values()))

    began = time.perf_counter()
    rhs = sc.lambdify(arguments, rates)
    rhs(0.0, start, parameters)
    print(f"{links} links: the right-hand side is ready in {time.perf_counter() - began:.1f} s")
    began = time.perf_counter()
    jacobian = compiled_jacobian(state, list(values), mass, forcing)
    print(f"the Jacobian is ready in {time.perf_counter() - began:.1f} s")

    times = np.linspace(0, duration, 400)
    path = solve_ivp(
        rhs, (0, duration), start, "Radau", times, args=[parameters], jac=jacobian, rtol=1e-7
    )
    print(f"integrated {duration} s with {path.nfev} calls and {path.njev} Jacobians")

    point = (0.0, path.y[:, -1].copy(), parameters)
    plain = with_sympy_alone(arguments, mass, forcing)
    np.testing.assert_allclose(rhs(*point), plain(*point), rtol=1e-8)
    ours, theirs = seconds_per_call(rhs, *point), seconds_per_call(plain, *point)
    print(f"one call: {ours * 1e6:.1f} us; sympy.lambdify(cse=True): {theirs * 1e6:.1f} us")
    if not quick:
        plot(path, links, "pendulum.png")
        print("wrote pendulum.png")


if __name__ == "__main__":
    main()
