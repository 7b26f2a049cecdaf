"""Saving, loading, pickling and copying, and what is refused."""

import copy
import inspect
import io
import os
import pickle
import pydoc
import struct
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.node import Op
from symcomp.storage import container as stored


def trainer(target="numpy"):
    x, k = st.matrix("x"), st.lscalar("k")
    w, stream = sc.shared(np.array([1.0, -2.0]), "w"), st.random.RandomStream(3)
    states, _ = sc.scan(lambda row, h: st.tanh(h + row @ w), x, 0.0)
    cost = states[k] + stream.normal()
    outputs = {"cost": cost, ("row", 1): sc.ifelse(k > 0, x[k], w)}
    updates = {w: w - 0.1 * sc.grad(cost, w)}
    return sc.function([x, k], outputs, updates=updates, name="train", target=target)


ROWS = np.arange(6.0).reshape(3, 2) / 7


@pytest.fixture
def saved(tmp_path):
    trainer().save(tmp_path / "f.symcomp")
    return tmp_path / "f.symcomp"


def test_a_loaded_function_goes_on_where_the_saved_one_was(tmp_path, target):
    f = trainer()
    f(ROWS, 1)
    f.save(tmp_path / "f")
    g = sc.load(tmp_path / "f", target=target)
    assert repr(g) == f"<symcomp train(x, k) on {target}>"
    for _ in range(2):
        expected, found = f(ROWS, 2), g(ROWS, k=2)
        assert list(found) == ["cost", ("row", 1)]
        assert_allclose(found["cost"], expected["cost"])
    [w] = [x for x in g.get_shared() if x.name == "w"]
    w.set_value([5.0, 6.0])
    assert g(ROWS, 0)["row", 1].tolist() == [5, 6] != f(ROWS, 0)["row", 1].tolist()
    with pytest.raises(IndexError, match=r"test_storage.py:\d+"):
        g(ROWS, 3)


def test_a_file_and_a_pickle_open_in_another_process(saved):
    script = (
        "import pickle, sys, symcomp as sc\n"
        "for f in sc.load(sys.argv[1]), pickle.load(sys.stdin.buffer):\n"
        "    print(f([[1.0, 2.0]], 0)['cost'])"
    )
    command, root = [sys.executable, "-c", script, saved], os.path.dirname(sc.__path__[0])
    run = subprocess.run(command, input=pickle.dumps(trainer()), capture_output=True, cwd=root)
    assert list(map(float, run.stdout.split())) == [trainer()([[1.0, 2.0]], 0)["cost"]] * 2


def test_arrays_keep_their_bits(tmp_path):
    arrays = [np.array([np.nan, -0.0], "float32"), np.array(2**64 - 1, "uint64"), np.eye(2) > 0]
    arrays += [np.zeros((0, 3), "int8"), np.arange(6.0).reshape(2, 3).T]
    outputs = [*map(st.constant, arrays), *map(sc.shared, arrays)]
    sc.function([], outputs, target="numpy").save(tmp_path / "f")
    for found, array in zip(sc.load(tmp_path / "f")(), arrays * 2, strict=True):
        assert (found.dtype, found.shape) == (array.dtype, array.shape)
        assert found.tobytes() == array.tobytes()


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def fail(file, document):
        file.write(b"half")
        raise OSError("no space")

    before = saved.read_bytes()
    monkeypatch.setattr(stored, "write", fail)
    with pytest.raises(OSError, match="no space"):
        trainer().save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_things_copied_together_keep_their_links(clone):
    x, w = st.vector("x"), sc.shared(np.zeros(2), "w")
    h = sc.scan(lambda v, total: total + v, x + w, 0.0)[0]
    add = sc.function([x], updates={w: w + x}, target="numpy")
    read = sc.function([], w, target="numpy")
    x2, w2, h2, cost2, add2, read2, two = clone([x, w, h, h @ h, add, read, st.constant(2)])
    add2([1.0, 2.0])
    assert read2().tolist() == w2.get_value().tolist() == [1, 2]
    assert w.get_value().tolist() == [0, 0]
    assert sc.grad(cost2, h2).eval({x2: [0.0, 0.0]}).tolist() == [2, 6]
    assert (two * st.fscalar()).dtype == "float32" and x2.name == "x" and x2 not in [x]


def test_a_shallow_copy_shares_the_state():
    w = sc.shared(0)
    copy.copy(sc.function([], updates={w: w + 1}, target="numpy"))()
    assert copy.copy(w).get_value() == 1


def test_a_stream_and_a_subgraph_pickle():
    stream, x = st.random.RandomStream(0), st.vector("x")
    op = sc.OpFromGraph([x], [x], pullback=lambda inputs, outputs, g: [-g[0]])
    stream2, op2 = pickle.loads(pickle.dumps([stream, op]))
    assert_array_equal(stream2.normal(size=3).eval(), stream.normal(size=3).eval())
    assert sc.grad(op2(x).sum(), x).eval({x: [1.0]}) == -1


