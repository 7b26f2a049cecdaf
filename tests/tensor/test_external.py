"""Users' own functions in a graph: values, derivatives, errors, the cache and storage."""

import copy
import ctypes
import functools
import gc
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.special
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.executor import CpuExecutor

x, y, X, s, n = st.vector("x"), st.vector("y"), st.matrix("X"), st.scalar("s"), st.lscalar("n")
rng = np.random.default_rng(0)


class Refusal(Exception):
    pass


def ranked(a, scale):
    """It sorts its argument in place, and fails in each way for one negative scale."""
    if scale == -1:
        raise Refusal("no such scale", scale)
    a.sort()
    return (scale * a)[:: 1 if scale >= 0 else -2], np.argmax(a)


@functools.cache
def both_kinds():
    dtypes = "float64", "int64"
    return [sc.external(f, "(n),()->(n),()", dtypes=dtypes) for f in (ranked, njit(ranked))]


def run(inputs, outputs, *arguments, target="numpy"):
    return sc.function(inputs, outputs, target=target)(*arguments)


def test_python_numba_and_scipy_functions_broadcast_their_leading_axes(target):
    outputs = [
        result
        for f in both_kinds()
        for result in (*f(x, 2.0), f(X, y)[0], f(X[:, None], y)[0], f(X, y[:, None, None])[0])
    ]
    struve = sc.external(scipy.special.struve, "(),()->()")
    special = struve(1, X) + struve(st.zeros_like(X), x[0])
    f = sc.function([x, X, y], [special, *outputs, x + 0], target=target)
    for rows, length in (3, 4), (0, 2):
        a, A, b = rng.normal(size=length), rng.normal(size=(rows, length)), rng.random(rows)
        given = a.copy(), A.copy(), b
        special, *found, unchanged = f(*given)
        assert_allclose(special, scipy.special.struve(1, A) + scipy.special.struve(0, a[0]))
        S, B = np.sort(A), b[:, None]
        expected = [2 * np.sort(a), length - 1, B * S, B * S[:, None], B[:, None, None] * S]
        for value, wanted in zip(found, expected * 2, strict=True):
            assert_array_equal(value, wanted, strict=True)
        assert_array_equal(unchanged, a)
        assert_array_equal(given[1], A)


def test_errors_come_through_and_leave_the_function_usable(target):
    python, numba = both_kinds()
    total = sc.shared(0.0)
    result = sc.ifelse(n > 0, python(x, s)[0], numba(x, s)[0])
    f = sc.function([x, s, n], result, updates={total: total + 1}, target=target)
    for kind in 0, 1:
        with pytest.raises(Refusal) as caught:
            f([3, 1, 2], -1, kind)
        assert caught.value.args == ("no such scale", -1)
        assert not kind or caught.traceback[-1].name == "ranked"
        with pytest.raises(ValueError, match=r"0 of .* ranked must have shape \(3,\), not \(2,\)"):
            f([3, 1, 2], -2, kind)
        assert f([3, 1, 2], 2, kind).tolist() == [2, 4, 6]
    assert total.get_value() == 2


@pytest.mark.parametrize(
    ("returned", "signature", "dtype", "error", "words"),
    [
        (np.ones(2, "float32"), "(n)->(n)", None, TypeError, "must be float64, but it is float32"),
        (None, "(n)->()", None, TypeError, "it is object: None"),
        (1j, "(n)->()", None, TypeError, "it is complex128"),
        (0.5, "(n)->()", "int64", TypeError, "must be int64, but it is float64"),
        (300, "(n)->()", "uint8", TypeError, "must be uint8, but it is int64: 300"),
        (1.0, "(n)->(n)", None, ValueError, r"must have shape \(2,\), not \(\)"),
        ([[1.0], []], "(n)->(n)", None, ValueError, "is no array"),
        (np.ma.masked, "(n)->()", None, ValueError, "would lose its mask"),
        ((1.0,), "(n)->(),()", None, TypeError, "must return 2 values"),
    ],
)
def test_a_result_of_another_type_names_the_function(returned, signature, dtype, error, words):
    def culprit(a):
        return returned

    with pytest.raises(error, match=f"function culprit.*{words}"):
        run([x], sc.external(culprit, signature, dtypes=dtype)(x), [1, 2])


