"""Fixtures for all tests: the targets, and a cache folder of their own."""

import compileall
import functools
import gc
import os
import sys
import tempfile

import pytest

_cache = tempfile.TemporaryDirectory(prefix="symcomp-tests-")
os.environ["SYMCOMP_CACHE_DIR"] = _cache.name

TARGETS = ["numpy", "cpu", "cuda"]
LANGUAGE = ["test_gradient", "test_nn", "test_optim"]  # beside those in tests/tensor


def pytest_addoption(parser):
    parser.addoption(
        "--target",
        choices=TARGETS,
        help="test only this target; for cuda that means a real GPU, not the simulator",
    )
    parser.addoption(
        "--ptx",
        action="store_true",
        help="test only the cuda target, really compiled, on an interpreter of PTX; it is slow",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "too_large_to_simulate: on cuda, runs only on a real GPU")
    os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "0" if config.option.target == "cuda" else "1")
    from symcomp.loops import pipeline, verifying

    pipeline.observers.append(verifying.verify)
    if not hasattr(config, "workerinput"):  # many tests start a Python, which may not write these
        compileall.compile_dir(config.rootpath / "symcomp", quiet=2)
    if config.option.ptx:
        from ptx_device import PtxDevice

        from symcomp.backends.cuda.runtime import device

        os.environ["NUMBA_ENABLE_CUDASIM"], config.option.target = "1", "cuda"
        device._simulator = functools.cache(PtxDevice)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks thousands of test cases


@pytest.hookimpl(trylast=True)
def pytest_runtest_logfinish(nodeid):
    """After an illegal address, all of a process's GPU work fails, so xdist must replace it."""
    if "PYTEST_XDIST_WORKER" in os.environ and not _is_simulated() and sys.modules.get("cupy"):
        runtime = sys.modules["cupy"].cuda.runtime
        try:
            runtime.deviceSynchronize()
        except runtime.CUDARuntimeError as error:
            print(f"\n{nodeid} left the GPU unusable: {error}", file=sys.stderr, flush=True)
            os._exit(1)


def _is_simulated():
    return os.environ["NUMBA_ENABLE_CUDASIM"] != "0"


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in mark.args[0] for mark in marks):
        chosen = [metafunc.config.option.target] if metafunc.config.option.target else TARGETS
        too_large = metafunc.definition.get_closest_marker("too_large_to_simulate")
        if too_large and _is_simulated():
            chosen = [name for name in chosen if name != "cuda"]
        metafunc.parametrize("target", chosen)


@pytest.fixture(autouse=True)
def language_on_the_device(request, monkeypatch):
    """Under ``--target cuda``, the language's tests that ask for the interpreter get the device."""
    is_language = "tensor" in request.path.parent.name or request.path.stem in LANGUAGE
    # For large arguments, the interpreter's betaln has SciPy's error, and ours does not.
    is_comparison = "target" in request.fixturenames or "betaln" in request.node.name
    is_too_large = request.path.stem == "test_random_streams" and _is_simulated()
    is_wanted = is_language and not is_comparison and not is_too_large
    if request.config.option.target == "cuda" and is_wanted:
        from symcomp.runtime import function

        real = function._executor_class
        monkeypatch.setattr(
            function, "_executor_class", lambda x: real({"numpy": "cuda"}.get(x, x))
        )


@pytest.fixture
def check_derivatives():
    """Checks ``build(*inputs)`` to second order, in both modes, against central differences."""
    import numpy as np

    import symcomp as sc
    from symcomp.tensor.variable import Variable
    from symcomp.transforms.gradient import pushforward

    def check(build, *arrays, step=1e-6, tolerance=1e-5):
        rng = np.random.default_rng(1)
        inputs = [sc.tensor.tensor(shape=(None,) * a.ndim) for a in arrays]
        moves = [rng.normal(size=a.shape) for a in arrays]
        result = build(*inputs)
        shape = sc.function(inputs, result, target="numpy")(*arrays).shape
        cost = (sc.tensor.sin(result) * rng.normal(size=shape)).sum()

        def reverse(y):
            slopes = sc.grad(y, inputs, disconnected_inputs="ignore")
            return sum((slope * move).sum() for slope, move in zip(slopes, moves))

        def forward(y):
            tangents = [(sc.tensor.zeros_like(x) + move)._node for x, move in zip(inputs, moves)]
            return Variable(pushforward([y._node], [x._node for x in inputs], tangents)[0])

        firsts = [reverse(cost), forward(cost)]
        seconds = [mode(first) for first in firsts for mode in (reverse, forward)]
        f = sc.function(inputs, [cost, *firsts, *seconds], target="numpy")
        below, here, above = (
            np.array(f(*(a + k * step * move for a, move in zip(arrays, moves))))
            for k in (-1, 0, 1)
        )
        first, second = (above - below)[:2] / (2 * step)
        expected = [first] * 2 + [second] * 4
        np.testing.assert_allclose(here[1:], expected, tolerance, tolerance, equal_nan=False)

    return check
