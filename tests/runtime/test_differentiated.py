"""Derivatives of functions: their arrangement, their nesting, and what they refuse."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st

jit = sc.jit(target="numpy")
X = np.array([1.0, 2.0, 3.0])


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    intercept: float
    name: str = "line"


def test_value_and_gradient_are_arranged_like_the_arguments(target):
    @sc.jit(target=target)
    def loss(line, x, unused):
        return np.sum((line.slope * x + line.intercept) ** 2), {"size": x.size}

    both = sc.value_and_grad(loss, argnums=(0, -1), has_aux=True)
    (value, aux), (slopes, zeros) = both(Line(X.astype("float32"), 1.0), X, {"u": X})
    errors = X * X + 1
    assert (value, aux, slopes.name) == (errors @ errors, {"size": 3}, "line")
    assert slopes.slope.dtype == "float32" and slopes.intercept == 2 * errors.sum()
    assert_allclose([slopes.slope, zeros["u"]], [2 * errors * X, 0 * X])
    assert both is sc.value_and_grad(loss, (0, -1), True)
    assert f"on {target}" in repr(both.compiled)


def test_jacobians_and_hessians_have_every_block():
    f = jit(lambda p, x: ({"y": p["a"] ** 2 * p["b"] * x}, "aux"))
    found, aux = sc.jacobian(f, has_aux=True)({"a": X, "b": 2.0}, 1.0)
    assert_allclose(found["y"]["a"], np.diag(4 * X))
    assert_allclose(found["y"]["b"], X**2)
    (aa, ab), (ba, bb) = sc.hessian(jit(lambda a, b: (a**2).sum() * b), (0, 1))(X, 2.0)
    assert_allclose([*aa, ab, ba], [*4 * np.eye(3), 2 * X, 2 * X])
    assert (bb, aux) == (0, "aux")
    assert sc.hessian(jit(np.square))(X[:2]).tolist() == [[[2, 0], [0, 0]], [[0, 0], [0, 2]]]


def test_each_level_of_nesting_has_its_own_variable():
    assert sc.grad(jit(lambda x: x * sc.grad(lambda y: x + y)(x)))(5.0) == 1
    assert sc.grad(jit(lambda x: sc.grad(lambda y: x * y * y)(3.0)))(5.0) == 6
    assert sc.grad(jit(lambda x: sc.grad(lambda a, b: a * a * b)(x, x)))(5.0) == 20
    assert sc.grad(jit(lambda x: x * sc.stop_gradient({"x": x})["x"]))(5.0) == 5
    assert_allclose(sc.grad(sc.grad(sc.grad(sc.grad(jit(np.sin)))))(0.5), np.sin(0.5))
    assert [x.tolist() for x in sc.grad(jit(lambda p: p[0] @ p[1] ** 2))([X, X])] == [
        [1, 4, 9],
        [2, 8, 18],
    ]


def test_within_loops_batches_and_expressions():
    def square(w, x):
        return (w * x) ** 2

    def descend(w):
        return sc.loop(lambda w, x: (w - 0.125 * sc.grad(square)(w, x), None), w, X[:2] / 2)[0]

    assert sc.grad(jit(descend))(1.0) == (1 - 1 / 16) * (1 - 1 / 4)
    assert jit(sc.vectorize(sc.grad(square)))(1.0, X).tolist() == [2, 8, 18]
    w = st.scalar("w")
    assert sc.grad(square, 1)(w, 3.0).eval({w: 2.0}) == 24
    assert [y.eval({w: 2.0}) for y in sc.value_and_grad(w**3, w)] == [8, 12]


def test_static_arguments_pass_through_in_both_orders():
    def power(x, n):
        return x**n if n > 1 else x

    inside = sc.grad(sc.jit(power, static_argnames="n", target="numpy"))
    outside = sc.jit(sc.grad(power), static_argnames="n", target="numpy")
    assert inside(2.0, 3) == inside(n=3, x=2.0) == outside(2.0, n=3) == 12


@pytest.mark.parametrize(
    ("fn", "options", "argument", "message"),
    [
        (np.sin, {}, X, "must return a scalar"),
        (lambda x: (x, x), {}, 1.0, "has_aux=True"),
        (lambda x: x, {"has_aux": True}, 1.0, "must return a pair"),
        (lambda x: x, {"argnums": 1}, 1.0, "argnums is 1"),
        (lambda x: x, {"argnums": "x"}, 1.0, "argnums is a position"),
        (lambda x: x["n"], {}, {"n": 1}, "x_n in argument 0.*int64"),
        (lambda x: 1.0, {}, object(), "object in argument 0.*dataclass"),
    ],
)
def test_what_cannot_be_differentiated_is_refused(fn, options, argument, message):
    with pytest.raises(TypeError, match=message):
        sc.grad(fn, **options)(argument)
