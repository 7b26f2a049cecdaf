"""A compiled function in the form that is stored."""

import json
from dataclasses import dataclass, field
from typing import Any

from symcomp.backends.cpu.runtime.signature import Signature


@dataclass
class Artifact:
    """Object code, and what loading it takes.

    Attributes
    ----------
    code : bytes
        An object file for this processor.
    name : str
        The symbol that starts the driver.
    signature : Signature
        What the driver takes and returns.
    notes : dict
        Anything that JSON can hold, for the caller's own use.
    symbols : tuple of str
        The functions that the code calls but does not contain.
    """

    code: bytes = field(repr=False)
    name: str
    signature: Signature
    symbols: tuple[str, ...]
    notes: dict[str, Any] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Serialize as one line of JSON, then the object file."""
        header = json.dumps([self.name, self.signature, self.symbols, self.notes])
        return header.encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Artifact":
        """Undo `to_bytes`."""
        header, _, code = stored.partition(b"\n")
        name, (inputs, result_count, single), symbols, notes = json.loads(header)
        inputs = tuple((dtype, tuple(shape)) for dtype, shape in inputs)
        return cls(code, name, Signature(inputs, result_count, single), tuple(symbols), notes)
