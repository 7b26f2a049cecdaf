"""What fuses, what stays out of memory, and what moves out of loops."""

import numpy as np
import pytest
from plain_python import PlainExecutor

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.runtime import machine
from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.graph import sizes
from symcomp.loops.elements import Buffer
from symcomp.loops.memory import place_buffers
from symcomp.loops.statements import Call, External, If, Loop, Procedure, all_statements, walk


def executor(inputs, outputs):
    return PlainExecutor(sc.function(inputs, outputs, target="numpy")._specification)


def statements(inputs, outputs):
    lowering = executor(inputs, outputs)
    return list(walk(lowering.generate(lowering.USUAL)[1].body))


def of_kind(body, kind):
    """Also in what it calls, since each product is a procedure."""
    inside = (all_statements(s.procedure) if isinstance(s, Call) else [s] for s in body)
    return [s for each in inside for s in each if isinstance(s, kind)]


def temporaries(body):
    """The buffers whose size grows with the data, apart from those of each chunk."""
    written = {buffer for statement in body for buffer in statement.writes}
    arrays = (buffer for buffer in written if buffer.is_temporary and buffer.shape)
    return [b for b in arrays if sizes.static_count(b.shape) is None and not is_per_chunk(b)]


def is_per_chunk(buffer):
    chunks = getattr(getattr(buffer.shape[0], "op", None), "buffer", None)
    return chunks is not None and chunks.hint == "chunks"


def test_a_regression_and_its_gradient_read_the_data_once():
    w, x, y = st.vector("w"), st.matrix("x"), st.vector("y")
    cost = (st.softplus(x @ w) - y * (x @ w)).sum()
    body = statements([w, x, y], [cost, sc.grad(cost, w)])
    assert len(of_kind(body, ChunkKernel)) == 1
    assert not temporaries(body)


def test_softmax_and_its_gradient_work_row_by_row():
    z, y = st.matrix("z"), st.matrix("y")
    cost = -(y * st.log_softmax(z, axis=1)).sum()
    body = statements([z, y], [cost, sc.grad(cost, z)])
    assert len(of_kind(body, ChunkKernel)) == 1
    assert not temporaries(body)


def test_pairwise_sums_make_no_square_array():
    x = st.vector("x")
    closeness = st.exp(-((x[:, None] - x) ** 2))
    # The second needs all of the first total before it can start, so it computes the pairs again.
    for cost in (closeness.sum(), st.sin(closeness / closeness.sum()).sum()):
        body = statements([x], [cost, sc.grad(cost, x)])
        assert all(len(buffer.shape) == 1 for buffer in temporaries(body))


def test_the_last_step_of_a_loop_needs_no_trace_and_its_gradient_one():
    x, n = st.scalar("x"), st.lscalar("n")
    last = sc.scan(lambda v: st.sin(v) * x, outputs_info=[x], n_steps=n, return_updates=False)[-1]
    assert not temporaries(statements([x, n], [last]))
    body = statements([x, n], [last, sc.grad(last, x)])
    assert (len(temporaries(body)), len(of_kind(body, Loop))) == (1, 2)


