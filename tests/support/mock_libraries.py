"""The part of cuDNN that convolutions use, behind its C prototypes, on the memory of `mock_cupy`.

It follows the headers, and so is no evidence about how the library really behaves.
"""

import ctypes
from ctypes import POINTER, c_float, c_int, c_size_t, c_void_p
from types import SimpleNamespace

import mock_cupy

from symcomp.backends.cuda.libraries.interface import Layer
from symcomp.backends.cuda.runtime.simulator import Simulator

WORKSPACE, NOT_SUPPORTED = 512, 3000


def _in_c(function, *parameters):
    return ctypes.CFUNCTYPE(c_int, *parameters)(lambda *given: function(*given) or 0)


def cudnn(supported):
    """For float32, with only the `supported` algorithms."""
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
