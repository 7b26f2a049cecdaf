"""Each kind of operation has PyTensor's values, dtypes and gradients."""

import re

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

pytest.importorskip("pymc", reason="needs the pymc extra, and so Python 3.12")

import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import ifelse
from pytensor.gradient import grad_clip, grad_scale, zero_grad
from pytensor.link.vm import VMLinker
from pytensor.scan.utils import until
from pytensor.tensor import fft

from symcomp.pytensor import from_pytensor

PLAIN = pytensor.compile.Mode(VMLinker(use_cloop=False, c_thunks=False), None)
x, A, B = pt.dvector("x"), pt.dmatrix("A"), pt.dtensor3("B")
k, n = pt.lvector("k"), pt.lscalar("n")
normal = np.random.default_rng(0).normal
VALUES = {x: [0.3, 0.8, 0.55], A: normal(size=(3, 3)), B: normal(size=(2, 3, 3))}
VALUES |= {k: [2, 0, 2, -1], n: 3}
la, S, SS = pt.linalg, A @ A.T + pt.eye(3), B @ B.mT + pt.eye(3)


def scan(*args, **options):
    return pytensor.scan(*args, return_updates=False, **options)


def named(names, *operands):
    return [getattr(pt, name)(*operands) for name in names.split()]


def straight_through():
    y = pt.dvector()
    return OpFromGraph([y], [y**3], pullback=lambda ys, zs, gs: [2 * gs[0]])(x)


def recurrences():
    taps = {"initial": A[:2], "taps": [-2, -1]}
    return scan(
        lambda u, v, old, new, s, w: (pt.tanh(old * u + new @ w), s * v + old.sum(), new * s),
        [{"input": x, "taps": [-1, 0]}],
        [taps, x[0], None],
        [A],
    )


def second_derivative():
    path = scan(lambda u, s: pt.sin(s * u), [x], [A[0, 0]])
    return pt.grad(path.sum(), x)


