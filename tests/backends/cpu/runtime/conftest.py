"""Building and loading hand-written modules."""

import textwrap

import pytest

from symcomp.backends.cpu.runtime.load import load
from symcomp.backends.cpu.runtime.signature import Signature

HEADER = """
from numba import boolean, float32, float64, int32, int64
from symcomp.backends.cpu.routines.blas import fortran, gemm
from symcomp.backends.cpu.routines.shared import threads_for
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import *
driver = routine
"""


class Reporter:
    """A slow path that only says that it was reached."""

    def convert(self, *args, **kwargs):
        return "converted", args, kwargs

    def failed(self, check, details, args):
        return "failed", check, details, args

    def out_of_memory(self, array, details):
        return MemoryError(array, details)


class Modules:
    def source(self, body):
        return HEADER + textwrap.dedent(body)

    def build(self, body, inputs, results=None):
        """With `results` left out, the function returns a single array."""
        # This file may load before the simulator is switched on, and Numba must not.
        from symcomp.backends.cpu.compiler.build import build

        signature = Signature(tuple(inputs), 1 if results is None else results, results is None)
        return build(self.source(body), signature, "sample")

    def load(self, artifact, slow=None):
        return load(artifact, slow or Reporter())

    def function(self, body, inputs, results=None):
        return self.load(self.build(body, inputs, results))


@pytest.fixture(scope="session")
def modules():
    return Modules()


@pytest.fixture
def set_threads():
    from symcomp.graph.settings import config

    before = config.threads
    yield lambda count: setattr(config, "threads", count)
    config.threads = before
