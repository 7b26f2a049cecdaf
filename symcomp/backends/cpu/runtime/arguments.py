"""Native code that checks a call's arguments against a table, and finds their data and sizes."""

import struct
from string import Template

import llvmlite.binding as llvm
import numpy as np

from symcomp.backends.cpu.runtime.signature import Signature
from symcomp.graph.dtypes import DTYPES, DType
from symcomp.graph.sizes import LARGEST_ARGUMENT

_ARGUMENTS = """
%object = type { [$before_type x i8], ptr }
; data, rank, sizes, strides, base, dtype, flags
%array = type { %object, ptr, i32, ptr, ptr, ptr, ptr, i32 }
; scalar type, kind, character, byte order, flags, number
%dtype = type { %object, ptr, i8, i8, i8, i8, i32 }
; the driver, inputs, words, results, whether single; then an %input for each input
%table = type { ptr, i64, i64, i64, i64 }
; a bit for each accepted dtype number, NumPy's scalar type, the width if a float, the Python type
; of its integers and their range, rank; then each size, or -1
%input = type { i64, ptr, i64, ptr, i64, i64, i64 }

@PyFloat_Type = external global i8
@symcomp_ndarray = external global i8
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @llvm.umax.i64(i64, i64)

; Where the value of a scalar is, converted into %cell if need be; null if that would change it.
define internal ptr @scalar_data(ptr %x, ptr %type, ptr %input, ptr %cell) {
  %overflow.at = alloca i32
  %wanted = load %input, ptr %input
  %scalar.type = extractvalue %input %wanted, 1
  %width = extractvalue %input %wanted, 2
  %is.numpy = icmp eq ptr %type, %scalar.type
  br i1 %is.numpy, label %numpy, label %python
numpy:
  %inside = getelementptr %object, ptr %x, i64 1
  ret ptr %inside
python:
  %is.float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is.float, label %float, label %other
float:
  %given = call double @PyFloat_AsDouble(ptr %x)
  br label %real
other:
  %integer.type = extractvalue %input %wanted, 3
  %is.integer = icmp eq ptr %type, %integer.type
  br i1 %is.integer, label %integer, label %refuse
integer:
  %n = call i64 @PyLong_AsLongLongAndOverflow(ptr %x, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %low = extractvalue %input %wanted, 4
  %high = extractvalue %input %wanted, 5
  %read = icmp eq i32 %overflow, 0
  %above = icmp sge i64 %n, %low
  %below = icmp sle i64 %n, %high
  %between = and i1 %above, %below
  %fits = and i1 %read, %between
  br i1 %fits, label %fitting, label %refuse
fitting:
  store i64 %n, ptr %cell  ; the low bytes come first, so this serves every width
  %converted = sitofp i64 %n to double
  %stays.integer = icmp eq i64 %width, 0
  br i1 %stays.integer, label %accept, label %real
real:
  %value = phi double [%given, %float], [%converted, %fitting]
  store double %value, ptr %cell
  switch i64 %width, label %refuse [i64 8, label %accept  i64 4, label %narrow]
narrow:
  %single = fptrunc double %value to float
  store float %single, ptr %cell
  %back = fpext float %single to double
  %same = fcmp ueq double %back, %value
  br i1 %same, label %accept, label %refuse
accept:
  ret ptr %cell
refuse:
  ret ptr null
}

; Fill %words with a pointer for each input and then the unknown sizes, if all arguments fit.
define internal i1 @unpack(ptr %table, ptr %args, i64 %count, ptr %words, ptr %cells) {
entry:
  %first = getelementptr %table, ptr %table, i64 1
  %first.size = getelementptr i64, ptr %words, i64 %count
  br label %each
each:
  %i = phi i64 [0, %entry], [%i.next, %accept]
  %input = phi ptr [%first, %entry], [%input.next, %accept]
  %size.out = phi ptr [%first.size, %entry], [%size.out.next, %accept]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %argument, label %done
argument:
  %x.at = getelementptr ptr, ptr %args, i64 %i
  %x = load ptr, ptr %x.at
  %type.at = getelementptr %object, ptr %x, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %wanted = load %input, ptr %input
  %rank = extractvalue %input %wanted, 6
  %shape = getelementptr %input, ptr %input, i64 1
  %is.array = icmp eq ptr %type, @symcomp_ndarray
  br i1 %is.array, label %array, label %other
other:
  %rankless = icmp eq i64 %rank, 0
  br i1 %rankless, label %scalar, label %refuse
scalar:
  %cell = getelementptr i64, ptr %cells, i64 %i
  %value.at = call ptr @scalar_data(ptr %x, ptr %type, ptr %input, ptr %cell)
  %lossy = icmp eq ptr %value.at, null
  br i1 %lossy, label %refuse, label %accept
array:
  %fields = load %array, ptr %x
  %elements = extractvalue %array %fields, 1
  %x.rank.32 = extractvalue %array %fields, 2
  %sizes = extractvalue %array %fields, 3
  %dtype.at = extractvalue %array %fields, 6
  %flags = extractvalue %array %fields, 7
  %dtype = load %dtype, ptr %dtype.at
  %order = extractvalue %dtype %dtype, 4
  %number.32 = extractvalue %dtype %dtype, 6
  %number = zext i32 %number.32 to i64
  %numbers = extractvalue %input %wanted, 0
  %builtin = icmp ult i64 %number, 64
  %shifted = lshr i64 %numbers, %number
  %listed = trunc i64 %shifted to i1
  %number.ok = select i1 %builtin, i1 %listed, i1 false
  %order.ok = icmp ne i8 %order, 62  ; not '>'
  %x.rank = zext i32 %x.rank.32 to i64
  %rank.ok = icmp eq i64 %x.rank, %rank
  %layout = and i32 %flags, 257  ; C_CONTIGUOUS | ALIGNED
  %layout.ok = icmp eq i32 %layout, 257
  %dtype.ok = and i1 %number.ok, %order.ok
  %form.ok = and i1 %rank.ok, %layout.ok
  %ok = and i1 %dtype.ok, %form.ok
  br i1 %ok, label %axes, label %refuse
axes:
  %axis = phi i64 [0, %array], [%axis.next, %static], [%axis.next, %unknown]
  %out = phi ptr [%size.out, %array], [%out, %static], [%out.next, %unknown]
  %volume = phi i64 [1, %array], [%volume.next, %static], [%volume.next, %unknown]
  %more.axes = icmp ult i64 %axis, %rank
  br i1 %more.axes, label %measure, label %measured
measured:
  %vast = icmp ugt i64 %volume, $largest_argument
  br i1 %vast, label %refuse, label %accept
measure:
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %size = load i64, ptr %size.at
  %factor = call i64 @llvm.umax.i64(i64 %size, i64 1)
  %volume.next = mul i64 %volume, %factor  ; NumPy has checked that this fits
  %declared.at = getelementptr i64, ptr %shape, i64 %axis
  %declared = load i64, ptr %declared.at
  %axis.next = add i64 %axis, 1
  %varies = icmp slt i64 %declared, 0
  br i1 %varies, label %unknown, label %static
static:
  %equal = icmp eq i64 %size, %declared
  br i1 %equal, label %axes, label %refuse
unknown:
  store i64 %size, ptr %out
  %out.next = getelementptr i64, ptr %out, i64 1
  br label %axes
accept:
  %data = phi ptr [%value.at, %scalar], [%elements, %measured]
  %size.out.next = phi ptr [%size.out, %scalar], [%out, %measured]
  %word = getelementptr ptr, ptr %words, i64 %i
  store ptr %data, ptr %word
  %input.next = getelementptr i64, ptr %shape, i64 %rank
  %i.next = add i64 %i, 1
  br label %each
done:
  ret i1 true
refuse:
  ret i1 false
}
"""

