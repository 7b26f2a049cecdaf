"""Each stabilizing rule against mpmath: value and gradient, in both widths, on the whole line."""

import inspect
import itertools
import operator

import mpmath as mp
import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.leaves import value_of
from symcomp.graph.traverse import toposort
from symcomp.ops.formula import Term
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import run_phase, stabilize_phase
from symcomp.rewrite.stabilizing import STABILIZING_RULES
from symcomp.tensor.arithmetic import scalar_function
from symcomp.tensor.variable import Variable

exp, log, sqrt = st.exp, st.log, st.sqrt
gamma, erf, erfc, ndtr = map(scalar_function, ["gamma", "erf", "erfc", "ndtr"])

# An error counts in units of eps * (|f| + sum |x df/dx|), which is what rounding x alone causes.
UNITS = 8
BITS = {"float32": 300, "float64": 1100}
# Like their plain forms, these add up terms near 1, so a result near 0 has an absolute error.
ABSOLUTE_IN_VALUE = {"log_of_extreme_factors", "log_of_softmax", "minus_logsumexp"}
ABSOLUTE_IN_SLOPE = {"logistic_density", "share_of_exponentials", "normalized_exp"}
ABSOLUTE_IN_SLOPE |= {"log_of_softmax", "minus_logsumexp"}


def step_of(f):
    return lambda x, h: f(x + h) - f(x)


# A rule that is a pair of formulas is its own example. The others have theirs here.
EXAMPLES = {
    "log_of_sum_with_one": [lambda a, b: log(1 + a + b), lambda a, b: log(1 - a + b)],
    "log_of_extreme_factors": [
        lambda a, b: log(exp(a) + exp(b)),
        lambda a, b: log(exp(a) - exp(b)),
        lambda a, b, c: log(exp(a) + exp(b) + exp(c)),
        lambda a, b: log(1 + exp(a) + exp(b)),
        lambda a: log(3 + exp(a)),
        lambda a, b, w: log(w * exp(a) + (1 - w) * exp(b)),
        lambda a, c: log(c * exp(a)),
        lambda a, c: log(c / exp(a)),
        lambda a, c: log(st.sigmoid(a) / c),
        lambda a: log(sqrt(exp(a))),
        lambda a, y: log(st.sigmoid(a) ** y),
        lambda a: log(gamma(a)),
        lambda a: log(abs(gamma(a))),
        lambda a, c: log(c * (0.5 + 0.5 * erf(a))),
        lambda a: log(2 * st.cosh(a)),
        lambda a, b, c: log(exp(st.stack([a, b, c])).sum(0)),
        lambda a, b, c: log(exp(st.stack([a, b, c])).mean(0)),
        lambda a, b, w: log((st.stack([w, 1 - w]) * exp(st.stack([a, b]))).sum(0)),
        lambda a, b, c: log(st.stack([a, b, c]).prod(0)),
        lambda a, b: log(exp(st.stack([a, b], 1)) @ np.float32([0.25, 3])),
    ],
    "log_of_one_plus_exponentials": [lambda a, b: st.log1p(exp(a) + exp(b))],
    "share_of_exponentials": [lambda a, b: exp(a) / (1 + exp(a) + exp(b))],
    "root_of_squares": [lambda a, b: sqrt(a * a + b**2), lambda a, b: (a**2 + b**2) ** 0.5],
    "log_of_normal_tail": [
        lambda a: log(0.5 * (1 + erf(a))),
        lambda a: log(1 - (0.5 + erf(a) / 2)),
        lambda a: log(3 - 1.5 * erfc(a)),
    ],
    "difference_of_neighbors": [
        *(step_of(f) for f in (sqrt, st.cbrt, st.reciprocal, log, exp, st.sin, st.cos, st.arctan)),
        lambda x: log(x + 1) - log(x),
        lambda x, h: (x + h) ** 0.5 - (x - h) ** 0.5,
    ],
    "root_minus_side": [
        lambda b, c: -b + sqrt(b * b - c),
        lambda b, c: b - sqrt(b * b + c),
        lambda x: sqrt(1 + x) - 1,
    ],
    "normalized_exp": [lambda a, b: ((e := exp(st.stack([a, b]))) / e.sum(0))[0]],
    "log_of_softmax": [lambda a, b: log(((e := exp(st.stack([a, b]))) / e.sum(0))[0])],
    "minus_logsumexp": [lambda a, b: ((z := st.stack([a, b])) - log(exp(z).sum(0)))[0]],
}
# These only move a sign or drop a shift; test_stabilizing_spellings.py covers them.
REARRANGING = {"negate_after_product", "negate_after_reshape"}
REARRANGING |= {"softmax_of_shifted", "logsumexp_of_shifted"}


