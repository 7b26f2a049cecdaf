"""Public names whose modules are imported on first use, since most programs need few of them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from symcomp.graph.collecting import without_collector


def on_first_use(
    namespace: dict[str, Any], homes: dict[str, str], missing: Callable[[str], Any]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The ``__getattr__`` and ``__dir__`` of the module whose globals are `namespace`.

    `homes` gives the names that come from each module of its package. A module's own name stands
    for that module. `missing` answers for all other names.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in home_of:
            return missing(name)
        module = without_collector(import_module)(f".{home_of[name]}", namespace["__spec__"].parent)
        namespace[name] = module if name == home_of[name] else getattr(module, name)
        return namespace[name]

    return find, lambda: sorted({*namespace, *home_of})
