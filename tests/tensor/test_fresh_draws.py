"""Draws are new in each lane, subgraph call, evaluation and unseeded copy, and nowhere else."""

import copy
import multiprocessing
import os
import pickle
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor.random import RandomStream

s, v, m = st.scalar("s"), st.vector("v"), st.matrix("m")


def is_distinct(*arrays):
    values = np.concatenate([np.ravel(array) for array in arrays])
    return len(set(values)) == len(values)


def in_steps(f):
    return lambda a: sc.loop(lambda c, _: (c, f(a)), None, length=2)[1]


def in_lanes(f):
    def batched(a):
        return sc.vectorize(lambda b: f(b).ravel(), signature="()->(n)")(st.stack([a, a]))

    return batched


def in_calls(f):
    def called(a):
        op = sc.OpFromGraph([inner := st.scalar()], [f(inner)])
        return st.stack([op(a), op(a)])

    return called


def in_calls_from_outside(f):
    op = sc.OpFromGraph([inner := st.scalar()], [f(inner)])
    return lambda a: st.stack([op(a), op(a)])


NESTS = [in_steps, in_lanes, in_calls, in_calls_from_outside]


@pytest.mark.parametrize("inner", NESTS)
@pytest.mark.parametrize("outer", NESTS)
def test_each_step_lane_and_call_has_its_own_draw_and_its_gradient_sees_it(outer, inner):
    rng = RandomStream(0)
    y = outer(inner(lambda a: a * rng.random()))(s)
    found, slope = sc.function([s], [y, sc.grad((y * y).sum(), s)], target="numpy")(1.0)
    assert found.size == 4 and is_distinct(found)
    assert_allclose(slope, 2 * (found**2).sum())


def test_lanes_and_calls_draw_alike_on_every_target(target):
    def drawn(target):
        rng = RandomStream(1)
        noisy = sc.OpFromGraph([s], [s + rng.random()])
        y = sc.vectorize(lambda a, b: noisy(a) + b * rng.random())(v, v[:, None])
        return sc.function([v], y, target=target)(np.ones(3))

    found = drawn(target)
    assert is_distinct(found)
    assert_allclose(found, drawn("numpy"), rtol=1e-14)


def test_dropout_and_looping_samplers_differ_between_lanes():
    rng = RandomStream(2)
    masks = sc.vectorize(lambda row: sc.nn.dropout(row, 0.5, rng), signature="(n)->(n)")(m)
    assert len({tuple(mask) for mask in masks.eval({m: np.ones((6, 40))})}) == 6
    assert is_distinct(sc.vectorize(rng.gamma)(v).eval({v: np.ones(3)}))


def test_a_draw_from_outside_is_shared():
    z = RandomStream(3).normal()
    op = sc.OpFromGraph([s], [s])
    found = st.stack([z, op(z), *sc.vectorize(lambda a: a + z)(st.zeros(2))]).eval()
    assert len(set(found)) == 1


def test_subgraphs_over_one_draw_differ_from_it_and_from_each_other():
    z = RandomStream(4).normal()
    assert is_distinct(st.stack([z, *(sc.OpFromGraph([s], [z])(0.0) for _ in "ab")]).eval())


@pytest.mark.parametrize("as_subgraph", [False, True])
def test_a_derivative_of_its_own_sees_the_draw_of_its_call(as_subgraph):
    z, (y, g) = RandomStream(5).normal(), st.scalars("y", "g")
    rule = sc.OpFromGraph([s, y, g], [g * z]) if as_subgraph else lambda x, y, g: [g[0] * z]
    op = sc.OpFromGraph([s], [s * z], pullback=rule)
    out = sc.vectorize(in_steps(op), signature="()->(n)")(v)
    f = sc.function([v], [out, sc.grad(out.sum(), v)], target="numpy")
    values, slopes = f(np.ones(3))
    assert is_distinct(values)
    assert_allclose(slopes, values.sum(1))


def test_eval_advances_as_a_call_does_unless_it_raises():
    rng = RandomStream(6)
    z = rng.normal(0, s)
    f = sc.function([s], z, target="numpy")
    expected = [f(1), f(1)]
    rng.seed(6)
    with pytest.raises(ValueError, match="negative"):
        z.eval({s: -1})
    assert [z.eval({s: 1}), z.eval({s: 1})] == expected


