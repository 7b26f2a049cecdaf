"""Complex numbers against NumPy: arithmetic, reductions, indexing, products and control."""

import itertools
import pickle

import mpmath
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import subgraph
from symcomp.transforms import calls
from tests.tensor.against_numpy import ARRAYS, declare, lines, run, table_tests

FUNCTIONS = """sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh arctanh reciprocal sign""".split()  # noqa: SIM905
SMOOTH = [f"xp.{name}(zu / 2)" for name in FUNCTIONS] + lines("""
    zA * zv - A; zA / zv; v / zv; (2 - 1j) * v + 1j; zv**2; zv**-3; zv**0.5; zv ** (zs / 5); 2**zv
    zv**v; abs(zA); xp.angle(zA); zA.real * zA.imag; zA.conj(); xp.exp(1j * v); xp.sinc(zu / 3)
    zT.sum((0, 2)); zA.mean(0); zA.prod(1); zA.cumsum(1); zv.cumprod(); zA.var(0); zA.std(1)
    zA[::-1, i]; put(zv, at[1:], u); inc(zv, i, zv); xp.where(A > 0, zA, v); xp.sort(zw)
    xp.concatenate([zu, v]); xp.pad(zu, 2, "reflect"); zT.transpose(2, 0, 1).ravel()
    zA @ zB; A @ zB; zT @ v; xp.vdot(zv, zA[0]); xp.vecdot(zA, zv); xp.einsum("ij,jk", zA, zB)
    xp.convolve(zw, zu); xp.cov(zA); xp.corrcoef(zA); xp.polyval(zu, zv); xp.linspace(zs, 2, 4)
    xp.geomspace(zs, -2, 4); xp.linalg.norm(zA); xp.linalg.norm(zv, 1); xp.linalg.norm(zv, 3)
""")
OTHERS = lines("""
    C64 * 1j; F32 * 1j; F32 + zs; C64 * v; I8 + 1j; C64.sum(); abs(C64); C64 @ C64.T; xp.exp(C64)
    zA.astype("complex64"); zv.astype(bool); i.astype(complex); xp.zeros(3, complex); zA.round(1)
    zv == zv[0]; zv != v; xp.isnan(odd * 1j); xp.isinf(odd + 1j); xp.isfinite(odd + 1j); zv.any()
    xp.isclose(odd + 1j, odd + 1j); xp.nan_to_num(odd + 1j); xp.nansum(odd[:2] + 1j); zv**0
    xp.isreal(zv - zv[1]); xp.iscomplex(v); xp.imag(i); xp.angle(v, deg=True); xp.argsort(zA)
    (E + 1j).prod(0); (none + 1j).sum(); xp.float_power(C64, 2); xp.interp(w, rising, zv)
""")
ERRORS = lines("zA + zu; zv // 2; zv % 2; xp.floor(zv); xp.arctan2(zv, 1); zv << 1")
TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=9, batched=SMOOTH[::5])


@pytest.mark.parametrize(
    "line",
    lines("""
        zv < 0; zv.max(); zv.argmin(); xp.maximum(zv, 0); zv.clip(0, 1); zv.astype(float)
        zA.max(1, where=M, initial=0); xp.erf(zv); xp.gammaln(zv); xp.sigmoid(zv)
        xp.logsumexp(zv); xp.softmax(zv); xp.special.gammainc(2, zv); xp.special.jv(1, zv)
        xp.special.beta(zv, 2); xp.special.poch(zv, 2); xp.histogram(zv); xp.fft.rfft(zv)
        xp.random.RandomStream(0).normal(zv); xp.linalg.solve_sylvester(zS, zS, zS)
    """),
)
def test_what_cannot_take_them_refuses(line):
    variables = {name: declare(name, value) for name, value in ARRAYS.items()}
    with pytest.raises(TypeError, match="does not take complex numbers"):
        run(line, st, variables)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_cuts_signed_zeros_and_infinities_are_numpys(dtype, target):
    compiled = ["sqrt", "log", "tanh"] if dtype == "complex64" else ["exp", "sin", "arccos"]
    names = FUNCTIONS if target == "numpy" else compiled
    edges = [0.0, 0.5, 1.0, 2.0, np.inf]
    parts = [*edges, *(-x for x in edges), np.nan]
    points = np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)
    z = st.vector(dtype=dtype)
    found = sc.function([z], [getattr(st, name)(z) for name in names], target=target)(points)
    for name, values in zip(names, found):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(points)
        # C fixes these functions at infinities, but for some signs. The others are NumPy's own.
        is_in_c = name not in ("expm1", "exp2", "log1p", "reciprocal", "sign")
        finite = np.isfinite(points) & np.isfinite(expected)
        if name == "tanh":  # C99, which Windows follows, had NaN for this part, and C17 has 0
            expected.real[(points.real == 0) & ~np.isfinite(points.imag)] = 0
        for ours, theirs in ((values.real, expected.real), (values.imag, expected.imag)):
            tolerance = 8 * np.finfo(dtype).eps
            assert_allclose(ours[finite], theirs[finite], tolerance, tolerance, err_msg=name)
            if is_in_c:
                assert_allclose(abs(ours), abs(theirs), tolerance, tolerance, err_msg=name)
                assert (np.signbit(ours) == np.signbit(theirs))[finite].all(), name


