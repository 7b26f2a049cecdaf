"""Each lane of a batch of loops gets a thread, however many steps it takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cuda.schedule import groups


@pytest.fixture
def launches(each_device, monkeypatch):
    """A list that grows with each launch."""
    found, launch = [], each_device.launch
    monkeypatch.setattr(each_device, "launch", lambda *args: found.append(0) or launch(*args))
    return found


def test_launches_do_not_grow_with_lanes_or_steps(launches):
    starts, rate = st.vector("starts"), st.scalar("rate")

    def decay(y):
        return sc.while_loop(lambda y: y > 1, lambda y: sc.check(y, y < 99, "too high") * rate, y)

    ends = sc.vectorize(decay)(starts)
    f = sc.function([starts, rate], ends, target="cuda")
    assert_allclose(f([3, 0.5, 20], 0.5), [0.75, 0.5, 0.625])
    few = len(launches)
    assert_allclose(f(1.5 * 2.0 ** (np.arange(40) % 6), 0.5), 0.75)
    assert len(launches) == 2 * few
    with pytest.raises(ValueError, match="too high"):
        f([3, 100, 20], 0.5)


def test_a_gradient_whose_traces_outgrow_their_first_room(device, monkeypatch):
    monkeypatch.setattr(groups, "_FIRST_ROOM", 2)
    starts, rates = st.vectors("starts", "rates")

    def decay(y):
        return sc.while_loop(lambda v: v.sum() > 1, lambda v: st.sin(v) * rates, y + rates).sum()

    ends = sc.vectorize(decay)(starts)
    made = [starts, rates], [ends, *sc.grad((ends**2).sum(), [starts, rates])]
    given = [0.1, 0.9, -0.9, 0.4], [0.9, 0.8, 0.7]
    reference = sc.function(*made, target="numpy")(*given)
    for found, right in zip(sc.function(*made, target="cuda")(*given), reference):
        assert_allclose(found, right, 1e-12)
