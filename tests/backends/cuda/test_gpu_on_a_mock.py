"""The code that drives a real GPU, against a mock of CuPy: streams, graphs, cuBLAS and faults."""

import functools
import importlib
import sys
from types import SimpleNamespace

import mock_cupy
import numpy as np
import pytest
from mock_cupy import Stream, log
from ptx_device import compiled

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cuda import is_simulated
from symcomp.backends.cuda.runtime import compiler, device

pytestmark = pytest.mark.skipif(
    not (is_simulated() and device.has_compiler()), reason="needs a compiler, and no real GPU"
)
A = np.arange(12, dtype="float32").reshape(3, 4) / 8


@pytest.fixture(autouse=True)
def mocked(monkeypatch):
    def machine_code(source, names, capability):
        found = compiled(source, tuple(names), capability)
        mock_cupy.ptx_of_cubin.update({cubin: ptx for ptx, cubin in found.values()})
        return {name: cubin for name, (_, cubin) in found.items()}

    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace())
    monkeypatch.setattr(device, "is_simulated", lambda: False)
    monkeypatch.setattr(device, "_gpu", functools.cache(device._gpu.__wrapped__))
    monkeypatch.setattr(compiler, "intermediate_codes", machine_code)
    monkeypatch.setattr(compiler, "as_cubin", lambda code, capability: code)
    gpu = importlib.import_module("symcomp.backends.cuda.libraries.nvidia")
    monkeypatch.setattr(gpu, "_cublas_library", functools.cache(mock_cupy.cublas))


def product(**options):
    x = st.fmatrix("x")
    return sc.function([x], (x + 1) @ x.T, target="cuda", **options)


def test_kernels_and_products_are_captured_and_replayed_on_the_default_stream():
    f, x = product(), device.current_device().upload(A)
    for _ in range(5):
        log.clear()
        np.testing.assert_array_equal(f(x).get(), (A + 1) @ A.T)
    assert log == [("graph", Stream.null), ("get", Stream.null)]
    assert sc.devices()["cuda"] == ["Mock GPU"]


def test_a_stack_of_products_is_one_call():
    x, stack = st.ftensor3("x"), np.stack([A, 2 * A])
    f = sc.function([x], x @ x.swapaxes(1, 2), target="cuda")
    log.clear()
    np.testing.assert_array_equal(f(stack), stack @ stack.swapaxes(1, 2))
    assert log.count(("gemm", Stream.null)) == 1


def test_only_fastmath_allows_tensor_cores():
    for fastmath, mode in (True, 3), (False, 0):
        log.clear()
        product(fastmath=fastmath)(A)
        assert log[-3:] == [("mode", mode), ("gemm", Stream.null), ("get", Stream.null)]


def test_a_call_is_ordered_within_the_callers_stream():
    f, x = product(), device.current_device().upload(A)
    log.clear()
    with Stream() as theirs:
        f(x)
    assert log[0] == ("wait", Stream.null, theirs) and log[-1] == ("wait", theirs, Stream.null)


def test_a_call_leaves_the_stream_in_use():
    f, x, theirs = product(), device.current_device().upload(A), Stream()
    with Stream():
        theirs.use()
        log.clear()
        for _ in range(5):  # so that one of them captures a graph
            f(x)
            assert mock_cupy.cuda.get_current_stream() is theirs
    assert {entry[1] for entry in log if entry[0] in ("kernel", "graph")} == {Stream.null}


def test_a_call_has_read_its_host_arguments_when_it_returns():
    x, total = st.fmatrix("x"), sc.shared(A)
    f = sc.function([x], updates={total: total + x}, target="cuda")
    f(A)
    log.clear()
    f(A)
    assert log[log.index(("set", Stream.null)) + 1] == ("synchronize", Stream.null)


def test_a_shared_value_is_read_after_the_work_that_makes_it():
    total = sc.shared(A)
    sc.function([], updates={total: total + 1}, target="cuda")()
    with Stream():
        np.testing.assert_array_equal(total.get_value(), A + 1)
    assert log[-1] == ("get", Stream.null)


def test_a_shared_value_is_copied_on_the_device():
    x = device.current_device().upload(A)
    log.clear()
    with Stream() as theirs:
        total = sc.shared(x)
    assert log == [("synchronize", theirs), ("cast", Stream.null), ("synchronize", Stream.null)]
    x.set(A + 1)
    np.testing.assert_array_equal(total.get_value(), A, strict=True)
    total.set_value(SimpleNamespace(__cuda_array_interface__={"array": x}))
    np.testing.assert_array_equal(total.get_value(), A + 1, strict=True)
    with pytest.raises(TypeError, match="has 2 dimensions, but the value given has 1"):
        total.set_value(device.current_device().upload(A[0]))


def test_foreign_arrays_are_read_in_place_before_the_call_returns():
    f, x, streams = product(), device.current_device().upload(A), []
    by_dlpack = SimpleNamespace(
        __dlpack_device__=lambda: (2, 0), __dlpack__=lambda stream: streams.append(stream) or x
    )
    for foreign in by_dlpack, SimpleNamespace(__cuda_array_interface__={"array": x}):
        with Stream() as theirs:
            np.testing.assert_array_equal(f(foreign).get(), (A + 1) @ A.T)
        assert ("synchronize", Stream.null) in log[-3:] and ("kernel", theirs) not in log
    assert streams == [1]  # the protocol's number for the default stream


def test_an_array_on_another_gpu_is_refused():
    x = device.current_device().upload(A)
    x.device, x.data.device_id = SimpleNamespace(id=1), 1
    with pytest.raises(ValueError, match="the input x cannot be used: it is on GPU 1"):
        product()(x)


def test_no_driver(monkeypatch):
    def fail():
        raise mock_cupy.cuda.runtime.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(mock_cupy.cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(RuntimeError, match=r"no usable GPU \(cudaErrorInsuff.*run: nvidia-smi"):
        product()
    assert "cuda" not in sc.devices()


def test_a_gpu_that_is_too_old(monkeypatch):
    monkeypatch.setitem(mock_cupy.properties, "major", 7)
    with pytest.raises(RuntimeError, match=r"Mock GPU has compute capability 7\.0.*7\.5"):
        product()
    assert "cuda" not in sc.devices()


def test_no_compiler(monkeypatch):
    monkeypatch.setattr(device, "has_compiler", lambda: False)
    with pytest.raises(RuntimeError, match=r"needs a compiler.*Run: pip install"):
        product()
