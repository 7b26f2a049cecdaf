"""A fork or a Ctrl-C in the middle of other work leaves a process that can go on."""

import gc
import os
import signal
import subprocess
import sys
import threading

import pytest

import symcomp as sc
from symcomp.graph import forking
from symcomp.graph.collecting import without_collector
from symcomp.graph.state import updating

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")

# The importing thread is held up until a fork has begun.
FORK_DURING_AN_IMPORT = """
import os, signal, sys, threading, time
import symcomp as sc, symcomp.tensor as st

class Slow:
    def find_spec(self, name, *_):
        if name.startswith(sys.argv[1] + ".") and not importing.is_set():
            importing.set()
            forking.wait()

importing, forking = threading.Event(), threading.Event()
sys.meta_path.insert(0, Slow())
os.register_at_fork(before=forking.set)
x = st.scalar()
work = lambda: sc.function([x], st.erf(x) * time.time(), target=sys.argv[2])(0.0)
threading.Thread(target=work).start()
importing.wait()
if not os.fork():
    signal.alarm(60)
    os._exit(int(work()))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize(("package", "on"), [("numba", "cpu"), ("scipy", "numpy")])
@needs_fork
def test_a_fork_waits_for_another_threads_import(package, on):
    command = [sys.executable, "-c", FORK_DURING_AN_IMPORT, package, on]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


# A loop's body imports a module that needs the compiler, but only after a fork has begun.
FORK_DURING_A_USERS_IMPORT = """
import os, signal, threading, time
import symcomp as sc

signal.alarm(60)
with open("late.py", "w") as file:
    file.write("import __main__; __main__.compile_late()")

def compile_late():
    importing.set()
    forking.wait()
    time.sleep(0.1)
    sc.graph.forking.sheltered(list)

importing, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)
body = lambda carry, _: __import__("late") and (carry, carry)
threading.Thread(target=lambda: sc.loop(body, 0.0, length=2)).start()
importing.wait()
os.fork() or os._exit(0)
"""


@needs_fork
def test_a_fork_lets_the_import_that_it_waits_for_compile(tmp_path):
    script = tmp_path / "main.py"
    script.write_text(FORK_DURING_A_USERS_IMPORT.replace("late.py", str(tmp_path / "late.py")))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr


def test_work_stays_in_the_thread_that_holds_numbas_lock():
    """Numba holds it while it runs an overload, which may compile a function of ours."""
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        assert forking.sheltered(threading.get_ident) == threading.get_ident()
    assert forking.sheltered(threading.get_ident) != threading.get_ident()


def holds_in_a_child_forked_during(work, claim):
    """`work` gets a function that pauses it, in another thread, until the fork is over."""
    paused, forked = threading.Event(), threading.Event()
    other = threading.Thread(target=work, args=[lambda: (paused.set(), forked.wait())])
    other.start()
    paused.wait()
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(60)
            status = int(not claim())
        finally:
            os._exit(status)
    forked.set()
    other.join()
    return os.waitpid(child, 0)[1] == 0


@needs_fork
def test_a_child_collects_cycles():
    assert holds_in_a_child_forked_during(without_collector(lambda pause: pause()), gc.isenabled)


@needs_fork
def test_a_child_can_use_the_state_of_an_unfinished_call(target):
    count = sc.shared(0)
    f = sc.function([], count, updates={count: count + 1}, target=target)
    call = updating(lambda pause: [pause()], [count._state], [], len)
    assert holds_in_a_child_forked_during(call, lambda: (f(), f()) == (0, 1))


def test_sheltered_work_is_finished_after_ctrl_c():
    interrupted, steps = threading.Event(), []

    def work():
        signal.raise_signal(signal.SIGINT)
        interrupted.wait(60)
        steps.append("finished")

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            forking.sheltered(work)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert not steps
    interrupted.set()
    assert forking.sheltered(steps.pop) == "finished"


# Ctrl-C comes while the target's module is half imported, and the user tries again at once.
RETRY_DURING_AN_IMPORT = """
import signal, sys, time
import symcomp as sc

class Slow:
    def find_spec(self, name, *_):
        if name == "symcomp.backends.cpu.runtime.load":
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.3)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Slow())
for _ in range(2):
    try:
        sc.function([], sc.shared(1.0), target="cpu")
    except KeyboardInterrupt:
        pass
assert sc.function([], sc.shared(1.0), target="numpy")() == 1
"""


def test_a_second_ctrl_c_leaves_the_import_lock_free():
    command = [sys.executable, "-c", RETRY_DURING_AN_IMPORT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
