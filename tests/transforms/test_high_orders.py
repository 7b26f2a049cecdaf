"""Derivatives to fourth order, in mixed modes, at zeros, ties and symmetric points.

The reference is mpmath's differences, in 100 digits. For a longer search, set SYMCOMP_TEST_SEEDS.
"""

import itertools
import operator
import os
import random

import mpmath as mp
import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import pushforward
from symcomp.ops.formula import apply
from symcomp.ops.scalar_table import SCALARS
from symcomp.tensor.variable import Variable

SEEDS = int(os.environ.get("SYMCOMP_TEST_SEEDS", "30"))
ORDER = 4


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


EXACT = {
    **{name: getattr(mp, "a" + name[3:]) for name in SCALARS if name.startswith("arc")},
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "multiply": operator.mul,
    "scale": operator.mul,
    "divide": operator.truediv,
    "absolute": abs,
    "maximum": max,
    "minimum": min,
    "copysign": lambda x, y: abs(x) * mp.sign(y),
    "remainder": operator.mod,
    "fmod": lambda x, y: x - y * int(x / y),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
    "gammaln": mp.loggamma,
    "betaln": lambda a, b: mp.log(mp.beta(a, b)),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "ndtr": ndtr,
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "log_ndtr": lambda x: mp.log(ndtr(x)),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
    "prod": lambda x, y: x * y * x,
    "cumprod": lambda x, y: x + x * y + x * y * y,
    "logsumexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y) + 1),
    "softmax": lambda x, y: mp.exp(x) / (mp.exp(x) + mp.exp(y)),
    "dot": lambda x, y: x * y + y * y,
    "square": lambda x: x * x,
    "cube": lambda x: x**3,
    "select": lambda x, y: x if y < 0.3 else y * y,
    "loop": lambda x, y: (x * y + x) * y + x,
}
BUILT = {
    "prod": lambda x, y: st.stack([x, y, x]).prod(0),
    "cumprod": lambda x, y: st.stack([x, y, y]).cumprod(0).sum(0),
    "logsumexp": lambda x, y: st.logsumexp(st.stack([x, y, st.zeros_like(x)]), axis=0),
    "softmax": lambda x, y: st.softmax(st.stack([x, y]), axis=0)[0],
    "dot": lambda x, y: (st.stack([x, y], 1)[:, None] @ st.stack([y, y], 1)[..., None])[:, 0, 0],
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "select": lambda x, y: st.where(y < 0.3, x, y * y),
    "loop": lambda x, y: sc.loop(lambda c, _: (c * y + x, None), x, length=2)[0],
}
# The value of the first moves by whole steps, and so does the order of the second.
ROWS = [n for n, row in SCALARS.items() if any(row.partials) and n not in ("nextafter", "where")]
# Powers by squaring are chosen after all derivatives have been taken.
ROWS = [*(name for name in ROWS if not name.startswith(("polygamma", "power_by_"))), "scale"]
# These are in tests/tensor/test_scipy_functions.py.
ROWS = [name for name in ROWS if name != "lambertw" and SCALARS[name].code.cpu != "scipy_special"]
SMOOTH = [
    *("add", "subtract", "multiply", "multiply", "negative", "sin", "cos", "tanh", "expm1"),
    *("arctan", "sigmoid", "softplus", "logaddexp", "erf", "arcsinh", *BUILT),
]
KINKED, JUMPING = ("hypot", "arctan2"), ("copysign", "remainder", "fmod")
SINGULAR = ["sqrt", "cbrt", "cbrt", "cube", "cube", "square", "divide", "log", "exp", "power"]


def arity(name):
    return BUILT[name].__code__.co_argcount if name in BUILT else SCALARS[name].arity


def built(tree, x, y):
    if not isinstance(tree, tuple):
        return {"x": x, "y": y}[tree] if isinstance(tree, str) else st.full_like(x, tree)
    name, *operands = tree[0], *(built(part, x, y) for part in tree[1:])
    if name in BUILT:
        return BUILT[name](*operands)
    return Variable(apply(name, *(operand._node for operand in operands)).node)


def exact(tree, x, y):
    if not isinstance(tree, tuple):
        return {"x": x, "y": y}[tree] if isinstance(tree, str) else mp.mpf(tree)
    function = EXACT.get(tree[0]) or getattr(mp, tree[0])
    value = function(*(exact(part, x, y) for part in tree[1:]))
    if isinstance(value, mp.mpc) or not mp.isfinite(value):
        raise ValueError("outside the domain")
    return value