def example_of(formulas):
    def example(*xs):
        return Variable(formulas(*(Term(x._node) for x in xs))[0].node)

    example.__signature__ = inspect.signature(formulas)
    return example


def cases():
    for rule in STABILIZING_RULES:
        if formulas := getattr(rule.apply, "__wrapped__", None):
            yield pytest.param(rule, example_of(formulas), id=rule.name)
        elif rule.name not in REARRANGING:
            for k, example in enumerate(EXAMPLES[rule.name]):
                yield pytest.param(rule, example, id=f"{rule.name}-{k}")


def briefly(function):
    """For the slow functions, where few digits cancel."""
    return mp.workprec(150)(function)


def tail(x):
    """erfc from its small part, and past the arguments that mpmath takes."""
    if abs(x) < 1:
        return 1 - briefly(mp.erf)(x)
    if x < 0:
        return 2 - tail(-x)
    if x < 30:
        return briefly(mp.erfc)(x)
    return mp.exp(-x * x) / (x * mp.sqrt(mp.pi)) * briefly(mp.hyp2f0)(0.5, 1, -1 / (x * x))


EXACT = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": lambda a, b: bool(a and b),
    "bitwise_or": lambda a, b: bool(a or b),
    "invert": operator.not_,
    "where": lambda c, a, b: a if c else b,
    "scale": lambda t, p: t and t * p,
    "cast": mp.mpf,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "arctan": mp.atan,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "erfc": tail,
    "erf": lambda x: 1 - tail(x),
    "ndtr": lambda x: tail(-x / mp.sqrt(2)) / 2,
    "gamma": briefly(mp.gamma),
    "digamma": briefly(mp.digamma),
}


def real(function):
    def call(*values):
        try:
            result = mp.nan if any(map(mp.isnan, values)) else function(*values)
        except (ZeroDivisionError, ValueError):
            return mp.inf
        return mp.nan if isinstance(result, mp.mpc) else result

    return call


def exactly(outputs, given):
    """The graphs as they stand, on arrays of mpmath's numbers."""
    roots = lift_checks([y._node for y in outputs]).values
    values = {x._node: np.frompyfunc(mp.mpf, 1, 1)(a.astype(float)) for x, a in given}
    for node in toposort(roots, values):
        op, operands = node.op, [values[x] for x in node.inputs]
        if (known := value_of(node)) is not None:
            result = np.frompyfunc(mp.mpf, 1, 1)(known) if known.dtype.kind == "f" else known
        elif op.label in ("sum", "prod"):
            result = getattr(operands[0], op.label)(op.axes)
        elif op.label == "cumprod":
            flipped = (op.axis,) if op.reverse else ()
            result = np.flip(np.flip(operands[0], flipped).cumprod(op.axis), flipped)
        elif op.label in EXACT or hasattr(op, "row"):
            function = real(EXACT.get(op.label) or getattr(mp, op.label))
            result = np.frompyfunc(function, len(operands), 1)(*operands)
        else:
            result = op.evaluate(*operands)
        values[node] = np.asarray(result)
    return [values[root] for root in roots]


def points(count, dtype):
    """Ordinary numbers, every order of magnitude, and the edges where exp leaves the range."""
    rng, info, n = np.random.default_rng(0), np.finfo(dtype), 16
    decades, edge = np.log10(info.max) - 1, np.log(info.max)
    columns = []
    for _ in range(count):
        sizes = [
            rng.uniform(0, 3, 2 * n),
            10 ** rng.uniform(-info.precision - 2, 3, 2 * n),
            10 ** rng.uniform(-decades, decades, n),
            edge * rng.uniform(0.9, 1.5, n),
            1 + rng.normal(size=n) * 10 ** rng.uniform(-info.precision, 0, n),
            np.geomspace(10**-decades, 10**decades, 10) * rng.uniform(1, 2, 10),
        ]
        column = np.concatenate(sizes)
        columns.append(column * rng.choice([-1, 1, 1], len(column)))
    mixed = [rng.permutation(column)[: 2 * n] for column in columns] if count > 1 else [[]]
    return [np.concatenate(pair).astype(dtype) for pair in zip(columns, mixed)]


def value_and_gradient(y, xs, stabilize, monkeypatch):
    monkeypatch.setattr(sc.config, "stabilize", stabilize)
    outputs = [y, *sc.grad(y.sum(), xs)]
    return outputs, sc.function(xs, outputs, target="numpy")


