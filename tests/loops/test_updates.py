"""A step that touches a few elements of a large array does no work on the others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain_python import Array, PlainExecutor

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.leaves import Extent
from symcomp.graph.traverse import toposort
from symcomp.loops import pipeline
from symcomp.loops.statements import If, Loop, Stage
from symcomp.ops.size_ranges import range_of

x, single, at = st.vector("x"), st.fvector("single"), st.lvector("at")
roots = st.sqrt(x * x)


def last(step, init):
    return sc.loop(lambda c, k: (step(c, k), None), init, at)[0]


def twice(step, init):
    return sc.loop(lambda c, _: (step(c), None), init, length=2)[0]


def slope(y, wrt=x):
    return sc.grad(st.sin(y).sum(), wrt)


def two_arrays(pair, k):
    a, b = pair
    return sc.ifelse(a[k] > 0, (a[k].set(b[k - 1]), b), (a, b[k].inc(a[k - 1])))


def sweep(u, k):
    return u[k].set(st.tanh(u[k - 1] * u[k] + x[k]))


def guarded_sweep(u, k):
    has_next = (k + 1 < x.shape[0]) & (u[k] > -0.5)
    return sc.ifelse(has_next, u[k].set(st.sin(u[k + 1]) * u[k]), u)


def updated(a, index, values):
    if isinstance(a, np.ndarray):
        a = a.copy()
        a[index] = values
        return a
    return a[index].set(values)


# Steps on a table of three rows, for `np` or `st`.
PARTS = {
    "column": lambda m, a, k: updated(a, np.s_[:, k], m.sin(a[:, k - 1]) * a[:, k]),
    "part of a column": lambda m, a, k: updated(a, np.s_[1:, k], m.sin(a[:-1, k - 1])),
    "every other": lambda m, a, k: updated(a, np.s_[::-2, k], a[::2, k - 1] * a[1, k]),
    "window": lambda m, a, k: updated(a, np.s_[0, k : k + 2], m.sin(a[k % 3, k : k + 2])),
    "fixed slice": lambda m, a, k: updated(a, np.s_[:, :2], m.sin(a[1, k] + a[2, 0])),
    "chained reads": lambda m, a, k: updated(a, np.s_[:, k], a[0][k - 1] * a[k % 3][k] + a.T[k]),
    "repeated places": lambda m, a, k: updated(a, (0, m.stack([k, 1, k])), m.sin(a[:, k])),
}


def swept_table(name):
    return last(lambda a, k: PARTS[name](st, a, k), st.stack([x, x * x, -x]))


LINEAR = {
    **{name: lambda name=name: slope(swept_table(name)) for name in PARTS},
    "columns to second order": lambda: slope(slope(swept_table("column"))),
    "update": lambda: last(lambda c, k: sc.ifelse(c[k] > 0, c[k].set(c[k - 1]), c), x),
    "nested updates": lambda: last(
        lambda c, k: sc.ifelse(k > 1, sc.ifelse(c[k] > 0, c, c[0].inc(c[k])), c[k].set(2.0)), x
    ),
    "two arrays": lambda: sum(last(two_arrays, (x, 2 * x))),
    "update after a branch": lambda: last(lambda c, k: c[k].set(sc.ifelse(k > 2, c[k - 2], 1)), x),
    "inner loop": lambda: last(lambda c, k: twice(lambda d: d[k].inc(d[k - 1]), c), x),
    "lookup": lambda: slope(last(lambda c, k: sc.ifelse(c > 0, st.tanh(c + x[k]), -c), 0.5)),
    "two lookups": lambda: slope(last(lambda c, k: st.sin(c + x[k] * x[k - 1]), 0.5)),
    "lookups on both sides": lambda: slope(
        last(lambda c, k: sc.ifelse(c > 0, c * x[k], x[k - 1] + c) + sc.ifelse(k > 2, x[0], 1), 0.5)
    ),
    "lookup with a pole": lambda: slope(
        last(lambda c, k: sc.ifelse(c > roots[0], c - roots[k], c + roots[k - 1]), 0.5)
    ),
    "lookup in float32": lambda: slope(
        last(lambda c, k: sc.ifelse(k > 1, st.tanh(c + single[k]), c), np.float32(0)), single
    ),
    "lookup in an inner loop": lambda: slope(
        last(lambda c, k: twice(lambda d: st.sin(d + x[k]), c), 0.0)
    ),
    "invariant": lambda: last(lambda c, k: sc.ifelse(k > 1, c * 0.5 + st.logsumexp(x), c), 0.0),
    "invariant array": lambda: last(
        lambda c, k: sc.ifelse(k > 1, c + st.cumsum(x)[k], c) + sc.ifelse(k > 2, x.max(), 0), 0.0
    ),
    "sweep": lambda: slope(last(sweep, x)),
    "guarded sweep": lambda: slope(last(guarded_sweep, x)),
    "sweep to second order": lambda: slope(slope(last(sweep, x))),
}


def whole_passes(block, in_loop=False):
    """The stages in loops whose length is that of an argument, but for those that run once."""
    for s in block:
        if isinstance(s, Stage) and in_loop:
            lengths = toposort(
                n for n in s.extents if not isinstance(n, int) and range_of(n).high > 64
            )
            yield from [s] * any(isinstance(n.op, Extent) for n in lengths)
        elif not (isinstance(s, If) and any(b.hint == "kept" for b in s.writes)) or s.otherwise:
            for inner in s.blocks():
                yield from whole_passes(inner, in_loop or isinstance(s, Loop))


def arguments():
    data = np.random.default_rng(0).normal(size=7)
    return data, data.astype("float32"), np.array([3, 0, 6, 1, 1, 5, 2, 4, 6])


@pytest.mark.parametrize("name", LINEAR)
def test_no_step_passes_over_a_whole_array(name, monkeypatch):
    found = []

    def observe(main, done):
        found.extend(whole_passes(main.body) if len(done) == 1 else ())

    monkeypatch.setattr(pipeline, "observers", [*pipeline.observers, observe])
    reference = sc.function(
        [x, single, at], LINEAR[name](), target="numpy", on_unused_input="ignore"
    )
    [value] = PlainExecutor(reference._specification)(*arguments())
    assert_allclose(value, reference(*arguments()), 1e-6 if "32" in name else 1e-12)
    assert not found


def test_sweeps_over_parts_of_a_table_have_the_slope_of_plain_numpy():
    data, _, places = arguments()

    def cost(name, v):
        table = np.stack([v, v * v, -v])
        for k in places:
            table = PARTS[name](np, table, k)
        return np.sin(table).sum()

    found = sc.function([x, at], [LINEAR[name]() for name in PARTS], target="numpy")(data, places)
    for name, slopes in zip(PARTS, found):
        exact = [cost(name, data + 1e-30j * unit).imag * 1e30 for unit in np.eye(7)]
        assert_allclose(slopes, exact, 1e-12, err_msg=name)


def test_what_is_read_again_is_not_overwritten(target):
    def swapped(pair, k):
        a, b = pair
        return sc.ifelse(a[k] > 0, (b[k].set(1.0), a), (a[::-1], a[k].inc(b[0])))

    def later(c, k):
        new = sc.ifelse(c[k] > 0, c[k].set(-1.0), c)
        return new[0].inc(sc.ifelse(k > 2, c.sum(), c[k]))

    def inner(c, k):
        return twice(lambda d: d[k].inc(c[k]), c)

    def both(pair, k):
        return sc.ifelse(
            k > 2, (pair[0][k].inc(1.0), pair[0]), (pair[0], pair[0][k].set(pair[1][0]))
        )

    outputs = [*last(swapped, (x, -x)), last(later, x), last(inner, x), *last(both, (x, x))]
    outputs += [LINEAR[name]() for name in ("two arrays", "invariant array", "guarded sweep")]
    data, _, places = arguments()
    reference = sc.function([x, at], outputs, target="numpy")(data, places)
    for value, right in zip(sc.function([x, at], outputs, target=target)(data, places), reference):
        assert_allclose(value, right, 1e-12)


def test_an_invariant_of_a_branch_that_is_not_taken_does_not_raise(target):
    y = st.vector("y")
    f = sc.function(
        [x, y, at], last(lambda c, k: sc.ifelse(k > 0, c + x @ y, c), 0.0), target=target
    )
    assert f([1, 2], [3, 4], [0, 1, 1]) == 22 and f([1, 2], [3, 4, 5], [0, 0]) == 0
    with pytest.raises(ValueError, match="length"):
        f([1, 2], [3, 4, 5], [0, 1])


def walking_sweep(u, k):
    """An inner loop reads the array at a place that it carries."""
    walk = twice(lambda c: (c[0] + st.sin(u[c[1]]), c[1] - 1), (0.0, k))
    return u[k].set(walk[0] * u[k])


@pytest.mark.parametrize("step", [sweep, guarded_sweep, walking_sweep])
def test_derivatives_of_lookups_and_sweeps(step, check_derivatives):
    def build(u, table):
        def inner(u, k):
            u = sc.graph_replace(step(u, k), {x: table}, strict=False)
            return sc.ifelse(k > 1, twice(lambda v: v[0].inc(table[k] * v[k]), u), u), None

        return sc.loop(inner, u, st.as_tensor([2, 0, 3, 1]))[0]

    check_derivatives(build, *np.random.default_rng(0).normal(size=(2, 4)))


def table(loop):
    """Each cell of a table of three columns follows from two of its neighbours."""

    def cell(cells, i, j):
        return cells[i, j].set(st.sin(cells[i - 1, j] * cells[i, j - 1] + cells[i, 0]))

    def line(cells, i):
        return loop(lambda cells, j: cell(cells, i, j), cells, 3)

    return loop(line, st.outer(x, [0.5, -0.5, 1]))


def queue(state, k):
    items, head, tail, c = state
    pushed = items[tail].set(st.sin(c + x[k])), head, tail + 1, c
    return sc.ifelse(head + 1 >= tail, pushed, (items, head + 1, tail, st.cos(c * items[head])))


def sweeping(step):
    return lambda loop: loop(lambda u, k: step(u, k, loop), x)


def guarded(step):
    return lambda loop: loop(lambda c, k: sc.ifelse(k % 3 > 0, st.cos(step(c, k, loop)), c), x[0])


# Each is written for a `loop(step, init, length)` that is either native or unrolled.
GROWING = {
    "logsumexp": guarded(lambda c, k, _: 0.2 * c * st.logsumexp(x)),
    "two invariants": guarded(lambda c, k, _: c * (x**2).mean() + st.cumsum(x)[k] / 9),
    "an invariant loop": guarded(lambda c, k, loop: c * loop(lambda a, j: st.sin(a + x[j]), x[0])),
    "an invariant in an inner loop": guarded(
        lambda c, k, loop: loop(lambda d, j: sc.ifelse(j > 0, d * (x**2).mean(), d + 1), c, 2)
    ),
    "a rare pass": guarded(lambda c, k, _: sc.ifelse(st.eq(k, 1), st.sin(c * x).mean(), c)),
    "reads in a branch": sweeping(
        lambda u, k, _: sc.ifelse(k > 1, (v := sweep(u, k))[k - 2].set(st.sin(v[k] * v[0])), u)
    ),
    "one read in two branches": sweeping(
        lambda u, k, _: u[k].set(
            sc.ifelse(k > 2, st.sin(u[k - 1]), 0.5) * sc.ifelse(k % 2 > 0, st.cos(u[k - 1]), 1)
        )
    ),
    "reads in an inner loop": sweeping(
        lambda u, k, loop: u[k].set(loop(lambda a, j: st.sin(a + u[k - j]), x[0], 2))
    ),
    "a window": sweeping(lambda u, k, _: u[k].set(st.cos(u[k - 1 : k + 2]).sum() / 3)),
    "an increment of a window": sweeping(lambda u, k, _: u[k : k + 2].inc(st.cos(u[k - 1]) / 3)),
    "windows of two lengths": sweeping(
        lambda u, k, _: u[k].set(st.cos(sc.ifelse(k % 2 > 0, u[k : k + 1], u[k - 2 : k + 1])).sum())
    ),
    "a table": table,
    "a queue": lambda loop: loop(queue, (x, *st.as_tensor([0, 0]), x[0]))[3],
}


def native(step, init, length=None):
    return sc.loop(lambda c, k: (step(c, k), None), init, st.arange(length or x.shape[0]))[0]


def unrolled(step, init, length=None):
    for k in range(length or 4):
        init = step(init, st.as_tensor(np.int64(k)))
    return init


@pytest.mark.parametrize("name", GROWING)
def test_the_accesses_of_a_gradient_grow_as_the_steps_do(name, monkeypatch):
    accesses, check = [], Array.check
    monkeypatch.setattr(Array, "check", lambda *given: accesses.append(check(*given)))
    looped, plain = (
        sc.function([x], slope(GROWING[name](loop)), target="numpy") for loop in (native, unrolled)
    )
    run, data = PlainExecutor(looped._specification), np.random.default_rng(0).normal(size=4)
    assert_allclose([*run(data), looped(data)], [plain(data)] * 2, 1e-11, 1e-14)
    counts = []
    for copies in (6, 18):
        accesses.clear()
        run(np.tile(data, copies))
        counts.append(len(accesses))
    assert counts[1] < 3.3 * counts[0]


def test_second_derivatives_of_what_branches_and_inner_loops_read(check_derivatives):
    names = "an invariant in an inner loop", "one read in two branches", "a window", "a table"
    total = sum(GROWING[name](native).sum() for name in names)
    data = np.random.default_rng(0).normal(size=4)
    check_derivatives(lambda u: sc.graph_replace(total, {x: u}), data)


def test_an_invariant_that_no_step_needs_adds_nothing_to_a_gradient(target):
    y, starts = st.vector("y"), st.vector("starts")

    def slopes(start):
        end = last(lambda c, k: sc.ifelse(k > 0, c * (st.sqrt(x) @ y), c), start)
        return sc.grad(end, x)

    f = sc.function(
        [x, y, at, starts], sc.vectorize(slopes, signature="()->(n)")(starts), target=target
    )
    assert_allclose(f([1, 4], [2, 4], [0, 1, 1], [1, 2]), [[20, 20], [40, 40]])
    for other in ([2, np.inf], [2, 4, 6]):
        assert f([-1, 0], other, [0, 0], [1, 2]).tolist() == [[0, 0], [0, 0]]


def test_a_gradient_makes_no_room_for_the_long_reads_of_a_branch():
    count = st.lscalar("count")

    def step(u, k):
        def total(n):
            return sc.loop(lambda a, _: (a + u[(a > 9).astype(int)] ** 2, None), 0.0, length=n)[0]

        short = total(count) + (u[(st.arange(count) + k) % 2] ** 2).sum()
        return u[k].set(sc.ifelse(k > 1, sc.ifelse(k > 2, total(10**15), short), u[k] ** 2))

    f = sc.function([x, at, count], sc.grad(last(step, x).sum(), x), target="numpy")
    assert f([3, 4, 5], [0, 1], 10**15).tolist() == [6, 8, 1]
    assert f([3, 4, 5], [2], 3).tolist() == [1 + 4 * 6, 1 + 2 * 8, 0]
