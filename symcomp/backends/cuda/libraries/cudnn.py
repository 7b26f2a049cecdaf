"""cuDNN's convolutions, called directly."""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from symcomp.backends.cuda.libraries.interface import Layer
from symcomp.backends.cuda.libraries.loading import load

_DATA_TYPES = {"float32": 0, "float64": 1}
_NCHW, _CROSS_CORRELATION = 0, 1
_DEFAULT_MATH, _FMA_MATH = 0, 3  # the default allows TF32
_NOT_SUPPORTED, _NO_MEMORY = range(3000, 4000), (4003, 4004)


class _Direction(NamedTuple):
    name: str
    operands: str
    algorithms: tuple[int, ...]


# By the array that is computed. The algorithms are direct sums, of which the deterministic ones
# come first. FFT and Winograd would spread NaN, and lose small elements beside large ones.
DIRECTIONS = {
    "y": _Direction("Forward", "xk", (1, 0)),
    "x": _Direction("BackwardData", "ky", (1, 0)),
    "k": _Direction("BackwardFilter", "xy", (1, 3, 0)),
}


class Cudnn:
    """A handle, with descriptors that are filled in afresh for each convolution."""

    def __init__(self) -> None:
        self.library = load("cudnn", "convolutions need cuDNN")
        self.library.cudnnGetErrorString.restype = ctypes.c_char_p
        self.handle, self.convolution = self.create(""), self.create("ConvolutionDescriptor")
        kinds = {"x": "Tensor", "k": "Filter", "y": "Tensor"}
        self.arrays = {letter: self.create(f"{kind}Descriptor") for letter, kind in kinds.items()}
        self.choice = functools.lru_cache(1024)(self.choose)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"cudnn{name}")(*arguments):
            message = f"cudnn{name} failed: {self.library.cudnnGetErrorString(status).decode()}"
            if status in _NOT_SUPPORTED:
                raise NotImplementedError(message)
            raise (MemoryError if status in _NO_MEMORY else RuntimeError)(message)

    def create(self, kind: str) -> c_void_p:
        self.call(f"Create{kind}", byref(made := c_void_p()))
        return made

    def describe(self, layer: Layer) -> list[c_void_p]:
        """The descriptors of both operands, of the convolution, and of the result."""
        kind, arrays, convolution = _DATA_TYPES[layer.dtype], self.arrays, self.convolution
        self.call("SetTensor4dDescriptor", arrays["x"], _NCHW, kind, *layer.x)
        self.call("SetTensor4dDescriptor", arrays["y"], _NCHW, kind, *layer.y)
        self.call("SetFilter4dDescriptor", arrays["k"], kind, _NCHW, *layer.k)
        geometry = 0, 0, *layer.stride, *layer.dilation  # there is no padding
        self.call("SetConvolution2dDescriptor", convolution, *geometry, _CROSS_CORRELATION, kind)
        self.call("SetConvolutionGroupCount", convolution, layer.groups)
        self.call("SetConvolutionMathType", convolution, _DEFAULT_MATH if layer.fast else _FMA_MATH)
        operands = DIRECTIONS[layer.result].operands
        return [*(arrays[letter] for letter in operands), convolution, arrays[layer.result]]

    def choose(self, layer: Layer) -> tuple[int, int]:
        """The first algorithm that takes this layer, and the bytes of its workspace."""
        direction, size = DIRECTIONS[layer.result], c_size_t()
        query, described = f"GetConvolution{direction.name}WorkspaceSize", self.describe(layer)
        for algorithm in direction.algorithms:
            try:
                self.call(query, self.handle, *described, algorithm, byref(size))
            except NotImplementedError:
                continue
            return algorithm, size.value
        raise NotImplementedError(f"cuDNN has no direct algorithm for {layer}")

    def convolve(self, stream: int, layer: Layer, x: Any, k: Any, y: Any, workspace: Any) -> None:
        direction, real = DIRECTIONS[layer.result], np.ctypeslib.as_ctypes_type(layer.dtype)
        algorithm, size = self.choice(layer)
        first, second, convolution, result = self.describe(layer)
        at = {letter: c_void_p(int(pointer)) for letter, pointer in zip("xky", (x, k, y))}
        self.call("SetStream", self.handle, c_void_p(stream))
        self.call(
            f"Convolution{direction.name}",
            *(self.handle, byref(real(1))),
            *(first, at[direction.operands[0]], second, at[direction.operands[1]]),
            *(convolution, algorithm, c_void_p(int(workspace)), c_size_t(size)),
            *(byref(real(0)), result, at[layer.result]),
        )
