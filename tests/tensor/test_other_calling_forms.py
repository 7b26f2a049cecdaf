"""A call in PyTensor's or NumPy's form means what it does there, or is refused."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

m, n = st.matrix("m"), st.lvector("n")


@pytest.mark.parametrize(
    "call",
    [
        "m.shape * 2",
        "2 * m.shape",
        "m.shape + 1",
        "st.logspace(0, 2, 3, 2.0)",
        "st.logspace(0, 2, 3, n)",
        "st.tensor('int64', shape=(None,))",
        "st.tensor('floatX', shape=(None,))",
        "m.std(0, 1)",
        "m.var(0, 0)",
        "m.max(0, True)",
        "m.round('half_away_from_zero')",
        "n.round('half_away_from_zero')",
        "st.horizontal_stack(m, m)",
        "st.nonzero(m, True)",
        "st.identity(m)",
        "sc.map(st.exp, [m], None, -1)",
    ],
)
def test_a_form_with_another_meaning_here_is_refused(call):
    with pytest.raises(TypeError):
        eval(call, {"m": m, "n": n, "st": st, "sc": sc})


def test_inv_of_integers_is_not_truncated():
    assert st.inv(n).eval({n: [2, 4]}).tolist() == [0.5, 0.25]


def test_shapes_join_as_tuples_and_scale_by_variables():
    assert st.as_tensor((*m.shape, 5)).eval({m: np.ones((2, 3))}).tolist() == [2, 3, 5]
    assert (m.shape * n).eval({m: np.ones((2, 3)), n: [2, 3]}).tolist() == [4, 9]


def test_logspace_takes_samples_for_each_base():
    bases = np.array([2.0, 3.0, 4.0])
    for start in (0, np.zeros((2, 1))):
        got = st.logspace(start, 2, 3, base=bases).eval()
        np.testing.assert_allclose(got, np.logspace(start, 2, 3, base=bases))


def test_the_dtype_of_a_ufunc_is_that_of_its_result():
    assert np.less(n, 3, dtype=bool).eval({n: [2, 4]}).tolist() == [True, False]
    assert np.add(n, 1, dtype="float32").dtype == "float32"


def test_a_rounding_mode_is_refused_by_name():
    with pytest.raises(TypeError, match="not the mode"):
        st.round(st.ivector(), "half_away_from_zero")
