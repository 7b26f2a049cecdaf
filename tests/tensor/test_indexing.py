"""Reading and writing by index, against NumPy."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from tests.tensor.against_numpy import (
    check_values,
    lines,
    table_tests,
)

SMOOTH = lines("""
    w[2]; w[-1]; w[k]; w[1:-1]; w[::-2]; w[k:]; w[:n]; w[n:k:2]; w[::k]; w[1::n]; T[1, :, -2]
    T[None, ..., 1:, None]; T[()]; s[None]; s[...]; w[i]; w[[0, -7, 6]]; w[j]; A[i, i]; S[j, i]
    T[:, i]; T[:, 1, i]; T[1, :, i]; Q[i, :, 0]; Q[:, j, :, i]; Q[:, j, 1, i]; Q[:, n, ..., 1, i]
    Q[:, i, None, 0]; Q[::k, j, 1:, None, n]; A[M]; A[m]; T[:, M]; T[:, m, 1:]; A[m, [0, 3]]
    A[A > 0]; A[yes]; A[True, 1]; A[:, False]; A[[True, False, True]]
    A[xp.arange(A.shape[0]), A.argmax(1)]; xp.take(A, i); A.take(j, 1)
    xp.take(u, 5 * i, mode="wrap"); xp.take(u, 5 * i, mode="clip"); xp.take_along_axis(A, j, 1)
    xp.take_along_axis(A, i[None], 0); xp.take_along_axis(A, i, None); put(w, 2, s); put(A, k, v)
    put(A, at[:, n], u); put(A, at[1:, ::-2], s); put(w, at[n:], v); put(w, i, v); put(S, (j, i), A)
    put(T, at[1, :, i], U[0]); put(T, at[:, i, 1:], u); put(A, M, s); put(A, m, v); put(A, M, w[:5])
    put(w, at[::k], v); put(v, at[:], row); put(A, at[None, 1], row); put(A, (), v)
    put(s, ..., 2 * s); put(A, yes, v); put(Q, at[:, j, 1, i], A); put(T, at[:, M], s)
    inc(w, -1, s); inc(w, i, v); inc(A, at[:, i], row); inc(A, at[1:], v); inc(A, M, s)
    inc(u, m, one); inc(S, (j, i), A); inc(w, at[5:1:-1], v); inc(T, at[0, ::2], v)
    inc(A, at[1, 2], s)
""")
OTHERS = lines("""
    w[nowhere]; w[[]]; none[nowhere]; E[:, i]; E[1:]; none[::-1]; A[M & False]; none[none > 0]
    w[counts]; w[range(3)]; w[-(2**63) : 2**70]; w[np.uint64(3)]; M[i]; I8[:, -1]; w[(1, 2),]
    xp.nonzero(T > 0); M.nonzero(); xp.nonzero(odd); xp.nonzero(E); xp.where(m); xp.flatnonzero(M)
    xp.nonzero(np.eye(2)); xp.take(v, m); put(I8, 0, 2.7); put(M, i, True); inc(M, at[i, 1], True)
    inc(F32, 1, v); inc(I8, i, 100); put(E, at[:, 1], s); put(w, nowhere, s); put(w, at[9:], s)
""")
ERRORS = lines("""
    u[3]; u[-4]; u[n]; one[k]; none[0]; none[-1]; none[zero]; none[i]; E[j]; u[j]; u[[0, 3]]
    u[counts]; u[xp.arange(v.shape[0])]; A[0, 0, 0]; A[..., ...]; v[1.0]; v[s]; v["a"]; v[m]
    A[:, m]; u[M]; S[i, counts[:3]]; v[::0]; v[::zero]; v[1.5:]; v[s:]; xp.take(u, j)
    xp.take(none, i, mode="wrap"); xp.take(u, i, mode="near"); xp.take_along_axis(A, i, 0)
    xp.take_along_axis(S, j, 1); xp.where(m, u); xp.nonzero(s); put(u, 3, s); put(w, i, u)
    put(w, at[1:], v); put(v, m, s); put(v, 0, A); inc(u, [0, 3], s); put(A, M, u); put(I8, 0, 300)
    w[(u + v).shape[0]]; w[: (u + v).shape[0]]
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=7, batched=set(SMOOTH) - {"A[A > 0]"})


