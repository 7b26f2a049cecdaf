"""The shared special functions, bound to primitives other than the CPU target's."""

import math

import numba
import numpy as np
import pytest
import scipy.special

from symcomp.codegen import special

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
