"""Exact rules keep every bit, signed zeros included; only an unrolled power may round otherwise."""

import itertools

import numpy as np
import pytest

import symcomp.tensor as st
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import row
from symcomp.ops.interpreter import Interpreter
from symcomp.rewrite.exact_rules import SCALAR_RULES
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import run_phase, simplify_phase
from symcomp.rewrite.structure_rules import STRUCTURE_RULES
from symcomp.tensor.control import ifelse
from symcomp.tensor.variable import Variable


def scale(t, p):
    return Variable(fn.scale(Term(t._node), Term(p._node)).node)


def grid(x):
    return st.broadcast_to(x, (2, *x.shape))


EXAMPLES = {
    "fold_constants": [
        lambda x, y: x + st.exp(st.ones_like(x)),
        lambda x, y: st.constant([1, 2.0])[::-1] * 2.5,
    ],
    "drop_identity": [
        lambda x, y: st.stack([x * 1, 1 * x, x / 1, x - 0, x + 0, 0 + x, x + -0.0, x - -0.0]),
        lambda x, y: st.stack([x * 1, 0 - x, 1 / x, 0 * x, x * -1.0, x / -1.0]),
    ],
    "absorb_negation": [lambda x, y: st.stack([st.negative(-x), x + -y, x - -y, -x + y, -x - y])],
    "divide_by_power_of_two": [lambda x, y: st.stack([x / 4, x / -0.5, x / 3, x / 2.0**-140])],
    "small_power": [lambda x, y: st.stack([x**0, x**1, x**2, x**0.5, x**-1.0])],
    "known_scale": [lambda x, y: scale(st.zeros_like(x * 1.5), y * 1.5)],
    "known_selection": [lambda x, y: st.where(~(x < y), x, y) + st.where(x < y, x, x)],
    "truth_of_cast": [lambda x, y: (x < y).astype(x.dtype) != 0],
    "merge_casts": [
        lambda x, y: st.stack(
            [
                (x > y).astype("int8").astype("float64"),
                x.astype("float32").astype("float64"),
                x.astype("float64").astype("float32"),
            ]
        )
    ],
    "merge_views": [lambda x, y: grid(x[1:][::2]).T.T.reshape(-1).reshape(2, -1)],
    "compute_before_broadcast": [lambda x, y: grid(x) * grid(y)],
    "reduce_before_broadcast": [lambda x, y: grid(x).max(1)],
    "slice_of_joined": [lambda x, y: st.concatenate([x, y])[len(x) :]],
    "add_into_scatter": [lambda x, y: (x + 1) + st.zeros_like(x)[[0, 2]].inc(y[:2])],
    "propagate_zeros": [lambda x, y: x + st.zeros_like(x).sum()],
    "known_row": [lambda x, y: Variable(row(x._node, 2))],
    "known_branch": [lambda x, y: ifelse(st.exp(0.0) > 0, x, y)],
}


def special_values(dtype):
    if dtype.startswith("float"):
        info = np.finfo(dtype)
        sizes = [0, 1, 0.1, 3, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
        return np.array([*sizes, *(-np.array(sizes, dtype))], dtype)
    return np.array([0, 1, 2, 7, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def before_and_after(example, dtype):
    arrays = np.array(list(itertools.product(special_values(dtype), repeat=2))).T
    inputs = [st.vector(dtype=dtype, shape=a.shape) for a in arrays]
    given, record = {x._node: a for x, a in zip(inputs, arrays)}, []
    roots = lift_checks([example(*inputs)._node]).values
    roots += run_phase(simplify_phase(), roots, record)
    return *Interpreter(roots, given)(dict(given)), [firing.rule for firing in record]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8"])
@pytest.mark.parametrize("rule", [*SCALAR_RULES, *STRUCTURE_RULES], ids=lambda rule: rule.name)
def test_rule_keeps_every_bit(rule, dtype):
    for example in EXAMPLES[rule.name]:
        old, new, fired = before_and_after(example, dtype)
        assert rule in fired or dtype != "float64"
        np.testing.assert_array_equal(new, old, strict=True)
        np.testing.assert_array_equal(
            np.signbit(new) & (new == new), np.signbit(old) & (old == old)
        )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("exponent", range(-4, 10))
def test_whole_powers_are_within_a_few_ulp(exponent, dtype):
    x, info = st.vector(dtype=dtype), np.finfo(dtype)
    spread = np.geomspace(float(info.tiny), float(info.max) / 2, 5000).astype(dtype)
    values = np.concatenate([special_values(dtype), spread, -spread])
    with np.errstate(all="ignore"):
        expected = values**exponent
    found = (x**exponent).eval({x: values})
    np.testing.assert_allclose(found, expected, rtol=4 * info.eps, atol=4 * info.smallest_subnormal)
