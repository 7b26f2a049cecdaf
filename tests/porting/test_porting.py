"""With only the imports changed, PyTensor's scripts give PyTensor's numbers."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

HERE = Path(__file__).parent
SCRIPTS = runpy.run_path(HERE / "tutorials.py")["scripts"](sc, st, sc.until, sc.ifelse)
EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_the_numbers_of_pytensor(name):
    for found, expected in zip(SCRIPTS[name](), EXPECTED[name], strict=True):
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize(("name", "words"), [("In", "variable itself"), ("pp", "pprint")])
def test_a_missing_name_tells_its_replacement(name, words):
    with pytest.raises(AttributeError, match=words):
        getattr(sc, name)


def test_the_submodules_tell_replacements_too():
    for module, name in [(sc.gradient, "grad_clip"), (st.random, "normal")]:
        with pytest.raises(AttributeError, match="; use s"):
            getattr(module, name)


def test_theanos_rarer_declarations():
    column, (a, b) = st.fcol("c"), st.btensor5s("a", "b")
    assert (column.dtype, column.broadcastable) == ("float32", (False, True))
    assert (a.dtype, b.ndim, b.name, st.row().type.shape) == ("int8", 5, "b", (1, None))


def test_theanos_own_functions():
    a, v = np.arange(8.0).reshape(2, 2, 2), np.array([[1.0, 2.5], [3.5, -4.0]])
    tails = np.array([-1e-20, -50])
    cases = [
        (st.batched_dot(a, a), a @ a),
        (st.batched_dot(a, v), np.einsum("bij,bj->bi", a, v)),
        (st.batched_dot(v, a), np.einsum("bi,bij->bj", v, a)),
        (st.batched_dot(v, v), (v * v).sum(1)),
        (st.fill(v, 7), [[7, 7], [7, 7]]),
        (st.identity_like(v), np.eye(2)),
        (st.iround(v), [[1, 2], [4, -4]]),
        (st.nlinalg.matrix_dot(v, v, v), v @ v @ v),
        (st.stack(st.max_and_argmax(v, 1)), [[2.5, 3.5], [1, 0]]),
        (st.log1mexp(tails), [np.log(1e-20), -np.exp(-50)]),
    ]
    for found, expected in cases:
        np.testing.assert_allclose(found.eval(), expected, 1e-14)
