"""Interning: equal expressions are one node, from any thread, and nothing keeps them alive."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.digest import digest
from symcomp.graph.leaves import constant
from symcomp.graph.traverse import substitute
from symcomp.rewrite.lifting import lift_checks


def plain(y):
    return lift_checks([y._node]).values[0]


def test_equal_expressions_are_one_node_once_lifted_and_inputs_are_not():
    x = st.vector("x")
    assert plain(st.sin(x) + 1) is plain(st.sin(x) + 1)
    assert x._node is not st.vector("x")._node


def test_constants_are_compared_by_their_bits():
    assert constant(np.nan) is constant(np.nan)
    distinct = [0.0, -0.0, 0, False, np.float32(0), [0.0], np.zeros(100), np.eye(1, 100)[0]]
    assert len(set(map(constant, distinct))) == len(distinct)


def test_threads_build_the_same_nodes():
    x = st.vector("x")

    def build(_):
        y = x
        for k in range(100):
            y = st.sin(y[1:]) * k
        return plain(y)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(build, range(4)))) == 1
    finally:
        sys.setswitchinterval(interval)


def test_a_dropped_model_is_freed():
    def build():
        x, w = st.vector("x"), sc.shared(0.5)
        trace, _ = sc.scan(lambda v, h: sc.ifelse(v > 0, h * w + v, h), x, 0.0)
        sc.function([x], sc.gradient.hessian(trace[-1], w), target="numpy")([1.0, 2.0])
        return [weakref.ref(node) for node in (x._node, w._node, trace._node)]

    references = build()
    for _ in range(10):  # a cache entry that expires can release the key of another
        gc.collect()
        if not any(reference() for reference in references):
            return
    raise AssertionError(f"still alive: {[reference() for reference in references]}")


def test_substitution_leaves_no_check_that_cannot_be_lifted():
    x, y = st.vector("x"), st.vector("y")
    [same] = substitute([(x + y)._node], {y._node: x._node})
    assert lift_checks([same]) == ([plain(x + x)], [])


def digest_of(inputs, y):
    return digest(lift_checks([y._node]).roots, [x._node for x in inputs])


def test_the_digest_covers_structure_but_not_names():
    x, y, a, b = st.vectors("x", "y", "a", "b")
    assert digest_of([x, y], x - y) == digest_of([a, b], a - b)
    others = [([y, x], x - y), ([x, y], x + y), ([x, y], x - y * 2), ([x, y], x - y * 3)]
    assert len({digest_of([x, y], x - y), *(digest_of(*other) for other in others)}) == 5


MODEL = """
import symcomp as sc, symcomp.tensor as st
from symcomp.graph.digest import digest
x, w = st.matrix("x"), st.vector("w")
trace, _ = sc.scan(lambda row, h: sc.ifelse(h[0] > 0, st.tanh(h * w + row), h), x[1:], w)
f = sc.function([x, w], sc.grad((trace + x[:-1]).sum(), [x, w]), target="numpy")
found = digest(f._executor.program.roots, [x._node, w._node])
"""


def test_the_digest_is_the_same_in_another_process():
    exec(MODEL, here := {})
    there = subprocess.run(
        [sys.executable, "-c", MODEL + "print(found)"],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        cwd=os.path.dirname(sc.__path__[0]),
        capture_output=True,
        text=True,
    )
    assert there.stdout.strip() == here["found"], there.stderr
