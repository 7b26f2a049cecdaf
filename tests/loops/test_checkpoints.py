"""A loop whose traces would be large keeps only checkpoints, and gives the same results."""

import os
import random
import runpy

import numpy as np
import plain_python
import pytest
from control_programs import control_program
from numpy.testing import assert_allclose, assert_array_equal
from plain_python import PlainExecutor

import symcomp as sc
import symcomp.tensor as st
from symcomp.loops import checkpoints
from symcomp.loops.assumptions import Assumptions

u, drive, limit = st.vector("u"), st.vector("drive"), st.scalar("limit")


@pytest.fixture
def little_room(monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoints, "MOST_BYTES", 100)
    monkeypatch.setenv("SYMCOMP_CACHE_DIR", str(tmp_path / "cache"))  # the limit is in no key


def gradients():
    last, means = sc.loop(lambda v, d: (st.sin(v * d) + u, v.mean()), u, drive)
    settled = sc.while_loop(lambda v: v.sum() > limit, lambda v: 0.9 * st.sin(v), u, drive.size)
    cost = (last**2).sum() + (means**2).sum() + (settled**2).sum()
    return [means, *sc.grad(cost, [u, drive])]


def arguments(steps):
    return np.linspace(0.1, 1, 3), np.cos(np.arange(steps)), 2 * 0.85**steps


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_only_a_long_loop_gets_checkpoints(target, little_room):
    made = [u, drive, limit], gradients()
    f, reference = sc.function(*made, target=target), sc.function(*made, target="numpy")
    for steps, variants in (0, 1), (2, 1), (9, 2), (14, 2):
        for found, right in zip(f(*arguments(steps)), reference(*arguments(steps))):
            assert_allclose(found, right, 1e-12)
        assert len(f._executor.variants) == variants


def test_an_export_has_checkpoints_too(little_room, tmp_path):
    last = sc.loop(lambda c, d: (st.sin(c * d), None), limit, drive)[0]
    made = [limit, drive], sc.grad(last, limit)
    sc.function(*made, target="cpu", name="f").export(tmp_path / "model.py")
    given = 0.3, np.linspace(1, 2, 30)
    found = runpy.run_path(tmp_path / "model.py")["f"](*given)
    assert_allclose(found, sc.function(*made, target="numpy")(*given), 1e-12)


def test_a_trace_that_each_step_of_another_loop_reads_is_kept_whole(little_room):
    rows = sc.loop(lambda c, d: (st.sin(c + d), c), 0.0, drive)[1]

    def through_rows(start, _):
        return sc.loop(lambda c, row: (st.sin(c + row) * limit, None), start, rows)

    cost = sc.loop(through_rows, 0.0, drive)[0]
    f, given = sc.function([limit, drive], sc.grad(cost, limit), target="numpy"), np.ones(15)
    assert_allclose(PlainExecutor(f._specification)(0.9, given), [f(0.9, given)], 1e-12)


def by_loop(step, steps):
    return sc.loop(lambda v, _: (step(v), None), u, length=steps)[0]


def by_scan(step, steps):
    return sc.scan(step, outputs_info=u, n_steps=steps)[0][-1]


def by_while(step, steps):
    return sc.while_loop(lambda c: c[1] < steps, lambda c: (step(c[0]), c[1] + 1), (u, 0))[0]


@pytest.mark.parametrize("repeat", [by_loop, by_scan, by_while])
def test_memory_grows_as_the_root_of_the_steps(repeat, monkeypatch):
    steps = st.lscalar("steps")
    cost = (repeat(lambda v: v - 0.01 * limit * st.sin(v), steps) ** 2).sum()
    made = sc.function([u, limit, steps], sc.grad(cost, [u, limit]), target="numpy")
    f, given = PlainExecutor(made._specification), (np.linspace(0, 1, 3), 0.5, 100)
    whole = f(*given, assumed=Assumptions())
    counts, empty = [], plain_python._empty
    monkeypatch.setattr(
        plain_python,
        "_empty",
        lambda slots, shape, *x, **y: counts.append(np.prod(shape)) or empty(slots, shape, *x, **y),
    )
    for found, right in zip(f(*given, assumed=Assumptions(long_traces=True)), whole):
        assert_array_equal(found, right)
    assert max(counts) == 3 * 10


@pytest.mark.parametrize("seed", range(44, 44 + int(os.environ.get("SYMCOMP_PROGRAMS", 4))))
def test_random_nests_of_loops_and_their_derivatives(seed):
    inputs, outputs, given = control_program(random.Random(seed))
    interpreted = sc.function(inputs, outputs, target="numpy")
    found = PlainExecutor(interpreted._specification)(*given, assumed=Assumptions(long_traces=True))
    for value, expected in zip(found, interpreted(*given), strict=True):
        assert_allclose(value, expected, 1e-7, 1e-9, strict=True)
