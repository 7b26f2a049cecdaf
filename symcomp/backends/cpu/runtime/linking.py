"""Defines the symbols that compiled code needs: the pool, libraries' and the shared routines."""

from collections.abc import Sequence
from functools import cache as once
from importlib import import_module

import llvmlite.binding as llvm

from symcomp.backends import cache
from symcomp.backends.cpu.runtime import blas, machine, native, pool, thread_room
from symcomp.backends.cpu.runtime.pocketfft import POCKETFFT_PREFIX, pocketfft_loop
from symcomp.backends.cpu.status import SHARED_PREFIX, SPECIAL_PREFIX
from symcomp.graph.collecting import without_collector


def provide(symbols: Sequence[str]) -> None:
    """Define those of `symbols` that are not part of every process. Hold `forking.lock`."""
    if {"symcomp_apart", "symcomp_launch", "symcomp_threads"}.intersection(symbols):
        pool.install()
    if "symcomp_thread_room" in symbols:
        thread_room.install()
    blas.provide(symbols)
    for symbol in symbols:
        if symbol.startswith(SHARED_PREFIX):
            _install_routine(symbol)
        elif symbol.startswith(SPECIAL_PREFIX):
            capsules = import_module("scipy.special.cython_special").__pyx_capi__
            capsule = capsules[symbol.removeprefix(SPECIAL_PREFIX)]
            llvm.add_symbol(symbol, native.capsule_pointer(capsule))
        elif symbol.startswith(POCKETFFT_PREFIX):
            llvm.add_symbol(symbol, pocketfft_loop(symbol))


@once
def _install_routine(symbol: str) -> None:
    @without_collector
    def make() -> tuple[tuple[str, ...], bytes]:
        from symcomp.backends.cpu.compiler.build import build_routine

        code, needed = build_routine(symbol)
        return needed, code

    key = f"{symbol} {cache.environment_key()} {machine.processor()}"
    needed, code = cache.fetch_with_header(key, make)
    provide(needed)
    engine = machine.place(code, needed)
    llvm.add_symbol(symbol, engine.get_function_address(symbol))
    engine.detach()  # never freed, since any function may come to call it
