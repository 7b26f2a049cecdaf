"""Extracts the definitions that some code needs from symcomp's own modules, as source text."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import NamedTuple

Place = tuple[str, str]  # a module, and a name in it
Import = tuple[str, str, str | None]  # a local name, a module, and the name there

_EVERYTHING = "*"


class _Statement(NamedTuple):
    text: str
    defines: frozenset[str]
    uses: frozenset[tuple[str, str | None]]  # each name, with the attribute that is taken of it
    inner_imports: dict[str, list[Import]]  # from symcomp, by their text


class _Module(NamedTuple):
    docstring: str
    imports: dict[str, tuple[str, str | None]]  # for each local name, the module and its name there
    statements: list[_Statement]


def is_own(module: str) -> bool:
    return module.partition(".")[0] == "symcomp"


def short_name(module: str) -> str:
    return "_".join(module.split(".")[-2:])


class Embedding:
    """A set of modules that import only one another and other packages.

    Wherever one of the `replaced` names is imported, it comes from the module given there instead.
    """

    def __init__(self, replaced: Mapping[Place, str]) -> None:
        self.replaced = replaced
        self.kept: dict[str, set[int]] = {}
        self.needed: set[Place] = set()

    def imports_of(self, module: str) -> dict[str, tuple[str, str | None]]:
        """A module's own uses of a name that is replaced go to the replacement too."""
        own = {name: (home, name) for (old, name), home in self.replaced.items() if old == module}
        return {**_parsed(module).imports, **own}

    def home(self, module: str, name: str) -> Place:
        """Where a name is defined."""
        while (module, name) not in self.replaced and is_own(module):
            source, original = _parsed(module).imports.get(name, (module, None))
            if original is None or not is_own(source) or _submodule(source, original):
                return module, name
            module, name = source, original
        return self.replaced.get((module, name), module), name

    def add(self, module: str, name: str) -> Place:
        """Includes a definition and all that it uses. Returns its home."""
        pending = [home := self.home(module, name)]
        while pending:
            place = pending.pop()
            if place not in self.needed:
                self.needed.add(place)
                pending += self.keep(*place)
        return home

    def keep(self, module: str, name: str) -> Iterator[Place]:
        parsed, kept = _parsed(module), self.kept.setdefault(module, set())
        if name != _EVERYTHING and name not in self.imports_of(module):
            is_defined = any(name in statement.defines for statement in parsed.statements)
            name = name if is_defined else "__getattr__"
        for k, statement in enumerate(parsed.statements):
            wanted = name == _EVERYTHING or name in statement.defines or not statement.defines
            if wanted and k not in kept:
                kept.add(k)
                for used, attribute in statement.uses:
                    yield from self.resolve(module, used, attribute)
                for _, source, original in itertools.chain(*statement.inner_imports.values()):
                    yield self.target(source, original or "", None)

    def resolve(self, module: str, name: str, attribute: str | None) -> Iterator[Place]:
        source, original = self.imports_of(module).get(name, (None, None))
        if source is None:
            yield module, _EVERYTHING if name == "globals" else name
            return
        self.needed.add((module, name))
        if is_own(source) and original:
            yield self.target(source, original, attribute)

    def target(self, source: str, name: str, attribute: str | None) -> Place:
        """What an import is needed for: a definition, or part or all of a module."""
        inner = _submodule(source, name)
        return (inner, attribute or _EVERYTHING) if inner else self.home(source, name)

    def sources(self) -> dict[str, str]:
        """The text of each module, by its short name."""
        texts = {}
        for module in sorted(self.kept):
            parsed, imports = _parsed(module), self.imports_of(module).items()
            used = [(local, *place) for local, place in imports if (module, local) in self.needed]
            head = [f'"""{parsed.docstring}"""', "from __future__ import annotations"]
            body = (self.redirected(parsed.statements[k]) for k in sorted(self.kept[module]))
            top = "\n".join([*head, *self.import_lines(used)])
            texts[short_name(module)] = "\n\n".join([top, *body]) + "\n"
        return texts

    def redirected(self, statement: _Statement) -> str:
        text = statement.text
        for original, imports in statement.inner_imports.items():
            text = text.replace(original, "; ".join(self.import_lines(imports)))
        return text

    def import_lines(self, imports: Iterable[Import]) -> list[str]:
        groups: dict[str, list[str]] = {}
        lines = []
        for local, source, name in imports:
            if name is None:
                is_renamed = local != source.partition(".")[0]
                lines.append(f"import {source}" + f" as {local}" * is_renamed)
                continue
            if is_own(source) and (inner := _submodule(source, name)):
                source, name = ".", short_name(inner)
            elif is_own(source):
                source, name = self.home(source, name)
                source = f".{short_name(source)}"
            groups.setdefault(source, []).append(name + f" as {local}" * (local != name))
        return lines + [f"from {s} import {', '.join(ns)}" for s, ns in groups.items()]


@functools.cache
def _submodule(package: str, name: str) -> str | None:
    spec = find_spec(package)
    is_package = spec is not None and spec.submodule_search_locations is not None
    return f"{package}.{name}" if is_package and find_spec(f"{package}.{name}") else None


@functools.cache
def _parsed(module: str) -> _Module:
    spec = find_spec(module)
    source = spec.loader.get_source(module)  # type: ignore[union-attr]
    tree, lines = ast.parse(source), source.split("\n")
    docstring = ast.get_docstring(tree) or ""
    parsed = _Module(docstring.partition("\n")[0], {}, [])
    for node in tree.body[bool(docstring) :]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            parsed.imports.update(_imported_by(node))
            continue
        start = min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))) - 1
        while start and lines[start - 1].startswith("#"):
            start -= 1
        text = "\n".join(lines[start : node.end_lineno])
        inner = {
            ast.get_source_segment(source, x) or "": [(k, *v) for k, v in _imported_by(x).items()]
            for x in ast.walk(node)
            if isinstance(x, ast.ImportFrom) and is_own(x.module or "")
        }
        if not text.startswith(("if __name__", "if TYPE_CHECKING")):
            uses = frozenset(_used_by(node))
            parsed.statements.append(_Statement(text, _defined_by(node), uses, inner))
    return parsed


def _imported_by(node: ast.Import | ast.ImportFrom) -> dict[str, tuple[str, str | None]]:
    if isinstance(node, ast.Import):
        return {x.asname or x.name.partition(".")[0]: (x.name, None) for x in node.names}
    return {x.asname or x.name: (node.module or "", x.name) for x in node.names}


def _defined_by(node: ast.stmt) -> frozenset[str]:
    """No names at all for a statement that runs for its effect, and so is always kept."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        decorators = (ast.unparse(x) for x in node.decorator_list)
        registers = any(text.startswith(("lower_", "overload")) for text in decorators)
        return frozenset([] if registers else [node.name])
    # Changing an item of something counts as part of its definition.
    changed = (x for x in ast.walk(node) if isinstance(getattr(x, "ctx", None), ast.Store))
    imports = (x for x in ast.walk(node) if isinstance(x, ast.Import | ast.ImportFrom))
    assigned = (ast.unparse(x).replace("[", ".").partition(".")[0] for x in changed)
    return frozenset(assigned).union(*map(_imported_by, imports))


def _used_by(statement: ast.stmt) -> Iterator[tuple[str, str | None]]:
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield node.value.id, node.attr
        elif isinstance(node, ast.Name):
            yield node.id, None
        else:
            # Annotations are never evaluated.
            hints = getattr(node, "annotation", None), getattr(node, "returns", None)
            pending += [child for child in ast.iter_child_nodes(node) if child not in hints]
