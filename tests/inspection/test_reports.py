"""Generated source, explain and profile."""

import ast
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.source.layout import wrapped


def test_source_takes_names_and_lines_from_the_live_graph():
    def build(first, second):
        x, y = st.vector(first), st.vector("y")
        residual = y - 2.5 * st.tanh(x)
        residual.name = second
        return [x, y], (residual * residual).sum()

    one = sc.function(*build("alpha", "beta"))
    two = sc.function(*build("gamma_ray", "delta"))  # the same machine code, from the cache
    assert "beta = y[i] - 2.5 * tanh(alpha[i])" in one.source
    assert "delta = y[i] - 2.5 * tanh(gamma_ray[i])" in two.source
    assert not re.search("alpha|beta", two.source + two.explain())
    line = build.__code__.co_firstlineno
    assert f"# test_reports.py:{line + 4} in build, from test_reports.py:{line + 7}  " in two.source


def test_names_of_shared_index_arithmetic_stay_with_their_function():
    def build(name):
        x = st.vector("x")
        ramp = st.arange(x.shape[0]) * 0.37
        ramp.name = name
        return sc.function([x], st.sin(ramp) + x)

    first = build("ramp_of_the_first")
    alive = first._executor.generate(first._executor.USUAL)
    assert "ramp_of_the_first" not in build(None).source
    assert "0.37" in alive[1].source


def test_any_name_is_text(target):
    names = ["lambda", "a\nimport os", "'''\"", "exp", "range", "i", "call", "ﬁ", "fi", "2", "{0}"]
    names += ["<script>", "run", "x" * 300, "\ud800", "total", "laps", "None", "\x0c#\r"]
    inputs = [st.vector(name) for name in names]
    total = 0
    for name, x in zip(names, inputs):
        total = st.exp(total * 0.1 + x)
        total.name = name
    f = sc.function(inputs, total[inputs[0].argmax()], target=target, name="f\n<script>")
    arguments, expected = [np.full(2, 0.1)] * len(names), 0
    for _ in names:
        expected = np.exp(expected * 0.1 + 0.1)
    assert f(*arguments) == pytest.approx(expected)
    views = [f.explain(), f.profile(*arguments), *([] if target == "numpy" else [f.source])]
    for view in views:
        assert "<script>" not in view._repr_html_() and "\nimport os" not in view
        view.encode()


def test_code_is_highlighted_or_escaped(monkeypatch):
    pytest.importorskip("pygments")
    x = st.vector("x")
    f = sc.function([x], x < 1)
    for view in (f.source, f.llvm, f.asm):
        assert isinstance(view, str) and "<span" in view._repr_html_()
    monkeypatch.setitem(sys.modules, "pygments", None)
    assert "x[i] &lt; 1.0" in f.source._repr_html_()


@pytest.mark.parametrize(
    "line",
    [
        "total = " + " + ".join(f"scale(weight_{k}[i + 1], x)" for k in range(12)),
        "out[" + " + ".join(["row * width"] * 10) + "] += a * b",
        "if not (" + " & ".join(["(a <= b_size)"] * 12) + "): return 1",
        "if " + " | ".join(["is_null(buffer)"] * 12) + ": return 1",
        "launch(call, f, n, (" + ", ".join(["argument"] * 30) + "))",
    ],
)
def test_long_lines_keep_their_meaning(line):
    lines = wrapped(line, "    ")
    assert len(lines) > 1 and max(map(len, lines)) <= 100
    broken, whole = (ast.dump(ast.parse("def f():\n" + x)) for x in ("\n".join(lines), f" {line}"))
    assert broken == whole


def test_explain(target):
    x, A = st.vector("x"), st.matrix("A")
    line = sys._getframe().f_lineno + 1
    soft = st.log(1 + x)
    hidden = A @ A
    hidden.name = "hidden"
    outputs = [(soft * st.sin(x)).sum(), st.tanh(hidden).sum()]
    report = sc.function([x, A], outputs, target=target).explain()
    assert f"test_reports.py:{line}  log(1 + x)  ->  log1p(x)" in report
    if target != "numpy":
        steps, temporaries = report.split("Steps")[1].split("Temporary arrays")
        assert re.search(r"fuses.*log1p", steps) and "matrix product" in steps
        assert re.search(r"hidden +float64\[A_\w+, A_\w+\]", temporaries)
        assert "x_size" not in temporaries
    plain = sc.function([x], soft, target="numpy", stabilize=False).explain()
    assert "mathematics\n  none" in plain


def rows_of(report):
    """The runs and the rest of the text of each row."""
    return [(int(n), rest) for n, rest in re.findall(r"(?m)^.* \d+% +(\d+)  (.*)$", report)]


def test_profile_counts_each_part_and_changes_nothing(target):
    A, steps, calls = st.matrix("A"), st.lscalar("steps"), sc.shared(0.0, "calls")
    line = sys._getframe().f_lineno + 1
    last, _ = sc.loop(lambda h, _: (st.tanh(h @ A), None), A, length=steps)
    f = sc.function([A, steps], last, updates={calls: calls + 1}, target=target)
    rows = rows_of(f.profile(np.eye(12), steps=7))
    for word in ("matrix product|matmul", "tanh"):
        assert any(n == 7 and re.search(word, x) and f".py:{line}" in x for n, x in rows), rows
    assert calls.get_value() == 0


def cells_of(report):
    """The text of each table in a notebook, which must be well formed."""
    page = ElementTree.fromstring(f"<div>{report._repr_html_()}</div>")
    assert {x.tag for x in page.iter()} <= {"div", "p", "h4", "table", "tr", "th", "td", "code"}
    assert all(x.tag == "code" for x in page.iter() if "$" in (x.text or ""))  # or it is typeset
    rows = ([["".join(x.itertext()) for x in row] for row in table] for table in page.iter("table"))
    return dict(zip((title.text for title in page.iter("h4")), rows))


def test_profile_adds_up_lines_and_kinds_and_reports_are_tables(target):
    def layer(h):
        return st.tanh(h @ A)

    h = A = st.tensor("$A$ & </td>", shape=(40, 40))
    line = sys._getframe().f_lineno + 2
    for _ in range(3):
        h = layer(h)
    f = sc.function([A], layer(h), target=target)
    report = f.profile(np.eye(40))
    tables = cells_of(report)
    runs = {title: {row[3]: int(row[2]) for row in rows[1:]} for title, rows in tables.items()}
    assert runs["By kind"]["matmul" if target == "numpy" else "matrix product"] == 4
    looped, last = (
        runs["By line"][f"test_reports.py:{line - 5} in layer, from test_reports.py:{k}"]
        for k in (line, line + 1)
    )
    assert looped == 3 * last
    for rows in tables.values():
        assert sum(int(row[1][:-1]) for row in rows[1:]) == pytest.approx(100, abs=len(rows))
        assert all(cell in report for row in rows for cell in row)
    steps = cells_of(f.explain())["Steps"]
    assert [row[0] for row in steps].count("matrix product") == 4 * (target != "numpy")


def test_profile_follows_the_variant_and_raises_as_a_call_does():
    x, y = st.vector("x"), st.vector("y")
    f = sc.function([x, y], st.exp(x + y))
    assert any("exp(x + y)" in text for _, text in rows_of(f.profile(np.ones(5), [1.0])))
    with pytest.raises(ValueError, match="x, of length 5"):
        f.profile(np.ones(5), np.ones(2))
