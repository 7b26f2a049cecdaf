"""`scan` and the forms built on it, against the same loops in plain Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import verify_grad
from symcomp.ops.control import LoopParts
from symcomp.rewrite.lifting import lift_checks

VALUES = np.array([0.5, -1.0, 2.0, 0.25, 1.5, -0.75])


def test_a_step_takes_rows_then_earlier_outputs_then_non_sequences(target):
    x, a, b = st.vector("x"), st.scalar("a"), st.scalar("b")
    (squares, states), updates = sc.scan(
        lambda x, state, a: (x * x, a * state + b * x), x, [None, 1.0], a
    )
    f = sc.function([x, a, b], [squares, states, states[-1]], target=target)
    expected = [1.0]
    for value in VALUES:
        expected.append(0.5 * expected[-1] + 3 * value)
    assert updates == {}
    for found, wanted in zip(f(VALUES, 0.5, 3.0), [VALUES**2, expected[1:], expected[-1]]):
        assert_allclose(found, wanted)
    with pytest.raises(IndexError):
        f([], 0.5, 3.0)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("taps", [[0], [-2, 0], [1, -1], [2], [-3], [0, 1, 2]])
@pytest.mark.parametrize("length", [0, 2, 6])
def test_sequence_taps(taps, backwards, length):
    x = st.vector("x")
    rows, _ = sc.scan(lambda *r: st.stack(r), {"input": x, "taps": taps}, go_backwards=backwards)
    times = range(-min(0, *taps), length - max(0, *taps))
    expected = np.reshape([[VALUES[t + tap] for tap in taps] for t in times], (-1, len(taps)))
    assert_array_equal(rows.eval({x: VALUES[:length]}), expected[::-1] if backwards else expected)


def test_output_taps_come_in_the_order_given():
    start, n = st.lvector("start"), st.lscalar("n")
    info = {"initial": start, "taps": [-1, -3]}
    terms, _ = sc.scan(lambda last, third: last + 10 * third, outputs_info=info, n_steps=n)
    assert terms.eval({start: [1, 2, 3], n: 4}).tolist() == [13, 33, 63, 193]
    with pytest.raises(ValueError, match="need 3 initial rows, but start has 2"):
        terms.eval({start: [1, 2], n: 4})


def test_the_shortest_sequence_sets_the_steps_unless_they_are_given():
    x, y, n = st.vector("x"), st.vector("y"), st.lscalar("n")
    given = {x: [1.0, 2, 3], y: [10.0, 20]}
    assert sc.map(lambda a, b: a + b, [x, y])[0].eval(given).tolist() == [11, 22]
    assert sc.map(lambda a, b: a + b, [x, y], go_backwards=True)[0].eval(given).tolist() == [23, 12]
    counted, _ = sc.scan(lambda a, b: a + b, [x, y], n_steps=n)
    assert counted.eval(given | {n: 1}).tolist() == [11]
    with pytest.raises(ValueError, match="3 steps, but y has rows for only 2"):
        counted.eval(given | {n: 3})
    with pytest.raises(ValueError, match="cannot have -1 steps"):
        counted.eval(given | {n: -1})


def test_until_ends_the_loop_and_its_gradient(target):
    rate, limit = st.scalar("rate"), st.scalar("limit")
    powers, _ = sc.scan(lambda p: (p * rate, sc.until(p * rate > limit)), None, 1.0, n_steps=8)
    f = sc.function([rate, limit], [powers, sc.grad(powers[-1], rate)], target=target)
    found, slope = f(2.0, 5.0)
    assert (found.tolist(), slope) == ([2, 4, 8], 12)
    assert len(f(2.0, 1e9)[0]) == 8


def test_shared_updates_pass_from_step_to_step_and_through_nesting(target):
    count, x = sc.shared(0, "count"), st.vector("x")

    def outer(value):
        seen, updates = sc.scan(lambda: (count * value, {count: count + 1}), n_steps=2)
        return seen, updates

    seen, updates = sc.scan(outer, x)
    f = sc.function([x], seen, updates=updates, target=target)
    assert f([1.0, 10.0]).tolist() == [[0, 1], [20, 30]]
    assert f([]).shape == (0, 2)
    assert count.get_value() == 4


def test_what_is_handed_to_the_step_sees_the_state_before_the_loop():
    state = sc.shared(1.0, "state")
    seen, updates = sc.scan(
        lambda row, before, now: (st.stack([row, before, now]), [(state, state * 2)]),
        sequences=state * st.ones(2),
        non_sequences=[state + 100, state],
    )
    assert seen.eval().tolist() == [[1, 101, 1], [1, 101, 2]]
    assert updates[state].eval() == 4
    assert sc.grad(updates[state], state).eval() == 4


def test_the_forms_of_the_result():
    x, total = st.vector("x"), sc.shared(0.0)
    assert sc.scan(lambda v: {total: total + v}, x)[0] is None
    assert sc.scan(st.exp, x, return_updates=False, name="grown", strict=True).name == "grown"
    assert len(sc.scan(st.exp, x, return_updates=False, return_list=True)) == 1
    digits = (lambda v, number: 10 * number + v), x, 0
    assert sc.foldl(*digits)[0].eval({x: [1.0, 2, 3]}) == 123
    assert sc.foldr(*digits, return_updates=False).eval({x: [1.0, 2, 3]}) == 321


def test_a_python_number_takes_the_dtype_of_the_step():
    x = st.fvector("x")
    assert sc.scan(lambda v, total: total + v, x, 0)[0].dtype == "float32"
    assert sc.scan(lambda v, total: 1, x, np.float32(0))[0].dtype == "float32"


def test_a_recurrent_output_is_traced_as_its_next_carry():
    x, start = st.matrix("x"), st.vector("start")
    trace, _ = sc.scan(lambda row, h: st.tanh(h + row), x, start)
    [plain] = lift_checks([trace._node]).values
    parts = LoopParts.of(plain.inputs[0])
    assert parts.traced == parts.nexts


def test_gradients_through_taps_in_both_directions():
    def model(x, start, a):
        def step(before, after, second, first):
            return st.sin(a * first + before) + second * after

        sequence, info = {"input": x, "taps": [-1, 1]}, {"initial": start, "taps": [-2, -1]}
        return sum(sc.scan(step, sequence, info, go_backwards=b)[0] for b in (False, True))

    verify_grad(model, [VALUES, [0.3, -0.2], 0.7], n_tests=1)


def test_an_output_needs_one_shape_only_in_fact(target):
    x, y, starts = st.vector("x"), st.vector("y"), st.lvector("starts")
    windows, _ = sc.scan(lambda k: sc.ifelse(k > 0, x[k : k + 2], y), starts)
    f = sc.function([x, y, starts], [windows, sc.grad((windows**2).sum(), x)], target=target)
    found, slope = f([1.0, 2, 3, 4], [8.0, 9], [1, 0, 2])
    assert (found.tolist(), slope.tolist()) == ([[2, 3], [8, 9], [3, 4]], [0, 4, 12, 8])
    assert f([1.0, 2, 3, 4], [8.0, 9], [])[0].size == 0
    with pytest.raises(ValueError, match="its length is 2 at first, and later 1"):
        f([1.0, 2, 3, 4], [8.0, 9], [0, 3])


def test_a_gradient_within_a_step_takes_its_rows_as_given():
    w = st.scalar("w")
    slopes, _ = sc.scan(lambda row: sc.grad(row * w, w), w * st.arange(3.0))
    assert slopes.eval({w: 2.0}).tolist() == [0, 2, 4]
    assert sc.grad(slopes.sum(), w).eval({w: 2.0}) == 3


X, STATE = st.vector("x"), sc.shared(0.0, "state")
REFUSED = [
    (ValueError, "needs sequences or n_steps", lambda: sc.scan(lambda: 1.0)),
    (TypeError, "is a scalar", lambda: sc.scan(st.exp, X.sum())),
    (TypeError, "must be an integer", lambda: sc.scan(lambda: 1.0, n_steps=2.5)),
    (ValueError, "1 outputs, but outputs_info has 2", lambda: sc.scan(st.exp, X, [None, None])),
    (ValueError, "not 'tap'", lambda: sc.scan(st.exp, {"input": X, "tap": [0]})),
    (ValueError, "must be negative", lambda: sc.scan(st.add, X, {"initial": X, "taps": [0]})),
    (ValueError, "need a value", lambda: sc.scan(st.add, X, {"taps": [-1]})),
    (TypeError, "output 0 .* starts as int8", lambda: sc.scan(st.add, X, np.int8(0))),
    (ValueError, "starts with 0 dimensions", lambda: sc.scan(lambda v, h: h + X, X, 0.0)),
    (TypeError, "only a shared", lambda: sc.scan(lambda v: {X: X}, X)),
    (ValueError, "return_updates", lambda: sc.map(lambda v: {STATE: v}, X, return_updates=False)),
    (ValueError, "one until", lambda: sc.scan(lambda v: [sc.until(v), sc.until(-v)], X)),
    (TypeError, "must be a scalar", lambda: sc.until(X > 0)),
    (NotImplementedError, "truncate", lambda: sc.scan(st.exp, X, truncate_gradient=3)),
]


@pytest.mark.parametrize(("error", "words", "build"), REFUSED, ids=[row[1] for row in REFUSED])
def test_refusals(error, words, build):
    with pytest.raises(error, match=words):
        build()
