"""Deep branches compile, and work that branches share is neither written nor done twice over."""

import random

import numpy as np
import pytest
from control_programs import control_program
from numpy.testing import assert_allclose
from plain_python import PlainExecutor

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.cuda.executor import CudaExecutor
from symcomp.backends.executor import CompiledExecutor
from symcomp.graph.traverse import toposort
from symcomp.loops import outlining
from symcomp.ops import schedule


def test_a_hundred_nested_branches(target):
    s = st.scalar("s")
    y = s * 0
    for k in range(100):
        y = sc.ifelse(s > k, s * k, y)
    f = sc.function([s], y, target=target)
    assert [f(x) for x in (200.0, 2.5, -1.0)] == [19800, 5, 0]


def forks(depth, y):
    c = st.vector("c")
    inputs = [y, c]
    for k in range(depth):
        y = sc.ifelse(c[0] > k, st.sin(y), 0 * inputs[0]) + sc.ifelse(
            c[1] > k, st.cos(y), inputs[0]
        )
    return inputs, y


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_two_branches_on_one_value_do_not_double_the_code(target):
    def source(depth):
        specification = sc.function(*forks(depth, st.scalar("y")), target="numpy")._specification
        executor = {"cpu": CpuExecutor, "cuda": CudaExecutor}[target]
        return executor.generate(CompiledExecutor(specification), executor.USUAL)[1].source

    assert source(8).count("\n") < 4 * source(4).count("\n")
    assert source(24).count("\n") < 2.5 * source(12).count("\n")


def test_shared_work_is_done_where_it_is_needed(target):
    f = sc.function(*forks(10, st.vector("y")), target=target)
    for c in ([50, 50], [50, 6], [-1, -1]):
        y = start = np.array([0.3, -1.0])
        for k in range(10):
            y = (c[0] > k) * np.sin(y) + (np.cos(y) if c[1] > k else start)
        assert_allclose(f(start, c), y)


def test_the_gradient_of_shared_work_is_written_once():
    def size(depth):
        (y, _), last = forks(depth, st.scalar("y"))
        return len(toposort([sc.grad(last, y)._node]))

    assert size(40) < 2.5 * size(20)


def test_a_long_formula_is_not_copied_into_each_branch_that_reads_it():
    x, a = st.vector("x"), st.scalar("a")
    w, totals = a, {sc.ifelse: 0, st.where: 0}
    for k in range(40):
        w = st.sin(w + x[k])
        totals = {pick: total + pick(x[k] > 0, w * w, 0.0) for pick, total in totals.items()}
    lazy, eager = (sc.function([x, a], sc.grad(y, a), target="numpy") for y in totals.values())
    data = np.random.default_rng(0).normal(size=40)
    assert_allclose(lazy(data, 0.7), eager(data, 0.7))
    specification = sc.function([x, a], totals[sc.ifelse], target="numpy")._specification
    source = CpuExecutor.generate(CompiledExecutor(specification), CpuExecutor.USUAL)[1].source
    assert source.count("sin(") < 40 * 40 / 4


def test_shared_work_has_a_derivative_only_where_it_is_needed(target):
    x, c = st.scalar("x"), st.vector("c")
    y = st.sqrt(x)
    for k in range(5):
        y = sc.ifelse(c[0] > k % 2, st.sin(y), x) + sc.ifelse(c[1] > 0, y * x, x)
    slope = sc.grad(y, x)
    f = sc.function([x, c], [y, slope, sc.grad(slope, x)], target=target)
    assert_allclose(f(-1.0, [0.5, 0]), [np.sin(-2) - 1, 2 * np.cos(-2) + 1, -4 * np.sin(-2)])
    for taken in ([2, 1], [2, 0], [0, 1]):
        below, here, above = (np.array(f(0.7 + h, taken)) for h in (-1e-6, 0, 1e-6))
        assert_allclose(here[1:], (above - below)[:2] / 2e-6, 1e-6)


def test_the_interpreter_does_shared_work_once():
    # Once for each branch would be 2**40 times.
    f = sc.function(*forks(40, st.scalar("y")), target="numpy")
    assert f(0.3, [50, 50]) == pytest.approx(1.2587281775)


def test_shared_work_that_no_branch_takes_does_not_raise():
    (y, c), z = forks(6, st.scalar("y"))
    k = st.lscalar("k")
    last = sc.ifelse(y > 1, z + c[k], 0.0) + sc.ifelse(y > 2, (z + c[k]) ** 2, 0.0)
    f = sc.function([y, c, k], last)
    assert f(0.0, [], 7) == 0
    with pytest.raises(IndexError, match="index 7"):
        f(3.0, [9, 9], 7)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_with_all_shared_work_and_inner_blocks_in_procedures(seed, monkeypatch):
    inputs, outputs, arguments = control_program(random.Random(seed))
    expected = sc.function(inputs, outputs, target="numpy")(*arguments)
    monkeypatch.setattr(schedule, "_FEWEST_LEVELS", 0)
    monkeypatch.setattr(outlining, "DEEPEST", 1)
    interpreted = sc.function(inputs, outputs, target="numpy")
    found = PlainExecutor(interpreted._specification)(*arguments)
    for got, wanted in zip([*found, *interpreted(*arguments)], expected * 2, strict=True):
        assert_allclose(got, wanted, 1e-7, 1e-7)
