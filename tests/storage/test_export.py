"""Exported modules, run in a process in which symcomp cannot be imported."""

import ast
import importlib
import pickle
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.storage.export import cpu as cpu_export

PRELUDE = """
import pickle, sys
sys.modules["symcomp"] = sys.modules["sympy"] = None
import numba, numpy as np
import model

def attempt(f, *args, **kwargs):
    try:
        return f(*args, **kwargs)
    except Exception as error:
        return type(error), str(error)

given = pickle.load(sys.stdin.buffer)
"""


def elsewhere(f, folder, script, given=None):
    """What a script leaves in `answer`, given the export of `f` as `model`."""
    f.export(folder / "model.py")
    code = PRELUDE + textwrap.dedent(script) + "\npickle.dump(answer, sys.stdout.buffer)"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(given), cwd=folder, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return pickle.loads(done.stdout)


def attempt(f, *args):
    try:
        return f(*args)
    except Exception as error:
        return type(error), str(error)


def test_a_memory_error_names_the_array(tmp_path):
    n = st.lscalar("n")
    table = st.ones((n, 3), "float32").cumsum(axis=0)
    table.name = "{table}"
    sc.function([n], table, name="f").export(tmp_path / "model.py")
    f = runpy.run_path(tmp_path / "model.py")["f"]
    assert f(2).tolist() == [[1, 1, 1], [2, 2, 2]]
    for rows in 2**50, 2**59:
        with pytest.raises(MemoryError, match=rf"{12 * rows:,} bytes for {{table}}\n.*table = "):
            f(rows)


def test_values_errors_state_and_compiled_calls(tmp_path):
    x, y, at = st.vector("x"), st.vector('y"""\n{0}'), st.lscalar("np")
    w, table = sc.shared(np.array([1.0, 2.0]), "w"), np.linspace(0, 1, 100)
    outputs = {"value": st.exp(x + y)[at] * w, "flags": x > st.constant(table)[at]}
    f = sc.function([x, y, at], outputs, updates={w: w * 2}, name="exp")
    three = np.array([0.1, 0.2, 0.9])
    calls = [(three, three[::-1], 1), ([1, 2, 3], [0.5], -1)]
    calls += [(three, [1, 2], 0), (three, three, 7), (three, three, 0.5), ([[1]], three, 0), ()]
    script = """
        @numba.njit
        def mine(x):
            value, flags, w = model.exp_njit(x[::2], np.ones(1, np.float32), 1, np.ones(2))
            return value + w

        answer = [attempt(model.exp, *call) for call in given], model.state, mine(np.arange(4.0))
    """
    answers, state, compiled = elsewhere(f, tmp_path, script, calls)
    expected = [attempt(f, *call) for call in calls]
    for answer, wanted in zip(answers[:2], expected):
        np.testing.assert_allclose(answer["value"], wanted["value"], 1e-14)
        np.testing.assert_array_equal(answer["flags"], wanted["flags"], strict=True)
    assert answers[2:] == expected[2:]
    assert [kind for kind, _ in answers[2:]] == [ValueError, IndexError, *[TypeError] * 3]
    assert state["w"].tolist() == w.get_value().tolist() == [4, 8]
    np.testing.assert_allclose(compiled, np.exp(3) + 2)


def test_products_routines_and_loops(tmp_path):
    A, v = st.tensor("A", shape=(20, 20)), st.tensor("v", shape=(20,))
    trace = sc.loop(lambda h, u: (0.5 * h + u, h), 0.0, v)[1]
    outputs = [A.T @ A, st.linalg.eigvalsh(A + A.T), st.gammaln(v), trace, st.argsort(v)]
    f = sc.function([A, v], outputs, check_nan=True)
    rng = np.random.default_rng(0)
    given = rng.normal(size=(20, 20)), rng.uniform(size=20)
    script = "answer = model.function(*given), attempt(model.function, given[0], given[1] * np.nan)"
    answers, refusal = elsewhere(f, tmp_path, script, given)
    for answer, wanted in zip(answers, f(*given), strict=True):
        np.testing.assert_allclose(answer, wanted, 1e-11, 1e-12, strict=True)
    assert refusal == (FloatingPointError, "output 2 has a NaN")


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("range", "range"),
        ("float64", "float64"),
        ("state", "state"),
        ("for", "for_"),
        ("my model\n", "my_model"),
        ("sys", "sys"),
        ("_embedded", "_embedded"),
    ],
)
def test_the_entry_may_have_any_name(tmp_path, name, entry):
    x = st.vector("x")
    sc.function([x], x.sum(), name=name).export(tmp_path / "model.py")
    module = runpy.run_path(tmp_path / "model.py")
    with pytest.raises(TypeError, match="missing a value for x"):
        module[entry]()
    if name == "range":
        assert module[entry](x=[1, 2]) == 3


def test_every_routine_and_scalar_function_can_be_embedded(tmp_path):
    from symcomp.storage.export.file import ExportedFile

    for module, name in cpu_export.REPLACED:
        assert hasattr(importlib.import_module(module), name)
    x = st.scalar("x")
    file = ExportedFile(sc.function([x], x)._executor, cpu_export.REPLACED)
    for name, module in cpu_export.PORTABLE_HOMES.items():
        if hasattr(importlib.import_module(module), name):  # operators are not
            file.use(module, name)
    (tmp_path / "all.py").write_text(file.text("", [], []))
    assert "sigmoid" in runpy.run_path(tmp_path / "all.py")
    for source in file.embedding.sources().values():
        imports = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.ImportFrom))
        assert not any((x.module or "").startswith("symcomp") for x in imports)


def test_only_what_is_used_is_embedded(tmp_path):
    x = st.vector("x")
    sc.function([x], st.exp(x)).export(tmp_path / "model.py")
    text = (tmp_path / "model.py").read_text()
    assert "def exp(" in text and "def arctan2(" not in text and "def fortran(" not in text


def test_the_interpreter_has_nothing_to_export(tmp_path):
    x = st.vector("x")
    with pytest.raises(ValueError, match="target='cpu'"):
        sc.function([x], x, target="numpy").export(tmp_path / "model.py")


def test_data_keeps_its_meaning_in_an_exported_module(tmp_path):
    x, s = st.dvector("x"), st.fscalar("s")
    calls = [(np.array([2**53]), 0.5), (np.array([2**53 + 1]), 0.5), (np.array([1]), 1e300)]
    script = """
        mine = numba.njit(lambda x, s: model.scaled_njit(x, s))
        answer = [attempt(f, *call) for f in (model.scaled, mine) for call in given]
        answer.append(attempt(model.scaled, [np.ma.masked], 0.5))
    """
    answers = elsewhere(sc.function([x, s], x * s, name="scaled"), tmp_path, script, calls)
    assert [answer[0] for answer in answers] == [2**52, TypeError, TypeError] * 2 + [TypeError]


def test_an_export_follows_a_new_state_dict_and_pickles_by_name(tmp_path):
    w = sc.shared(1.0, "w")
    f = sc.function([], w, updates={w: w + 1}, name="step")
    script = """
        import pickle
        model.state = {"w": 5.0}
        answer = pickle.loads(pickle.dumps(model.step))(), model.state["w"]
    """
    assert elsewhere(f, tmp_path, script) == (5, 6)