def test_a_row_counted_from_the_number_of_steps_needs_no_trace():
    x, n = st.vector("x"), st.iscalar("n")
    rows = sc.scan(lambda v: v * x, outputs_info=[x], n_steps=n, return_updates=False)
    outputs = [rows[n - 1], rows[n // 2], rows[-n]]
    assert all(len(buffer.shape) == 1 for buffer in temporaries(statements([x, n], outputs)))
    assert np.array_equal(executor([x, n], outputs)([2.0], 5), [[64], [16], [4]])
    with pytest.raises(IndexError):
        executor([x, n], outputs)([2.0], 0)


def test_only_the_recurrent_products_stay_in_a_loop():
    wx, wh, start, xs = st.matrix("wx"), st.matrix("wh"), st.matrix("start"), st.tensor3("xs")
    cost = sc.loop(lambda h, x: (st.tanh(x @ wx + h @ wh), None), start, xs)[0].sum()
    inputs, outputs = [wx, wh, start, xs], [cost, *sc.grad(cost, [wx, wh])]
    loops = of_kind(statements(inputs, outputs), Loop)
    assert [len(of_kind(walk(loop.body), External)) for loop in loops] == [1, 1]
    rng = np.random.default_rng(0)
    for steps in (0, 4):
        data = [rng.normal(size=shape) for shape in [(2, 3), (3, 3), (5, 3), (steps, 5, 2)]]
        expected = sc.function(inputs, outputs, target="numpy")(*data)
        for found, right in zip(executor(inputs, outputs)(*data), expected):
            np.testing.assert_allclose(found, right, 1e-12, 1e-14)


def test_a_loop_writes_single_elements_of_its_carry_in_place():
    start, places = st.vector("start"), st.lvector("places")
    final, _ = sc.loop(lambda c, i: (c[i].set(c[i - 1] + c[i]), None), start, places)
    [loop] = of_kind(statements([start, places], [final]), Loop)
    assert not of_kind(walk(loop.body), ChunkKernel)
    assert executor([start, places], [final])([1, 2, 3], [1, 2, 0])[0].tolist() == [7, 3, 6]


def test_small_products_use_no_library():
    a, b = st.matrix("a", shape=(4, 4)), st.matrix("b")
    assert not of_kind(statements([a], [a @ a]), External | ChunkKernel)
    assert len(of_kind(statements([b], [b @ b.T]), External)) == 1


@pytest.mark.parametrize("shape", [(None, None), (12, 11)])
def test_the_gradient_of_a_stencil_is_one_pass(shape, monkeypatch):
    monkeypatch.setattr(machine, "has_masked_loads", lambda: True)
    u, places = st.matrix("u", shape=shape), st.lvector("places")
    middle = u[1:-1, 1:-1]
    residual = u[:-2, 1:-1] + u[2:, 1:-1] * st.log(middle) + u[1:-1, :-2] - u[1:-1, 2:] / middle
    slope = sc.grad((residual**2).sum(), u)
    if shape[0] is None:
        assert len(of_kind(statements([u], [slope]), ChunkKernel)) == 2
    row = u.sum(axis=0)
    others = [sc.grad((row[1:] * u[0, :-1]).sum() + u[2:, 3:].sum(), u), slope.T[1:], slope[::2]]
    others.append(sc.grad((row[1:] * row[places]).sum(), u))
    reference = sc.function([u, places], [slope, *others], target="numpy")
    generated = executor([u, places], [slope, *others])
    for size in [(12, 11)] if shape[0] else [(5, 6), (3, 3), (2, 4), (4, 2), (1, 1)]:
        data = np.random.default_rng(0).uniform(1, 2, size), np.arange(size[1] - 1)[::-1]
        for found, right in zip(generated(*data), reference(*data)):
            np.testing.assert_allclose(found, right, 1e-12, 1e-13)


def test_gathered_rows_are_read_where_they_lie():
    u, v, i, j = st.matrix("u"), st.matrix("v"), st.lvector("i"), st.lvector("j")
    cost = st.sin((u[i] * v[j]).sum(axis=1)).sum()
    body = statements([u, v, i, j], [cost, *sc.grad(cost, [u, v])])
    assert all(len(buffer.shape) == 1 for buffer in temporaries(body))


def test_a_transpose_is_read_in_strips():
    a, b = st.tensor3("a"), st.tensor3("b")
    total = st.exp(a + b.transpose(0, 2, 1))
    outputs = [total, total * a, a[0] - b[0].T]
    generated = executor([a, b], outputs)
    x, y = np.random.default_rng(0).normal(size=(2, 2, 3, 70))
    found = generated(x, y.transpose(0, 2, 1))
    assert generated.source.count(", 32):") == 2
    for result, right in zip(found, [np.exp(x + y), np.exp(x + y) * x, x[0] - y[0]]):
        np.testing.assert_allclose(result, right, 1e-14)


def test_a_branch_that_pruning_makes_equal_to_another_keeps_its_results():
    x = st.scalar("x")
    three = sc.ifelse(x > 0, [x + 1, x + 2, x + 3], [x - 1, x - 2, x - 3])
    two = sc.ifelse(x > 0, [x + 1, x + 2], [x - 1, x - 2])
    assert executor([x], [three[0], three[1], two[1]])(np.array(10.0)) == [11, 12, 12]


def test_a_loop_that_pruning_makes_equal_to_another_keeps_its_results():
    h, start = st.matrix("h"), st.matrix("start")

    def step(spread, _):
        total = h @ spread @ h.T + st.eye(h.shape[0])
        gain = st.linalg.solve(total, h @ spread).T
        return spread - gain @ total @ gain.T, st.linalg.slogdet(total)[1]

    cost = sc.loop(step, start, length=3)[1].sum()
    outputs = [cost, sc.Rop(cost, h, h), *sc.grad(cost, [h, start])]
    arrays = np.arange(6.0).reshape(2, 3), np.eye(3)
    found, expected = (sc.function([h, start], outputs, target=t) for t in ("cpu", "numpy"))
    for value, right in zip(found(*arrays), expected(*arrays)):
        np.testing.assert_allclose(value, right, 1e-9, 1e-12, strict=True)


def test_a_buffer_that_both_branches_write_is_placed_once():
    n = st.lscalar("n")._node
    both, first = (Buffer("float64", (n,)) for _ in range(2))
    fill, use = (External(None, reads, [both]) for reads in ([], [first]))
    again = External(None, [], [both])
    choice = If(n, [External(None, [], [first]), again, use, External(None, [first], [])], [fill])
    place_buffers(main := Procedure([], [], [], [choice]), (), 0, 0)
    slots = main.memory.slots
    assert slots[both] != slots[first]


def test_a_loop_behind_a_check_keeps_one_trace():
    x, w, k, n = st.vector("x"), st.vector("w"), st.lscalar("k"), st.lscalar("n")
    last = sc.loop(lambda a, _: (st.sin(a) * w[k], None), x, length=n)[0]
    body = statements([x, w, k, n], sc.grad(last.sum(), x))
    assert sum(len(buffer.shape) == 2 for buffer in temporaries(body)) == 1


def test_a_running_sum_carries_on_from_tile_to_tile():
    x, a, table = st.tensor(shape=(150,)), st.vector("a"), st.matrix("table")
    cost = st.sin(a * x).sum() + (table * x[:, None]).sum()
    f = executor([x, a, table], [st.cumsum(x), *sc.grad(cost, [a, table])])
    found = f(np.ones(150), np.ones(1), np.ones((1, 9)), assumed=f.GENERAL)[0]
    assert "for tile in" in f.source
    np.testing.assert_array_equal(found, np.arange(1, 151))


def test_a_mask_that_stays_true_is_not_carried():
    rates, start = st.vector(), st.vector()

    def step(y):
        return y + st.concatenate([rates[:1], rates[1:] * y[:-1]])

    last = sc.scan(step, outputs_info=[start], n_steps=9, return_updates=False)[-1]
    slope = sc.grad((last**2).sum(), rates)
    assert "bool" not in {x.dtype for x in temporaries(statements([rates, start], slope))}
    found, expected = (
        sc.function([rates, start], slope, target=target)([0.5, 0.0, -1], [1.0, 2, 3])
        for target in ("cpu", "numpy")
    )
    np.testing.assert_allclose(found, expected)


def test_the_gradient_by_a_gain_for_each_channel_sums_a_plane_at_once():
    x, gain = st.tensor(shape=(None,) * 4), st.vector()
    slope = sc.grad(st.tanh(gain[:, None, None] * x).sum(), gain)
    [kernel] = of_kind(statements([x, gain], slope), ChunkKernel)
    assert sum(stage.combine == "sum" for stage in kernel.stages) == 1


def test_an_operand_is_stored_once_for_products_that_read_it_both_ways():
    a, x = st.tensor(shape=(None,) * 3), st.tensor(shape=(None,) * 3)
    z = st.einsum("kij,nkj->nki", a, x - 1)
    body = statements([a, x], sc.grad((z * z).sum(), a))
    stages = [stage for kernel in of_kind(body, ChunkKernel) for stage in kernel.stages]
    assert [stage.value.op.label for stage in stages].count("subtract") == 1