# Each family is compiled as one function.
FAMILIES = {
    "elementwise": {
        "real": lambda: named("exp expm1 log log1p log2 sqrt tan arcsin arctanh softplus", x),
        "special": lambda: named("erf erfcx erfinv erfcinv gamma gammaln psi tri_gamma i0 j1", x),
        "orders": lambda: [*named("ive kve jv", 1.5, x), pt.polygamma(2, x), pt.owens_t(x, x[0])],
        "incomplete": lambda: [*named("gammainc gammaincc", x[0], x), pt.betainc(x, 2 * x, x[1])],
        "choices": lambda: [pt.maximum(x, A), pt.clip(A, -x, x), pt.switch(A > 0, x, A), abs(A)],
        "integers": lambda: [k // -2, k % 3, k & n, k**2, k / n, ~k, pt.log(k.astype("int8") + 2)],
        "rounding": lambda: [pt.round(k / 4, "half_away_from_zero"), pt.round(k / 4), pt.ceil(A)],
        "reductions": lambda: [*named("sum prod max min argmax cumsum cumprod var", B, 1)],
        "small sums": lambda: [(A > 0).sum(), k.astype("int8").sum(), (A > 0).any(0), B.argmax()],
        "no elements": lambda: [pt.max(A[:, n:], 1, initial=-np.inf), A[n:].prod(0)],
        "softmax": lambda: [pt.special.softmax(A, axis=0), pt.logsumexp(B, axis=(0, 2))],
    },
    "arrays": {
        "slices": lambda: [A[::-1, n - 1], B[1, :n, 1:], x[-n:], A[None, :, 0]],
        "gathers": lambda: [x[k], B[:, k, k], B[k[:2] // 2, :, k[1:3]], A[A > 0]],
        "scatters": lambda: [x[k].inc(x[0]), A[1:, 0].set(x[:2]), A[:, k[:2]].set(x[:, None])],
        "once": lambda: [x[k].inc(1.0, ignore_duplicates=True)],
        "shapes": lambda: [B.reshape((n, -1)), B.reshape((n - 4, 2)), B.shape, pt.tile(x, (2, n))],
        "joins": lambda: [pt.concatenate([A, A.T], 1), *pt.split(x, [1, n - 1], n_splits=2)],
        "diagonals": lambda: [pt.diag(x), pt.diagonal(B, 1, 1, 2), pt.fill_diagonal(A, x[0])],
        "made": lambda: [pt.arange(1, n + 4, 2), pt.eye(n, 4, 1), pt.full((n, 3), x), pt.tril(A)],
        "ordered": lambda: [pt.sort(A, 0), pt.argsort(x), pt.searchsorted(pt.sort(x), A)],
        "counted": lambda: [pt.unique(k), pt.repeat(x, k[:3]), *pt.nonzero(A > 0)],
        "products": lambda: [pt.einsum("bij,j->bi", B, x), pt.signal.convolve1d(B, x[:2])],
        "marks": lambda: [zero_grad(x) * x, grad_scale(x, 3.0), grad_clip(x, -0.1, 0.1)],
    },
    "linear algebra": {
        "cholesky": lambda: [la.cholesky(SS), la.cholesky(S, lower=False)],
        "solves": lambda: [la.solve(B, x, b_ndim=1), la.solve(S, A, assume_a="pos"), la.inv(A)],
        "triangles": lambda: [la.solve_triangular(pt.tril(SS), A, lower=True)],
        "determinants": lambda: [la.det(B), *la.slogdet(A)],
        "spectra": lambda: [la.eigh(S)[0], la.eigh(S)[1] ** 2, la.svd(A, compute_uv=False)],
        "transforms": lambda: [fft.rfft(B), fft.irfft(fft.rfft(A) ** 2, is_odd=True)],
        "others": lambda: [la.block_diag(A, S), la.kron(A, S), la.lu_factor(A)[0], la.expm(A)],
    },
    "inner graphs": {
        "recurrences": recurrences,
        "backwards": lambda: [scan(lambda u, s: s * u + 1, [x], [x[0]], go_backwards=True)[-1]],
        "until": lambda: [scan(lambda s: (s * 2, until(s > 1)), [], [x[0]], n_steps=9 * n)],
        "nested": lambda: [scan(lambda r: scan(lambda u, s: s * u, [r], [x[0]])[-1], [A])],
        "gradient's scan": lambda: [second_derivative()],
        "branches": lambda: [ifelse(n > 2, x * 2, x[:2]), ifelse(n > 5, x[1], x[0])],
        "own derivative": lambda: [straight_through()],
    },
}
CASES = {name: build for family in FAMILIES.values() for name, build in family.items()}


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = 1e-6 if theirs.dtype.itemsize < 8 else 1e-9
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, False, strict=True)


def on_pytensor(outputs, mode=PLAIN):
    f = pytensor.function([*VALUES], outputs, mode=mode, on_unused_input="ignore")
    return f(*VALUES.values())


def cost_of(outputs, sin):
    return sum(sin(y).sum() for y in outputs if y.dtype == "float64")


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    outputs = CASES[name]()
    ours = {v: st.tensor(dtype=v.dtype, shape=v.type.shape) for v in VALUES}
    converted, wrt = from_pytensor(outputs, ours), [x, A, B]
    cost = cost_of([x, *outputs], pt.sin)
    slopes = pt.grad(cost, wrt, disconnected_inputs="ignore")
    cost = cost_of([ours[x], *converted], st.sin)
    found = sc.grad(cost, [ours[v] for v in wrt], disconnected_inputs="ignore")
    # PyTensor's own gradient is a graph to convert too.
    f = sc.function(
        [*ours.values()], [*converted, *found, *from_pytensor(slopes, ours)], target="numpy"
    )
    expected = on_pytensor([*outputs, *slopes])
    assert_same(f(*VALUES.values()), [*expected, *expected[-3:]])


def test_a_running_total_never_wraps():
    def converted(y):
        return from_pytensor(y, {x: VALUES[x], k: VALUES[k]}).eval()

    assert converted(k.astype("int8").cumsum()).tolist() == [2, 2, 4, 3]
    for total in ((x > 0).cumsum() * x, (k + 100).astype("int8").cumprod()):
        with pytest.raises(ValueError, match="does not fit"):
            converted(total)


def test_complex_values():
    z = pt.exp(pt.complex(x, A)) / (x + 2j)
    outputs = [z, z.real, pt.imag(z), abs(z), pt.conj(z) @ z, pt.angle(z), z.sum(0)]
    assert_same(on_pytensor(outputs, "SYMCOMP"), on_pytensor(outputs))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_mode_compiles_them_after_rewriting(family):
    outputs = [y for build in FAMILIES[family].values() for y in build()]
    if family == "inner graphs":
        outputs.append(pt.grad(cost_of(recurrences(), pt.sin), A))
    f = pytensor.function([*VALUES], outputs, mode="SYMCOMP", on_unused_input="ignore")
    assert_same(f(*VALUES.values()), on_pytensor(outputs))
    assert not re.findall("perform of .*", str(f.vm.jit_fn.explain()))
