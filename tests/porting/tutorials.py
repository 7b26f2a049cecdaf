"""Scripts in the manner of Theano's tutorials, for any package that has its interface.

Run with PyTensor installed, this prints the numbers that `expected.json` holds.
"""

import json

import numpy as np


def shared_state(theano, tt):
    level, gain = theano.shared(0, name="level"), tt.lscalar("gain")
    fill = theano.function([gain], level, updates=[(level, level + gain)])
    other = tt.scalar(dtype=level.dtype)
    peek = theano.function([gain, other], 3 * level + gain, givens=[(level, other)])
    seen = [fill(2), fill(40), level.get_value(), peek(1, 5)]
    level.set_value(-7)
    return [*seen, fill(gain=3), level.get_value()]


def logistic_regression(theano, tt):
    features = np.sin(np.arange(60.0) ** 2).reshape(20, 3)
    labels = (features @ [1.0, -2.0, 0.5] > 0.1).astype("float64")
    x, y = tt.dmatrix("x"), tt.dvector("y")
    w, b = theano.shared(np.zeros(3), name="w"), theano.shared(0.0, name="b")
    p = 1 / (1 + tt.exp(-tt.dot(x, w) - b))
    cost = (-y * tt.log(p) - (1 - y) * tt.log(1 - p)).mean() + 0.01 * (w**2).sum()
    by_w, by_b = theano.grad(cost, [w, b])
    train = theano.function(
        inputs=[x, y], outputs=cost, updates=((w, w - 0.5 * by_w), (b, b - 0.5 * by_b))
    )
    costs = [train(features, labels) for _ in range(30)]
    return [costs[::10], w.get_value(), b.get_value(), theano.function([x], p > 0.5)(features)]


def jacobians(theano, tt):
    x, v, m = tt.dvector("x"), tt.dvector("v"), tt.dmatrix("m")
    y = tt.tanh(tt.dot(m, x))
    cost = tt.sum(y**2)
    by_scan, updates = theano.scan(
        lambda i, y, x: theano.grad(y[i], x), sequences=tt.arange(y.shape[0]), non_sequences=[y, x]
    )
    outputs = [
        *(by_scan, theano.gradient.jacobian(y, x), theano.gradient.hessian(cost, x)),
        *(theano.gradient.Rop(y, x, v), theano.gradient.Lop(y, m, y)),
        theano.gradient.hessian_vector_product(cost, x, v),
    ]
    f = theano.function([x, v, m], outputs, updates=updates)
    return f([0.3, -0.6], [1.0, 2.0], [[1.0, 0.5], [-0.25, 2.0], [0.75, 1.0]])


def scan_powers_and_polynomials(theano, tt):
    k, a, t = tt.iscalar("k"), tt.vector("a"), tt.scalar("t")
    powers, _ = theano.scan(
        fn=lambda last, a: last * a, outputs_info=tt.ones_like(a), non_sequences=a, n_steps=k
    )
    terms, _ = theano.scan(lambda c, n, t: c * t**n, [a, tt.arange(1000)], non_sequences=t)
    sums, _ = theano.scan(lambda c, total: total / 2 + c, a, tt.zeros_like(t), go_backwards=True)
    squares, _ = theano.map(lambda c: c * c, sequences=[a])
    outputs = [powers[-1], terms.sum(), sums, squares, *theano.grad(terms.sum() + sums[-1], [a, t])]
    return theano.function([a, k, t], outputs)([1.5, -2.0, 0.5], 4, 3.0)


def scan_with_taps(theano, tt):
    u, start, last, w = tt.matrix("u"), tt.matrix("start"), tt.vector("last"), tt.matrix("w")

    def step(earlier, later, third, first, output, w):
        state = tt.tanh(tt.dot(first, w) + earlier * later - third / 2)
        return [state, output / 4 + state * third, state.sum()]

    found = []
    for backwards in (False, True):
        results, _ = theano.scan(
            step,
            sequences={"input": u, "taps": [-2, 1]},
            outputs_info=[{"initial": start, "taps": [-3, -1]}, last, None],
            non_sequences=[w],
            go_backwards=backwards,
        )
        found += [*results, *theano.grad(results[1].sum() + results[2][-1], [u, start, w])]
    values = np.cos(np.arange(26.0)).reshape(13, 2)
    f = theano.function([u, start, last, w], found)
    return f(values[:7], values[7:10], values[10], values[11:])


def scan_until_and_updates(theano, tt, until):
    limit, count = tt.scalar("limit"), theano.shared(1.0)
    growth, _ = theano.scan(
        lambda size, limit: (size * 3, until(size * 3 > limit)),
        outputs_info=tt.ones_like(limit),
        non_sequences=limit,
        n_steps=100,
    )
    seen, updates = theano.scan(
        lambda rise: (count**2, {count: count + rise}), non_sequences=limit, n_steps=3
    )
    f = theano.function([limit], [growth, seen], updates=updates)
    return [*f(50.0), *f(2.0), count.get_value()]


def branches_and_subgraphs(theano, tt, ifelse):
    x, y, t = tt.vector("x"), tt.vector("y"), tt.scalar("t")
    reversed_gradient = theano.OpFromGraph(
        [x], [tt.sin(x)], pullback=lambda inputs, outputs, g: [-g[0] * outputs[0]]
    )
    z = ifelse(tt.lt(t, 0), reversed_gradient(x * y), tt.set_subtensor(x[1:], y[:-1] * t))
    f = theano.function([x, y, t], [z, theano.grad(tt.sum(z**2), y)])
    return [*f([1.0, 2.0, 3.0], [0.5, 0.25, 2.0], -1.0), *f([1.0, 2.0, 3.0], [0.5, 0.25, 2.0], 2.0)]


def scripts(theano, tt, until, ifelse):
    """Each script by name, as a function of no arguments."""
    plain = [shared_state, logistic_regression, jacobians, scan_powers_and_polynomials]
    found = dict.fromkeys([*plain, scan_with_taps], ())
    found |= {scan_until_and_updates: (until,), branches_and_subgraphs: (ifelse,)}
    return {f.__name__: lambda f=f, more=more: f(theano, tt, *more) for f, more in found.items()}


if __name__ == "__main__":
    import pytensor
    import pytensor.tensor
    from pytensor.ifelse import ifelse
    from pytensor.scan.utils import until

    lines = [f'"made by": "PyTensor {pytensor.__version__}"']
    for name, script in scripts(pytensor, pytensor.tensor, until, ifelse).items():
        lines.append(f'"{name}": {json.dumps([np.asarray(y).tolist() for y in script()])}')
    print("{\n" + ",\n".join(lines) + "\n}")
