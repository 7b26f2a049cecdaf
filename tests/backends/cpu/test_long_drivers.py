"""Long models: repeated kernels and runs are compiled once, and other scalar code in pieces."""

import random
import re

import numpy as np
import pytest
from control_programs import control_program
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.sizes import Meet
from symcomp.graph.traverse import toposort
from symcomp.loops import outlining


def network(depth, dtypes=("float64",)):
    """A residual network's loss and gradients, with weights of its own in each layer."""
    rng = np.random.default_rng(0)
    x = y = st.matrix("x")
    weights = []
    for k in range(depth):
        dtype = dtypes[k % len(dtypes)]
        w, b = (sc.shared(rng.normal(0, 0.3, shape).astype(dtype)) for shape in [(5, 5), 5])
        y = y + 0.1 * st.tanh(y @ w + b)
        weights += [w, b]
    loss = (y**2).sum()
    return [x], [loss, *sc.grad(loss, weights)]


def assert_as_interpreted(inputs, outputs, *arguments, rtol=1e-9):
    f = sc.function(inputs, outputs)
    expected = sc.function(inputs, outputs, target="numpy")(*arguments)
    for got, wanted in zip(f(*arguments), expected, strict=True):
        assert_allclose(got, wanted, rtol, atol=rtol)
    return f


def test_layers_share_their_kernels():
    counts = [sc.function(*network(depth)).source.count("@kernel") for depth in (6, 12)]
    assert counts[0] == counts[1]


def test_kernels_that_differ_in_a_dtype_or_a_constant_are_not_shared():
    x = np.linspace(-1, 1, 15).reshape(3, 5)
    assert_as_interpreted(*network(6, ("float64", "float32")), x, rtol=1e-5)
    a, b, c = st.vector("a"), st.vector("b"), st.vector("c")
    assert_as_interpreted([a, b, c], [a * 2 + 1, b * 3 + 1, c * 2 + 1], [1.0], x[0], x[:, 0])


def test_more_layers_add_only_to_the_driver_which_is_not_optimized():
    x = np.linspace(-1, 1, 15).reshape(3, 5)
    functions = [assert_as_interpreted(*network(depth), x) for depth in (40, 80)]
    counts = [f.source.count("\ndef ") for f in functions]
    assert counts[1] <= counts[0] + 2 and "def repeated(" in functions[0].source
    assert "optnone" in functions[0].llvm


def test_the_sizes_of_hundreds_of_layers_add_up_without_deep_recursion():
    x = y = st.vector("x")
    weights = [st.matrix(f"w{k}") for k in range(1100)]
    for w in weights:
        y = w @ y
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    got = sc.function([x, *weights], y)([1.0, 2.0], *[turn] * 1100)
    assert_allclose(got, np.linalg.matrix_power(turn, 1100) @ [1.0, 2.0])


def test_a_failed_check_late_in_a_long_driver_is_the_one_reported():
    x, picks = st.vector("x"), st.vector("picks", dtype="int64")
    total = 0.0
    for k in range(250):
        total = 0.5 * total + x[picks[k]]
    chosen = np.arange(250) % 7
    f = assert_as_interpreted([x, picks], [total], np.arange(7.0), chosen)
    assert "def part_1(" in f.source
    chosen[[230, 240]] = 9, 11
    with pytest.raises(IndexError, match="index 9 is out of bounds for x, of length 7"):
        f(np.arange(7.0), chosen)


def test_thousands_of_results():
    x = st.scalar("x")
    assert_allclose(sc.function([x], [x + k for k in range(1200)])(0.5), np.arange(1200) + 0.5)


@pytest.fixture
def cut_everywhere(monkeypatch):
    monkeypatch.setattr(outlining, "_HEAVIEST_WHOLE", 4)
    monkeypatch.setattr(outlining, "_HEAVIEST_PIECE", 3)
    monkeypatch.setattr(outlining, "_LIGHTEST_PIECE", 0)


