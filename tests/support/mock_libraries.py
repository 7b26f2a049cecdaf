"""cuDNN's convolutions, and the solvers of cuBLAS and cuSOLVER, behind their prototypes.

They follow the headers, and so are no evidence about how the libraries really behave.
"""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace

import mock_cupy
import numpy as np
from scipy.linalg import blas, lapack

from symcomp.backends.cuda.libraries.interface import Layer
from symcomp.backends.cuda.runtime.simulator import Simulator

WORKSPACE, NOT_SUPPORTED = 512, 3000


def _in_c(function, *parameters):
    return ctypes.CFUNCTYPE(c_int, *parameters)(lambda *given: function(*given) or 0)


def cudnn(supported):
    """For float32 in the memory of `mock_cupy`, with only the `supported` algorithms."""
    objects, functions = [None], {"GetErrorString": lambda status: b"CUDNN_STATUS_NOT_SUPPORTED"}

    def create(made):
        made[0] = len(objects)
        objects.append(SimpleNamespace())

    def setter(*fields, kind=c_int):
        def assign(which, *values):
            vars(objects[which]).update(zip(fields, values))

        return _in_c(assign, c_void_p, *[kind] * len(fields))

    def workspace(handle, first, second, convolution, result, algorithm, size):
        size[0] = WORKSPACE
        return NOT_SUPPORTED * (algorithm not in supported)

    def direction(letters):
        def run(handle, alpha, a, a_at, b, b_at, convolution, algorithm, room, size, beta, c, c_at):
            how, arrays = (
                objects[convolution],
                dict(zip(letters, [(a, a_at), (b, b_at), (c, c_at)])),
            )
            assert (alpha[0], beta[0], how.mode, how.top, how.left) == (1, 0, 1, 0, 0)
            assert len(mock_cupy._memory_at(room)) >= size == WORKSPACE
            described = [objects[arrays[letter][0]] for letter in "xky"]
            shapes = [(each.n, each.c, each.h, each.w) for each in described]
            steps = (how.u, how.v), (how.d, how.e)
            layer = Layer("float32", False, letters[2], *steps, how.groups, *shapes)
            memory = [mock_cupy._memory_at(arrays[letter][1]).view("float32") for letter in "xky"]
            mock_cupy.log.append(("algorithm", algorithm, "math", how.math))
            stream = mock_cupy._by_pointer[objects[handle].stream or 0]
            stream.run("convolve", lambda: Simulator().libraries.convolve(layer, *memory, None))

        scalar, array = POINTER(c_float), (c_void_p, c_void_p)
        how = c_void_p, c_int, c_void_p, c_size_t
        return _in_c(run, c_void_p, scalar, *array, *array, *how, scalar, *array)

    for kind in "", "TensorDescriptor", "FilterDescriptor", "ConvolutionDescriptor":
        functions[f"Create{kind}"] = _in_c(create, POINTER(c_void_p))
    for name, letters in {"Forward": "xky", "BackwardData": "kyx", "BackwardFilter": "xyk"}.items():
        functions[f"Convolution{name}"] = direction(letters)
        parameters = *[c_void_p] * 5, c_int, POINTER(c_size_t)
        functions[f"GetConvolution{name}WorkspaceSize"] = _in_c(workspace, *parameters)
    functions |= {
        "SetStream": setter("stream", kind=c_void_p),
        "SetTensor4dDescriptor": setter("format", "dtype", *"nchw"),
        "SetFilter4dDescriptor": setter("dtype", "format", *"nchw"),
        "SetConvolution2dDescriptor": setter("top", "left", *"uvde", "mode", "dtype"),
        "SetConvolutionGroupCount": setter("groups"),
        "SetConvolutionMathType": setter("math"),
    }
    return SimpleNamespace(**{f"cudnn{name}": function for name, function in functions.items()})


def _at(address, dtype, *shape):
    """A column-major array in the host's memory."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(int(address)), order="F")


def _getrf(n, a, stride, swaps, info):
    matrix = _at(a, "float64", stride, n)
    matrix[...], rows, _at(info, "int32", 1)[0] = lapack.dgetrf(matrix)
    _at(swaps, "int32", n)[...] = rows + 1


def _potrf(upper, n, a, stride, info):
    matrix = _at(a, "float64", stride, n)
    matrix[...], _at(info, "int32", 1)[0] = lapack.dpotrf(matrix, lower=not upper, clean=False)


def cublas():
    """For float64 in the host's memory."""

    def trsm(handle, right, upper, flip, unit, m, n, alpha, a, a_stride, b, b_stride):
        assert (a_stride, b_stride) == (n if right else m, m)
        a, b = _at(a, "float64", a_stride, a_stride), _at(b, "float64", m, n)
        b[...] = blas.dtrsm(alpha[0], a, b, right, not upper, flip, unit)

    def trsm_batched(*given):
        *options, a, a_stride, b, b_stride, count = given
        for a_at, b_at in zip(_at(a, "uint64", count), _at(b, "uint64", count)):
            trsm(*options, a_at, a_stride, b_at, b_stride)

    def getrf_batched(handle, n, table, stride, swaps, info, count):
        for i, a in enumerate(_at(table, "uint64", count)):
            _getrf(n, a, stride, swaps + 4 * n * i, info + 4 * i)

    solve = c_void_p, *[c_int] * 4, c_int64, c_int64, POINTER(c_double), *[c_void_p, c_int64] * 2
    factor = c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p, c_int
    settings = "Create_v2", "SetStream_v2", "SetWorkspace_v2", "SetMathMode"
    return SimpleNamespace(
        **{f"cublas{name}": lambda *given: 0 for name in settings},
        cublasDtrsm_v2_64=_in_c(trsm, *solve),
        cublasDtrsmBatched_64=_in_c(trsm_batched, *solve, c_int64),
        cublasDgetrfBatched=_in_c(getrf_batched, *factor),
    )


class HostArray(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))


def cupy_on_the_host():
    """What the solvers need of CuPy, which has the bindings of cuSOLVER."""

    def addresses(grid, block, arguments):
        table, first, gap, count = arguments
        assert grid[0] * block[0] >= count
        _at(table, "uint64", count)[...] = first + gap * np.arange(count, dtype="uint64")

    def potrf_batched(handle, upper, n, table, stride, info, count):
        for i, a in enumerate(_at(table, "uint64", count)):
            _potrf(upper, n, a, stride, info + 4 * i)

    cusolver = SimpleNamespace(
        dgetrf_bufferSize=lambda handle, m, n, a, stride: 1,
        dgetrf=lambda handle, m, n, a, stride, room, swaps, info: _getrf(n, a, stride, swaps, info),
        dpotrf_bufferSize=lambda handle, upper, n, a, stride: 1,
        dpotrf=lambda handle, upper, n, a, stride, room, size, i: _potrf(upper, n, a, stride, i),
        dpotrfBatched=potrf_batched,
    )
    cuda = SimpleNamespace(
        cusolver=cusolver,
        Device=lambda: SimpleNamespace(cusolver_handle=1),
        get_current_stream=lambda: SimpleNamespace(ptr=0),
        runtime=SimpleNamespace(memcpyAsync=lambda *given: ctypes.memmove(*given[:3])),
    )
    return SimpleNamespace(
        cuda=cuda, empty=HostArray, tril=np.tril, where=np.where, RawKernel=lambda *_: addresses
    )
