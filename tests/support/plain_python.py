"""Runs a generated CPU module as plain Python, checking each access to memory.

It shows faults that machine code would hide, and needs no compiling.
"""

import math
import re
from functools import cached_property, partial

import numpy as np

from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.cpu.source.vocabulary import MARKS
from symcomp.backends.executor import CompiledExecutor
from symcomp.graph.dtypes import NAMES
from symcomp.ops.scalar_table import SCALARS


class Array:
    """No index wraps around, and an element must be written before it is read."""

    def __init__(self, values, ready, writable=True):
        self.values, self.ready, self.writable, self.shape = values, ready, writable, values.shape

    def check(self, at):
        at = at if isinstance(at, tuple) else (at,)
        assert all(0 <= k < n for k, n in zip(at, self.shape, strict=True)), "outside an array"

    def __getitem__(self, at):
        self.check(at)
        assert self.ready[at], "read before write"
        return self.values[at]

    def __setitem__(self, at, value):
        self.check(at)
        assert self.writable and np.asarray(value).dtype == self.values.dtype, "a bad store"
        self.values[at], self.ready[at] = value, True

    @cached_property
    def flat(self):
        return self.offset(0)

    def offset(self, count):
        return Array(self.values.reshape(-1)[count:], self.ready.reshape(-1)[count:], self.writable)

    def reshaped(self, shape):
        if shape and shape[0] == -1:
            shape = self.values.size // max(math.prod(shape[1:]), 1), *shape[1:]
        return Array(self.values.reshape(shape), self.ready.reshape(shape), self.writable)


def _allocate(dtype, *shape):
    return Array(np.zeros(shape, dtype(0).dtype), np.zeros(shape, bool))


def _empty(slots, shape, dtype, slot=None, result=None):
    if slot in slots:
        slots[slot].ready[...] = False  # whatever the slot held is gone
        slots[slot].writable = False
    made = _allocate(dtype, *shape)
    if slot is not None:
        slots[slot] = made
    return made


class Failure(Exception):
    """Its arguments are the number of a check, and the details."""


def _checking_annotations(function):
    """Compiled code takes each size from the first array that has its letter."""

    def checked(*arguments):
        sizes = {}
        for name, array in zip(function.__code__.co_varnames, arguments):
            if declared := function.__annotations__.get(name):
                dtype, *axes = re.findall(r"\w+", declared)
                assert array.values.dtype == dtype.removesuffix("ean")
                for axis, n in zip(axes, array.shape, strict=True):
                    assert n == (int(axis) if axis.isdigit() else sizes.setdefault(axis, n))
        return function(*arguments)

    return checked


def _matrix_product(a, b, c, m, n, k, transpose_a, lda, transpose_b, ldb, alpha, beta, base):
    def matrix(array, rows, columns, stride, transposed):
        if transposed:
            return matrix(array, columns, rows, stride, False).T
        assert stride >= columns or not rows
        found = [array.flat[i * stride + j] for i in range(rows) for j in range(columns)]
        return np.array(found, c.values.dtype).reshape(rows, columns)

    product = alpha * (matrix(a, m, k, lda, transpose_a) @ matrix(b, k, n, ldb, transpose_b))
    for (i, j), value in np.ndenumerate(product):
        total = value + beta * base.flat[i * n + j] if beta else value
        c.flat[i * n + j] = c.values.dtype.type(total)


def _matrix_products(a, b, c, m, n, *rest):
    *layout, base, count, a_step, b_step = rest
    for k in range(count):
        arrays = a.offset(k * a_step), b.offset(k * b_step), c.offset(k * m * n)
        _matrix_product(*arrays, m, n, *layout, base.offset(k * m * n))


def _group_by_row(rows, order, starts, n, bounds):
    numbers = np.array([rows.flat[i] for i in range(n)], "int64")
    assert ((numbers >= 0) & (numbers < bounds - 1)).all(), "outside a table"
    order.values[:] = np.argsort(numbers, kind="stable")
    starts.values[:] = np.searchsorted(np.sort(numbers), np.arange(bounds))
    order.ready[:] = starts.ready[:] = True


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
    **dict.fromkeys(MARKS, _checking_annotations),
    "inf": math.inf,
    "nan": math.nan,
    "Failure": Failure,
    "OtherSizes": Failure,
    "on_stack": lambda *arguments: _allocate(*arguments),
    "prange": lambda chunks: reversed(range(chunks)),  # any order must do
    "bounds": lambda chunk, chunks, n: (n * chunk // chunks, n * (chunk + 1) // chunks),
    "matrix_product": _matrix_product,
    "matrix_products": _matrix_products,
    "group_by_row": _group_by_row,
    "poll": lambda *_: None,
    "unlock": lambda *_: None,
    "select": lambda condition, a, b: a if condition else b,
    "convert": lambda x, dtype: dtype(x),
    "offset": Array.offset,
    "reshaped": Array.reshaped,
}


class PlainExecutor(CompiledExecutor):
    """Takes the specification of a function, and runs its generated source."""

    generate = CpuExecutor.generate
    most_chunks = None  # if set, every parallel kernel is split, however small

    def compile(self, assumed):
        module = self.generate(assumed)[1]
        self.source = module.source
        namespace = dict(NAMESPACE)
        # Python's own floats would raise on division by zero.
        floats = r"(?<![\w.])\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)"
        code = re.sub(floats, r"float64(\g<0>)", "\n".join(module.code))
        exec(f"from __future__ import annotations\n{code}", namespace)
        namespace |= {module.names.given.get(x): k for k, x in enumerate(module.checks)}
        if self.most_chunks:
            namespace["chunks_for"] = lambda work, length, *_: max(min(length, self.most_chunks), 1)

        def run(*arrays):
            namespace["empty"] = partial(_empty, {})
            given = [Array(a.copy(), np.ones(a.shape, bool), writable=False) for a in arrays]
            try:
                with np.errstate(all="ignore"):
                    results = namespace[module.model](*given)
            except Failure as failure:
                check, *details = failure.args
                if isinstance(note := self.note_for(module.checks[check]), str):
                    return self.next_variant(assumed, arrays, note)(*arrays)
                raise self.error_for(note, details) from None
            results = results if isinstance(results, tuple) else [results]
            assert all(result.ready.all() for result in results), "a result is not filled"
            return [result.values for result in results]

        return run

    def __call__(self, *arguments, assumed=CompiledExecutor.USUAL):
        shared = [state.on_host() for state in self.states]
        return self.variant(assumed)(*self.constants, *self.binder.arrays(arguments, {}), *shared)
