"""Arithmetic on sizes is exact or refused, however large its operands are."""

import itertools

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

LOW, HIGH = -(2**63), 2**63 - 1
EXTREMES = [LOW, LOW + 1, -(2**62), -4, -1, 1, 2, 2**31, 2**62, HIGH - 1, HIGH]


def one_of(inputs, results, target):
    """A function that computes only the result which its first argument selects."""
    which = st.lscalar("which")
    chosen = st.as_tensor(0.0)
    for k, result in enumerate(results):
        chosen = sc.ifelse(st.equal(which, k), st.sum(result).astype("float64"), chosen)
    return sc.function([which, *inputs], chosen, target=target)


def vast_arrays(n, x):
    """For each: a length that makes it wrap around, and its sum at the length 2."""
    empty = st.zeros(n)
    return [
        (st.concatenate([empty, x, empty]), HIGH, 10),
        (st.concatenate([empty] * 8).shape[0], 2**61, 16),
        (sc.loop(lambda c, _: (c + st.sort(st.tile(x, n))[-1], None), 0.0, x)[0], 2**62, 16),
        (st.pad(x, n), HIGH, 10),
        (st.pad(x, n, "edge"), HIGH, 20),
        (st.tile(x, n), 2**62, 20),
        (st.repeat(x, n), 2**62, 20),
        (st.repeat(x, st.full(4, n)), 2**62, 20),
        (st.ones((n, n)), 2**32, 4),
        ((st.ones(n)[:, None] * st.ones(n)).size, 2**32, 4),
        (x.reshape((n, 2 * n - 2))[1], 2**62 + 2, 7),
        (st.eye(n), 2**32, 2),
        (st.diag(x, n), HIGH, 10),
        (st.arange(-n, n), HIGH, -2),
        (st.zeros(4 * n).size, 2**62, 8),
        (st.bincount(st.stack([n])), HIGH, 1),
    ]


def test_sizes_that_would_wrap_are_refused(target):
    n, x, data = st.lscalar("n"), st.vector("x"), [1.0, 2, 3, 4]
    cases = vast_arrays(n, x)[: None if target == "numpy" else 4]  # the checks are the graph's
    f = one_of([n, x], [array for array, _, _ in cases], target)
    for k, (_, length, expected) in enumerate(cases):
        with pytest.raises((MemoryError, ValueError), match="too large"):
            f(k, length, data)
        assert f(k, 2, data) == expected, k


def test_a_trace_whose_count_wraps_is_out_of_memory(target):
    n, x = st.lscalar("n"), st.vector("x")
    last = sc.loop(lambda c, _: (st.sin(c), None), x, length=n)[0]
    with pytest.raises((MemoryError, ValueError)):
        sc.function([n, x], sc.grad(last.sum(), x), target=target)(2**62, np.ones(4))


def test_products_of_the_arguments_sizes(target):
    a = st.matrix("a")
    rows = a[:, :1].sum(1)
    f = one_of([a], [(rows[:, None] * rows).size, st.ones((a.shape[0],) * 3)], target)
    assert [f(k, np.ones((3, 1))) for k in (0, 1)] == [9, 27]
    for k in (0, 1):
        with pytest.raises((MemoryError, ValueError), match="too large"):
            f(k, np.empty((2**32, 0)))
    with pytest.raises(ValueError, match=r"over 2\*\*48"):
        f(0, np.empty((2**59, 0)))


def test_known_sizes_are_refused_at_once():
    halves = st.zeros(2**61)
    for make in (lambda: st.zeros(2**63), lambda: st.ones((2**32, 2**32)).sum()):
        with pytest.raises((MemoryError, ValueError), match="too large"):
            sc.function([], make(), target="numpy")
    with pytest.raises((MemoryError, ValueError), match="too large"):
        st.concatenate([halves] * 8)[1:].eval()


