"""dprint, pprint and draw."""

import io
import re
import shutil
import subprocess
import sys
import xml.dom.minidom

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st


def tree(graph, **options):
    return sc.dprint(graph, file="str", **options)


def test_inspection_is_imported_only_when_used():
    code = "import sys, symcomp; assert not any('inspection' in name for name in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_tree_shows_a_shared_part_once(capsys):
    x = st.vector("x")
    wave = st.sin(x)
    line = sys._getframe().f_lineno + 1
    assert sc.dprint(wave * wave + 2) is None
    assert [" ".join(row.split()) for row in capsys.readouterr().out.splitlines()] == [
        f"add float64[?] test_printing.py:{line}",
        f"├─ multiply float64[?] test_printing.py:{line}",
        f"│ ├─ t1 = sin float64[?] test_printing.py:{line - 2}",
        "│ │ └─ x float64[?]",
        "│ └─ t1 (above)",
        "└─ 2",
    ]


@pytest.mark.parametrize(
    ("encoding", "leaf"), [("cp1252", "`- é\\u03c8"), ("cp1253", "`- \\xe9ψ"), ("utf-8", "└─ éψ")]
)
def test_a_tree_keeps_to_the_encoding_of_its_file(monkeypatch, encoding, leaf):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), encoding))
    sc.dprint(st.sin(st.vector("éψ")) + 2)
    pipe.seek(0)
    assert leaf in pipe.read()


def test_other_displays_add_nothing_but_ascii():
    x = st.vector("x")
    f = sc.function([x], 2 - x, target="numpy")
    assert (sc.pprint(f) + sc.draw(f) + f.explain() + f.profile([1.0])).isascii()


def test_depth_and_file():
    out = io.StringIO()
    sc.dprint(st.exp(st.sin(st.cos(st.vector("x")))), depth=1, file=out)
    assert "sin ..." in out.getvalue() and "cos" not in out.getvalue()


@pytest.mark.parametrize("show", [tree, sc.pprint, sc.draw])
def test_before_and_after_rewriting(show):
    x = st.vector("x")
    y = st.log(1 + x)
    f = sc.function([x], y, target="numpy")
    assert "log1p" in show(f) and "log1p" in show(y, rewritten=True)
    assert "log1p" not in show(y) and "log1p" not in show(f, rewritten=False)
    assert "log1p" in f.dprint(file="str")
    assert "log1p" not in show(sc.function([x], y, target="numpy", stabilize=False))


def test_formulas():
    x, y, A = st.vector("x"), st.vector("y"), st.matrix("A")
    cases = {
        "x - (y - x)": x - (y - x),
        "(x**y)**x": (x**y) ** x,
        "(-x)**y": (-x) ** y,
        "x*0.1234567890123": x * 0.1234567890123,
        "A.T @ x": A.T @ x,
        "sum(A, axes=(0,))": A.sum(0),
        "x[:, None]*A": x[:, None] * A,
        "A[:, 2]": A[:, 2],
        "float32(x)": x.astype("float32"),
    }
    assert [sc.pprint(value) for value in cases.values()] == list(cases)


def test_equal_names_are_told_apart():
    assert sc.pprint(st.scalar("a") - st.scalar("a") + st.scalar()) == "a - a#2 + input3"


def test_printed_loops_compute_what_the_graph_does():
    a, n = st.scalar("a"), st.lscalar("n")

    def outer(h, _):
        inner, _ = sc.loop(lambda g, _: (st.sin(g * a + h), None), h, length=n)
        return sc.ifelse(inner > 0.5, inner * a, inner + h), None

    first, _ = sc.loop(outer, a * 0.5, length=n)
    second, _ = sc.loop(lambda pair, _: ((pair[1], pair[0] + first), None), (a, -a), length=n)
    result = second[0] * first
    result.name = "answer"
    scope = {"a": 0.7, "n": 3, "sin": np.sin, "maximum": max}
    scope["ifelse"] = lambda condition, then, otherwise: then if condition else otherwise
    exec(sc.pprint(result).replace("#", "_"), scope)
    assert scope["answer"] == pytest.approx(result.eval({a: 0.7, n: 3}))


@pytest.fixture(scope="module")
def large():
    """Some 5,000 operations, with sharing that doubles at each level, loops and branches."""
    h = x = st.scalar("x")
    for k in range(1200):
        h = st.sin(h) * h + st.cos(h)
        if k % 100 == 0:
            h = sc.loop(lambda g, _: (st.tanh(g) + x, None), h, length=3)[0]
            h = sc.ifelse(h > 0, h, -h)
    return h


def test_large_graphs_stay_readable(large):
    for text in (tree(large), sc.pprint(large)):
        assert len(re.findall(r"\bsin\b", text)) >= 1200
        assert max(map(len, text.splitlines())) <= 110 and len(text) < 1_000_000
    assert len(re.findall(r"\bsin\b", tree(large))) == 1200
    assert 3 < sc.draw(large).count("fillcolor") <= 40
    assert sc.pprint(large, rewritten=True).count("for step") == 12


def test_branches_nest_to_any_depth():
    y = x = st.scalar("x")
    for k in range(1100):
        y = sc.ifelse(x > k, x * k, y)
    assert sc.pprint(y).count("ifelse") == tree(y).count("ifelse") == 1100


HOSTILE = ['a"]; evil [label="', "two\nlines", "back\\N\\", "<b>&lt;{|}", "π\u2028$^_%"]


def test_names_stay_text():
    total = sum(st.scalar(name) for name in HOSTILE)
    assert len(tree(total).splitlines()) == len(
        tree(sum(st.scalar() for _ in HOSTILE)).splitlines()
    )
    assert "<b>" not in sc.pprint(total)._repr_html_()
    unquoted = re.sub(r'"(\\.|[^"\\\n])*"', "", sc.draw(total))
    assert '"' not in unquoted and "evil" not in unquoted


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_names_as_they_are(tmp_path, large):
    sc.draw(sum(st.scalar(name) for name in HOSTILE), tmp_path / "sum.svg")
    page = xml.dom.minidom.parse(str(tmp_path / "sum.svg"))
    texts = {text.firstChild.data for text in page.getElementsByTagName("text")}
    assert texts >= {HOSTILE[0], "two\\nlines", HOSTILE[2], HOSTILE[3]}
    assert "</svg>" in sc.draw(large)._repr_svg_()


def test_drawing_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    y = st.exp(st.scalar("x"))
    picture = sc.draw(y, tmp_path / "y.dot")
    assert (tmp_path / "y.dot").read_text() == picture and picture._repr_svg_() is None
    with pytest.raises(FileNotFoundError, match="Graphviz"):
        sc.draw(y, tmp_path / "y.svg")


def test_nested_expressions_are_titled_by_their_place():
    x = st.vector("x")
    text = sc.pprint({"a": [None, (st.exp(x), x.sum())]})
    assert "output 'a', 1, 0" in text
    assert "output 'a', 1, 1" in text
