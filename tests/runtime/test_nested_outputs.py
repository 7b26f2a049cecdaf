"""A call returns its outputs arranged as they were given, each in its own dtype."""

import copy
import runpy

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.containers import mapped


def described(tree):
    return mapped(lambda array: (array.dtype.name, array.tolist()), tree)


def test_nested_outputs_keep_their_arrangement_in_calls_copies_and_exports(target, tmp_path):
    a, b, calls = st.fvector("a"), st.vector("b"), sc.shared(0)
    cost = (a * b).sum()
    outputs = cost, {"slopes": sc.grad(cost, [a, b]), (1, 2): (a.shape, None, [])}
    f = sc.function([a, b], outputs, updates={calls: calls + 1}, target=target)
    slopes = [("float32", [3]), ("float64", [2])]
    wanted = ("float64", 6), {"slopes": slopes, (1, 2): (("int64", [1]), None, [])}
    f.save(tmp_path / "f")
    versions = [f, copy.deepcopy(f), sc.load(tmp_path / "f")]
    if target == "cpu":
        f.export(tmp_path / "exported.py")
        versions.append(runpy.run_path(str(tmp_path / "exported.py"))["function"])
    for version in versions:
        assert described(version(np.float32([2]), [3.0])) == wanted


def test_a_named_tuple_keeps_its_fields_and_a_flat_tuple_gives_a_list():
    a = st.matrix("a")
    f = sc.function([a], st.linalg.eigh(a), target="numpy")
    for version in (f, copy.deepcopy(f)):
        assert version(np.diag([2.0, 1.0])).eigenvalues.tolist() == [1, 2]
    assert type(sc.function([a], (a, a), target="numpy")(np.eye(2))) is list


def test_messages_say_which_nested_output_is_meant():
    x = st.vector("x")
    f = sc.function([x], [x, {"roots": [x, st.sqrt(x)]}], check_nan=True, target="numpy")
    with pytest.raises(FloatingPointError, match="output 1, 'roots', 1"):
        f([-1.0])
