"""Shared values are read and stored all at once, whatever interrupts a call."""

import copy
import gc
import io
import itertools
import pickle
import sys
import threading

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph import state
from symcomp.graph.collecting import without_collector


def counters(count, target="numpy"):
    values = [sc.shared(0.0) for _ in range(count)]
    return values, sc.function([], updates={s: s + 1 for s in values}, target=target)


def steps_of(values):
    return {float(s.get_value()) for s in values}


def interrupted_at(position, action):
    """Raises before one bytecode of the module `state`. False if `action` ends sooner."""
    left = itertools.count(position, -1)

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(left) == 0:
            raise KeyboardInterrupt
        return trace if frame.f_globals is vars(state) else None

    earlier, sys._getframe().f_trace_opcodes = sys.gettrace(), True
    try:
        sys.settrace(trace)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


def runs_in_another_thread(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(60)
    return not thread.is_alive()


def test_an_interrupt_at_any_bytecode_stores_all_updates_or_none(target):
    values, f = counters(3, target)
    position = 0
    while interrupted_at(position, f):
        assert len(steps_of(values)) == 1
        position += 1
    assert position > 30 and runs_in_another_thread(f)


def test_an_interrupt_at_any_bytecode_stores_rows_with_the_rest_or_not_at_all():
    count, table = sc.shared(0.0), sc.shared(np.zeros((1000, 32)))
    f = sc.function([], updates={count: count + 1, table: table[7].inc(1.0)})
    position = 0
    while interrupted_at(position, lambda: (f(), table.get_value())):
        assert set(table.get_value()[7]) == steps_of([count])
        position += 1
    assert position > 30 and runs_in_another_thread(f)


def test_an_interrupt_in_set_value_leaves_no_lock():
    [value], f = counters(1)
    position = 0
    while interrupted_at(position, lambda: value.set_value(5.0)):
        position += 1
    assert position and runs_in_another_thread(f) and value.get_value() == 6


def test_the_collector_restarts_after_an_interrupt():
    @without_collector
    def work():
        assert not gc.isenabled()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert gc.isenabled()


class TrainsWhenCopied:
    def __init__(self, step):
        self.step = step

    def __reduce__(self):
        assert runs_in_another_thread(self.step)
        return bool, ()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_several_objects_holds_one_step(clone):
    (a, b, c), f = counters(3)
    reader = sc.function([], st.exp(c), target="numpy")
    for step in (0, 2):
        first, _, second, _, g = clone([a, TrainsWhenCopied(f), b, TrainsWhenCopied(f), reader])
        assert steps_of([first, second, *g.get_shared()]) == {step}


def test_an_open_pickler_makes_nothing_stale():
    (a, b), f = counters(2)
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dump(a)
    f()
    pickler.dump(b)
    assert runs_in_another_thread(f) and copy.deepcopy(b).get_value() == 2
    unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
    assert [unpickler.load().get_value() for _ in range(2)] == [0, 1]


def test_a_pickle_holds_each_value_once():
    w = sc.shared(np.zeros(10_000))
    f = sc.function([], updates={w: w + 1}, target="numpy")
    assert len(pickle.dumps([f, w, w * 2])) < 90_000
