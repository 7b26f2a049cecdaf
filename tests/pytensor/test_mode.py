"""State, errors, random numbers and foreign operations, in the mode and in `from_pytensor`."""

import pickle

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

pytest.importorskip("pymc", reason="needs the pymc extra, and so Python 3.12")

import pytensor
import pytensor.tensor as pt
from pytensor.conditional.op import ifelse
from pytensor.graph import Op
from pytensor.link.vm import VMLinker
from pytensor.raise_op import CheckAndRaise

from symcomp.pytensor import from_pytensor, versions

PLAIN = pytensor.compile.Mode(VMLinker(use_cloop=False, c_thunks=False), None)
x, y = pt.dvector("x"), pt.dvector("y")


class Cubes(Op):
    """The cubes of the positive elements: nothing tells how many there will be."""

    itypes = otypes = (pt.dvector,)

    def perform(self, node, inputs, cells):
        if np.isnan(inputs[0]).any():
            raise KeyError("not a number")
        cells[0][0] = inputs[0][inputs[0] > 0] ** 3

    def pullback(self, inputs, outputs, cotangents):
        [v] = inputs
        return [3 * v**2 * pt.zeros_like(v)[v > 0].set(cotangents[0])]


def test_updates_follow_shared_variables_and_pickles():
    total = pytensor.shared(np.zeros(2))
    add = pytensor.function([x], total.sum(), updates={total: total + x}, mode="SYMCOMP")
    assert [add([1, 2]), add([1, 2])] == [0, 3]
    total.set_value(np.ones(3))
    assert add([1, 2, 3]) == 3 and total.get_value().tolist() == [2, 3, 4]
    assert pickle.loads(pickle.dumps(add))([0, 0, 0]) == 9


def test_errors_are_pytensors():
    checked = CheckAndRaise(ZeroDivisionError, "y has a zero")(x / y, pt.all(pt.neq(y, 0)))
    f = pytensor.function([x, y], checked[1], mode="SYMCOMP")
    assert f([1, 2], [4, 4]) == 0.5
    with pytest.raises(ZeroDivisionError, match="y has a zero"):
        f([1, 2], [0, 4])
    with pytest.raises(IndexError):
        f([1], [4])


def test_a_branch_that_is_not_taken_does_not_raise():
    assert from_pytensor(ifelse(x[0] > 0, x[0], x[9]), {x: [2.0]}).eval() == 2


def test_only_declared_lengths_of_one_broadcast():
    f = pytensor.function([x, y], pt.grad((x * y**2).sum(), y), mode="SYMCOMP")
    assert f([1, 2], [3, 4]).tolist() == [6, 16]
    with pytest.raises(ValueError):
        f([1, 2], [3])


def test_a_failed_factorization_is_nan():
    a = pt.dmatrix()
    results = from_pytensor([pt.linalg.cholesky(a), pt.linalg.solve(a, a)], {a: np.zeros((2, 2))})
    assert all(np.isnan(result.eval()[1]).all() for result in results)


def test_any_other_operation_is_performed():
    v = st.vector("v")
    cubes = from_pytensor(Cubes()(x * 1), {x: v})
    f = sc.function([v], [cubes, sc.grad(cubes.sum(), v)])
    assert [r.tolist() for r in f([1, -1, 2])] == [[1, 8], [3, 0, 12]]
    assert "perform of Cubes" in str(f.explain())
    with pytest.raises(KeyError, match="not a number"):
        f([np.nan])


def test_a_subclass_keeps_its_own_behaviour():
    class Falling(pt.sort(x).owner.op.__class__):
        def perform(self, node, inputs, cells):
            cells[0][0] = np.sort(inputs[0])[::-1]

    falling = pt.sort(x).owner.op.__class__.__new__(Falling)
    vars(falling).update(vars(pt.sort(x).owner.op))
    assert from_pytensor(falling(x), {x: [1, 3, 2]}).eval().tolist() == [3, 2, 1]


def test_draws_are_those_of_the_same_seed_in_pytensor():
    def draws(mode):
        rng = pytensor.shared(np.random.default_rng(0))
        after, scale = pt.random.gamma(x, scale=1, rng=rng, return_next_rng=True)

        def step(level, rng):
            return pt.random.normal(level, scale, rng=rng, return_next_rng=True)[::-1]

        walk, last = pytensor.scan(step, [], [x, after], n_steps=3, return_updates=False)
        f = pytensor.function([x], walk, updates={rng: last}, mode=mode)
        return [f([1, 2]), f([1, 2])]

    first, second = draws("SYMCOMP")
    np.testing.assert_allclose([first, second], draws(PLAIN))
    assert (first != second).all()


def test_what_stands_for_a_variable():
    w, v = pytensor.shared(2.0), st.vector("v")
    inner = pt.exp(x)
    results = from_pytensor({"a": inner * w, "b": y + 1}, {inner: v, y: [1, 2]})
    assert results["a"].eval({v: [3]}) == 6 and results["b"].eval().tolist() == [2, 3]
    with pytest.raises(ValueError, match="depends on y"):
        from_pytensor(x + y, {x: v})
    with pytest.raises(TypeError, match="cannot stand for it"):
        from_pytensor(x, {x: st.matrix()})
    with pytest.raises(TypeError, match="expected a PyTensor variable"):
        from_pytensor(v)


@pytest.mark.parametrize("version", ["2.38.0", "3.0.7", "4.0.0"])
def test_another_version_is_refused(version, monkeypatch):
    monkeypatch.setattr(pytensor, "__version__", version)
    with pytest.raises(ImportError, match=f"supports pytensor>=3.4,<4, not {version}"):
        versions.require("pytensor")
