"""A Numba target that stops at unoptimized LLVM IR.

Numba's own target optimizes each function and emits its machine code, then does both again for
every caller. This one only collects IR, so that a whole module is optimized and emitted once.
It also loads only the parts of Numba that scalar loops on pointers need.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, codegen, cpu, dispatcher, target_extension, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.descriptors import TargetDescriptor
from numba.extending import lower_builtin, models, register_model

from symcomp.backends.cpu.compiler.short_calls import Description, begin_function

NAME = "symcomp"


class Pointer(types.CPointer):
    """A pointer whose elements are stored as NumPy stores them; Numba's own mishandles bool."""

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


register_model(Pointer)(models.PointerModel)


@lower_builtin(operator.getitem, Pointer, types.Integer)
def _read(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    value = builder.load(builder.gep(args[0], [args[1]], inbounds=True))
    if signature.return_type == types.boolean:
        return builder.icmp_unsigned("!=", value, value.type(0))
    return value


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _write(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
    pointer, index, value = args
    dtype = signature.args[0].dtype
    value = context.cast(builder, value, signature.args[2], dtype)
    context.pack_value(builder, dtype, value, builder.gep(pointer, [index], inbounds=True))


class Library(codegen.CodeLibrary):
    """The IR of one function, and the libraries of the functions that it calls."""

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
        self.modules: list[str] = []
        self.callees: list[Library] = []

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(cgutils.normalize_ir_text(str(module)))

    def add_linking_library(self, library: "Library") -> None:
        self.callees.append(library)

    def finalize(self) -> None:
        self._finalized = True

    def get_llvm_str(self) -> str:
        return "\n".join(self.modules)

    def get_function(self, name: str) -> None:
        raise NotImplementedError("a library of this target holds only text")

    def get_asm_str(self) -> str:
        raise NotImplementedError("a library of this target holds no machine code")

    def all_modules(self) -> list[str]:
        """The IR of this function and of all that it reaches, each module once."""
        found, pending = {self: None}, [self]
        while pending:
            fresh = dict.fromkeys(each for each in pending.pop().callees if each not in found)
            found.update(fresh)
            pending.extend(fresh)
        return [module for library in found for module in library.modules]


class _Codegen(codegen.Codegen):
    _library_class = Library

    def __init__(self) -> None:
        codegen.initialize_llvm()
        self._triple = llvm.get_process_triple()
        machine = llvm.Target.from_triple(self._triple).create_target_machine()
        self._target_data = machine.target_data
        self._data_layout = str(self._target_data)

    def _create_empty_module(self, name: str) -> ir.Module:
        module = ir.Module(cgutils.normalize_ir_text(name))
        module.triple, module.data_layout = self._triple, self._data_layout
        return module

    def _add_module(self, module: Any) -> None:
        raise NotImplementedError("this target runs nothing")


class _TypingContext(typing.Context):
    def init(self) -> None:
        self._operators: dict[tuple, Any] = {}

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        # Numba ranks every overload again at each use of an operator.
        builtin = isinstance(getattr(function, "typing_key", None), BuiltinFunctionType)
        if keywords or not builtin:
            return super().resolve_function_type(function, args, keywords)
        key = (function, *args)
        if key not in self._operators:
            self._operators[key] = super().resolve_function_type(function, args, keywords)
        return self._operators[key]

    def resolve_value_type(self, value: Any) -> Any:
        if value is range or value is bool:  # which each `for` and `if` calls
            return self._lookup_global(value)  # Numba would first import its containers to compare
        return super().resolve_value_type(value)

    def load_additional_registries(self) -> None:
        self.install_registry(import_module("numba.core.typing.mathdecl").registry)


class _Context(cpu.CPUContext):
    allow_dynamic_globals = False  # an address in the code would be wrong in the next process

    def init(self) -> None:
        self.is32bit = False
        self._internal_codegen = _Codegen()
        self._sizes: dict[ir.Type, int] = {}

    def get_abi_sizeof(self, kind: ir.Type) -> int:
        if kind not in self._sizes:  # llvmlite parses a whole module to answer
            self._sizes[kind] = super().get_abi_sizeof(kind)
        return self._sizes[kind]

    def load_additional_registries(self) -> None:
        for name in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            import_module(f"numba.cpython.{name}")
        self.install_registry(import_module("numba.cpython.mathimpl").registry)

    def post_lowering(self, module: ir.Module, library: Library) -> None:
        """Link nothing: generated code does not use Numba's runtime."""

    def get_constant_generic(self, builder: ir.IRBuilder, kind: types.Type, value: Any) -> ir.Value:
        if isinstance(kind, types.Dispatcher):  # its type says all; Numba would embed its address
            return self.get_dummy_value()
        return super().get_constant_generic(builder, kind, value)

    def get_executable(self, library: Library, description: Any, environment: Any) -> Callable:
        def refuse(*args: Any) -> None:
            raise TypeError(f"{description.qualname} can be called only from compiled code")

        return refuse


class _Descriptor(TargetDescriptor):
    options = cpu.CPUTargetOptions

    @cached_property
    def typing_context(self) -> _TypingContext:
        return _TypingContext()

    @cached_property
    def target_context(self) -> _Context:
        return _Context(self.typing_context, NAME)


class _Dispatcher(dispatcher.Dispatcher):
    targetdescr = _Descriptor(NAME)

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled  # there is no entry from Python


class Compiled(NamedTuple):
    """A function of Numba's convention, which leaves values of the `returned` types in words."""

    context: Any
    description: Description
    library: Library
    returned: Sequence[types.Type] = ()


class Specialized(ABC):
    """A function that is translated once for each set of argument types.

    Unlike Numba's dispatchers, it leaves nothing in global registries. It stands for its own type
    when it is passed to `launch`.
    """

    @cached_property
    def compiled(self) -> dict[tuple, Compiled]:
        return {}

    def specialize(self, kinds: tuple[types.Type, ...]) -> Compiled:
        if kinds not in self.compiled:
            with global_compiler_lock, target_extension.target_override(NAME):
                self.compiled[kinds] = self.translate(kinds)
        return self.compiled[kinds]

    @abstractmethod
    def translate(self, kinds: tuple[types.Type, ...]) -> Compiled: ...


@contextmanager
def new_function(
    name: str, kinds: tuple[types.Type, ...], noalias: bool
) -> Iterator[tuple[Compiled, ir.IRBuilder, list[ir.Value]]]:
    """A function in a library of its own, with a builder for its body, and its arguments."""
    shared = _Dispatcher.targetdescr.target_context
    shared.refresh()
    context = shared.subtarget(error_model=callconv.create_error_model("numpy", shared))
    library, module = context.codegen().create_library(name), context.create_module(name)
    description, builder, values = begin_function(context, module, name, kinds, noalias)
    with context.push_code_library(library):
        yield Compiled(context, description, library), builder, values
    library.add_ir_module(module)
    # Blocks and instructions form cycles, which the collector is slow to free.
    for block in (block for function in module.functions for block in function.blocks):
        block.instructions.clear()
        block.terminator = None


_OPTIONS = {
    "nopython": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "error_model": "numpy",
    "boundscheck": False,
    "debug": False,
}


def _jit_overload(**options: Any) -> Callable:
    """Numba compiles those of its builtins that are written in Python through this."""
    return lambda function: _Dispatcher(function, targetoptions={**options, **_OPTIONS})


class _Target(target_extension.CPU):
    """Inherits everything that is registered for the CPU."""


target_extension.target_registry[NAME] = _Target
target_extension.dispatcher_registry[_Target] = _Dispatcher
target_extension.jit_registry[_Target] = _jit_overload
