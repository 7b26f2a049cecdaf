"""Rows that are added into a table are grouped by where they go."""

import numpy as np
import pytest
from plain_python import PlainExecutor

import symcomp as sc
import symcomp.tensor as st
from symcomp.loops import wide_sums


def additions(xp, add_at, table, rows, source, sink, pairs):
    spread = add_at(table, sink, 2 * table[source])
    return [
        spread,
        xp.tanh(xp.abs(spread).sum(axis=1)) * spread.sum(axis=1),
        add_at(spread, source, spread[sink] * rows),
        add_at(table[:1], 0 * sink, rows),
        add_at(table, pairs, table[pairs[::-1]]),
        add_at(table[:, :, None] * table[:, None], sink, rows[:, :, None] * rows[:, None]),
    ]


def numpy_add_at(table, places, rows):
    np.add.at(table := table.copy(), places, rows)
    return table


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_each_row_gets_its_own_increments(dtype, monkeypatch):
    monkeypatch.setattr(sc.config, "threads", 3)
    monkeypatch.setattr(wide_sums, "NARROWEST", 3)
    inputs = [st.matrix(dtype=dtype), st.matrix(dtype=dtype), *st.lvectors(2), st.lmatrix()]
    f = sc.function(inputs, additions(st, lambda x, i, v: x[i].inc(v), *inputs))
    assert "group_by_row(" in f.source
    checked, random = PlainExecutor(f._specification), np.random.default_rng(0)
    for height, count, width in (
        (1, 3, 3),
        (0, 0, 3),
        (4, 0, 3),
        (4, 6, 2),
        (3, 7, 0),
        (5, 9, 3),
        (9, 5, 3),
        (90, 3000, 20),
    ):
        arrays = [random.integers(-3, 4, (n, width)).astype(dtype) for n in (height, count)]
        arrays += [
            random.integers(-height, height or 1, shape) for shape in (count, count, (2, count))
        ]
        expected = additions(np, numpy_add_at, *arrays)
        for run in [f, checked][: 1 + (count < 10)]:
            for found, wanted in zip(run(*arrays), expected, strict=True):
                np.testing.assert_allclose(found, wanted, 1e-6)


def test_float64_increments_keep_their_order_and_bad_places_are_refused():
    table, rows, places = st.matrix(), st.matrix(), st.lvector()
    f = sc.function([table, places, rows], table[places].inc(rows))
    random = np.random.default_rng(0)
    arrays = (
        random.normal(size=(9, 40)),
        random.integers(0, 8, 9000),
        random.normal(size=(9000, 40)),
    )
    arrays[0][8] = -0.0
    assert f(*arrays).tobytes() == numpy_add_at(*arrays).tobytes()
    for height, place in (9, 9), (9, -(10**12)), (0, 0):
        arrays[1][-1] = place
        with pytest.raises(IndexError):
            f(arrays[0][:height], *arrays[1:])
