"""Signal handlers run during long calls, and their exceptions end those calls."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

ENDLESS = 10**17


@contextmanager
def ticking_by_timer(handler, interval=0.0):
    earlier = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, interval)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


@contextmanager
def ticking_by_thread(handler, interval=0.0):
    """Windows has no timer's signal. There, Ctrl-C too comes from a thread."""

    def tick():
        while not over.wait(0.1):
            signal.raise_signal(signal.SIGINT)
            over.wait(interval or None)

    earlier, over = signal.signal(signal.SIGINT, handler), threading.Event()
    (ticker := threading.Thread(target=tick)).start()
    try:
        yield
    finally:
        over.set()
        ticker.join()
        signal.signal(signal.SIGINT, earlier)


ticking = ticking_by_timer if hasattr(signal, "setitimer") else ticking_by_thread


def turning(start, length):
    return sc.loop(lambda c, _: (st.cos(c), None), start, length=length)[0]


def long_jobs(n, x):
    pairs = st.sin(x[:, None] * x)
    return {
        "loop": turning(x[0], n),
        "nested loops": sc.loop(lambda c, _: (turning(c, n // 10**15), None), x[0], length=n)[0],
        "loop of kernels": turning(x, n).sum(),
        "one long sum": st.sin(st.arange(n)).sum(),
        "two long rows": st.sin(x[:2, None] * st.arange(n)).max(1).sum(),
        "rows added to one": pairs[:2][(x > 2).astype("int64")].inc(x).sum(),
        "sums of columns": st.median(pairs.sum(0)),
    }


JOBS = list(long_jobs(st.lscalar(), st.vector()))


@pytest.fixture(scope="module")
def compiled():
    """One function for all the jobs, and the count of its calls."""
    which, n, x, calls = st.lscalar(), st.lscalar(), st.vector(), sc.shared(0)
    chosen = st.as_tensor(0.0)
    for k, job in enumerate(long_jobs(n, x).values()):
        chosen = sc.ifelse(st.equal(which, k), job, chosen)
    made = [which, n, x], chosen
    reference = sc.function(*made, target="numpy")
    return sc.function(*made, updates={calls: calls + 1}), reference, calls


@pytest.mark.parametrize(("job", "threads"), [(j, 3) for j in JOBS] + [(JOBS[-1], 1)])
def test_an_exception_from_a_handler_ends_the_call(compiled, set_threads, job, threads):
    (f, reference, calls), which, x = compiled, JOBS.index(job), np.linspace(0, 1, 10**6)
    set_threads(threads)
    before = calls.get_value()
    with pytest.raises(KeyboardInterrupt), ticking(signal.default_int_handler):
        f(which, ENDLESS, x)
    assert calls.get_value() == before
    np.testing.assert_allclose(f(which, 7, x[:900]), reference(which, 7, x[:900]))


@pytest.mark.parametrize("length", [0, 1, 2**17, 2**17 + 1])
def test_strips_of_a_tight_loop_take_each_step_once(length):
    x, data = st.vector(), np.arange(float(length)) % 7
    total = sc.loop(lambda c, v: (st.maximum(c + v, -1), None), 0.0, x)[0]
    f = sc.function([x], [total, sc.grad(total, x)])
    value, slopes = f(data)
    assert f.source.count("for strip") == 2 and value == data.sum() and (slopes == 1).all()


def test_a_handler_that_returns_leaves_the_result(compiled):
    f, inner, x = compiled[0], [], np.linspace(0, 1, 9)
    arguments = JOBS.index("one long sum"), 2 * 10**7, x
    expected = f(*arguments)
    with ticking(lambda *_: inner.append(f(0, 1, x)), 0.02):
        results = [f(*arguments) for _ in range(8)]
    assert set(map(float, results)) == {float(expected)} and set(map(float, inner)) == {1}


def test_a_call_in_another_thread_is_not_disturbed(set_threads):
    set_threads(3)
    n = st.lscalar()
    f = sc.function([n], st.sin(st.arange(n)).sum())
    expected, results, stop = float(f(10**7)), set(), threading.Event()

    def repeat():
        while not stop.is_set() or not results:
            results.add(float(f(10**7)))

    other = threading.Thread(target=repeat)
    other.start()
    with pytest.raises(KeyboardInterrupt), ticking(signal.default_int_handler):
        f(ENDLESS)
    stop.set()
    other.join()
    assert results == {expected}
