"""Imports the modules that an exported file carries as text."""

import importlib.machinery
import linecache
import sys
import uuid
from typing import Any


class Embedded:
    """A private package, whose modules are imported from text when they are first needed."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.package = f"embedded_{uuid.uuid4().hex}"
        self.sources = {f"{self.package}.{name}": text for name, text in sources.items()}
        self.sources[self.package] = ""
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in self.sources:
            return importlib.machinery.ModuleSpec(name, self, is_package=name == self.package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        source, file = self.sources[module.__name__], f"<{module.__name__}>"
        module.__file__ = file
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec"), vars(module))

    def __call__(self, module: str, name: str) -> Any:
        return getattr(importlib.import_module(f"{self.package}.{module}"), name)
