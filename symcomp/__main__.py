"""The command line: ``python -m symcomp doctor`` and ``python -m symcomp cache info|clear``."""

import argparse
import sys
from collections.abc import Sequence

from symcomp import doctor
from symcomp.backends import cache


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="python -m symcomp")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="check the installation, and say how to fix each problem")
    on_cache = commands.add_parser("cache", help="describe or empty the cache of compiled code")
    on_cache.add_argument("action", choices=["info", "clear"])
    chosen = parser.parse_args(arguments)
    if chosen.command == "doctor":
        return 1 if doctor.report() else 0
    if chosen.action == "clear":
        return _clear_cache()
    print(doctor.describe_cache())
    return 0


def _clear_cache() -> int:
    before = cache.info()
    cache.clear()
    left = cache.info().entries
    print(f"{before.folder}: removed {before.entries - left} of {before.entries} entries")
    return 1 if left else 0


if __name__ == "__main__":
    # A folder's name may have letters that the encoding of a pipe lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())