def errors(found, truth, allowed):
    """In units of `allowed`. An infinity is right where the truth is out of range."""
    rounded = truth.astype(float).astype(found.dtype)
    error = np.array(
        [float(abs(mp.mpf(float(a)) - t) / d) for a, t, d in zip(found, truth, allowed)]
    )
    return np.where(found == rounded, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rule", "example"), list(cases()))
def test_rule_is_more_accurate_and_never_worse(rule, example, dtype, monkeypatch):
    arrays = points(len(inspect.signature(example).parameters), dtype)
    xs = [st.vector(dtype=dtype, shape=a.shape) for a in arrays]
    y, record = example(*xs), []
    run_phase(stabilize_phase(), lift_checks([y._node]).values, record)
    assert rule in [firing.rule for firing in record]

    graphs, plain = value_and_gradient(y, xs, False, monkeypatch)
    stable = value_and_gradient(y, xs, True, monkeypatch)[1]
    old, new, info = plain(*arrays), stable(*arrays), np.finfo(dtype)
    with mp.workprec(BITS[dtype] * (2 if rule.name == "difference_of_neighbors" else 1)):
        truth, *slopes = exactly(graphs, zip(xs, arrays))
    defined = np.array([all(map(mp.isfinite, row)) for row in zip(truth, *slopes)])
    assert defined.sum() > 30
    outside = np.array([mp.isnan(t) for t in truth]) & np.isnan(old[0])
    assert np.isnan(new[0][outside]).all()

    def at(mask):
        return np.transpose(arrays)[mask][:4].tolist()

    spread = abs(truth) + sum(abs(slope * a.astype(float)) for slope, a in zip(slopes, arrays))
    allowed = (spread + (rule.name in ABSOLUTE_IN_VALUE)) * float(info.eps) + float(info.tiny)
    before, after = (errors(found[0], truth, allowed) for found in (old, new))
    worse = defined & (after > np.maximum(UNITS, 2 * before))
    assert not worse.any(), (at(worse), old[0][worse], new[0][worse], after[worse])
    relative = abs(truth) * float(info.eps) + float(info.tiny)
    before, after = (errors(found[0], truth, relative) for found in (old, new))
    gains = defined & (before > 100 * np.maximum(after, 1))

    # Slopes are judged together, and may feel the rounding of their arguments.
    largest = np.max([abs(slope) for slope in slopes], axis=0)
    reach = 1 + np.minimum(np.abs(arrays).astype(float).sum(0), 1e3) ** 2
    if rule.name == "log_of_normal_interval":  # 1 / (a - b) is as sensitive as it is large
        reach = reach + spread
    floor = rule.name in ABSOLUTE_IN_SLOPE
    allowed = (largest * reach + floor) * float(info.eps) + float(info.tiny)
    for slope, old_slope, new_slope in zip(slopes, old[1:], new[1:]):
        before, after = (errors(found, slope, allowed) for found in (old_slope, new_slope))
        worse = defined & (after > np.maximum(8 * UNITS, 4 * before))
        assert not worse.any(), (at(worse), old_slope[worse], new_slope[worse], after[worse])
        gains |= defined & (before > 100 * np.maximum(after, 1))
    assert gains.any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("rule", "example"), list(cases()))
def test_rule_keeps_special_values(rule, example):
    count = len(inspect.signature(example).parameters)
    special = [
        0.0,
        1.0,
        -1.0,
        0.5,
        2.0,
        -2.0,
        800.0,
        -800.0,
        1e300,
        1e-300,
        np.inf,
        -np.inf,
        np.nan,
    ]
    arrays = np.transpose(list(itertools.product(special, repeat=count)))
    xs = [st.vector(shape=a.shape) for a in arrays]
    old, new = (
        sc.function(xs, example(*xs), target="numpy", stabilize=on)(*arrays) for on in (False, True)
    )
    lost = np.isfinite(old) & np.isnan(new)
    assert not lost.any(), arrays.T[lost][:4].tolist()
    hidden = np.isnan(arrays).any(0) & np.isnan(old) & ~np.isnan(new)
    assert not hidden.any(), arrays.T[hidden][:4].tolist()


@pytest.mark.parametrize(("rule", "example"), list(cases()))
def test_rule_keeps_second_derivatives(rule, example, monkeypatch):
    count = len(inspect.signature(example).parameters)
    arrays = np.random.default_rng(1).uniform(-2, 2, (count, 200))
    xs = [st.vector(shape=a.shape) for a in arrays]
    found = []
    for stabilize in (False, True):
        monkeypatch.setattr(sc.config, "stabilize", stabilize)
        y = example(*xs)
        slopes = sum(sc.grad(y.sum(), xs)).sum()
        curvatures = sc.grad(slopes, xs, disconnected_inputs="ignore")
        found.append(np.array(sc.function(xs, [y, *curvatures], target="numpy")(*arrays)))
    inside = np.isfinite(found[0]).all(0)
    assert inside.sum() > 10
    np.testing.assert_allclose(found[1][:, inside], found[0][:, inside], rtol=1e-7, atol=1e-8)
