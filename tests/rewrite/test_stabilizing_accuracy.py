"""Each stabilizing rule against mpmath: value and gradient, in both widths, on the whole line."""

import inspect
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.leaves import value_of
from symcomp.graph.traverse import toposort
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import run_phase, stabilize_phase
from symcomp.rewrite.stabilizing import STABILIZING_RULES
from symcomp.tensor.arithmetic import scalar_function

exp, log, sqrt = st.exp, st.log, st.sqrt
gamma, erf, erfc, ndtr = map(scalar_function, ["gamma", "erf", "erfc", "ndtr"])
log1p, expm1, sigmoid, softplus, tanh = st.log1p, st.expm1, st.sigmoid, st.softplus, st.tanh

# An error counts in units of eps * (|f| + sum |x df/dx|), which is what rounding x alone causes.
UNITS = 8
BITS = {"float32": 300, "float64": 1100}


class Example(NamedTuple):
    formula: Callable
    # Like its plain form, it adds up terms near 1, so a result near 0 has an absolute error.
    absolute_in_value: bool = False
    absolute_in_slope: bool = False
    # The slope 1 / (a - b) is as sensitive as it is large.
    steep: bool = False


def marked(formulas, **marks):
    return [Example(formula, **marks) for formula in formulas]


def step_of(f):
    return lambda x, h: f(x + h) - f(x)


def first_share(a, b):
    return ((e := exp(st.stack([a, b]))) / e.sum(0))[0]


