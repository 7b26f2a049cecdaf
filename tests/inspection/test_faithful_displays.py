"""What is shown of an expression is that expression, and no other."""

import numpy as np
import pytest
import sympy

import symcomp as sc
import symcomp.tensor as st

VARIABLES = {
    "M": st.matrix("M"),
    "v": st.vector("v"),
    "a": st.scalar("a"),
    "T": st.tensor3("T"),
    "c": st.tensor("c", shape=(None, 1)),
    "i": st.lvector("i"),
}
M, v, a, T, c, i = VARIABLES.values()
_random = np.random.default_rng(0)
VALUES = {name: 3 * _random.normal(size=[3] * x.ndim) for name, x in VARIABLES.items()}
VALUES |= {"c": VALUES["c"][:, :1], "i": np.array([2, 0, 1])}
NUMPY = vars(np) | {
    "sum": lambda x, axes=None: np.sum(x, axes),
    "max": lambda x, axes=None: np.max(x, axes),
    "concatenate": lambda *parts, axis=0: np.concatenate(parts, axis),
}
FORMULAS = """
    M * v; M @ v; v @ M; v @ v; M * v[:, None]; v[:, None] - v; M + c; M * c.T; M * v[0]; v[None]
    M - M.mean(1, keepdims=True); M.sum(0); M.max(1); M.cumsum(1); M.argmax(0); st.outer(v, v + 1)
    T.transpose(1, 0, 2); T * M[:, None]; T * v[:, None]; st.stack([v, -v], 1); c.reshape(1, 3) + M
    v.astype("int64"); v.astype("float32"); v.astype("bool"); v * 1.0000001; a + 123456789.5
    v[1:] - v[:-1]; M[:, 1:-1]; M[i[:, None], i]; M[i, i]; st.ones(3).sum() * a; st.ones(3) * a
    st.broadcast_to(v, (2, 3)).sum(); st.tril(M); (-v) ** 2; -(v**2); M @ (v * v); v / (a * v)
    st.zeros(1); st.ones((2, 1)); c[0] - st.ones(3)
"""


@pytest.mark.parametrize("formula", FORMULAS.strip().replace("\n", ";").split(";"))
def test_what_is_shown_computes_the_same_in_numpy(formula):
    y = eval(formula.strip(), {"st": st, **VARIABLES})
    expected = sc.function(list(VARIABLES.values()), y, target="numpy")(**VALUES)
    for shown in (repr(y), sc.pprint(y)):
        *steps, last = shown.splitlines()
        scope = NUMPY | VALUES
        exec("\n".join(steps), scope)
        found = eval(last, scope)
        assert np.shape(found) == expected.shape, shown
        np.testing.assert_allclose(found, expected, rtol=1e-13, err_msg=shown)


def test_what_is_left_out_is_marked():
    assert repr(v[::2] + v[-1]) == "v[<slice>] + v[<index>]"
    assert repr(st.pad(v, 1)) == "pad(v, ...)"


def test_results_and_namesakes_are_told_apart():
    assert len({repr(x) for x in st.linalg.eigh(M)}) == 2
    assert repr(v - st.vector("v") + v) == "v - v#2 + v"
    assert repr(st.scalar("a + b") * a) == sc.pprint(st.scalar("a + b") * a) == "(a + b)*a"


def test_trees_show_a_broadcast_that_is_summed_and_where_a_slice_starts():
    assert "broadcast" in sc.dprint(st.broadcast_to(v, (2, 3)).sum(), file="str")
    assert "start: " in sc.dprint(v[i[0] :], file="str")


def test_comments_in_generated_code_keep_their_axes():

    assert "v[:, None] - v" in sc.function([v], v[:, None] - v).source


def latex(x):
    return x._repr_latex_().removeprefix("$\\displaystyle ").removesuffix("$")


def test_latex_tells_elementwise_from_matrix_operations():
    assert latex(M * v) == "{M}_{ij} {v}_{j}" and latex(M @ v) == "M v"
    assert latex(st.exp(M) / M) == r"\frac{e^{{M}_{ij}}}{{M}_{ij}}"
    assert latex(st.linalg.det(M)) == r"\det\left(M\right)"
    assert r"\mathbf{1}" in latex(v[:, None] - v)


def test_latex_keeps_digits_and_names():
    assert latex(a + (0.1 + 0.2)) == "a + 0.30000000000000004"
    assert latex(st.scalar("lognorm")) == r"\mathrm{lognorm}"
    assert latex(st.scalar("x2") - st.scalar("x_2")) == "x_{2} - {x_{2}'}"
    assert "{k'}=0" in latex((v * st.scalar("k")).sum())
    assert latex(st.exp(st.scalar("e"))) == "e^{{e'}}"


def test_latex_gives_way_to_text_where_a_formula_would_mislead():
    for y in (a / a, st.where(st.isnan(a), 0, a), st.ones(3) * a, i.astype("int8")):
        assert y._repr_latex_() is None


def test_an_unnamed_input_takes_no_name_of_another():
    form = sc.to_sympy(st.scalar() - 2 * st.scalar("x"))
    assert form.coeff(sympy.Symbol("x")) == -2


def test_the_slope_of_a_mixture_keeps_its_exponentials():
    w, lp = st.vector("w", shape=(2,)), st.vector("lp", shape=(2,))
    slope = sc.grad(st.logsumexp(st.log(w) + lp), w)
    symbols = {x: sympy.MatrixSymbol(x.name, 2, 1) for x in (w, lp)}
    values = {symbols[w]: [[0.25], [0.75]], symbols[lp]: np.log([[2], [6]])}
    np.testing.assert_allclose(
        sc.from_sympy(sc.to_sympy(slope, symbols), values).eval(), [[0.4], [1.2]]
    )
