"""Fixtures for all tests: the targets, and a cache folder of their own."""

import os
import tempfile

import pytest

_cache = tempfile.TemporaryDirectory(prefix="symcomp-tests-")
os.environ["SYMCOMP_CACHE_DIR"] = _cache.name

TARGETS = ["numpy", "cpu"]


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def check_derivatives():
    """Checks ``build(*inputs)`` to second order, in both modes, against central differences."""
    import numpy as np

    import symcomp as sc
    from symcomp.tensor.variable import Variable
    from symcomp.transforms.gradient import pushforward

    def check(build, *arrays, step=1e-6, tolerance=1e-5):
        rng = np.random.default_rng(1)
        inputs = [sc.tensor.tensor(shape=(None,) * a.ndim) for a in arrays]
        moves = [rng.normal(size=a.shape) for a in arrays]
        result = build(*inputs)
        shape = sc.function(inputs, result, target="numpy")(*arrays).shape
        cost = (sc.tensor.sin(result) * rng.normal(size=shape)).sum()

        def reverse(y):
            slopes = sc.grad(y, inputs, disconnected_inputs="ignore")
            return sum((slope * move).sum() for slope, move in zip(slopes, moves))

        def forward(y):
            tangents = [(sc.tensor.zeros_like(x) + move)._node for x, move in zip(inputs, moves)]
            return Variable(pushforward([y._node], [x._node for x in inputs], tangents)[0])

        firsts = [reverse(cost), forward(cost)]
        seconds = [mode(first) for first in firsts for mode in (reverse, forward)]
        f = sc.function(inputs, [cost, *firsts, *seconds], target="numpy")
        below, here, above = (
            np.array(f(*(a + k * step * move for a, move in zip(arrays, moves))))
            for k in (-1, 0, 1)
        )
        first, second = (above - below)[:2] / (2 * step)
        expected = [first] * 2 + [second] * 4
        np.testing.assert_allclose(here[1:], expected, tolerance, tolerance, equal_nan=False)

    return check
