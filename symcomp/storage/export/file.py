"""The parts of an exported module that are the same for every target."""

from __future__ import annotations

import ast
import base64
import inspect
import math
import textwrap
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.backends.source.interface import public_name
from symcomp.backends.source.layout import wrapped
from symcomp.graph.containers import Layout, is_flat_list
from symcomp.graph.gpu_arrays import on_host
from symcomp.graph.node import Node
from symcomp.graph.state import state_of, values_of
from symcomp.loops.variants import argument_names
from symcomp.ops.notation import printable, type_text
from symcomp.runtime.titles import result_titles
from symcomp.storage.export.embedding import Embedding, Place, is_own, short_name
from symcomp.storage.export.standalone import loader
from symcomp.tensor.stream_state import StreamState

CALLING = "symcomp.storage.export.standalone.calling"
WITHOUT_GRAPHS = {
    ("symcomp.tensor.variable", "Variable"): "symcomp.storage.export.standalone.symbolic"
}
_LONGEST_LISTED = 16


class ExportedFile:
    """Gathers a function's code, its data and what they import."""

    def __init__(self, executor: Any, replaced: Mapping[Place, str]) -> None:
        self.executor, self.specification = executor, executor.specification
        self.embedding = Embedding({**WITHOUT_GRAPHS, **replaced})
        self.imports: dict[str, tuple[str, str | None]] = {"np": ("numpy", None)}
        self.use(CALLING, "Interface", "declared", "unpacked", "unseeded")
        self.entry = public_name(self.specification.options.name)
        self.state = "state" if self.entry != "state" else "state_"
        involved = list(dict.fromkeys([*self.specification.shared, *self.specification.updates]))
        self.keys: dict[Node, str] = {}
        for node, name in zip(involved, argument_names(involved)):
            while name in self.keys.values():
                name += "_"
            self.keys[node] = name
        self.constants = [f"_CONSTANT{k + 1}" for k in range(len(executor.constants))]

    def use(self, module: str, *names: str) -> None:
        self.imports.update({name: (module, name) for name in names})

    def docstring(self) -> str:
        specification = self.specification
        inputs = zip(self.executor.binder.shown, specification.inputs)
        results = zip(result_titles(specification), specification.program.values)
        notes = [f"{name} : {type_text(node)}" for name, node in (*inputs, *results)]
        return "\n".join(map(printable, [self.executor.binder.title, "", *notes]))

    def data(
        self, variants: Sequence[str], interface: str = "Interface", njit: bool = False
    ) -> str:
        """The shared values, the constants, and the description of the function's interface."""
        specification, options = self.specification, self.specification.options
        keys = {state: key for node, key in self.keys.items() if (state := state_of(node))}
        values = (f"{keys[s]!r}: {_array(on_host(x))}" for s, x in values_of(keys).items())
        unseeded = [k for s, k in keys.items() if isinstance(s, StreamState) and not s.seeded]
        settings = {
            "name": repr(options.name),
            "inputs": listed((_declared(x, x.name) for x in specification.inputs), "[]"),
            "read": listed((_declared(x, self.keys[x]) for x in specification.shared), "[]"),
            "written": listed((repr(self.keys[node]) for node in specification.updates), "[]"),
            "layout": _literal(specification.layout),
            "allow_input_downcast": repr(options.allow_input_downcast),
            "titles": listed(map(repr, result_titles(specification) * options.check_nan), "[]"),
            "variants": f"[{', '.join(variants)}]",
        }
        docstring, constants = self.docstring(), zip(self.constants, self.executor.constants)
        arguments = "args, kwargs"
        if not is_flat_list(layout := specification.input_layout):
            arguments = f"_interface.binder.leaves({_literal(layout)}, {arguments}), {{}}"
        return "\n".join(
            [
                f"_state = {listed(values, '{}')}",
                *(f"unseeded(_state, {key!r})" for key in unseeded),
                *(f"{name} = {_array(array)}" for name, array in constants),
                f"_interface = {interface}"
                + listed((f"{k}={v}" for k, v in settings.items()), "()"),
                *[f"{self.entry}_njit = detached(_compiled)"] * njit,
                f"{self.state} = _state",
                f"\n\ndef {self.entry}(*args, **kwargs):",
                f"    {docstring!r}",
                f"    return _interface({self.state}, {arguments})",
            ]
        )

    def text(self, docstring: str, code: Sequence[str], rest: Sequence[str]) -> str:
        """The whole module. What is embedded comes after `code`, and before the `rest`."""
        taken: dict[str, dict[str, str]] = {}
        for local, (module, name) in self.imports.items():
            if is_own(module) and name:
                home, name = self.embedding.add(module, name)
                taken.setdefault(short_name(home), {})[local] = name
        foreign = [(local, *place) for local, place in self.imports.items() if not is_own(place[0])]
        imports = self.embedding.import_lines(sorted(foreign, key=lambda x: (x[1], x[0])))
        sources = (f"{k!r}: {long_string(v)}" for k, v in self.embedding.sources().items())
        bindings = (
            line
            for module, names in taken.items()
            for local, name in names.items()
            for line in wrapped(f"{local} = _embedded({module!r}, {name!r})", "")
        )
        # In a namespace of its own, since the function may be named after a builtin that it needs.
        embedded = f"exec({long_string(inspect.getsource(loader))}, _loader := {{}})\n"
        embedded += '_embedded = _loader["Embedded"]({\n' + ",\n".join(sources) + "})\n"
        rule = "# What follows is support code from symcomp, and then this function's data.\n"
        top = "\n".join(["from __future__ import annotations", *imports])
        parts = [top, *code, rule + embedded + "\n".join(bindings), *rest]
        head = '"""' + docstring.format(entry=self.entry, state=self.state) + '"""\n\n'
        return head + "\n\n\n".join(parts) + "\n"


def listed(items: Iterable[str], brackets: str) -> str:
    """A literal with one item on each line."""
    lines = "".join(textwrap.indent(f"{item},\n", "    ") for item in items)
    return brackets[0] + "\n" * bool(lines) + lines + brackets[1]


def long_string(text: str) -> str:
    return repr(text) if "'''" in text else f"r'''\n{text}'''"


def _literal(layout: Layout) -> str:
    try:
        if ast.literal_eval(repr(layout)) == layout:
            return repr(layout)
    except (ValueError, SyntaxError):
        pass
    raise TypeError(
        "to be exported, inputs and outputs need plain lists, tuples and dicts, with keys such as "
        f"strings or numbers, not {layout}"
    )


def _declared(node: Node, name: str | None) -> str:
    shape = tuple(n if isinstance(n, int) else None for n in node.shape)
    line = node.origin.quote() if node.origin else ""
    return f"declared({name!r}, {node.dtype!r}, {shape}, {line!r})"


def _array(array: np.ndarray) -> str:
    if 0 < array.size <= _LONGEST_LISTED and all(map(math.isfinite, array.flat)):
        return f"np.array({array.tolist()}, {array.dtype.name!r})"
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    text = base64.encodebytes(zlib.compress(data)).decode()
    return f'unpacked({array.dtype.name!r}, {array.shape}, """\n{text}""")'
