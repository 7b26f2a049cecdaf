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
        codes = compiler.intermediate_codes(source, kernels, capability)
        gc.freeze()  # the compiler keeps what it has made, so collections would only rescan it
    forms = compiler.as_ptx, compiler.as_cubin
    return {name: [form(code, capability) for form in forms] for name, code in codes.items()}


@functools.cache
def _compiling_process():
    """This process may be simulating kernels, and then cannot compile them."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@functools.cache
def compiled(source, kernels, capability):
    """The PTX and the machine code of each kernel."""
    return _compiling_process().submit(_compile, source, kernels, capability).result()


class PtxDevice(Simulator):
    name = key = "PTX machine"
    block_size, largest_block, resident_blocks = 256, 512, 3
    capability = 9, 0

    def ptx(self, source, kernels):
        found = compiled(source, tuple(kernels), self.capability)
        assert all(compiler.entry_name(cubin) in ptx for ptx, cubin in found.values())
        return {name: ptx for name, (ptx, _) in found.items()}

    build = ptx

    def load(self, built):
        return {name: Module(ptx) for name, ptx in built.items()}