def test_dtypes_are_common_by_default_and_python_numbers_have_no_width():
    single = st.fvector("single")
    scaled = sc.external(lambda a, b: a * b, "(n),()->(n)")
    pair = sc.external(lambda a: [1, float(a[0])], "(n)->(2)")
    found = run([single], [scaled(single, 2.0), pair(single)], np.float32([3, 4]))
    assert_array_equal(np.stack(found), np.float32([[6, 8], [1, 3]]), strict=True)
    assert scaled(single, s).dtype == "float64" and pair(X).type.shape == (None, 2)
    assert "<lambda>(x, s)" in sc.pprint(scaled(x, s))


def test_numba_results_of_every_kind_are_converted_or_refused():
    @njit
    def describe(a, k, flag, shift=1):
        return a.T, k + shift, not flag, a[0] > 0

    dtypes = "float32", "uint8", "bool", "bool"
    op = sc.external(describe, "(m,n),(),()->(n,m),(),(),(n)", dtypes=dtypes)
    widening = sc.external(njit(lambda a: a.astype(np.float64)), "(m,n)->(m,n)")
    A, a = st.fmatrix("A"), np.float32([[1, -2, 3], [4, 5, 6]])
    f = sc.function([A, n], [*op(A, n, n > 9), sc.ifelse(n > 0, A, widening(A))])
    for value, wanted in zip(f(a, 7), [a.T, np.uint8(8), np.True_, a[0] > 0]):
        assert_array_equal(value, wanted, strict=True)
    with pytest.raises(TypeError, match="describe must be uint8, but it is int64: 256"):
        f(a, 255)
    with pytest.raises(TypeError, match="<lambda> must be float32, but it is float64"):
        f(a, 0)


def test_numba_parameters_may_be_typed_omitted_or_starred_and_a_failure_leaks_nothing():
    @njit
    def guarded(a, *scales):
        if scales[0] < 0:
            raise ValueError("negative")
        return a * scales[0] * scales[1]

    typed = sc.external(njit("f8(f8[:], f8)")(lambda a, k: a[0] / k), "(n),()->()")
    shifted = sc.external(njit(lambda a, by=3: a + by), "()->()")
    starred = sc.external(guarded, "(n),(),()->(n)")
    f = sc.function([x, s], [starred(x, s, 3), typed(x, 2), shifted(s)])
    assert_allclose(np.hstack(f([1, 2], 2)), [6, 12, 0.5, 5])
    large = np.ones(1 << 17)
    tracemalloc.start()
    try:
        for _ in range(20):
            f(large, 1)
            with pytest.raises(ValueError, match="negative"):
                f(large, -1)
        assert tracemalloc.get_traced_memory()[0] < 10 * large.nbytes
    finally:
        tracemalloc.stop()
    with pytest.raises(TypeError, match=r"<lambda> does not take \(array\(int64"):
        run([n], typed(st.arange(n), 2.0), 3, target="cpu")


def test_memory_errors_and_numpy_warnings_are_the_same_on_every_target(target):
    def greedy(a):
        if a[0] > 0:
            raise MemoryError("my own")
        return np.log(a)

    f = sc.function([x], sc.external(greedy, "(n)->(n)")(x), target=target)
    with pytest.raises(MemoryError, match=r"^my own$"):
        f([1])
    with np.errstate(all="raise"):
        assert f([0]) == -np.inf


def test_a_rule_that_captures_goes_on_a_graph_around_the_call():
    doubled = sc.external(lambda a: 2 * a, "()->()")
    op = sc.OpFromGraph([y], [doubled(y)], pullback=lambda ins, outs, grads: [s * grads[0]])
    assert_array_equal(run([x, s], [op(x), sc.grad(op(x).sum(), x)], [1], 5), [[2], [5]])