def exact_derivatives(tree, point, names):
    """The derivatives by each prefix of `names`. It stops at the first that is not continuous."""
    step, found = mp.mpf(2) ** -60, []
    # The differences straddle the point, and never meet it or its axes and diagonals.
    for shift in (mp.mpf(2) ** -36, -(mp.mpf(2) ** -36)):
        centre = point[0] + shift, point[1] + shift / 3
        table = {
            (i, j): exact(tree, centre[0] + i * step, centre[1] + j * step)
            for i in range(names.count("x") + 1)
            for j in range(names.count("y") + 1)
        }
        found.append([table[0, 0]])
        for name in names:
            di, dj = name == "x", name == "y"
            table = {
                (i, j): (table[i + di, j + dj] - value) / step
                for (i, j), value in table.items()
                if (i + di, j + dj) in table
            }
            found[-1].append(table[0, 0])
    pairs = [(float(a), float(b)) for a, b in zip(*found)]
    smooth = itertools.takewhile(lambda p: abs(p[0] - p[1]) < 1e-7 * min(1 + abs(p[0]), 1e3), pairs)
    return [(a + b) / 2 for a, b in smooth][1:]


def compare(tree, points, rng, must_be_finite):
    """Checks one random path to the fourth order, and gives the number of values compared."""
    inputs = dict(zip("xy", st.vectors("x", "y")))
    x, y = inputs["x"], inputs["y"][: inputs["x"].shape[0]]
    x = x[: y.shape[0]]
    both = st.stack([x, y])
    names = rng.choices("xy" if "'y'" in repr(tree) else "x", k=ORDER)
    results = [built(tree, both[0], both[1])]
    for name in names:
        v = inputs[name]
        if rng.random() < 0.5:
            results.append(sc.grad(results[-1].sum(), v, disconnected_inputs="ignore"))
        else:
            results.append(pushforward(results[-1], v, st.ones_like(v), "ignore"))
    f = sc.function([*inputs.values()], results, target="numpy", on_unused_input="ignore")
    count = 0
    for point, (value, *slopes) in zip(points, np.transpose(f(*np.transpose(points)))):
        try:
            with mp.workdps(100):
                truths = exact_derivatives(tree, point, names)
        except (ValueError, ZeroDivisionError):
            continue
        for order, (slope, truth) in enumerate(zip(slopes, truths), 1):
            if must_be_finite(point) or (np.isfinite(slope) and np.isfinite(value)):
                assert abs(slope - truth) < 1e-6 * (1 + abs(truth)), (tree, point, names[:order])
                count += 1
    return count


@pytest.mark.parametrize("name", ROWS)
def test_every_scalar_function(name):
    # Besides the special points, these are where the formula of some slope changes.
    values = [0, 1, -1, 0.5, 2, 8, 20, 30] if arity(name) == 1 else [0, 1, -1, 2]
    points = list(itertools.product(values, [0] if arity(name) == 1 else values))
    points += [(20, 0), (20, 20), (0.5, 2), (1, 0.75)] * (arity(name) == 2)
    points += [(1.5, 0), (0.25, 0)] * (arity(name) == 1)
    points = [point for point in points if point[1] or name not in JUMPING]
    tree, rng = (name, *"xy"[: arity(name)]), random.Random(name)
    counts = [compare(tree, points, rng, is_regular(name)) for _ in range(arity(name) ** 2)]
    assert min(counts) >= ORDER


def is_regular(name):
    def test(point):
        return not (name == "power" and point[0] <= 0) and not (name in KINKED and 0 in point)

    return test


def random_tree(rng, depth, names):
    if depth == 0 or (depth < 3 and rng.random() < 0.15):
        return rng.choice(["x", "x", "x", "y", "y", "y", 0.0, 1.0, 0.5])
    name = rng.choice(names)
    return name, *(random_tree(rng, depth - 1, names) for _ in range(arity(name)))


@pytest.mark.parametrize("singular", [False, True])
def test_random_compositions(singular):
    points = [(0, 0), (0, 1), (1, 0), (1, 1), (-1, 1), (0.5, 0.5)]
    count = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        tree = random_tree(rng, 3, SMOOTH + SINGULAR * 2 * singular)
        count += compare(tree, points, rng, lambda point: not singular)
    assert count > 10 * SEEDS
