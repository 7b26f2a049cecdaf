"""The way in which solvers fail."""

import pickle

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor.solving import unless_failed


def test_the_first_reason_is_raised_or_gives_nan(target):
    x = st.vector("x")
    reasons = {"too large": x > 2, "large": x > 1}
    [strict], [lenient] = (unless_failed([x * x], reasons, way) for way in ("raise", "nan"))
    f = pickle.loads(pickle.dumps(sc.function([x], sc.grad(strict.sum(), x), target=target)))
    np.testing.assert_array_equal(f([0.5]), [1])
    for given, reason in ([1.5, 3], "too large"), ([0, 1.5], "large"):
        with pytest.raises(RuntimeError, match=f"^{reason}\n.*test_solving.py"):
            f(given)
    g = sc.function([x], [lenient, sc.grad(lenient.sum(), x)], target=target)
    np.testing.assert_array_equal(g([0.5, 1.5]), [[0.25, np.nan], [1, np.nan]])
