"""The shared special functions, bound to primitives other than the CPU target's."""

import math

import numba
import numpy as np
import pytest
import scipy.special

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends import special

X = np.concatenate([np.linspace(-9.95, 9.95, 40), [20.5, 300.1]])
P = np.linspace(0.001, 0.999, 42)
OPERANDS = {
    **dict.fromkeys(["erfc", "erfcx", "ndtr", "log_ndtr", "gammaln", "digamma"], (X,)),
    **dict.fromkeys(["i0", "i1", "i0e", "i1e"], (X,)),
    **dict.fromkeys(["erfinv", "ndtri"], (P,)),
    "betaln": (abs(X), 30 * P),
    "polygamma": (np.arange(42) % 4 * 1.0, abs(X)),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_on_numpy_arrays(name):
    with np.errstate(all="ignore"):
        found = getattr(special, name)(*OPERANDS[name])
    np.testing.assert_allclose(found, getattr(scipy.special, name)(*OPERANDS[name]), rtol=1e-11)


def test_the_source_compiles_with_numba():
    jit = numba.njit(error_model="numpy")
    primitives = {
        "where": jit(lambda condition, chosen, otherwise: chosen if condition else otherwise),
        "gamma": math.gamma,
    }
    polygamma = special.bind(primitives, jit)["polygamma"]
    assert polygamma(2.0, -1.3) == pytest.approx(scipy.special.polygamma(2, -1.3), rel=1e-12)


def test_poles_zeros_and_infinities_are_scipys(target):
    edges = [0, 0.5, 1, 2, 3, 8.5, 20, np.inf]
    points = np.array([*edges, *np.negative(edges), np.nan])
    a, b = (x.ravel() for x in np.meshgrid(points, points[np.isfinite(points)]))
    names = ["gamma", "gammaln", "digamma", "erfcx", "erfinv", "ndtri", "log_ndtr", "i0e", "i1e"]
    x, y = st.vectors("x", "y")
    outputs = [st.special.betaln(x, y), *(getattr(st.special, name)(x[:17]) for name in names)]
    beta, *others = sc.function([x, y], outputs, target=target)(a, b)
    np.testing.assert_allclose(beta, scipy.special.betaln(a, b), 1e-13, 1e-13)
    for name, found in zip(names, others):
        np.testing.assert_allclose(
            found, getattr(scipy.special, name)(points), 1e-13, 0, True, name
        )


@pytest.mark.parametrize("order", [2.0, 8.0, 20.0])
def test_polygamma_of_even_order_halfway_between_poles(order):
    x = np.array([-0.5, -2.5, -200.5])
    with np.errstate(all="ignore"):
        found = special.polygamma(np.float64(order), x)
    np.testing.assert_allclose(found, scipy.special.polygamma(order, 1 - x), 1e-13)