def test_usual_functions_need_no_check():
    x, a, k = st.vector("x"), st.matrix("a"), st.lscalar("k")
    results = [st.concatenate([x, x, a.ravel()]), st.pad(a, 2), x[k::k], x[:, None] * x, a.mean()]
    assert "too large" not in sc.function([x, a, k], results).source


def test_extreme_symbolic_slices(target):
    x, data = st.vector("x"), np.arange(5.0)
    bounds = start, stop, step = st.lscalars("abc")
    sides = [x[::step], x[st.maximum(start, 0) :: -1], x[st.maximum(start, 0) : -3]]
    f = sc.function([x, *bounds], [x[start:stop:step], *sides], target=target)
    cases = [*itertools.product(EXTREMES, repeat=3)]
    for a, b, c in cases[:: 97 if target == "cuda" else 3]:
        expected = data[a:b:c], data[::c], data[max(a, 0) :: -1], data[max(a, 0) : -3]
        assert [y.tolist() for y in f(data, a, b, c)] == [y.tolist() for y in expected], (a, b, c)


def test_extreme_constant_slices(target):
    x, data = st.matrix("x", shape=(None, 8)), np.arange(24.0).reshape(3, 8)
    far = 2**23
    parts = [
        *(lambda x, k=k: x[k::-1] for k in (HIGH, -(2**70))),
        *(lambda x, k=k: x[::k] for k in (LOW, 2**70)),
        lambda x: x[HIGH:],
        lambda x: x[LOW:HIGH, ::HIGH],
        lambda x: x[::far][::far][::far],
    ]
    results = sc.function([x], [part(x) for part in parts], target=target)(data)
    assert [y.tolist() for y in results] == [part(data).tolist() for part in parts]


def test_an_unsigned_bound_is_never_negative():
    k = st.scalar("k", dtype="uint64")
    assert st.arange(3)[:k].eval({k: 2**64 - 1}).tolist() == [0, 1, 2]


def test_extreme_offsets_and_steps(target):
    a, k, data = st.matrix("a"), st.lscalar("k"), np.arange(9.0).reshape(3, 3)
    results = [st.roll(a, k, 0), st.tril(a, k), st.diagonal(a, k), st.arange(0, 9, k | 2**62)]
    f = sc.function([a, k], results, target=target)
    for offset in (LOW, LOW + 1, -1, HIGH):
        near = max(-9, min(offset, 9))
        expected = [np.roll(data, offset % 3, 0), np.tril(data, near), np.diagonal(data, near)]
        expected.append(np.array(range(0, 9, offset | 2**62)))
        assert [y.tolist() for y in f(data, offset)] == [y.tolist() for y in expected], offset


def test_lengths_beside_short_integers(target):
    u = st.vector("u", dtype="uint8")
    n, data = u.shape[0], np.full(300, 100, "uint8")
    exact = [u < n, st.equal(u, n - 200 + 256), u > -n, st.clip(u, -n, n), u / n]
    expected = [True, False, True, 100, 1 / 3]
    assert [y[0] for y in sc.function([u], exact, target=target)(data)] == expected
    narrowed = [u + n, u % n, st.minimum(u, n), st.where(u > 0, n, u), st.clip(u, n, None)]
    f = one_of([u], [*narrowed, u[0].set(n), st.full_like(u, n)], target)
    for k, total in enumerate([204, 0, 4, 4, 200, 102, 4]):
        assert f(k, data[:2]) == total
        with pytest.raises(OverflowError, match="is 300, is out of bounds for uint8"):
            f(k, data)


def test_arithmetic_on_lengths_is_exact_or_refused():
    x = st.vector("x")
    n = x.shape[0]
    f = one_of([x], [n * n * n * n, n**4, n << 48], "numpy")
    for k, expected in enumerate([81, 81, 3 << 48]):
        assert f(k, np.ones(3)) == expected
        with pytest.raises(OverflowError, match="would overflow"):
            f(k, np.ones(2**16))