# Python's type that the entry takes for a scalar. For a complex input, Python converts them all.
_WHOLE_NUMBERS = {"bool": bool, "complex": None}


def table_for(start: int, signature: Signature) -> bytes:
    """Describe a driver in the layout of ``%table``."""
    count = len(signature.inputs)
    words = [start, count, count + signature.unknown_sizes]
    words += [signature.result_count, signature.single]
    for name, shape in signature.inputs:
        dtype, row = np.dtype(name), DTYPES[name]
        # C's long and long long have different numbers even where they are the same type.
        numbers = {np.dtype(code).num for code in "?bBhHiIlLqQfdFD" if np.dtype(code) == dtype}
        words += [sum(1 << number for number in numbers), id(dtype.type)]
        words += [dtype.itemsize if row.kind == "float" else 0]
        words += [id(_WHOLE_NUMBERS.get(row.kind, int)), *exact_integers(row), len(shape)]
        words += [-1 if size is None else size for size in shape]
    return struct.pack(f"{len(words)}q", *words)


def exact_integers(row: DType) -> tuple[int, int]:
    """A range of int64 values that a dtype holds without loss."""
    limit = 2 ** min(row.digits, 63)
    return -limit if row.kind in ("signed", "float") else 0, limit - (row.kind != "float")


def definitions() -> str:
    """The IR, which is loaded with the entry's."""
    llvm.add_symbol("symcomp_ndarray", id(np.ndarray))
    return Template(_ARGUMENTS).substitute(
        before_type=object.__basicsize__ - 8, largest_argument=LARGEST_ARGUMENT
    )
