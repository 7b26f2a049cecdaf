"""What only really compiled kernels show: their instructions, and their scalar functions."""

import re

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.simulator import SimulatedArray


def kernels_of(f):
    return re.split(r"\.entry\s", f.asm)[1:]


def test_float32_kernels_hold_no_float64(ptx_device):
    x, y = st.fmatrices("x", "y")
    z = st.tanh(x) * st.exp(-y * y) + st.log1p(x * x) / 3 + st.sigmoid(0.1 * y) + st.sqrt(x + 1e-3)
    f = sc.function([x, y], [sc.grad(z.sum(), x), (st.softplus(x) // y).max(1)], target="cuda")
    assert ".f32" in f.asm and not re.findall(r".*\.f64.*", f.asm)


def test_complex64_kernels_hold_no_float64(ptx_device):
    z, data = st.vector("z", dtype="complex64"), np.array([1 + 2j, -0.5j], "complex64")
    f = sc.function([z], st.sqrt(z) / z.conj(), target="cuda")
    assert not re.findall(r".*\.f64.*", f.asm)
    np.testing.assert_allclose(f(data), np.sqrt(data) / data.conj(), 1e-6)


def test_a_float32_sum_is_accurate_and_takes_float64_only_between_runs(ptx_device):
    x = st.fmatrix("x")
    ptx_device.block_size, ptx_device.resident_blocks = 32, 1  # for long walks in each thread
    f = sc.function([x], (x * x).sum(1), target="cuda")
    assert set(re.findall(r"(\w+)(?:\.\w+)*\.f64", f.asm)) <= {
        "add",
        "cvt",
        "ld",
        "mov",
        "reg",
        "selp",
        "st",
    }
    assert set(re.findall(r"float64\((\w+)", f.source)) == {"0", "run_total"}
    data = np.full((1, 2**16), 0.3, "float32")
    np.testing.assert_allclose(f(data), (data * data).sum(1, "float64"), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accesses_are_16_bytes_wide_and_stay_in_registers(ptx_device, dtype):
    x, y = st.matrix("x", dtype=dtype), st.matrix("y", dtype=dtype)
    wide = r"\S*\.(?:v4\.\w32|v2\.\w64)"
    formula = st.tanh(x) * st.exp(-y * y) + st.log1p(x * x)
    [elementwise] = kernels_of(sc.function([x, y], formula, target="cuda"))
    assert len(re.findall(rf"\bld{wide}", elementwise)) >= 2
    held, rows = kernels_of(
        sc.function([x], x - x.sum(1, keepdims=True) * x.max(1, keepdims=True), target="cuda")
    )
    assert ".local" not in held and re.search(r"ld\S*\.v2\..*st\S*\.v2\.", held, re.S)
    columns, *_ = kernels_of(sc.function([x, y], [x * y, (x * y).sum(0)], target="cuda"))
    for ptx in elementwise, rows, columns:
        assert re.search(rf"\bld{wide}", ptx) and re.search(rf"\bst{wide}", ptx)
        assert ".local" not in ptx
    assert "shfl.sync" in rows and ".shared" in rows


def test_totals_of_columns_stay_in_registers_and_are_accurate(ptx_device):
    x = st.fmatrix("x")
    ptx_device.block_size, ptx_device.resident_blocks = 2, 1  # for many rows in each team
    f = sc.function([x], x.T @ st.tanh(x.sum(1)), target="cuda")
    assert "call.column_teams" in f.source and ".local" not in f.asm
    data = np.full((1500, 8), 0.3, "float32")
    np.testing.assert_allclose(f(data), data.T @ np.tanh(data.sum(1, "float64")), 3e-7)


@pytest.mark.parametrize("capability", [(7, 5), (12, 0)], ids=["oldest", "newest"])
def test_other_generations_of_gpu(ptx_device, capability):
    ptx_device.capability, ptx_device.key = capability, repr(capability)
    x, data = st.matrix("x"), np.linspace(1, 2, 600).reshape(2, 300)
    f = sc.function([x], x * x.max(1, keepdims=True) ** x, target="cuda")
    assert ".target sm_{}{}".format(*capability) in f.asm
    np.testing.assert_allclose(f(data), data * data[:, -1:] ** data, 1e-14)


def test_addresses_go_past_32_bits(ptx_device):
    """The system gives these zeros no memory until they are touched."""
    rows, length = 5, 2**30 + 4
    data = np.zeros((rows, length), "uint8")
    data[:, -1], data[:, 0] = [1, 2, 3, 4, 5], [6, 7, 8, 9, 10]
    x, at = st.matrix("x", dtype="uint8"), st.lvector("at")
    f = sc.function([x, at], [x[:, -1] + 1, x[:, 0].sum(), x.ravel()[at]], target="cuda")
    found = f(SimulatedArray(data.reshape(-1), data.shape, "uint8"), [2 * length, data.size - 1])
    assert [y.get().tolist() for y in found] == [[2, 3, 4, 5, 6], 40, [8, 5]]


def test_nothing_is_left_for_the_assembler_to_fuse(ptx_device):
    a, b = st.vectors("a", "b")
    f = sc.function([a, b], [st.sqrt(a * a - b * b), st.sin(a) * b + a], target="cuda")
    # Only an instruction without a rounding mode may be contracted.
    assert "mul.rn.f64" in f.asm and not re.findall(r"\b(?:add|sub|mul)\.f\d\d", f.asm)
    values = [0.1, 0.2, 0.3, 0.7]
    np.testing.assert_array_equal(f(values, values)[0], 0)
    assert "fma.rn.f64" in sc.function([a, b], a @ b, target="cuda").asm


def test_a_refusal_of_the_linker_has_its_log_and_the_remedy(ptx_device):
    with pytest.raises(compiler.LinkError, match=r"(?s)ERROR.*nvjitlink \d.*--upgrade nvidia-nvj"):
        compiler.as_cubin(b"\xedCN\x7f" + bytes(60), (9, 0))
