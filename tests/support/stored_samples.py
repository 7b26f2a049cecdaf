"""One of each kind of thing that can be stored, and the results that show it to be whole.

``python tests/support/stored_samples.py`` writes the samples of the version of the stored form that
the imported symcomp has, with that symcomp's results. A released sample is never rewritten.
"""

import json
import pickle
from pathlib import Path

import numpy as np

import symcomp as sc
import symcomp.tensor as st
from symcomp.storage.container import VERSION

FOLDER = Path(__file__).parents[1] / "storage" / "samples"
ROWS = np.arange(6.0).reshape(3, 2) / 7


def things():
    import sympy

    x, v, k = st.matrix("x"), st.vector("v"), st.lscalar("k")
    w, stream = sc.shared(np.array([1.0, -2.0]), "w"), st.random.RandomStream(3)
    states, _ = sc.scan(lambda row, h: st.tanh(h + row @ w + stream.normal(0, 0.1)), x, 0.0)
    cost = states[k] + st.logsumexp(x @ w) + st.linalg.slogdet(x.T @ x + st.eye(2))[1]
    updates = sc.optim.adam(cost, [w], 0.1)
    noisy = sc.OpFromGraph([v], [v * stream.normal(size=v.shape)])
    outputs = {
        "cost": cost,
        ("row", 1): sc.ifelse(k > 0, x[k], w),
        "draws": st.stack([stream.gamma(0.5), stream.integers(1000), stream.permutation(9)[0]]),
        "lanes": sc.vectorize(lambda row: row + stream.uniform(), signature="(n)->(n)")(x),
        "calls": noisy(w) + 2 * noisy(w),
    }
    train = sc.function([x, k], outputs, updates=updates, name="train", target="numpy")
    train(ROWS, 0)
    a, b = sympy.symbols("a b")
    found = {
        "train": train,
        "listed": sc.function([v], [v.sum(), v[::-1]], target="numpy", stabilize=False),
        "variables": [x, k, cost, states, sc.grad(cost, w), x[1], x.shape, st.constant(2)],
        "type": x.type,
        "shared": w,
        "updates": updates,
        "stream": stream,
        "noisy": noisy,
        "reversing": sc.OpFromGraph([v], [v * w], pullback=lambda _, y, g: [-g[0] * y[0]]),
        "lambdified": sc.lambdify([a, b], [sympy.sin(a) * b, a + b], target="numpy"),
    }
    if VERSION == 1:  # in which it replays
        found["unseeded"] = sc.function([], st.random.RandomStream().normal(), target="numpy")
    else:
        rule = sc.rule(lambda a: (st.sin(a) / a, st.where(a == 0, 1, st.sin(a) / a)))
        found["ruled"] = sc.function([v], (st.sin(v) / v, {"v": [v]}), target="numpy")
        rule.remove()
        h, rate = v, st.tanh(w)
        for _ in range(12):
            h = st.sin(h * rate)
        layer = sc.OpFromGraph([v], [h], pullback=lambda _, y, g: [g[0] * y[0] * rate])
        found["variables"] += [layer(layer(x[0])), sc.grad(layer(x[1]).sum(), x)]
        found["solvers"], found["sparse"] = solvers(), sparse_derivatives()
    return found


def solvers():
    """A variable, and a cost that takes each solver and each kind of number."""
    p = st.vector("p", shape=(2,))
    waves = st.fft.fft(st.exp(1j * p))
    parts = [
        sc.integrate.solve_ivp(lambda t, y: -p * y, (0, 1), [1.0, 2.0]).y[:, -1],
        sc.integrate.quad(lambda t: st.exp(-p[0] * t), 0, 1)[0],
        sc.optimize.brentq(lambda z: z**3 - p[1], 0, 2),
        abs(st.log(waves)) + abs(st.linalg.eigvals(st.diag(p) + np.tri(2).T)),
        st.special.gammainc(p[0], p[1]) + st.special.jv(0.5, p[1]),
    ]
    return p, sum(part.sum() for part in parts)


def sparse_derivatives():
    from scipy.sparse import csr_array

    v, matrix = st.vector("v"), sc.shared(csr_array([[2.0, 0], [1, 3]]))
    solved = sc.sparse.spsolve(matrix, matrix @ v**2)
    return sc.function([v], [solved, sc.jacobian(v[::-1] ** 2, v, sparse=True)], target="numpy")


def results_of_version_2(stored):
    (p, cost), (solved, jacobian) = stored["solvers"], stored["sparse"]([1.0, 2.0])
    solving = sc.function([p], [cost, sc.grad(cost, p)], target="numpy")
    return [stored["ruled"]([0.0])[0], *solving([0.5, 1.5]), solved, jacobian.toarray()]


def results_of_training(train):
    return [value for k in (1, 2) for value in train(ROWS, k).values()]


def results(stored):
    x, k, *variables = stored["variables"]
    v, m = st.vector(), stored["type"]()
    reversed_slope = sc.grad(stored["reversing"](v).sum(), v)
    outputs = [*map(st.as_tensor, variables), reversed_slope, stored["noisy"](v), m.T]
    outputs += [
        stored["stream"].normal(size=2),
        *sc.grad(variables[0], [variables[1], stored["shared"]]),
    ]
    again = sc.function([x, k, v, m], outputs, updates=stored["updates"], target="numpy")
    return [
        *results_of_training(stored["train"]),
        *again(ROWS, 1, [1.0, 2.0], ROWS),
        *again(ROWS, 2, [1.0, 2.0], ROWS),
        stored["shared"].get_value(),
        *stored["listed"]([1.0, 2.0]),
        *stored["lambdified"](0.5, [1.0, 2.0]),
        *([stored["unseeded"]()] if "unseeded" in stored else results_of_version_2(stored)),
    ]


def write(stem):
    made = things()
    made["train"].save(stem.with_suffix(".symcomp"))
    stem.with_suffix(".pickle").write_bytes(pickle.dumps(made, protocol=4))
    stem.with_suffix(".json").write_text(json.dumps([y.tolist() for y in results(made)]) + "\n")


if __name__ == "__main__":
    # Version 1 stores the path that this file is run by, so that is made a bare name.
    stem = FOLDER.resolve() / f"version_{VERSION}"

    own = {"__file__": __file__}
    exec(compile(Path(__file__).read_text(), Path(__file__).name, "exec"), own)
    own["write"](stem)