BOUNDS = [None, -9, -3, -1, 0, 1, 2, 9]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_every_slice_of_every_length(step):
    x, start, stop, stride = st.vector("x"), *st.lscalars("start", "stop", "stride")
    slices = [slice(a, b, step) for a in BOUNDS for b in BOUNDS]
    fixed = sc.function([x], [x[part] for part in slices], target="numpy")
    outputs = [x[start:stop:step], x[start:stop:stride]]
    free = sc.function([x, start, stop, stride], outputs, target="numpy")
    for value in (np.arange(float(n)) for n in range(6)):
        for part, found in zip(slices, fixed(value)):
            assert found.tolist() == value[part].tolist(), part
            if None not in (part.start, part.stop):
                for same in free(value, part.start, part.stop, step):
                    assert same.tolist() == found.tolist(), part


@pytest.mark.parametrize("array", ["none", "one", "u[1:]", "u"])
def test_bounds_written_from_the_length(array):
    forms = ["{0}[{0}.size - {1} :: {2}]", "{0}[: {0}.size - {1} : {2}]"]
    check_values(*(f.format(array, k, step) for f in forms for k in range(4) for step in (1, -1)))


def test_an_index_is_described_as_it_was_written():
    assert str(st.vector("effects")[st.ivector("group")]) == "effects[group]"


@pytest.mark.parametrize("seed", range(60))
def test_random_indices(seed):
    choices = ["1", "k", ":", "1:", "::-1", "::k", "None", "[1, 0, 1, -2]", "i % 2", "j % 2"]
    rng = np.random.default_rng(seed)
    items = list(rng.choice(choices, rng.integers(1, 5)))
    if rng.random() < 0.4:
        items.insert(rng.integers(len(items) + 1), "...")
    part = f"Q[{', '.join(items)}]"
    fresh = f"xp.arange({part}.size).reshape({part}.shape)"
    writes = (f"{write}(Q, at{part[1:]}, {fresh})" for write in ("put", "inc"))
    check_values(part, *writes, declared=seed % 2)


def test_slices_of_equal_length_share_one_size():
    x = st.vector("x")
    assert (
        len(
            {
                y._node.shape
                for y in (x[2:], x[1:-1], x[:-2], x[1:][1:], x[-3::-1], x[1 : x.size - 1])
            }
        )
        == 1
    )


def test_known_counts_stay_static():
    x, fixed = st.vector("x"), st.tensor(shape=(6, None))
    assert x[np.array([True, False, True])].type.shape == (2,)
    assert fixed[1::2, [0, 1]].type.shape == (3, 2)


def test_an_index_error_names_the_variable_the_index_and_the_size():
    table, index = st.matrix("table"), st.ivector("index")
    read = sc.function([table, index], sc.grad(table[:, index].sum(), table), target="numpy")
    for wrong in (3, -4):
        message = f"index {wrong} is out of bounds for table, of length 3 along axis 1"
        with pytest.raises(IndexError, match=message + r"\n  test_indexing.py"):
            read(np.zeros((9, 3)), [0, wrong])


def test_the_last_write_wins_and_alone_has_a_gradient():
    values = st.vector("values")
    written = st.set_subtensor(st.zeros(3)[[2, 2]], values)
    assert written[[2, 2]].eval({values: [1, 4]}).tolist() == [4, 4]
    assert sc.grad(written.sum(), values).eval({values: [1, 4]}).tolist() == [0, 1]


def test_an_increment_leaves_other_elements_bit_for_bit():
    x = st.vector("x")
    assert np.signbit(st.inc_subtensor(x[1:], 1).eval({x: [-0.0, -0.0]})).tolist() == [True, False]


def test_writing_needs_an_indexed_variable_and_a_fitting_dtype():
    with pytest.raises(TypeError, match="result of indexing"):
        st.set_subtensor(st.vector() + 1, 0)
    with pytest.raises(TypeError, match=r"cannot add 0\.5 \(float64\) into n \(int64\)"):
        st.lvector("n")[0].inc(0.5)
