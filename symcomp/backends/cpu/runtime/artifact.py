"""A compiled function in the form that is stored."""

import json
from typing import NamedTuple

from symcomp.backends.cpu.runtime.signature import Signature


class Artifact(NamedTuple):
    """Object code, and what loading it takes."""

    code: bytes  # an object file for this processor
    name: str  # the symbol that starts the driver
    signature: Signature
    symbols: tuple[str, ...]  # the functions that the code calls but does not contain

    def to_bytes(self) -> bytes:
        """Serialize as one line of JSON, then the object file."""
        header = json.dumps([self.name, self.signature, self.symbols])
        return header.encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Artifact":
        """Undo `to_bytes`."""
        header, _, code = stored.partition(b"\n")
        name, (inputs, result_count, single), symbols = json.loads(header)
        inputs = tuple((dtype, tuple(shape)) for dtype, shape in inputs)
        return cls(code, name, Signature(inputs, result_count, single), tuple(symbols))
