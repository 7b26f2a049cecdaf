"""The devices that these tests run on: the GPU under ``--target cuda``, else two stand-ins."""

import pytest

from symcomp.backends.cuda import executor as cuda_target
from symcomp.backends.cuda import is_simulated
from symcomp.backends.cuda.runtime.device import current_device, has_compiler


def pytest_generate_tests(metafunc):
    if "each_device" in metafunc.fixturenames:
        kinds = ["simulator", "ptx"] if is_simulated() else ["gpu"]
        metafunc.parametrize("each_device", kinds, indirect=True)


def _use(kind, monkeypatch):
    from ptx_device import PtxDevice

    from symcomp.backends.cuda.runtime.simulator import Simulator

    if kind == "ptx" and not has_compiler():
        pytest.skip("the test extra has a compiler for PTX only on Linux")
    device = {"simulator": Simulator, "ptx": PtxDevice, "gpu": current_device}[kind]()
    monkeypatch.setattr(cuda_target, "current_device", lambda: device)
    return device


@pytest.fixture
def each_device(request, monkeypatch):
    return _use(request.param, monkeypatch)


@pytest.fixture
def device(monkeypatch):
    """For tests of the host's logic, which does not depend on how kernels run."""
    return _use("simulator" if is_simulated() else "gpu", monkeypatch)


@pytest.fixture
def ptx_device(monkeypatch):
    return _use("ptx", monkeypatch)
