"""Examines an installation, and names the command that fixes each problem."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.metadata
import os
import platform
import sys
import tempfile
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symcomp import tensor
from symcomp.backends import cache
from symcomp.backends.cpu import threads
from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.device import INSTALL, Unavailable, gpu_names
from symcomp.gradient import grad
from symcomp.runtime.function import function

_REINSTALL = "pip install --force-reinstall"
_SET = "set" if sys.platform == "win32" else "export"
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_MARGIN = 14


class Finding(NamedTuple):
    text: str
    is_problem: bool = False


class _Examination(NamedTuple):
    topic: str
    run: Callable[[], Finding]
    remedy: str  # for when it raises


def report() -> int:
    """Prints each finding as soon as it is known, and returns the number of problems."""
    problems = 0
    for topic, run, remedy in _examinations():
        try:
            text, is_problem = run()
        except compiler.LinkError as error:  # which names its own remedy
            text, is_problem = str(error), True
        except Exception as error:  # a broken library can raise anything
            text, is_problem = f"{type(error).__name__}: {error}\nRun: {remedy}", True
        problems += is_problem
        body = textwrap.indent("PROBLEM: " * is_problem + text, " " * _MARGIN)
        print(topic.ljust(_MARGIN) + body[_MARGIN:], flush=True)
    print(f"\n{problems or 'No'} problem{'s' * (problems != 1)} found.")
    return problems


def _examinations() -> list[_Examination]:
    clear = "python -m symcomp cache clear"
    remedies = {"numpy": f"{_REINSTALL} numpy scipy"}
    remedies["cpu"] = f"{clear} && {_REINSTALL} numba llvmlite scipy"
    remedies["cuda"] = f"{clear} && {INSTALL} --upgrade"
    packages = ("numpy", "scipy", "numba", "llvmlite", "sympy")
    return [
        _Examination("symcomp", _symcomp, "pip install ."),
        *(_Examination(x, functools.partial(_version, x), f"{_REINSTALL} {x}") for x in packages),
        _Examination("threads", _threads, f"{_REINSTALL} llvmlite"),
        _Examination("BLAS", _blas, f"{_REINSTALL} scipy"),
        _Examination("cache", _cache, clear),
        _Examination("GPU", _gpu, remedies["cuda"]),
        *(
            _Examination(f"target {target}", functools.partial(_trial, target), remedy)
            for target, remedy in remedies.items()
        ),
    ]


def _symcomp() -> Finding:
    try:
        version = importlib.metadata.version("symcomp")
    except importlib.metadata.PackageNotFoundError:
        version = "a source folder"
    system = f"{platform.system()} {platform.machine()}"
    return Finding(f"{version}, on Python {platform.python_version()}, {system}")


def _version(package: str) -> Finding:
    """Imports it, because a package that is installed can still refuse to load."""
    return Finding(importlib.import_module(package).__version__)


def _threads() -> Finding:
    from symcomp.backends.cpu.runtime.machine import processor

    count, cores = threads.thread_count(), threads.usable_cores()
    text = f"{count}, on {cores} usable core{'s' * (cores != 1)} ({processor()[1]})"
    if count <= cores:
        return Finding(text)
    advice = f"Threads that share a core slow one another. Run: {_SET} SYMCOMP_NUM_THREADS={cores}"
    return Finding(f"{text}\n{advice}", is_problem=True)


def _blas() -> Finding:
    import scipy

    for name in ("cython_blas", "cython_lapack"):  # what compiled code calls
        importlib.import_module(f"scipy.linalg.{name}")
    library = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return Finding(f"{library['name']} {library.get('version', '')}".strip())


def describe_cache() -> str:
    folder, entries, size, limit = cache.info()
    count = f"{entries} entr{'y' if entries == 1 else 'ies'}"
    return f"{folder}: {count}, {size / 2**20:.1f} of {limit / 2**20:.0f} MiB"


def _cache() -> Finding:
    folder = cache.info().folder
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        other = os.path.join(os.path.expanduser("~"), "symcomp-cache")
        return Finding(
            f"{folder} cannot be written ({error.strerror}), so every process compiles afresh.\n"
            f"Run: {_SET} SYMCOMP_CACHE_DIR={other}",
            is_problem=True,
        )
    return Finding(describe_cache())


def _gpu() -> Finding:
    """Having no GPU is no problem. Having a driver that cannot be used is one."""
    try:
        names = gpu_names()
    except Unavailable as error:
        if _has_driver():
            return Finding(str(error), is_problem=True)
        return Finding(f"none: there is no NVIDIA driver\n{error}")
    packages = ", ".join(f"{name} {version}" for name, version in compiler.versions().items())
    return Finding(f"{', '.join(names)}\n{packages}".strip())


def _has_driver() -> bool:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return False
    return True


def _trial(target: str) -> Finding:
    """Takes a target through a kernel, a gradient, a matrix product and a factorization."""
    if target == "cuda":
        try:
            gpu_names()
        except Unavailable:
            return Finding("not available; see GPU above")
    x = tensor.matrix("x", dtype="float64")
    outputs = [grad(tensor.exp(x).sum(), x), tensor.linalg.cholesky(x @ x.T)]
    values = np.eye(3) + np.linspace(0, 1, 9).reshape(3, 3)
    expected = [np.exp(values), np.linalg.cholesky(values @ values.T)]
    if not np.allclose(function([x], outputs, target=target)(values), expected, 1e-9, 1e-12):
        raise ArithmeticError("a small function gave wrong values")
    return Finding("works")
