"""The functions of `symcomp.gradient`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp import gradient
from symcomp.graph.traverse import toposort
from symcomp.ops.control import Loop

RNG = np.random.default_rng(0)
A, V, U = RNG.normal(size=(3, 4)), RNG.normal(size=4), RNG.normal(size=3)
SLOPES = (1 - np.tanh(A @ V) ** 2)[:, None] * A


@pytest.mark.parametrize("shape", [(None,), (4,)], ids=["by rows", "by columns"])
def test_jacobians_and_hessians_use_no_loop(shape, target):
    a, v = st.matrix("a"), st.vector("v", shape=shape)
    y = st.tanh(a @ v)
    outputs = [*gradient.jacobian(y, [v, a]), gradient.hessian(st.exp(a @ v).sum(), v)]
    assert not any(isinstance(n.op, Loop) for n in toposort(x._node for x in outputs))
    by_v, by_a, curvature = sc.function([a, v], outputs, target=target)(A, V)
    assert_allclose(by_v, SLOPES)
    assert_allclose(by_a, np.diag(1 - np.tanh(A @ V) ** 2)[:, :, None] * V)
    assert_allclose(curvature, A.T @ (np.exp(A @ V)[:, None] * A))


def test_the_shape_and_dtype_of_a_jacobian():
    t, v = st.fscalar("t"), st.vector("v")
    given = {t: 2.0, v: V}
    assert gradient.jacobian(t * t, t).eval(given) == 4
    assert gradient.jacobian(t * v, t).eval(given).dtype == "float32"
    assert gradient.jacobian(st.floor(v), v).eval(given).tolist() == np.zeros((4, 4)).tolist()
    assert gradient.jacobian(v * v, v).eval({v: []}).shape == (0, 0)
    assert gradient.hessian(v.prod(), v).eval({v: [4.0, 0, 5]})[0].tolist() == [0, 5, 0]


def test_a_jacobian_whose_size_depends_on_checked_data():
    v, w = st.vector("v"), st.vector("w")
    y = (v * w)[v + w > 0]
    assert gradient.jacobian(y, v).eval({v: [1.0, -5], w: [2.0, 3]}).tolist() == [[2, 0]]


def test_products_with_the_jacobian_and_the_hessian():
    a, v, u, p = st.matrix("a"), st.vector("v"), st.vector("u"), st.vector("p")
    y, given = st.tanh(a @ v), {a: A, v: V, u: U, p: V[::-1]}
    assert_allclose(gradient.Rop(y, v, p).eval(given), SLOPES @ V[::-1])
    assert_allclose(gradient.Lop(y, v, u).eval(given), U @ SLOPES)
    assert_allclose(gradient.pullback([y, v], v, [u, p]).eval(given), U @ SLOPES + V[::-1])
    by_u, by_v = gradient.hessian_vector_product(u @ a @ v + (v**3).sum(), [u, v], [u, p])
    assert_allclose(by_u.eval(given), A @ V[::-1])
    assert_allclose(by_v.eval(given), U @ A + 6 * V * V[::-1])
    with pytest.raises(ValueError, match="the tangent u has length 3 along axis 0, but v has 4"):
        gradient.pushforward(y, v, u).eval(given)


def test_constants_last_for_one_derivative_and_stops_for_all():
    x = st.scalar("x")
    square = x * x
    slope = sc.grad(square * x, x, consider_constant=[square])
    assert (slope.eval({x: 3.0}), sc.grad(slope, x).eval({x: 3.0})) == (9, 6)
    assert sc.grad(square * x, square, consider_constant=[square]).eval({x: 3.0}) == 3
    slope = sc.grad(gradient.stop_gradient(square) * x, x)
    assert (slope.eval({x: 3.0}), sc.grad(slope, x).eval({x: 3.0})) == (9, 0)


def test_known_gradients_continue_the_chain():
    x = st.vector("x")
    h = st.sin(x)
    cost = (h**2).sum()
    chained = sc.grad(None, x, known_grads={h: sc.grad(cost, h)})
    assert_allclose(chained.eval({x: V}), np.sin(2 * V))
    assert_allclose(sc.grad(x.sum(), x, known_grads={h: x}).eval({x: V}), 1 + V * np.cos(V))


def test_an_intermediate_stays_a_variable_of_its_gradient():
    x, y = st.vector("x"), st.vector("y")
    h = st.log(1 + st.exp(x + y))
    slope = sc.grad((h**3).sum(), h)
    assert_allclose(sc.grad(slope.sum(), h).eval({x: V, y: V}), 6 * np.log1p(np.exp(2 * V)))
    assert_allclose(slope.eval({h: U}), 3 * U**2)


def test_a_gradient_raises_what_its_cost_raises():
    x, y = st.vector("x"), st.vector("y")
    slope = sc.grad((x * y).sum(), x)
    assert slope.eval({x: [10.0], y: [1.0, 2, 3]}).tolist() == [6]
    with pytest.raises(ValueError, match="cannot multiply"):
        slope.eval({x: V, y: U})


def test_disconnected_variables():
    x, y = st.scalar("x"), st.vector("y")
    with pytest.raises(gradient.DisconnectedInputError, match="does not depend on y"):
        sc.grad(x * x, y)
    with pytest.raises(gradient.DisconnectedInputError):
        gradient.pushforward(x * x, y, y)
    with pytest.warns(UserWarning, match="does not depend on y"):
        zeros = sc.grad(x * x, y, disconnected_inputs="warn")
    assert zeros.eval({x: 1.0, y: U}).tolist() == [0, 0, 0]
    flat, missing = sc.grad(st.floor(x), (x, y), None, "ignore", return_disconnected="None")
    assert flat.eval({x: 1.5}) == 0 and missing is None


@pytest.mark.parametrize(
    ("error", "words", "build"),
    [
        (TypeError, "must be a scalar", lambda x: sc.grad(x, x)),
        (TypeError, "not a variable", lambda x: sc.grad(x.sum(), V)),
        (TypeError, "int64", lambda x: sc.grad(x.sum(), x.shape[0])),
        (ValueError, "cost or known_grads", lambda x: sc.grad(None, x)),
        (ValueError, "not 'skip'", lambda x: sc.grad(x.sum(), x, disconnected_inputs="skip")),
        (ValueError, "a tangent each", lambda x: gradient.Rop(x, [x], [x, x])),
        (TypeError, "0 dimensions", lambda x: gradient.Lop(x, x, 1.0)),
    ],
)
def test_refusals(error, words, build):
    with pytest.raises(error, match=words):
        build(st.vector("x"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_verify_grad_finds_a_wrong_gradient(dtype):
    point = [V.astype(dtype), A.astype(dtype)]
    gradient.verify_grad(lambda v, a: st.tanh(a @ v), point, rng=np.random.default_rng(1))
    with pytest.raises(gradient.GradientError, match=r"at \[0, 0\] of argument 1"):
        gradient.verify_grad(lambda v, a: (a + gradient.zero_grad(a)) @ v, point)


def test_one_gradient_may_go_without_stabilizing():
    x = st.scalar("x")
    cost = st.log(1 + st.exp(x))
    slopes = [sc.grad(cost, x, stabilize=False), sc.grad(cost, x)]
    with np.errstate(all="ignore"):
        plain, stable = sc.function([x], slopes, stabilize=False, target="numpy")(1000.0)
    assert not np.isclose(plain, 1) and stable == 1
