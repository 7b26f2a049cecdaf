"""The versions of PyTensor, PyMC and nutpie whose internals the bridges know."""

import re
from importlib import import_module

# The oldest that works, and the first that is not expected to. pyproject.toml has the same.
SUPPORTED = {"pytensor": ("3.4", "4"), "pymc": ("6.5", "7"), "nutpie": ("0.16.11", "0.17")}


def require(name: str) -> None:
    """Raises ImportError, with the remedy, unless a supported version is installed."""
    oldest, limit = SUPPORTED[name]
    remedy = 'On Python 3.12 or later, run: pip install "symcomp[pymc]"'
    try:
        version = import_module(name).__version__
    except ImportError as error:
        raise ImportError(f"this part of symcomp needs {name}. {remedy}") from error
    if not _numbers(oldest) <= _numbers(version) < _numbers(limit):
        raise ImportError(f"symcomp supports {name}>={oldest},<{limit}, not {version}. {remedy}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
