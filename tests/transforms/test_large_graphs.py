"""Deep graphs work, and the work on a graph grows in proportion to it."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st


def test_five_thousand_chained_operations():
    x = y = st.scalar("x")
    value, slope = 1.0, 1.0
    for _ in range(5000):
        y, value, slope = st.sin(y), np.sin(value), slope * np.cos(value)
    assert repr(y).startswith("sin(sin(")
    x, y = pickle.loads(pickle.dumps([x, y]))
    assert_allclose(sc.function([x], [y, sc.grad(y, x)], target="numpy")(1.0), [value, slope])


LINKS = {
    "broadcasts": lambda x, y, k: st.sin(x) + y,
    "indices": lambda x, y, k: x * y[k],
    "branches": lambda x, y, k: sc.ifelse(y[k] > 0, st.sin(x + y), x + y),
    "loops": lambda x, y, k: sc.scan(lambda v, h: st.sin(h + v * x[0]), x + y, 0.0)[0],
}


def calls_for(link, count):
    """The number of Python calls that it takes to build, differentiate and prepare a chain."""
    calls = 0

    def tally(frame, event, argument):
        nonlocal calls
        calls += 1

    earlier = sys.getprofile()
    sys.setprofile(tally)
    try:
        x = z = st.vector("x")
        y = st.vector("y")
        for k in range(count):
            z = link(z, y, k)
        sc.function([x, y], sc.grad(z.sum(), [x, y]), target="numpy")
    finally:
        sys.setprofile(earlier)
    return calls


@pytest.mark.parametrize("name", LINKS)
def test_work_grows_linearly(name):
    assert calls_for(LINKS[name], 80) < 4.4 * calls_for(LINKS[name], 20)


def test_loops_nested_eight_deep():
    def nest(x, depth):
        return (
            x * a if not depth else sc.loop(lambda c, _: (nest(c, depth - 1), None), x, None, n)[0]
        )

    a, n = st.scalar("a"), st.lscalar("n")
    y = nest(a, 8)
    assert_allclose(sc.function([a, n], [y, sc.grad(y, a)], target="numpy")(3.0, 1), [9, 6])