def test_wrong_declarations_and_operands_are_refused():
    with pytest.raises(ValueError, match=r"no operand in .* has the size m"):
        sc.external(np.sort, "(n)->(m)")
    with pytest.raises(ValueError, match="1 results, but 2 dtypes"):
        sc.external(np.sort, "(n)->(n)", dtypes=["int8", "int8"])
    dot = sc.external(np.dot, "(n),(n)->()")
    with pytest.raises(TypeError, match=r"dot.* takes 2 operands, not 1"):
        dot(x)
    with pytest.raises(ValueError, match="the size n is 2, but y has 1"):
        run([x, y], dot(x, y), [1, 2], [1])


def test_a_function_may_keep_its_arguments_and_reuse_its_result(target):
    kept, room = [], np.zeros(2)

    def doubled(a):
        kept.append(a)
        return np.multiply(a, 2, out=room)

    double = sc.external(doubled, "(n)->(n)")
    last, trace = sc.loop(lambda h, _: (double(h), h), x, length=n)
    found = run([x, n], [last, trace], [1, 2], 3, target=target)
    room[:] = 0
    assert found[0].tolist() == [8, 16]
    assert found[1].tolist() == [a.tolist() for a in kept] == [[1, 2], [2, 4], [4, 8]]


def test_it_runs_only_in_the_branches_and_steps_that_are_taken(target):
    root = sc.external(math.sqrt, "()->()")
    guarded = sc.vectorize(lambda v: sc.ifelse(v > 0, root(v), v))
    last, _ = sc.loop(lambda h, _: (h + root(s), None), 0.0, length=n)
    f = sc.function([x, s, n], [guarded(x), last], target=target)
    assert [value.tolist() for value in f([4, -1], -1, 0)] == [[2, -1], 0]
    assert f([4], 9, 2)[1] == 6


def test_a_numba_function_runs_without_the_interpreter_lock():
    holds_lock = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    probe = sc.external(njit(lambda k: k + holds_lock()), "()->()")
    assert probe(10).eval() == 11
    assert run([n], probe(n), 10, target="cpu") == 10


def sines():
    """Each is the other's derivative, in one mode."""
    sine = sc.external(math.sin, "()->()", pullback=lambda ins, _, gs: gs[0] * cosine(*ins))
    cosine = sc.external(math.cos, "()->()", pushforward=lambda ins, ts: -ts[0] * sine(*ins))
    return sine


def solver():
    def pullback(inputs, outputs, cotangents):
        slope = solve(inputs[0].T, *cotangents)
        return [-st.outer(slope, *outputs), slope]

    solve = sc.external(np.linalg.solve, "(n,n),(n)->(n)", pullback=pullback)
    return solve


def test_rules_may_call_their_own_function_to_any_order(check_derivatives):
    sine, solve = sines(), solver()
    check_derivatives(sine, rng.normal(size=(2, 2)))
    check_derivatives(solve, rng.normal(size=(2, 2)) + 3 * np.eye(2), rng.normal(size=(3, 2)))


def test_derivatives_in_loops_branches_and_subgraphs(target):
    def model(sine):
        h = x
        for _ in range(12):
            h = sine(h) * 0.9 + x
        block = sc.OpFromGraph([x], [h])
        last, _ = sc.loop(
            lambda h, _: (sc.ifelse(h[0] > 0, sine(h), h + 1), None), block(block(y)), length=n
        )
        return [last, sc.grad(last.sum(), y)]

    found = run([y, n], model(sines()), [-0.5, 0.3], 3, target=target)
    assert_allclose(found, run([y, n], model(st.sin), [-0.5, 0.3], 3))