def test_a_pickle_holds_a_large_array_once():
    data = np.random.default_rng(0).normal(size=10_000)
    w, c = sc.shared(data), st.constant(data + 1)
    assert len(pickle.dumps([w * c + k for k in range(5)])) < 2.2 * data.nbytes


def with_header(content, position, value):
    fields = list(struct.unpack_from("<8sIQQ", content))
    fields[position] = value
    return struct.pack("<8sIQQ", *fields) + content[28:]


DAMAGE = [
    ("not a symcomp file", lambda content: b""),
    ("not a symcomp file", pickle.dumps),
    ("truncated", lambda content: content[:20]),
    ("truncated", lambda content: content[:-1]),
    ("truncated", lambda content: with_header(content, 3, 2**60)),
    ("damaged", lambda content: content + b"\0"),
    ("checksum", lambda content: content.replace(b"tanh", b"sinh")),
    ("checksum", lambda content: content[:-1] + bytes([content[-1] ^ 1])),
    ("version 3 .* upgrade", lambda content: with_header(content, 1, 3)),
    ("over the limit", lambda content: with_header(content, 2, 2**40)),
]


@pytest.mark.parametrize(("words", "damage"), DAMAGE)
def test_damaged_and_foreign_files_are_refused(saved, words, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=f"cannot load .*f.symcomp: .*{words}"):
        sc.load(saved)


# An operation, which field of its record to change, the new value, and the words of the refusal.
MISWRITTEN = [
    ("elementwise", 0, "future", "unknown operation 'future'"),
    ("elementwise", 1, ["print"], "parameters for elementwise"),
    ("elementwise", 1, [], "malformed"),
    ("elementwise", 2, [10**6], "earlier entry"),
    ("elementwise", 2, [-1], "earlier entry"),
    ("elementwise", 3, [["int8", []]], "types in elementwise"),
    ("elementwise", 4, 7, "a name"),
    ("require", 1, ["IndexError", "{0.real}", True], "parameters for require"),
    ("require", 1, ["SystemExit", "", True], "parameters for require"),
    ("axis_size", 1, [5], "axes that axis_size names"),
    ("gather", 2, [], "operands for gather"),
    ("result", 1, [99], "malformed"),
]


@pytest.mark.parametrize(("operation", "field", "value", "words"), MISWRITTEN)
def test_a_miswritten_record_is_refused_despite_its_checksum(saved, operation, field, value, words):
    document = stored.read(io.BytesIO(saved.read_bytes()))
    next(r for r in document.description["nodes"] if r[0] == operation)[field] = value
    with saved.open("wb") as file:
        stored.write(file, document)
    with pytest.raises(ValueError, match=f"cannot load .*{words}"):
        sc.load(saved)


def test_a_shared_value_must_fit_its_variable(tmp_path):
    sc.function([], sc.shared(np.ones(3), shape=(3,)), target="numpy").save(path := tmp_path / "f")
    description, _ = stored.read(io.BytesIO(path.read_bytes()))
    for wrong in (np.ones(2), np.ones(3, "int8")):
        with path.open("wb") as file:
            stored.write(file, stored.Document(description, [wrong]))
        with pytest.raises(ValueError, match=r"cannot load .*shared"):
            sc.load(path)


def test_what_has_no_stored_form_is_refused(saved):
    class Unlisted(Op):
        def infer(self, x):
            return x.type

    x = st.scalar("x")
    with pytest.raises(TypeError, match="unlisted has no stored form"):
        pickle.dumps(Unlisted()(x._node))
    with pytest.raises(TypeError, match="cannot store the output key"):
        sc.function([x], {x: x}, target="numpy").save(saved)
    with pytest.raises(ValueError, match=r"^the target must be"):
        sc.load(saved, target="tpu")


def test_signature_and_help(target):
    f = trainer(target)
    assert str(inspect.signature(f)) == "(x, k)"
    assert "x : float64[?, ?]" in pydoc.render_doc(f)
    inputs = [st.scalar(name) for name in ("a", None, "lambda", "input2")]
    g = sc.function(inputs, sum(inputs), target="numpy")
    assert str(inspect.signature(g)) == "(a, input2_, input3, /, input2)"


def test_a_path_may_be_bytes_but_not_a_folders(tmp_path):
    f = sc.function([], sc.shared(3.0), target="numpy")
    path = os.fsencode(tmp_path / "f")
    f.save(path)
    assert sc.load(path, target="numpy")() == 3
    with pytest.raises(OSError, match="missing"):
        f.save(f"{tmp_path}/missing/")
    assert os.listdir(tmp_path) == ["f"]
