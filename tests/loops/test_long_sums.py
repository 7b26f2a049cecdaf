"""A long sum is about as accurate as a pairwise one, whichever axis it is along."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

AXES = [0, 1, 2, (0, 2), (1, 2), None]


@pytest.mark.parametrize("last", [None, 2])
def test_float64_sums_keep_thirteen_digits(last):
    x, weights = st.tensor("x", shape=(None, None, last)), st.vector("weights")
    f = sc.function([x, weights], [(x * weights).sum(axis) for axis in AXES])
    shapes = [(500_000, 2, 2), (2, 500_000, 2), (3, 4, 2), (2, 2, 500_000), (2, 50_000, 20)]
    for shape in shapes[: 3 if last else None]:
        for count in (shape[-1], 1):
            for total in f(np.full(shape, 0.1), np.ones(count)):
                np.testing.assert_allclose(total, 0.1 * (np.prod(shape) // total.size), 1e-13)


def test_float32_increments_of_one_entry():
    w, x, k = st.fvector("w"), st.fvector("x"), st.lvector("k")
    f = sc.function([w, x, k], sc.grad((w[k] * x).sum(), w))
    found = f(np.ones(2, "float32"), np.full(3_000_000, 0.1, "float32"), np.zeros(3_000_000, int))
    np.testing.assert_allclose(found, [300_000, 0], 1e-6)