def test_values_are_accurate_over_the_whole_range():
    rng = np.random.default_rng(0)
    sizes = 10.0 ** np.concatenate([rng.uniform(-300, 300, 20), rng.uniform(-9, 2.5, 30)])
    points = sizes * np.exp(1j * rng.uniform(-np.pi, np.pi, 50))
    points = np.concatenate([points, 1 + points[20:], 1j - points[20:], [709.9 + 1j]])
    z = st.vector(dtype="complex128")
    for name in "sqrt exp expm1 log log1p sinh cos tanh asin acos atan acosh".split():  # noqa: SIM905
        found = getattr(st, name)(z).eval({z: points})
        for point, value in zip(points, found):
            if abs(point) < 710 or name[0] in "al" or name == "sqrt":
                with mpmath.workdps(700 if name[0] == "a" else 40):
                    exact = complex(getattr(mpmath, name)(mpmath.mpc(point)))
                assert abs(value / 4 - exact / 4) <= 1e-15 * abs(exact / 4), (name, point)


def test_the_gradient_is_by_the_real_part_plus_i_times_by_the_imaginary_part():
    z = st.scalar("z", dtype="complex64")
    slope = sc.grad(3 * z.real + z.imag**2, z)
    assert slope.dtype == "complex64" and slope.eval({z: 1 + 2j}) == 3 + 4j
    with pytest.raises(TypeError, match="must be real"):
        sc.grad(z * z, z)


def test_the_slopes_of_tangents_stay_accurate_where_they_level_off():
    z, points = st.vector(dtype="complex128"), np.array([0.3 + 1.5j, 2 - 1j, 25 + 1j, -300 + 2j])
    slopes = [sc.grad(y.real.sum(), z).conj() for y in (st.tanh(z), st.tan(1j * z) / 1j)]
    for found in sc.function([z], slopes, target="numpy")(points):
        assert_allclose(found, np.cosh(points) ** -2, rtol=1e-12)


def test_jacobians_between_real_and_complex_numbers():
    x, z = st.vector("x"), st.vector("z", dtype="complex128")
    at = np.array([0.5, 2.0])
    found = sc.gradient.jacobian(st.exp(1j * x), x).eval({x: at})
    assert_allclose(found, np.diag(1j * np.exp(1j * at)))
    assert_allclose(sc.gradient.jacobian(abs(z), z).eval({z: 1j * at}), np.diag([1j, 1j]))
    with pytest.raises(TypeError, match="holomorphic"):
        sc.gradient.jacobian(z * z, z)
    sc.gradient.verify_grad(lambda z: st.sin(z) * z.conj(), [at + 1j])


def test_an_unselected_side_stays_out_of_the_gradient():
    z = st.vector("z", dtype="complex128")
    slope = sc.grad(st.where(z == 0, 0, st.log(z) / z).real.sum(), z)
    assert_allclose(slope.eval({z: [0, 1]}), [0, 1])


def through_control(x, z):
    def step(h, y):
        return sc.ifelse(y > 0, st.tanh(h * z) + 1j * y, h.conj() / z), h

    last, history = sc.loop(step, z, x)
    inner = st.vector(dtype="complex128")
    called = sc.OpFromGraph([inner], [st.exp(inner) * inner])
    settled = sc.while_loop(lambda w: abs(w) > 0.1, lambda w: w * z / 3, z, max_steps=20)
    return last + called(history).sum() + called(history / 2).prod() + settled


def test_loops_branches_and_calls(target):
    xs, point = np.array([0.5, -1.0, 0.3]), 0.4 + 0.7j
    h, history, settled = point, [], point
    for y in xs:
        history.append(h)
        h = np.tanh(h * point) + 1j * y if y > 0 else h.conjugate() / point
    while abs(settled) > 0.1:
        settled *= point / 3
    history = np.array(history)
    expected = h + (np.exp(history) * history).sum() + (np.exp(history / 2) * history / 2).prod()
    x, z = st.vector("x"), st.scalar("z", dtype="complex128")
    y = through_control(x, z)
    f = sc.function([x, z], [y, sc.grad(y.imag, z)], target=target)
    value, slope = f(xs, point)
    assert_allclose(value, expected + settled)
    steps = [(f(xs, point + h)[0] - f(xs, point - h)[0]).imag / 2e-6 for h in (1e-6, 1e-6j)]
    assert_allclose(slope, complex(*steps), 1e-7)


