"""Runs a generated CPU module as plain Python, checking each access to memory.

It shows faults that machine code would hide, and needs no compiling.
"""

import math
import re
from types import SimpleNamespace

import numpy as np

from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.executor import CompiledExecutor
from symcomp.graph.dtypes import NAMES
from symcomp.ops.scalar_table import SCALARS


class Pointer:
    def __init__(self, values, ready, writable=True):
        self.values, self.ready, self.writable = values, ready, writable

    def __getitem__(self, at):
        assert 0 <= at < len(self.values), "read outside an array"
        assert self.ready[at], "read before write"
        return self.values[at]

    def __setitem__(self, at, value):
        assert self.writable and 0 <= at < len(self.values), "write outside an array"
        assert np.asarray(value).dtype == self.values.dtype, "store of another dtype"
        self.values[at], self.ready[at] = value, True


def _allocate(dtype, count):
    return Pointer(np.zeros(count, dtype(0).dtype), np.zeros(count, bool))


def _scratch(call, slot, dtype, count):
    if slot in call.slots:
        call.slots[slot].ready[:] = False  # whatever the slot held is gone
        call.slots[slot].writable = False
    call.slots[slot] = _allocate(dtype, count)
    return call.slots[slot]


def _result(call, position, dtype, shape):
    call.results[position] = _allocate(dtype, math.prod(shape)), shape
    return call.results[position][0]


def _fail(call, check, *details):
    call.failure = check, details
    return 2


def _launch(call, kernel, chunks, count, arguments):
    for chunk in reversed(range(chunks)):  # any order must do
        kernel(chunk, count * chunk // chunks, count * (chunk + 1) // chunks, *arguments)


def _matrix_product(call, a, b, c, m, n, k, transpose_a, lda, transpose_b, ldb, alpha, beta, base):
    def matrix(pointer, rows, columns, stride, transposed):
        if transposed:
            return matrix(pointer, columns, rows, stride, False).T
        assert stride >= columns or not rows
        found = [pointer[i * stride + j] for i in range(rows) for j in range(columns)]
        return np.array(found, c.values.dtype).reshape(rows, columns)

    product = alpha * (matrix(a, m, k, lda, transpose_a) @ matrix(b, k, n, ldb, transpose_b))
    for (i, j), value in np.ndenumerate(product):
        c[i * n + j] = c.values.dtype.type(value + beta * base[i * n + j] if beta else value)


def _typed(compute, boolean=False):
    def function(*operands):
        arrays = [np.asarray(x) for x in operands]
        assert len({x.dtype for x in arrays}) == 1, "operands of different dtypes"
        return np.asarray(compute(*arrays), bool if boolean else arrays[0].dtype)[()]

    return function


def _conversion(dtype):
    return lambda x: np.asarray(x).astype(dtype)[()]


NAMESPACE = {
    **{name: _typed(row.compute, row.boolean) for name, row in SCALARS.items()},
    **{"boolean" if name == "bool" else name: _conversion(name) for name in NAMES},
    "accumulate": _typed(np.add),
    **dict.fromkeys(["accumulate_dot", "multiply_add"], _typed(lambda x, y, z: x * y + z)),
    "accumulate_product": _typed(np.multiply),
    "accumulate_max": _typed(np.maximum),
    "accumulate_min": _typed(np.minimum),
    "kernel": lambda f: f,
    "driver": lambda f: f,
    "routine": lambda f: f,
    "inf": math.inf,
    "nan": math.nan,
    "stack": _allocate,
    "scratch": _scratch,
    "result": _result,
    "fail": _fail,
    "launch": _launch,
    "matrix_product": _matrix_product,
    "is_null": lambda p: False,
    "unoptimized": lambda function: function,
    "poll": lambda *_: None,
    "unlock": lambda *_: None,
    "count_of": lambda a, b: a * b,
    "select": lambda condition, a, b: a if condition else b,
    "convert": lambda x, dtype: dtype(x),
    "offset": lambda p, n: Pointer(p.values[n:], p.ready[n:], p.writable),
}


class PlainExecutor(CompiledExecutor):
    """Takes the specification of a function, and runs its generated source."""

    generate = CpuExecutor.generate
    most_chunks = None  # if set, every parallel kernel is split, however small

    def compile(self, assumed):
        module = self.generate(assumed)[1]
        self.source = module.source
        namespace = dict(NAMESPACE)
        source = re.sub(r"(?m)^from \S+ import (\([^)]*\)|.*)", "", module.source)
        # Python's own floats would raise on division by zero.
        exec(
            re.sub(r"(?<![\w.])\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)", r"float64(\g<0>)", source),
            namespace,
        )

        if self.most_chunks:
            namespace["chunks_for"] = lambda work, length, *_: max(min(length, self.most_chunks), 1)

        def run(*arrays):
            call = SimpleNamespace(slots={}, results={})
            pointers = [Pointer(a.ravel(), np.ones(a.size, bool), writable=False) for a in arrays]
            pairs = (p for leaf, a in zip(self.leaves, arrays) for p in zip(leaf.shape, a.shape))
            with np.errstate(all="ignore"):
                status = namespace["run"](
                    call, *pointers, *(n for s, n in pairs if type(s) is not int)
                )
            if status:
                if isinstance(note := self.note_for(module.checks[call.failure[0]]), str):
                    return self.next_variant(assumed, arrays, note)(*arrays)
                raise self.error_for(note, call.failure[1])
            results = [call.results[k] for k in range(len(call.results))]
            assert all(pointer.ready.all() for pointer, _ in results), "a result is not filled"
            return [pointer.values.reshape(shape) for pointer, shape in results]

        return run

    def __call__(self, *arguments, assumed=CompiledExecutor.USUAL):
        shared = [state.on_host() for state in self.states]
        return self.variant(assumed)(*self.constants, *self.binder.arrays(arguments, {}), *shared)
