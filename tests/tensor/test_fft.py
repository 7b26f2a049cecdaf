"""The Fourier transforms against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from tests.tensor.against_numpy import lines, table_tests

SMOOTH = lines("""
    xp.fft.fft(zw); xp.fft.ifft(zA, 5, 0); xp.fft.rfft(w); xp.fft.rfft(T, 2, 1, "ortho")
    xp.fft.irfft(zv); xp.fft.irfft(zT, 7, 0, "forward"); xp.fft.hfft(zv, 5); xp.fft.ihfft(v)
    xp.fft.fft(v, n); xp.fft.fft2(zT); xp.fft.ifftn(T, (2, 5), (2, 0)); xp.fft.rfft2(A)
    xp.fft.rfftn(T, axes=(2, 2)); xp.fft.irfftn(zT, axes=(1, 1))
    xp.fft.irfftn(zT); xp.fft.rfftn(T, (-1, 3), (0, 1)); xp.fft.irfft2(zA, (2, 3), (1, 0))
    xp.fft.fftshift(zA); xp.fft.ifftshift(A, 0); xp.fft.fftfreq(5, s); xp.fft.rfftfreq(n, s)
""")
OTHERS = lines("""
    xp.fft.fft(C64); xp.fft.rfft(F32, axis=0); xp.fft.irfft(C64); xp.fft.fft(i); xp.fft.rfft(M)
    xp.fft.fft(E); xp.fft.rfft(one); xp.fft.irfft(zv, 1); xp.fft.fftfreq(4); xp.fft.ifft2(C64)
""")
ERRORS = lines("""
    xp.fft.fft(none); xp.fft.fft(v, zero); xp.fft.rfft(v, k); xp.fft.irfft(one); xp.fft.fft(s)
    xp.fft.fft(v, norm="unit"); xp.fft.fftn(A, (2,), (0, 1)); xp.fft.fft(v, axis=1); xp.fft.rfft(zv)
""")
TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=2, batched=SMOOTH[::2])


def test_all_of_numpys_functions_are_there():
    assert set(np.fft.__all__) == set(st.fft.__all__)


def test_a_split_step_solver_and_its_gradient(target):
    def solve(xp, field, strength, repeat):
        turn = xp.exp(-0.05j * xp.fft.fftfreq(field.shape[0], 0.1) ** 2)

        def step(u):
            return xp.fft.ifft(turn * xp.fft.fft(u * xp.exp(1j * strength * abs(u) ** 2)))

        return abs(repeat(step, field)[0])

    def in_numpy(strength):
        return solve(np, start, strength, lambda f, u: f(f(f(u))))

    def in_a_loop(f, u):
        return sc.loop(lambda u, _: (f(u), None), u, length=3)[0]

    start = np.exp(-(np.linspace(-1, 2, 11) ** 2) + 0j)
    field, strength = st.vector(dtype="complex128"), st.scalar()
    y = solve(st, field, strength, in_a_loop)
    found = sc.function([field, strength], [y, sc.grad(y, strength)], target=target)(start, 0.3)
    assert_allclose(found, [in_numpy(0.3), (in_numpy(0.3001) - in_numpy(0.2999)) / 2e-4], 1e-6)


@pytest.mark.parametrize("n", [1, 2, 97, 1024, 10_007])
def test_one_compilation_serves_every_length(n):
    x = st.vector()
    f = sc.function([x], [st.fft.rfft(x), st.fft.irfft(st.fft.rfft(x), x.shape[0])])
    values = np.random.default_rng(n).normal(size=n)
    spectrum, back = f(values)
    assert_allclose(spectrum, np.fft.rfft(values), atol=1e-12)
    assert_allclose(back, values, atol=1e-12)