def test_second_derivatives_through_control(check_derivatives):
    def build(x, parts):
        return abs(through_control(x, parts[0] + 1j * parts[1]))

    check_derivatives(build, np.array([0.5, -1.0, 0.3]), np.array([0.4, 0.7]))


def test_derivatives_of_calls_and_by_users_rules(target, monkeypatch):
    def formula(w):
        return st.sin(w * 0.5j) * w.conj()

    monkeypatch.setattr(subgraph, "_SMALL", -1)  # so that calls stay calls
    monkeypatch.setattr(calls, "_MOST_COPIED", -1)
    z, w = (st.vector(dtype="complex128") for _ in "zw")
    plain = sc.OpFromGraph([w], [formula(w)])
    ruled = sc.OpFromGraph([w], [st.sin(w)], pushforward=lambda x, t: [st.cos(x[0]) * t[0]])
    pairs = [(plain(plain(z)), formula(formula(z))), (ruled(z), st.sin(z))]
    slopes = [sc.grad(y.imag.sum(), z) for pair in pairs for y in pair]
    found = sc.function([z], slopes, target=target)([0.3 + 0.4j])
    assert_allclose(found[::2], found[1::2])


def test_work_on_constants(target):
    x, grid = st.scalar(), np.linspace(0, 1, 70)
    f = sc.function([x], (st.exp(1j * st.as_tensor(grid)) + 0j) * x, target=target)
    assert_allclose(f(2), 2 * np.exp(1j * grid))


def test_shared_state_is_trained_and_stored(target, tmp_path):
    w = sc.shared(np.zeros(2, "complex64"), "w")
    loss = (abs(w - np.array([1 + 2j, -1j], "complex64")) ** 2).sum()
    step = sc.function([], w, updates=sc.optim.sgd(loss, [w], 0.25), target=target)
    step()
    step.save(tmp_path / "step.symcomp")
    for copy in (sc.load(tmp_path / "step.symcomp"), pickle.loads(pickle.dumps(step))):
        assert_allclose([copy(), copy()], [[0.5 + 1j, -0.5j], [0.75 + 1.5j, -0.75j]], 1e-6)


def test_arguments(target):
    z, s, x = st.vector("z", dtype="complex64"), st.scalar("s", dtype="complex128"), st.scalar("x")
    f = sc.function([z, s, x], z * s + x, target=target)
    strided = np.arange(4, dtype="complex64")[::-2]
    for given, factor in [([3, 1], 1j), ([3 + 0j, 1], np.complex64(1j)), (strided, np.array(1j))]:
        assert f(given, factor, 1).tolist() == [1 + 3j, 1 + 1j]
    assert f([1j], 2, 0) == f([1j], 2.0, 0) == 2j
    with pytest.raises(TypeError, match="real numbers"):
        f([1], 1, 1j)
    with pytest.raises(TypeError, match="complex128"):
        f(np.array([0.1j]), 1, 1)


def test_jit_and_numpys_functions():
    f = sc.jit(lambda z, c: np.fft.ifft(np.conj(z) * c).real + np.angle(z))
    z = ARRAYS["zw"].astype("complex64")
    found = f(z, 2j)
    assert found.dtype == "float32"
    assert_allclose(found, np.fft.ifft(np.conj(z) * 2j).real + np.angle(z), 1e-5)


def test_users_functions_and_numba_hand_them_over(target):
    z = st.vector(dtype="complex128")
    mirrored = sc.external(np.conj, "(n)->(n)", pullback=lambda inputs, outputs, g: [g[0].conj()])
    squared = sc.external(numba.njit(lambda w: w * w), "()->()")
    f = sc.function([z], [squared(z), sc.grad(mirrored(z).imag.sum(), z)], target=target)
    assert np.array(f([1 + 1j])).tolist() == [[2j], [-1j]]
    if target == "cpu":
        assert numba.njit(lambda w: f(w)[0])(np.array([1j], "complex64")) == -1


def test_a_formula_and_its_gradient_are_one_kernel():
    x = st.vector("x")
    cost = (abs(st.exp(1j * x) / (1 + 2j * x)) ** 2).sum()
    assert sc.function([x], [cost, sc.grad(cost, x)]).source.count("@kernel") == 1


def test_the_search_for_a_nan_names_the_line():
    z = st.vector("z", dtype="complex128")
    with pytest.raises(FloatingPointError, match="z / z"):
        sc.function([z], st.exp(z / z), target="numpy", check_nan=True)([0])