def test_a_cut_driver_stops_at_the_step_that_fails(cut_everywhere):
    x, picks = st.vector("x"), st.vector("picks", dtype="int64", shape=(6,))
    f = sc.function([x, picks], [st.ones(picks[0]) * x[picks[k]] for k in range(1, 6)])
    assert "@unoptimized" in f.source
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        f(np.arange(7.0), [2, 1, 1, 9, 11, 1])
    with pytest.raises(MemoryError):
        f(np.arange(7.0), [2**61, 1, 1, 1, 1, 1])
    assert_allclose(f(np.arange(7.0), [1, 2, 3, 4, 5, 6]), np.arange(2.0, 7)[:, None])


def test_pieces_inside_a_loop_that_stops_early(cut_everywhere):
    x, table = st.vector("x"), st.vector("table", shape=(3,))

    def step(state, small):
        state = sc.ifelse(state.sum() > 4, st.sqrt(state) * small[0], state * 1.5 + small.sum())
        return [state, st.sin(small[::-1]) + 1], sc.until(state.max() > 3.9)

    states, smalls = sc.scan(step, outputs_info=[x, table], n_steps=50, return_updates=False)
    f = assert_as_interpreted([x, table], [states, smalls], [0.1, 0.2], [0.1, 0.0, 0.1])
    assert 1 < len(f([0.1, 0.2], [0.1, 0.0, 0.1])[0]) < 50 and "def part(" in f.source


def test_loops_that_call_different_kernels_with_accented_names_are_not_shared(cut_everywhere):
    x = y = st.vector("x")
    for k in range(4):

        def step(state, _, shift=k / 4):
            new = st.sin(state) + shift
            new.name = "x\N{COMBINING CIRCUMFLEX ACCENT}"
            return new, None

        y, _ = sc.loop(step, y, length=3)
        y = y - 0.5 * y.mean()
    assert_as_interpreted([x], [y], [1.0, 2.0, 3.0])


@pytest.mark.parametrize("seed", range(6))
def test_random_loops_and_branches_in_pieces(cut_everywhere, seed):
    inputs, outputs, arguments = control_program(random.Random(seed))
    assert_as_interpreted(inputs, outputs, *arguments, rtol=1e-7)


def test_a_loop_with_many_sums_is_compiled_once_for_vectors_and_once_for_the_rest():
    x = st.vector("x")
    sums = [((x - k) ** 2).sum() for k in range(60)]
    f = assert_as_interpreted([x], sums, np.linspace(-1, 1, 300_001))
    loads = re.findall(r"load <\d+ x double>", f.llvm)
    assert 1 <= len(loads) <= 2


def test_layers_that_broadcast_in_a_deep_residual_chain():
    x = y = st.vector("x")
    shifts = [st.vector(f"shift{k}") for k in range(50)]
    for shift in shifts:
        y = y + 0.1 * st.sin(y * x + shift)
    inputs, outputs = [x, *shifts], [y, *sc.grad(y.sum(), [x, shifts[3], shifts[40]])]
    assert max(len(n.inputs) for n in toposort([y._node]) if isinstance(n.op, Meet)) < 20
    arrays = [np.linspace(k, k + 1, 3) for k in range(51)]
    f = assert_as_interpreted(inputs, outputs, *arrays)
    assert "!= 1" not in f.source
    arrays[0], arrays[4] = arrays[0][:1], arrays[4][:1]
    assert_as_interpreted(inputs, outputs, *arrays)
    assert [a.shape for a in f(*arrays)] == [(3,), (1,), (1,), (3,)]
    arrays[45] = np.zeros(4)
    with pytest.raises(ValueError, match=r"of length 3, to shift44, of length 4"):
        f(*arrays)


def test_each_of_many_guards_holds_though_they_share_branches():
    vectors = [st.vector(f"v{k}") for k in range(43)]
    arrays = [np.full(3, float(k)) for k in range(43)]
    f = assert_as_interpreted(vectors, [sum(vectors)], *arrays)
    assert 1 < f.source.count("raise OtherSizes") < 10
    for k in range(43):
        with pytest.raises(ValueError, match=r"cannot add .* of length 4"):
            f(*arrays[:k], np.zeros(4), *arrays[k + 1 :])
    assert_allclose(f(*arrays[:42], [100.0])[0], np.full(3, sum(range(42)) + 100))