def test_a_pullback_may_be_an_external_function_without_a_derivative():
    vjp = sc.external(lambda a, g: g / a, "(n),(n)->(n)")
    rule = {"pullback": lambda ins, outs, grads: vjp(*ins, *grads)}
    fixed = st.tensor("fixed", shape=(2,))
    for log in sc.external(np.log, "(n)->(n)", **rule), sc.OpFromGraph([x], [st.log(x)], **rule):
        assert run([y], sc.grad(log(y).sum(), y), [2, 4]).tolist() == [0.5, 0.25]
        jacobian = sc.gradient.jacobian(log(fixed), fixed)
        assert run([fixed], jacobian, [2, 4]).tolist() == [[0.5, 0], [0, 0.25]]
        rows = sc.vectorize(log(y), {y: X})
        cost = st.where(X[:, :1] > 0, rows, 0).sum()
        assert run([X], sc.grad(cost, X), [[0, 0], [2, 4]]).tolist() == [[0, 0], [0.5, 0.25]]
        with pytest.raises(NotImplementedError, match="a pushforward"):
            sc.gradient.pushforward(log(y), y, x)


def test_a_missing_or_wrong_rule_names_the_function():
    plain = sc.external(np.cbrt, "()->()")
    with pytest.raises(NotImplementedError, match="function cbrt has no derivative"):
        sc.grad(plain(s), s)
    cost = s * sc.gradient.stop_gradient(plain(s)) + plain(n * 1.0)
    assert run([s, n], sc.grad(cost, s), 8, 1) == 2
    with pytest.raises(TypeError, match="pullback of the external function cbrt reads x"):
        sc.grad(sc.external(np.cbrt, "()->()", pullback=lambda *_: x[0])(s), s)
    with pytest.raises(ValueError, match="function cbrt must give 1 values, but gives 2"):
        sc.grad(sc.external(np.cbrt, "()->()", pullback=lambda i, o, g: g + g)(s), s)


def test_the_search_for_a_nan_names_the_function():
    root = sc.external(lambda a: math.sqrt(a) if a > 0 else math.nan, "()->()")
    with pytest.raises(FloatingPointError, match=r"external made .*\n  <lambda>\(x\)\n  where x"):
        sc.function([x], root(x) + 1, check_nan=True, target="numpy")([1, -1])


def test_an_operand_that_all_cases_share_is_not_repeated_in_memory():
    apply = sc.external(np.dot, "(m,n),(n)->(m)")
    report = sc.function([X, x, y], apply(X, x * y[:, None])).explain()
    assert "float64[minimum(y_size, 1), X_rows, X_columns]" in report


def test_functions_of_one_signature_share_code_and_are_never_confused(monkeypatch):
    def adding(amount):
        return sc.function([s], sc.external(lambda a: a + amount, "()->()")(s))

    functions = [adding(1)]
    monkeypatch.delattr(CpuExecutor, "build")
    functions += [adding(2), adding(3)]
    gc.collect()
    assert [f(10) for f in functions] == [11, 12, 13]


def test_pickles_hold_the_function_and_files_refuse_it(target, tmp_path):
    cube_root = sc.external(np.cbrt, "()->()", pullback=lambda i, o, g: g[0] / (3 * o[0] ** 2))
    f = sc.function([s], [cube_root(s), sc.grad(cube_root(s), s)], target=target)
    assert_allclose([pickle.loads(pickle.dumps(f))(8), copy.deepcopy(f)(8)], [[2, 1 / 12]] * 2)
    for verb in "save", "export":
        with pytest.raises(TypeError, match=f"cannot {verb} .* external function cbrt"):
            getattr(f, verb)(tmp_path / "model")
    assert not [*tmp_path.iterdir()]


def straight_through(inputs, outputs, cotangents):
    return cotangents


def test_pickled_operations_and_expressions_keep_their_rules():
    rounded = sc.external(np.rint, "()->()", pullback=straight_through)
    op, a, b = pickle.loads(pickle.dumps((rounded, s, rounded(s))))
    assert run([a], [b, sc.grad(b + op(a), a)], 1.25) == [1, 2]
