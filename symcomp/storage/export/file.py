"""The parts of an exported module that are the same for every target."""

from __future__ import annotations

import ast
import base64
import builtins
import io
import keyword
import math
import re
import textwrap
import tokenize
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.backends.source.layout import wrapped
from symcomp.backends.source.names import identifier
from symcomp.graph.checks import Require, literal_text
from symcomp.graph.containers import Layout
from symcomp.graph.node import Node
from symcomp.graph.state import on_host, state_of, values_of
from symcomp.loops.statements import Check
from symcomp.loops.variants import argument_names
from symcomp.ops.notation import printable, type_text
from symcomp.runtime.titles import result_titles
from symcomp.storage.export.embedding import Embedding, Place, imported_by, is_own, short_name
from symcomp.tensor.stream_state import StreamState

CALLING = "symcomp.storage.export.standalone.calling"
_SYMBOLIC = "symcomp.storage.export.standalone.symbolic"
_LONGEST_LISTED = 16

_LOADER = '''
class _Embedded:
    """A private package, whose modules are imported from text when they are first needed."""

    def __init__(self, sources):
        self.package = f"embedded_{uuid.uuid4().hex}"
        self.sources = {f"{self.package}.{name}": text for name, text in sources.items()}
        self.sources[self.package] = ""
        sys.meta_path.append(self)

    def find_spec(self, name, path, target=None):
        if name in self.sources:
            return importlib.machinery.ModuleSpec(name, self, is_package=name == self.package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        source, file = self.sources[module.__name__], f"<{module.__name__}>"
        module.__file__ = file
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec"), vars(module))

    def __call__(self, module, name):
        return getattr(importlib.import_module(f"{self.package}.{module}"), name)
'''


class ExportedFile:
    """Gathers a function's code, its data and what they import.

    Text may call the entry ``_ENTRY``, since its real name could be any that the code uses.
    """

    def __init__(self, executor: Any, replaced: Mapping[Place, str]) -> None:
        self.executor, self.specification = executor, executor.specification
        self.embedding = Embedding({("symcomp.tensor.variable", "Variable"): _SYMBOLIC, **replaced})
        self.imports: dict[str, tuple[str, str | None]] = {}
        self.imports |= {name: (name, None) for name in ("linecache", "sys", "uuid")}
        self.imports["importlib"] = "importlib.machinery", None
        self.imports["np"] = "numpy", None
        self.use(CALLING, "Interface", "declared", "unpacked", "unseeded")
        entry = identifier(self.specification.options.name or "function")
        wanted = self.specification.options.name or ""
        entry = wanted if wanted.isidentifier() and wanted.isascii() else entry
        self.entry = entry + "_" * (keyword.iskeyword(entry) or entry.startswith("__"))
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

    def without_imports(self, source: str) -> str:
        """Generated source less the imports at its top, which this file takes over."""
        end = 0
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports.update(imported_by(node))
                end = node.end_lineno or end
        return "\n".join(source.split("\n")[end:]).strip()

    def wordings(self, checks: Iterable[Check]) -> str:
        """The class and the message of the error for each check, as a literal."""
        found = []
        for check in checks:
            note = self.executor.note_for(check)
            node = self.executor.requirements[note] if isinstance(note, int) else check.source
            if node is None:
                found.append(("ValueError", "these sizes need another variant"))
                continue
            assert isinstance(node.op, Require)
            quote = f"\n  {node.origin.quote()}" if node.origin and isinstance(note, int) else ""
            found.append((node.op.error, node.op.message + literal_text(quote)))
        return listed(map(repr, found), "()")

    def python_entry(self) -> str:
        specification = self.specification
        inputs = zip(self.executor.binder.shown, specification.inputs)
        results = zip(result_titles(specification), specification.program.values)
        notes = [f"{name} : {type_text(node)}" for name, node in (*inputs, *results)]
        text = "\n    ".join(
            [printable(self.executor.binder.title), "", *map(printable, notes), ""]
        )
        docstring = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n    \n", "\n\n")
        return (
            f'def _ENTRY(*args, **kwargs):\n    """{docstring}"""\n'
            "    return _interface(_STATE, args, kwargs)"
        )

    def data(self, variants: Sequence[str], interface: str = "Interface") -> str:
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
        constants = zip(self.constants, self.executor.constants)
        return "\n".join(
            [
                f"_STATE = {listed(values, '{}')}",
                *(f"unseeded(_STATE, {key!r})" for key in unseeded),
                *(f"{name} = {_array(array)}" for name, array in constants),
                f"_interface = {interface}"
                + listed((f"{k}={v}" for k, v in settings.items()), "()"),
            ]
        )

    def text(self, docstring: str, code: Sequence[str], data: str) -> str:
        """The whole module. Only the bodies of functions in `code` may use what is embedded."""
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
        embedded = "_embedded = _Embedded({\n" + ",\n".join(sources) + "})\n" + "\n".join(bindings)
        rule = "# What follows is support code from symcomp, and then this function's data."
        parts = ["\n".join(imports), *code, rule, _LOADER.strip(), embedded, data]
        head = '"""' + docstring.format(entry=self.entry, state=self.state) + '"""\n\n'
        public = {"_ENTRY": self.entry, "_ENTRY_njit": f"{self.entry}_njit", "_STATE": self.state}
        return head + _with_public_names("\n\n\n".join(parts) + "\n", public)


def listed(items: Iterable[str], brackets: str) -> str:
    """A literal with one item on each line."""
    lines = "".join(textwrap.indent(f"{item},\n", "    ") for item in items)
    return brackets[0] + "\n" * bool(lines) + lines + brackets[1]


def renamed(source: str, names: Mapping[str, str]) -> str:
    """Source with some identifiers replaced, but not attributes or keywords of calls."""
    lines, depth = source.split("\n"), 0
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    for before, token, after in reversed(list(zip(tokens[-1:] + tokens, tokens, tokens[1:]))):
        if token.type == tokenize.OP:
            depth += (token.string in ")]}") - (token.string in "([{")
        is_keyword = depth > 0 and after.string == "="
        is_variable = token.type == tokenize.NAME and before.string != "." and not is_keyword
        if is_variable and token.string in names:
            (row, start), end = token.start, token.end[1]
            if not lines[row - 1].lstrip().startswith(("import ", "from ")):
                line = lines[row - 1]
                lines[row - 1] = line[:start] + names[token.string] + line[end:]
    return "\n".join(lines)


def _with_public_names(source: str, public: Mapping[str, str]) -> str:
    """Gives the public names to their owners, and another name to whatever has one already."""
    imports, code = source.split("\n\n\n", 1)
    moved = {}
    for name in public.values():
        moved[name] = f"{name}_"
        while moved[name] in source:
            moved[name] += "_"
        if hasattr(builtins, name) or name in re.findall(r"(?:import|as|,) (\w+)", imports):
            imports += f"\n{moved[name]} = {name}"
    return imports + "\n\n\n" + renamed(code, {**moved, **public})


def long_string(text: str) -> str:
    return repr(text) if "'''" in text else f"r'''\n{text}'''"


def _literal(layout: Layout) -> str:
    try:
        if ast.literal_eval(repr(layout)) == layout:
            return repr(layout)
    except (ValueError, SyntaxError):
        pass
    raise TypeError(
        "to be exported, outputs need plain lists, tuples and dicts, with keys such as strings or "
        f"numbers, not {layout}"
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
