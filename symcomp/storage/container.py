"""The stored form's container: a JSON description and some arrays, under one checksum."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from symcomp.graph.dtypes import NAMES

MAGIC = b"\x89SYMCOMP"
VERSION = 2
MOST_DESCRIPTION_BYTES = 2**28
MOST_DIMENSIONS = 64

# The magic, the version, the lengths of the description and of the arrays, and their SHA-256.
_HEADER = struct.Struct("<8sIQQ32s")


class FormatError(ValueError):
    """A stored function or graph cannot be read. The message completes "cannot load it: ..."."""


class Document(NamedTuple):
    description: dict[str, Any]
    arrays: Sequence[np.ndarray]


def expect(holds: object, what: str) -> None:
    if not holds:
        raise FormatError(f"it is malformed: expected {what}")


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def encode(description: dict[str, Any]) -> bytes:
    text = json.dumps(description, separators=(",", ":"), allow_nan=False).encode()
    if len(text) > MOST_DESCRIPTION_BYTES:
        raise ValueError(f"the graph takes more than {MOST_DESCRIPTION_BYTES} bytes to describe")
    return text


def decode(text: bytes) -> dict[str, Any]:
    try:
        description = json.loads(text)
    except (ValueError, RecursionError):
        description = None
    expect(isinstance(description, dict), "a description in JSON")
    return description


def check_version(version: int) -> None:
    if version > VERSION:
        raise FormatError(
            f"it has version {version} of the format, and this symcomp reads up to version "
            f"{VERSION}; upgrade symcomp"
        )
    expect(version >= 1, "a version of 1 or more")


def write(file: BinaryIO, document: Document) -> None:
    listed = [[array.dtype.name, list(array.shape)] for array in document.arrays]
    text = encode(document.description | {"arrays": listed})
    chunks = [text, *map(_little_endian_bytes, document.arrays)]
    length = sum(array.nbytes for array in document.arrays)
    file.write(_HEADER.pack(MAGIC, VERSION, len(text), length, _checksum(chunks)))
    file.writelines(chunks)


def read(file: BinaryIO) -> Document:
    """The document in a file. Nothing is parsed until its length and its checksum are right."""
    header = file.read(_HEADER.size)
    if not header.startswith(MAGIC):
        raise FormatError("it is not a symcomp file")
    if len(header) < _HEADER.size:
        raise FormatError("it is truncated")
    _, version, text_length, data_length, checksum = _HEADER.unpack(header)
    check_version(version)
    if text_length > MOST_DESCRIPTION_BYTES:
        raise FormatError(f"its description is over the limit of {MOST_DESCRIPTION_BYTES} bytes")
    found, stated = file.seek(0, 2), _HEADER.size + text_length + data_length
    if found != stated:
        problem = "truncated" if found < stated else "damaged"
        raise FormatError(f"it is {problem}: it has {found} bytes, and should have {stated}")
    file.seek(_HEADER.size)
    text, data = file.read(text_length), file.read(data_length)
    if _checksum([text, data]) != checksum:
        raise FormatError("it is damaged: its checksum is wrong")
    description = decode(text)
    return Document(description, _arrays(description.pop("arrays", None), data))


def _little_endian_bytes(array: np.ndarray) -> Any:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view("uint8")


def _checksum(chunks: Sequence[Any]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _arrays(listed: Any, data: bytes) -> list[np.ndarray]:
    expect(isinstance(listed, list), "a list of arrays")
    arrays, offset = [], 0
    for entry in listed:
        expect(isinstance(entry, list) and len(entry) == 2, "a dtype and a shape for each array")
        name, shape = entry
        expect(name in NAMES, "a supported dtype")
        expect(isinstance(shape, list) and len(shape) <= MOST_DIMENSIONS, "a shape")
        expect(all(map(is_count, shape)), "a shape")
        # Booleans are read as bytes, so that any byte gives a proper True or False.
        dtype = np.dtype("uint8" if name == "bool" else name).newbyteorder("<")
        count = math.prod(shape)
        expect(offset + count * dtype.itemsize <= len(data), "data for every array")
        expect(math.prod(filter(None, shape)) < 2**59, "a shape that an array can have")
        arrays.append(np.frombuffer(data, dtype, count, offset).reshape(shape).astype(name))
        offset += count * dtype.itemsize
    expect(offset == len(data), "no data beyond the arrays")
    return arrays