EXAMPLES = {
    "logistic_curve": [
        lambda c, x: c / (1 + exp(x)),
        lambda x: (1 + exp(x)) ** -1,
        lambda x: 2 / (1 + 9 * exp(x)),
    ],
    "odds_to_probability": [
        lambda x: exp(x) / (1 + exp(x)),
        lambda c, x: c * exp(x) / (1 + exp(x)),
        lambda x: expm1(x) / (1 + exp(x)),
        Example(lambda x: exp(x) / (1 + exp(x)) ** 2, absolute_in_slope=True),
    ],
    "softplus_minus_operand": [lambda x: softplus(x) - x, lambda x: x - softplus(x)],
    "function_minus_constant": [
        *(lambda x: 1 - sigmoid(x), lambda x: sigmoid(x) - 1, lambda x: sigmoid(x) - 0.5),
        *(lambda x: exp(x) - 1, lambda x: -1 + exp(x), lambda x: 1 - exp(x), lambda x: 2**x - 1),
        *(lambda x: 1 - st.cos(x), lambda x: st.cos(x) - 1, lambda x: st.cosh(x) - 1),
        *(lambda x: 1 - erf(x), lambda x: 1 - erfc(x), lambda x: 2 - erfc(x)),
        *(lambda x: 1 - ndtr(x), lambda x: 1 + expm1(x), lambda x, y: exp(x) + y - 1),
    ],
    "log_of_sum_with_one": [
        *(lambda x: log(1 + x), lambda x: log(1 - x)),
        *(lambda a, b: log(1 + a + b), lambda a, b: log(1 - a + b)),
    ],
    "log_of_one_minus_exp": [
        *(lambda x: log(-expm1(x)), lambda x: log1p(-exp(x)), lambda x: log(1 - exp(-exp(x)))),
    ],
    "log_of_power": [
        *(lambda x: log(3 * x**2), lambda x, y: log((x * y) ** -2)),
        *(lambda x: log(x * x), lambda x: log(x**2), lambda x: log(1 / x), lambda x: log(x**-3)),
        *(lambda x: log(sqrt(1 + x)), lambda x: log((1 + x) ** 3), lambda x: log(x**2.5)),
    ],
    "log_of_product": [lambda a, b: log(a * b), lambda a, b: log(a / b)],
    "log_in_another_base": [lambda x: st.log2(1 + x), lambda x: st.log10(sigmoid(x))],
    "log_of_extreme_factors": [
        *(lambda x, f=f: log(f(x)) for f in (exp, expm1, sigmoid, softplus, st.cosh, ndtr, erfc)),
        *(lambda x, f=f: log(f(x)) for f in (st.sinh, st.erfcx, st.i0, st.i1, erf, tanh)),
        *(lambda x: log(1 - tanh(x) ** 2), lambda x: log(1 - tanh(x))),
        lambda a: log(0.5 * (1 + erf(a))),
        lambda a: log(1 - (0.5 + erf(a) / 2)),
        lambda a: log(3 - 1.5 * erfc(a)),
        lambda a, b: log(sigmoid(a) - sigmoid(b)),
        *marked([lambda a, b, f=f: log(f(a) - f(b)) for f in (ndtr, erf)], steep=True),
        *marked(
            [
                lambda a, b: log(exp(a) + exp(b)),
                lambda a, b: log(exp(a) - exp(b)),
                lambda a, b, c: log(exp(a) + exp(b) + exp(c)),
                lambda a, b: log(1 + exp(a) + exp(b)),
                lambda a: log(3 + exp(a)),
                lambda a, c: log(1 + exp(a) - c),
                lambda a, c: log(c + exp(a)),
                lambda a, b, w: log(w * exp(a) + (1 - w) * exp(b)),
                lambda a, c: log(c * exp(a)),
                lambda a, c: log(c / exp(a)),
                lambda a, c: log(sigmoid(a) / c),
                lambda a: log(sqrt(exp(a))),
                lambda a, y: log(sigmoid(a) ** y),
                lambda a, y: log(a**y),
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
            absolute_in_value=True,
        ),
    ],
    "log_of_one_plus_extreme": [
        *(lambda x, f=f: log1p(f(x)) for f in (exp, expm1, erf)),
        *(lambda x, f=f: log1p(-f(x)) for f in (sigmoid, ndtr)),
        lambda a, b: log1p(exp(a) + exp(b)),
        lambda a, c: log1p(c * exp(a)),
    ],
    "share_of_exponentials": [
        lambda x, y: exp(x) / (exp(x) + exp(y)),
        lambda x: (exp(x) - exp(-x)) / (exp(x) + exp(-x)),
        lambda x: st.sinh(x) / st.cosh(x),
        *marked([lambda a, b: exp(a) / (1 + exp(a) + exp(b)), first_share], absolute_in_slope=True),
    ],
    "root_of_squares": [lambda a, b: sqrt(a * a + b**2), lambda a, b: (a**2 + b**2) ** 0.5],
    "difference_of_neighbors": [
        *(step_of(f) for f in (sqrt, st.cbrt, st.reciprocal, log, exp, st.sin, st.cos, st.arctan)),
        step_of(st.gammaln),
        lambda x: log(x + 1) - log(x),
        lambda x, h: (x + h) ** 0.5 - (x - h) ** 0.5,
        *(lambda a, b, f=f: f(a) - f(b) for f in (erf, erfc)),
        lambda a, b: sigmoid(a / 16) - sigmoid(b / 16),
    ],
    "root_minus_side": [
        lambda b, c: -b + sqrt(b * b - c),
        lambda b, c: b - sqrt(b * b + c),
        lambda x: sqrt(1 + x) - 1,
    ],
    "log_of_softmax": [Example(lambda a, b: log(first_share(a, b)), True, True)],
    "minus_logsumexp": [
        Example(lambda a, b: ((z := st.stack([a, b])) - log(exp(z).sum(0)))[0], True, True)
    ],
}
# These only move a sign, drop a shift or help derivatives; the files beside this one cover them.
REARRANGING = {"negate_after_product", "negate_after_reshape", "exp_of_log_softmax"}
REARRANGING |= {"softmax_of_shifted", "logsumexp_of_shifted", "even_function_of_size"}
REARRANGING |= {"logaddexp_by_maximum", "distance_to_itself"}


def cases():
    for rule in STABILIZING_RULES:
        for k, example in enumerate([] if rule.name in REARRANGING else EXAMPLES[rule.name]):
            example = example if isinstance(example, Example) else Example(example)
            yield pytest.param(rule, example, id=f"{rule.name}-{k}")


def arity(example):
    return sum(p.default is p.empty for p in inspect.signature(example.formula).parameters.values())


def briefly(function):
    """For the slow functions, where few digits cancel."""
    return mp.workprec(150)(function)


def exponential(x):
    """So far outside the range of floats, few digits matter, and all would take too long."""
    if abs(x) < 1e4:
        return mp.exp(x)
    return briefly(mp.exp)(x if abs(x) < mp.mpf(10) ** 620 else x * mp.inf)


def tail(x):
    """erfc from its small part, and past the arguments that mpmath takes."""
    if abs(x) < 1:
        return 1 - briefly(mp.erf)(x)
    if x < 0:
        return 2 - tail(-x)
    if x < 30:
        return briefly(mp.erfc)(x)
    return (
        exponential(-mp.fmul(x, x, exact=True))
        / (x * mp.sqrt(mp.pi))
        * briefly(mp.hyp2f0)(0.5, 1, -1 / (x * x))
    )


def stirling(x):
    """gammaln of a large number. The series is cut alike for neighbors, so differences hold."""
    return (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2 + 1 / (12 * x) - 1 / (360 * x**3)


def far_digamma(x):
    return mp.log(x) - 1 / (2 * x) - 1 / (12 * x**2) + 1 / (120 * x**4)


def bessel(order, x):
    return mp.sign(x) ** order * (briefly(mp.besseli) if abs(x) > 1 else mp.besseli)(order, abs(x))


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
    "sigmoid": lambda x: 1 / (1 + exponential(-x)),
    "softplus": lambda x: mp.log1p(exponential(x)),
    "erfc": tail,
    "erf": lambda x: 1 - tail(x),
    "ndtr": lambda x: tail(-x / mp.sqrt(2)) / 2,
    "gamma": briefly(mp.gamma),
    "digamma": lambda x: far_digamma(x) if x > 1e6 else briefly(mp.digamma)(x),
    "gammaln": lambda x: stirling(x) if x > 1e6 else mp.log(abs(briefly(mp.gamma)(x))),
    "erfcx": lambda x: exponential(mp.fmul(x, x, exact=True)) * tail(x),
    "i0": lambda x: bessel(0, x),
    "i1": lambda x: bessel(1, x),
    "log2": lambda x: mp.log(x, 2),
    "less": operator.lt,
    "exp": exponential,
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
        elif op.label == "opaque":
            [result] = operands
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
    arrays = points(arity(example), dtype)
    xs = [st.vector(dtype=dtype, shape=a.shape) for a in arrays]
    y, record = example.formula(*xs), []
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
    allowed = (spread + example.absolute_in_value) * float(info.eps) + float(info.tiny)
    before, after = (errors(found[0], truth, allowed) for found in (old, new))
    worse = defined & (after > np.maximum(UNITS, 2 * before))
    assert not worse.any(), (at(worse), old[0][worse], new[0][worse], after[worse])
    relative = abs(truth) * float(info.eps) + float(info.tiny)
    before, after = (errors(found[0], truth, relative) for found in (old, new))
    gains = defined & (before > 100 * np.maximum(after, 1))

    # Slopes are judged together, and may feel the rounding of their arguments.
    largest = np.max([abs(slope) for slope in slopes], axis=0)
    reach = 1 + np.minimum(np.abs(arrays).astype(float).sum(0), 1e3) ** 2
    if example.steep:
        reach = reach + spread
    floor = example.absolute_in_slope
    allowed = (largest * reach + floor) * float(info.eps) + float(info.tiny)
    for slope, old_slope, new_slope in zip(slopes, old[1:], new[1:]):
        before, after = (errors(found, slope, allowed) for found in (old_slope, new_slope))
        worse = defined & (after > np.maximum(8 * UNITS, 4 * before))
        assert not worse.any(), (at(worse), old_slope[worse], new_slope[worse], after[worse])
        gains |= defined & (before > 100 * np.maximum(after, 1))
    assert gains.any()


def special_values(dtype, count):
    info = np.finfo(dtype)
    edge = np.floor(np.log(info.max))
    sizes = [0, 1, 2, 800, edge, info.max, info.smallest_subnormal, np.inf]
    sizes += [0.5, info.tiny, info.max**0.9, info.max**-0.9] if count < 3 else []
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    return np.transpose(list(itertools.product(values, repeat=count)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rule", "example"), list(cases()))
def test_rule_keeps_special_values(rule, example, dtype):
    """What the plain formula gives changes only where mpmath shows it to be wrong."""
    arrays = special_values(dtype, arity(example))
    xs = [st.vector(dtype=dtype) for _ in arrays]
    y = example.formula(*xs)
    plain, stable = (sc.function(xs, y, target="numpy", stabilize=on) for on in (False, True))
    assert stable(*arrays[:, :0]).shape == (0,)
    old, new = plain(*arrays), stable(*arrays)

    def none(mask):
        assert not mask.any(), (arrays.T[mask][:4].tolist(), old[mask][:4], new[mask][:4])

    none(np.isfinite(old) & np.isnan(new) & ~np.isnan(arrays).any(0))
    none(np.isnan(arrays).any(0) & np.isnan(old) & ~np.isnan(new))
    none(np.isinf(old) & (new == -old))
    if rule.name != "minus_logsumexp":  # log_softmax has one sign of zero, whatever its operand's
        none((old == 0) & (new == 0) & (np.signbit(old) != np.signbit(new)))
    changed = (np.isnan(old) != np.isnan(new)) | (np.isinf(new) & np.isfinite(old))
    changed &= np.isfinite(arrays).all(0)
    changed[np.random.default_rng(0).permutation(np.flatnonzero(changed))[16:]] = False  # for speed
    if changed.any():
        with mp.workprec(BITS[dtype]):
            [truth] = exactly([y], zip(xs, arrays[:, changed]))
        rounded = np.zeros_like(old)
        rounded[changed] = truth.astype(float)
        # So far into a tail, mpmath too sees 0 in place of a negative number.
        unresolved = (rounded == -np.inf) & (abs(arrays).max(0) > 80)
        none(changed & ~unresolved & (np.isnan(rounded) != np.isnan(new)))
        none(changed & np.isinf(new) & np.isfinite(rounded) & np.isfinite(old))


@pytest.mark.parametrize(("rule", "example"), list(cases()))
def test_rule_keeps_second_derivatives(rule, example, monkeypatch):
    count = arity(example)
    switches = itertools.product([0, 0.25, -0.5, 0.5, 1, -1, 2, -np.log(2)], repeat=count)
    arrays = np.random.default_rng(1).uniform(-2, 2, (count, 200))
    arrays = np.hstack([arrays, np.transpose(list(switches))])
    xs = [st.vector(shape=a.shape) for a in arrays]
    found = []
    for stabilize in (False, True):
        monkeypatch.setattr(sc.config, "stabilize", stabilize)
        y = example.formula(*xs)
        slopes = sum(sc.grad(y.sum(), xs)).sum()
        curvatures = sc.grad(slopes, xs, disconnected_inputs="ignore")
        found.append(np.array(sc.function(xs, [y, *curvatures], target="numpy")(*arrays)))
    inside = np.isfinite(found[0]).all(0)
    assert inside.sum() > 10
    np.testing.assert_allclose(found[1][:, inside], found[0][:, inside], rtol=1e-7, atol=1e-8)