@pytest.mark.parametrize("seed", [None, 0])
def test_only_a_seeded_stream_replays_in_copies(seed, tmp_path):
    rng = RandomStream(7)
    rng.seed(seed)
    f = sc.function([], rng.random(), target="numpy")
    f.save(path := tmp_path / "f")
    sent = pickle.dumps(f)
    functions = [f, copy.deepcopy(f), pickle.loads(sent), pickle.loads(sent), sc.load(path)]
    assert len({float(g()) for g in functions}) == (5 if seed is None else 1)
    streams = [rng, copy.copy(rng), copy.deepcopy(rng)]
    assert len({float(each.random().eval()) for each in streams}) == (3 if seed is None else 1)


@pytest.mark.parametrize("seed", [None, 0])
def test_only_a_seeded_stream_replays_in_an_export(seed, tmp_path):
    sc.function([], RandomStream(seed).random()).export(path := tmp_path / "model.py")
    first, second = (runpy.run_path(str(path))["state"]["rng"][0] for _ in "ab")
    assert (first == second) == (seed is not None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_only_a_seeded_stream_replays_in_a_forked_child():
    f = sc.function([], [RandomStream().random(), RandomStream(0).random()], target="numpy")
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(f()))
    child.start()
    assert [a == b for a, b in zip(queue.get(), f())] == [False, True]
    child.join()


def test_spawned_streams_are_independent_and_follow_the_seed():
    def family(seed):
        rng = RandomStream(seed)
        children = [*rng.spawn(2), *rng.spawn(1)]
        members = [rng, *children, *children[0].spawn(1), copy.deepcopy(children[1])]
        return np.array([each.random(2000).eval() for each in members])

    seeded = family(8)
    assert abs(np.corrcoef(seeded[:5]) - np.eye(5)).max() < 4.5 / np.sqrt(2000)
    assert_array_equal(seeded[5], seeded[2])
    assert_array_equal(seeded, family(8))
    assert is_distinct(family(None)[:, 0], family(9)[:5, 0], seeded[:5, 0])
    with pytest.raises(ValueError, match="cannot spawn -1"):
        RandomStream().spawn(-1)


def test_in_vectorized_expressions_a_draw_follows_its_arguments():
    rng, fixed = RandomStream(10), st.vector(shape=(30,))
    shared, inner = rng.normal(), st.tanh(s)
    noisy = sc.OpFromGraph([s], [s * rng.normal()])
    outputs = [s + shared, rng.normal(s), rng.normal(inner), noisy(s), rng.random(v.shape)]
    outputs += [sc.nn.dropout(fixed, 0.5, rng), rng.choice(fixed.cumsum(), 9)]
    batches = {s: st.ones(3), v: st.ones((3, 2)), fixed: st.ones((3, 30))}
    first, *others = sc.function([], sc.vectorize(outputs, batches), target="numpy")()
    assert len(set(first)) == 1
    assert all(len(np.unique(lanes, axis=0)) == 3 for lanes in others)
    pairs = sc.vectorize(sc.vectorize(outputs[2], {inner: v}), {v: m})
    assert is_distinct(pairs.eval({m: np.ones((2, 3))}))


def test_a_gradient_that_is_vectorized_apart_from_its_cost_sees_the_same_draws():
    rng = RandomStream(11)
    z = rng.normal(s - s)
    own = sc.OpFromGraph([s], [s * z], pullback=lambda x, y, g: [g[0] * z])

    def step(carries, _):
        level, total = carries
        return (level + 1, total + s * rng.normal(level) + own(s)), None

    cost = sc.loop(step, (0.0, 0.0), length=2)[0][1]
    apart = [sc.vectorize(y, {s: v}) for y in (cost, sc.grad(cost, s))]
    values, slopes = sc.function([v], apart, target="numpy")(np.ones(3))
    assert is_distinct(values)
    assert_allclose(slopes, values)


def test_a_gradient_may_be_taken_inside_a_vectorized_function():
    rng = RandomStream(12)

    def with_slope(a):
        y = st.tanh(a) * rng.normal(a - a)
        return y, sc.grad(y, a)

    values, slopes = sc.function([v], sc.vectorize(with_slope)(v), target="numpy")(np.ones(3))
    assert is_distinct(values)
    assert_allclose(slopes, values * 2 / np.sinh(2))
