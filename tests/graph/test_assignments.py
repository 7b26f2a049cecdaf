"""Names are read from the bytecode, so none of this code has a source file."""

from types import SimpleNamespace

import pytest

from symcomp.graph.assignments import operand_of
from symcomp.graph.origin import current_origin


def sites_in(code):
    """The site of each call of `f`, and of each product of its results."""
    sites = []

    class Value:
        def __init__(self, *_, **__):
            sites.append(current_origin().site)

        def __add__(self, other):
            return self

        def __iter__(self):
            return iter([self, self])

    # As in the package, whose frames are passed over.
    init = Value.__init__
    init.__code__ = init.__code__.replace(co_filename=current_origin.__code__.co_filename)
    Value.__mul__ = Value.__getitem__ = lambda self, other: Value()
    Value.__mul__.__code__ = Value.__mul__.__code__.replace(co_filename=init.__code__.co_filename)
    exec(compile(code, "<cell>", "exec"), {"f": Value, "o": SimpleNamespace(), "p": {}})
    return sites


def targets_in(code):
    """With a star for a part of what is assigned, and a dash where there is no name."""
    targets = (site.target for site in sites_in(code))
    return " ".join(name + "*" * (not is_whole) if name else "-" for name, is_whole in targets)


STATEMENTS = {
    "a = f(); b = f(f()) + 1": "a b* b*",
    "a = (\n f(\n  f(),\n  1))": "a* a",
    "a, b = f(), f()": "a b",
    "a, b, c, d = f(), f(), f() + 1, f()": "a b c* d",
    "a = b = f()": "a",
    "b = f((a := f()))": "a b",
    "a = f() if p else f(); b = f() if o else f()": "a b",
    "o.W = f(); o.W *= f()": "W W* W",
    "p['W'] = f(); p[0] = f(); k = 'x'; p[k] = f()": "W - -",
    "a = {'W': f(), 'b': f(f())}; c = {'V': f()}": "W b* b V",
    "a = {" + ", ".join(f"'k{k}': f()" for k in range(20)) + "}": " ".join(
        f"k{k}" for k in range(20)
    ),
    "a = dict(W=f(), b=f())": "W b",
    "a = [f(), f()]": "a a",
    "f(); print(end='' if f() else '')": "- -",
    "a, b = f()": "-",
    "λ = f()": "λ",
    "\n".join(f"v{k} = {k}.5" for k in range(300)) + "\nlast = f()": "last",
}


@pytest.mark.parametrize("code", STATEMENTS, ids=lambda code: code[:40])
def test_statements(code):
    expected = STATEMENTS[code]
    assert targets_in(code) == expected
    # Locals are stored by other instructions, and a hot function's are specialized.
    body = "".join(f"    {line}\n" for line in code.split("\n"))
    if "f(); print" not in code:
        hot = targets_in(f"def g():\n{body}for _ in range(30): g()")
        assert hot == " ".join([expected] * 30)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def g(): return f(f())\na = g()", "a* a"),
        ("def g(): return f()\ndef h(): return g()\na = h()", "a"),
        ("def g(): return f(f())\na = g() + 1", "g* g_out"),
        ("def g(): return f(), f()\na, b = g()", "a b"),
        ("def g():\n y = f()\n return y\na = g(); b = g() + 1", "a y"),
        ("def g():\n y = f()\n y = f(y)\n return y\na = g()", "y a"),
        ("def g():\n y = f()\n return y + 1\na = g()", "y"),
        ("def g():\n y = f()\n return o.y\no.y = 0\na = g()", "y"),
    ],
)
def test_a_returned_value_takes_the_callers_name(code, expected):
    assert targets_in(code) == expected


def test_operands():
    code = "x = o.W = p['b'] = f()\nx * o.W\np['b'] * x\nx[0] * (x + 1)\np['b'][x]\nx * 2"
    _, *sites = sites_in(code)
    found = [[operand_of(site.frames, side, False) for side in (0, 1)] for site in sites]
    none = [None, None]
    assert found == [["x", "W"], ["b", "x"], none, none, none, ["x", None]]
    assert [operand_of(sites[4].frames, side, True) for side in (0, 1)] == ["b", "x"]
