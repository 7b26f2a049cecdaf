"""What the `source` of a CPU function imports, when it is run as a module of its own.

These are the definitions that an export carries. They need only Numba's own runtime.
"""

from __future__ import annotations

import functools
from typing import Any

from symcomp.backends.cpu.source.vocabulary import MARKS, ROUTINES
from symcomp.storage.export.cpu import PORTABLE_HOMES, REPLACED
from symcomp.storage.export.embedding import Embedding, short_name
from symcomp.storage.export.file import WITHOUT_GRAPHS
from symcomp.storage.export.standalone.loader import Embedded
from symcomp.storage.export.standalone.native import jit

_embedding = Embedding({**WITHOUT_GRAPHS, **REPLACED})
_places = {name: _embedding.add(home, name) for name, home in PORTABLE_HOMES.items()}
_embedded = Embedded(_embedding.sources())


@functools.cache
def __getattr__(name: str) -> Any:
    if name in MARKS:
        return jit
    if name not in _places:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = _embedded(short_name(_places[name][0]), _places[name][1])
    return __getattr__("on_arrays")(found) if name in ROUTINES else found
