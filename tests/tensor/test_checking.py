"""Users' checks, which nothing drops and which raise only where they run."""

import pickle

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st


def positive(x):
    return sc.check(x, x > 0, "{x} must be positive")


def test_a_check_raises_its_message_and_line(target):
    x = st.vector("x")
    f = sc.function([x], 2 * positive(x), target=target)
    assert np.asarray(f([1.0, 2.0])).tolist() == [2, 4] and f(np.zeros(0)).shape == (0,)
    with pytest.raises(ValueError, match=r"^\{x\} must be positive\n.*test_checking.py"):
        f([1.0, np.nan])


USES = {
    "cancelled": lambda x: (y := positive(x)) - y,
    "times zero": lambda x: 0 * positive(x),
    "shape": lambda x: st.zeros(positive(x).shape),
    "size": lambda x: st.ones(sc.check(x.shape[0], x > 0, "must be positive")),
    "unselected": lambda x: st.where(True, x, positive(x)),
    "constant slope": lambda x: sc.grad(positive(x).sum(), x),
    "by itself": lambda x: sc.grad((y := positive(x)).sum(), y),
    "second": lambda x: sc.grad(sc.grad((positive(x) * x).sum(), x).sum(), x),
    "forward": lambda x: sc.Rop(positive(x), x, st.ones_like(x)),
    "held": lambda x: sc.grad((sc.gradient.stop_gradient(positive(x)) + x).sum(), x),
    "lanes": lambda x: sc.vectorize(positive)(x),
    "unread carry": lambda x: sc.loop(lambda c, v: ((c[0], positive(v)), None), (0.0, 0.0), x)[0][
        0
    ],
    "subgraph": lambda x: sc.OpFromGraph([y := st.vector()], [0 * positive(y)])(x),
    "simplified": lambda x: sc.simplify(positive(x) - x),
    "container": lambda x: sc.check({"a": x, "b": (1, x)}, x > 0, "must be positive")["b"][0],
}


@pytest.mark.parametrize("name", USES)
def test_nothing_drops_a_check(name):
    x = st.vector("x")
    f = sc.function([x], USES[name](x), target="numpy", fastmath=True)
    for copy in f, pickle.loads(pickle.dumps(f)):
        copy([1.0, 2.0])
        with pytest.raises(ValueError, match="must be positive"):
            copy([1.0, -2.0])


def test_a_check_that_does_not_run_does_not_raise():
    x, n = st.scalar("x"), st.lscalar("n")
    never = sc.check(x, False, "reached")
    chosen = sc.ifelse(n > 0, never, x)
    looped = sc.loop(lambda c, _: (c * never, None), x, length=n)[0]
    for y in chosen, looped:
        f = sc.function([x, n], [y, sc.grad(y, x)], target="numpy")
        assert f(3.0, 0) == [3, 1]
        with pytest.raises(ValueError, match="reached"):
            f(3.0, 1)


def test_a_checked_number_stays_weak_and_arguments_are_checked():
    x = st.fvector("x")
    assert (x * sc.check(0.5, x > 0, "")).dtype == "float32"
    with pytest.raises(TypeError, match="must be a string"):
        sc.check(x, "positive", x > 0)
    with pytest.raises(TypeError, match="needs a value"):
        sc.check(None, x > 0, "positive")
