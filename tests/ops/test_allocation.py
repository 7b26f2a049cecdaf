"""A MemoryError names the array, its size and the line."""

import re
import subprocess
import sys

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

WORKSPACE = """
import resource, numpy as np, psutil, symcomp as sc, symcomp.tensor as st
x = st.vector("x")
order = st.argsort(x)
f, data = sc.function([x], order), np.empty(2**23)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100 * 2**20,) * 2)
f(data)
"""


def message_of(f, *arguments):
    with pytest.raises(MemoryError) as caught:
        f(*arguments)
    return str(caught.value)


def three_arrays(name, target):
    n, m, k = st.lscalar("n"), st.lscalar("m"), st.lscalar("k")
    table = (blank := st.zeros((n, 1, n)))[k % n, 0, 1].set(3.0)
    table.name = blank.name = name  # compiled code has one array for both
    grid = st.ones((m, 3), "float32")
    block = st.ones((k, k, 2, k, 4))
    return sc.function([n, m, k], [table[m % n, 0, k % n], grid, block], target=target)


def test_temporaries_and_results_are_named(target):
    for name in ("table", "a_much_longer_name_" * 6):  # the second finds the first one's code
        f = three_arrays(name, target)
        message = message_of(f, 2**27, 1, 1)
        size = "with shape (134217728, 1, 134217728) of float64"
        assert f"cannot allocate 128 PiB for {name}, {size}\n  test_allocation.py:" in message
        assert message.endswith("table = (blank := st.zeros((n, 1, n)))[k % n, 0, 1].set(3.0)")
    message = message_of(f, 3, 2**50, 1)
    assert re.search(r"12 PiB for .*\(1125899906842624, 3\) of float32\n.*grid = ", message)
    assert re.search(r"2 PiB for .*\n.*block = ", message_of(f, 3, 1, 2**15))
    assert re.search(r"16 EiB for .*\n.*table = ", message_of(f, 1518500249, 1, 1))
    assert re.search(r"too large: \(1099511627776, 1, .*\n.*table = ", message_of(f, 2**40, 1, 1))
    assert f(3, 1, 1)[0] == 3


def test_the_trace_of_a_gradient_is_named(target):
    n, x = st.lscalar("n"), st.vector("x")
    last = sc.loop(lambda c, _: (st.sin(c), None), x, length=n)[0]
    f = sc.function([n, x], sc.grad(last.sum(), x), target=target)
    rows = 2**62 if target == "numpy" else 2**31  # compiled code keeps checkpoints
    pattern = rf"iB for the .*trace of .*\({rows}, 65536\) of float64\n.*last = sc.loop"
    assert re.search(pattern, message_of(f, 2**62, np.ones(2**16)))


def test_the_workspace_of_a_routine_is_named(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs a limit on address space")
    (script := tmp_path / "model.py").write_text(WORKSPACE)
    said = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert re.search(r"\d+ MiB for the workspace of order\n.*model.py:4: order = ", said), said


def test_a_users_own_error_is_not_reworded(target):
    def greedy(value):
        raise MemoryError("my own")

    x = st.scalar("x")
    f = sc.function([x], sc.external(greedy, "()->()")(x), target=target)
    assert message_of(f, 1.0) == "my own"


def test_a_factorization_of_the_interpreter_is_named():
    n = st.lscalar("n")
    q = st.linalg.qr(st.ones((n, 2)), mode="complete")[0]
    message = message_of(sc.function([n], q, target="numpy"), 2**50)
    assert re.search(r"PiB for .*1125899906842624.*\n.*q = ", message)


def test_an_argument_that_cannot_be_copied_is_named():
    x = st.matrix("x")
    f = sc.function([x], x.sum(), target="numpy")
    message = message_of(f, np.broadcast_to(1.0, (2**24, 2**24)))
    assert re.search(r"the input x .* 2\.00 PiB .*\n.*x = st.matrix", message)
