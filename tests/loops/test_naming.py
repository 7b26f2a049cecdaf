"""Generated code, errors and pictures in the user's own words, whatever text those hold."""

import ast
import pickle
import re
import runpy

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.loops.naming import python_names

MODEL = """
def linear(x, W, b):
    return x @ W + b
def layer_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / st.sqrt(((x - mean) ** 2).mean(-1, keepdims=True))
weights = [sc.shared(np.eye(12) + k) for k in range(2)] + [sc.shared(np.ones(12))]
tokens = st.matrix()
hidden = linear(layer_norm(tokens), weights[0], weights[2])
logits = linear(st.tanh(hidden), weights[1], weights[2])
cost = sc.nn.softmax(logits)[:, 0].sum()
f = sc.function([tokens], [cost, sc.grad(cost, weights[0])], target=target)
"""


def run(code, file="private_folder/named.py", **given):
    scope = {"np": np, "sc": sc, "st": st, **given}
    exec(compile(code, file, "exec"), scope)
    return scope


def test_code_has_the_names_and_the_callers(target):
    scope = run(MODEL, target=target)
    f, places = scope["f"], [f"named.py:3 in linear, from named.py:{k}" for k in (9, 10)]
    views = [
        sc.draw(f),
        sc.dprint(pickle.loads(pickle.dumps(f)), file="str"),
    ]
    for view in [*views, *([] if target == "numpy" else [f.source, f.explain()])]:
        assert all(place in view for place in places)
    with pytest.raises(ValueError, match=f"{places[0]}$"):
        f(np.eye(5))
    assert b"private_folder" not in pickle.dumps(f)
    assert all(scope[name].name is None for name in ("tokens", "hidden", "cost"))
    assert "hidden" not in sc.pprint(f) + sc.pprint(scope["cost"])
    with pytest.raises(TypeError):
        f(tokens=np.eye(12))
    if target != "numpy":
        tree = ast.parse(f.source)
        words = {getattr(x, "id", getattr(x, "name", None)) for x in ast.walk(tree)}
        assert {"layer_norm", "tokens", "W", "b", "mean", "d_W", "hidden_product"} <= words


def test_names_and_columns_are_no_part_of_the_key():
    codes = "y = x[3] + x[4]", "other = x[3]  +  x[4]"
    x = st.vector("x")
    functions = [sc.function([x], run(code, x=x)[code.split()[0]]) for code in codes]
    assert len({f._executor.key(f._executor.USUAL) for f in functions}) == 1
    assert "other" in functions[1].source and "other" not in functions[0].source


def test_a_value_that_only_shares_a_line_with_a_variable_does_not_take_its_name():
    x = st.matrix()
    p = 1 / (1 + st.exp(-x))
    y = sc.nn.layer_norm(x)
    cost = (st.log(p) + st.log(1 - p) + y).sum()
    names = python_names([sc.grad(cost, x)._node])
    assert sorted(names.values()) == ["cost", "d_x", "p", "x", "y"]
    assert {name: node.op.label for node, name in names.items()}["p"] == "divide"


def test_a_carry_is_named_as_the_step_calls_it():
    start = st.scalar()
    last, _ = sc.loop(lambda level, _: (level * level, None), start, length=st.constant(3))
    assert {"level", "start"} <= set(python_names([last._node]).values())


def test_what_several_lines_require_is_checked_once_for_the_first():
    scope = run("x = st.vector()\na = x[3] * 2\nb = x[3] + a\nf = sc.function([x], [a, b])")
    assert scope["f"].source.count("# IndexError") == 1
    with pytest.raises(IndexError, match=r"named\.py:2"):
        scope["f"]([1.0])


def test_an_update_is_named_after_its_variable():
    rate = sc.shared(1.0)
    assert "new_rate" in sc.function([], updates={rate: rate * 0.5}).source


TEXTS = [
    "\n1/0 #",
    "'''\"\"\"\\",
    "coding: rot13",
    "\r\x0c\x1c\u2028 {0} %s",
    "<b>&amp;$x$\\N",
    "größe\udc80",
]
NAMES = ["kernel", "float64", "np", "numba", "exp", "range", "call", "i", "run", "ﬁ", "fi", "self"]


def test_any_text_in_a_file_a_function_or_a_key_stays_text(target, tmp_path):
    """Keys are names that Python would not allow, and variables can shadow what code imports."""
    x = y = st.vector()
    at = st.lscalar()
    for text in TEXTS:
        layer = run(f"def g(x):\n p = {{{text!r}: st.sin(x)}}\n return x[at] + p[{text!r}]", text)[
            "g"
        ]
        layer.__globals__["at"] = at
        layer.__code__ = layer.__code__.replace(co_name=text)
        y = layer(y)
    for name in [*NAMES, *(f"p[{key!r}]" for key in ("lambda", "None", "", "2"))]:
        y = run(f"{name} = st.cos(y); z = {name} + {name} * y", y=y, p={})["z"]
    f = sc.function([x, at], y, target=target, name=TEXTS[1])
    expected = np.array([0.1, 0.2])
    for _ in TEXTS:
        expected = expected[1] + np.sin(expected)
    for _ in range(len(NAMES) + 4):
        expected = np.cos(expected) * (1 + expected)
    functions = [f, pickle.loads(pickle.dumps(f))]
    if target == "cpu":
        f.export(tmp_path / "exported.py")
        assert callable(runpy.run_path(tmp_path / "exported.py")["value"])
    for function in functions:
        np.testing.assert_allclose(function([0.1, 0.2], 1), expected)
        with pytest.raises(IndexError, match="1/0 #"):
            function([0.1, 0.2], 2)
    for view in f.explain(), f.profile([0.1, 0.2], 1), sc.dprint(y, file="str"):
        page = view._repr_html_()
        assert "<b>" not in page and (view + page).replace("\n", "").isprintable()
    string = r'"(?:[^"\\\n]|\\["\\n])*"'
    assert not re.search(r'["\\<&$]', re.sub(string, "", sc.draw(y)))
