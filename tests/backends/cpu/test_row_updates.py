"""A few rows of a shared array are stored in place, and no reader or failed call can tell."""

import pickle
import runpy
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symcomp as sc
import symcomp.tensor as st

START = np.arange(2.0**16).reshape(-1, 16)


def address(shared):
    return shared._state.value.ctypes.data


@pytest.fixture
def counter():
    table, total, i = sc.shared(START), sc.shared(0.0), st.lscalar("i")
    updates = {table: table[i].inc(1.0), total: sc.check(total + 1, i < 99, "too far")}
    return table, total, sc.function([i], table[i, 0], updates=updates)


def test_a_row_is_written_in_place_unless_the_call_fails(counter):
    table, total, f = counter
    before, expected = address(table), START.copy()
    assert [f(3), f(3), f(-1)] == [48, 49, START[-1, 0]]
    with pytest.raises(ValueError, match="too far"):
        f(100)
    with pytest.raises(IndexError):
        f(-5000)
    expected[[3, -1]] += [[2], [1]]
    assert_array_equal(table.get_value(), expected)
    assert address(table) == before and total.get_value() == 3
    table.set_value(np.zeros((2, 1)))
    f(1)
    assert table.get_value().tolist() == [[0], [1]]


def test_a_pickle_in_progress_keeps_its_moment(counter):
    table, total, f = counter

    class Meanwhile:
        def __reduce__(self):
            thread = threading.Thread(target=f, args=(0,))
            thread.start()
            thread.join()
            return bool, ()

    old_total, _, old_table = pickle.loads(pickle.dumps([total, Meanwhile(), table]))
    assert (old_total.get_value(), old_table.get_value()[0, 0]) == (0, 0)
    assert (total.get_value(), table.get_value()[0, 0]) == (1, 1)


def test_copies_exports_and_reports(counter, tmp_path):
    table, _, f = counter
    twin = pickle.loads(pickle.dumps(f))
    f.export(tmp_path / "model.py")
    exported = runpy.run_path(str(tmp_path / "model.py"))["function"]
    assert [twin(0), twin(0), exported(0), exported(0)] == [0, 1, 0, 1]
    assert "a call" in f.profile(0) and "Steps" in f.explain()
    assert_array_equal(table.get_value(), START)


def test_few_or_many_repeated_indices_give_the_interpreters_arrays():
    i, j = st.lvectors("i", "j")
    found = {}
    for target in ("numpy", "cpu"):
        rows, cells = sc.shared(START), sc.shared(START.astype("float32"), shape=START.shape)
        updates = {
            rows: rows[i].inc(rows[j])[j].set(i[:, None] * 1.0),
            cells: cells[i, j % 16].inc(0.25),
        }
        f = sc.function([i, j], updates=updates, target=target)
        rng, found[target], moved = np.random.default_rng(0), [], []
        for count in (20, 0, 1, 3000, 5, 5):
            before = address(rows), address(cells)
            f(*rng.integers(-5, 5, (2, count)))
            found[target] += [rows.get_value(), cells.get_value()]
            moved.append(np.not_equal(before, (address(rows), address(cells))).any())
    assert_array_equal(found["cpu"], found["numpy"])
    assert moved[:4] + moved[5:] == [False, False, False, True, False]
