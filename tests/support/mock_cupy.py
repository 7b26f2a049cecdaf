"""Just enough of CuPy and cuBLAS to take `runtime.cuda.gpu` through its paths without a GPU.

It follows their documentation, and so is no evidence about how they really behave. Kernels run on
`ptx_machine`. What is asked of each stream goes into `log`.
"""

import contextlib
import ctypes
import weakref
from types import SimpleNamespace

import numpy as np
import ptx_machine

from symcomp.backends.cuda.libraries.interface import Strided
from symcomp.backends.cuda.runtime.simulator import Simulator

log = []
ptx_of_cubin = {}
_allocations = {}  # by address
_free = {}  # by size


def _memory_at(address):
    start = max(start for start in _allocations if start <= address)
    return _allocations[start][address - start :]


class _Pointer:
    device_id = 0

    def __init__(self, size):
        if not _free.setdefault(size, []):
            memory = np.zeros(size + 1, "u1")[:size]
            _allocations[memory.ctypes.data] = memory
            _free[size].append(memory.ctypes.data)
        self.ptr = _free[size].pop()
        weakref.finalize(self, _free[size].append, self.ptr)

    def __add__(self, offset):
        return SimpleNamespace(ptr=self.ptr + offset, device_id=0, owner=self)


class _Device(contextlib.nullcontext):
    def __init__(self, number):
        super().__init__()
        self.id = number


class ndarray:
    device, flags = _Device(0), SimpleNamespace(c_contiguous=True)

    def __init__(self, shape, dtype, memptr=None):
        self.shape = shape if isinstance(shape, tuple) else (shape,)
        self.ndim = len(self.shape)
        self.dtype, self.size = np.dtype(dtype), int(np.prod(shape))
        self.data = memptr or _Pointer(self.size * self.dtype.itemsize)
        self._values = np.ndarray(shape, dtype, _memory_at(self.data.ptr))

    def get(self, stream=None):
        log.append(("get", stream or _current[0]))
        return self._values.copy()

    def set(self, array):
        assert (type(array), array.shape, array.dtype) == (np.ndarray, self.shape, self.dtype)
        _current[0].run("set", lambda: np.copyto(self._values, array))

    def astype(self, dtype, order, copy):
        if self.dtype == dtype and not copy:
            return self
        other = ndarray(self.shape, dtype)
        _current[0].run("cast", lambda: np.copyto(other._values, self._values, "unsafe"))
        return other

    def __dlpack_device__(self):
        return 2, 0


empty = ndarray


def from_dlpack(value):
    return value.__dlpack__(stream=_current[0].ptr or 1)


def asarray(value):
    return value.__cuda_array_interface__["array"]


class Stream:
    def __init__(self, non_blocking=False, ptr=None):
        self.ptr, self.captured = id(self) if ptr is None else ptr, None
        _by_pointer[self.ptr] = self

    def __enter__(self):
        _streams.append(self)
        return self.use()

    def __exit__(self, *error):
        _streams.pop()
        _streams[-1].use()

    def use(self):
        _current[0] = self
        return self

    def run(self, what, work):
        if self.captured is None:
            log.append((what, self))
            work()
        else:
            self.captured.append(work)

    def record(self):
        return self

    def wait_event(self, event):
        log.append(("wait", self, event))

    def synchronize(self):
        log.append(("synchronize", self))

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        captured, self.captured = self.captured, None
        return SimpleNamespace(
            launch=lambda: _current[0].run("graph", lambda: [work() for work in captured])
        )


_by_pointer = {}
Stream.null = Stream(ptr=0)
_streams = [Stream.null]  # of the open `with` blocks
_current = [Stream.null]


class _Module:
    def load(self, cubin):
        self.cubin, self.code = cubin, ptx_machine.Module(ptx_of_cubin[cubin])

    def get_function(self, name):
        assert name.encode() + b"\0" in self.cubin

        def launch(grid, block, arguments):
            assert all(isinstance(x, np.generic) for x in arguments)
            given = [_memory_at(int(x)) if x.dtype == "uint64" else x for x in arguments]
            _current[0].run("kernel", lambda: self.code.launch(*grid, *block, given))

        launch.ptr = id(launch)
        return launch


def _memset(address, value, size, stream):
    _by_pointer[stream].run("memset", lambda: _memory_at(address)[:size].fill(value))


def _memcpy(target, source, size, kind, stream):
    places = _memory_at(target)[:size], _memory_at(source)[:size]
    _by_pointer[stream].run("memcpy", lambda: np.copyto(*places))


class _RuntimeError(RuntimeError):
    pass


properties = {"name": b"Mock GPU", "major": 9, "minor": 0}
properties |= {"maxThreadsPerMultiProcessor": 512, "multiProcessorCount": 1}
cuda = SimpleNamespace(
    Device=_Device,
    Module=_Module,
    Stream=Stream,
    get_current_stream=lambda: _current[0],
    driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda *given: 1),
    runtime=SimpleNamespace(
        CUDARuntimeError=_RuntimeError,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda number: properties,
        memcpyAsync=_memcpy,
        memsetAsync=_memset,
        setDevice=lambda number: None,
    ),
)


def cublas():
    """The library's functions, behind their C prototypes."""
    handles, pointer, long = [None], ctypes.c_void_p, ctypes.c_int64

    def create(handle):
        assert all(stream.captured is None for stream in _streams)
        handle[0] = len(handles)
        handles.append(Stream.null)

    def set_stream(handle, stream):
        handles[handle] = _by_pointer[stream or 0]

    def gemm(handle, flip_a, flip_b, m, n, k, alpha, a, lda, a_gap, b, ldb, b_gap, beta, *rest):
        c, ldc, c_gap, count = rest
        assert (alpha[0], beta[0]) == (1, 0)
        given = (a, flip_a, lda, a_gap), (b, flip_b, ldb, b_gap), (c, 0, ldc, c_gap)
        stacks = [Strided(_memory_at(at).view("float32"), *layout) for at, *layout in given]
        lengths, multiply = (count, m, n, k), Simulator().libraries.gemm
        handles[handle].run("gemm", lambda: multiply("float32", False, lengths, *stacks))

    def plain_gemm(*given):
        *options, a, lda, b, ldb, beta, c, ldc = given
        gemm(*options, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)

    def in_c(function, *parameters):
        return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(lambda *given: function(*given) or 0)

    scalar, matrix = ctypes.POINTER(ctypes.c_float), (pointer, long, long)
    return SimpleNamespace(
        cublasCreate_v2=in_c(create, ctypes.POINTER(pointer)),
        cublasSetStream_v2=in_c(set_stream, pointer, pointer),
        cublasSetWorkspace_v2=in_c(lambda *given: 0, pointer, pointer, ctypes.c_size_t),
        cublasSetMathMode=in_c(lambda _, mode: log.append(("mode", mode)), pointer, ctypes.c_int),
        cublasSgemm_v2_64=in_c(
            *(plain_gemm, pointer, ctypes.c_int, ctypes.c_int, long, long, long),
            *(scalar, pointer, long, pointer, long, scalar, pointer, long),
        ),
        cublasSgemmStridedBatched_64=in_c(
            *(gemm, pointer, ctypes.c_int, ctypes.c_int, long, long, long),
            *(scalar, *matrix, *matrix, scalar, *matrix, long),
        ),
    )
