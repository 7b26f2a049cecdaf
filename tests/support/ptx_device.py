"""A device that compiles kernels as for a GPU, and runs their PTX on `ptx_machine`."""

import functools
import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from ptx_machine import Module

from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.simulator import Simulator
from symcomp.backends.progress import compiling


def _compile(source, kernels, capability):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0"
    with compiling("kernels"):
        compiled = compiler.to_ptx(source, kernels, capability)
        gc.freeze()  # the compiler keeps what it has made, so collections would only rescan it
    for ptx in compiled.values():
        assert compiler.to_cubin(ptx, capability).startswith(b"\x7fELF")
    return compiled


@functools.cache
def _compiling_process():
    """This process may be simulating kernels, and then cannot compile them."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@functools.cache
def ptx_of(source, kernels, capability):
    """The PTX of each kernel, which has also been assembled to machine code."""
    return _compiling_process().submit(_compile, source, kernels, capability).result()


class PtxDevice(Simulator):
    name = key = "PTX machine"
    block_size, resident_blocks = 256, 3
    capability = 9, 0

    def ptx(self, source, kernels):
        return ptx_of(source, tuple(kernels), self.capability)

    build = ptx

    def load(self, built):
        return {name: Module(ptx) for name, ptx in built.items()}
