"""Repeats the work of an earlier call with the same sizes, as one CUDA graph where it can.

A graph holds addresses, so it is used only when all of a call's arrays are exactly where they were.
Results are always freshly allocated, and the pool soon hands out the same few addresses.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from symcomp.backends.cuda.runtime.call import RECORD_LENGTH, Call, Region, issue, raise_if_failed

_ALIGNMENT = 256
_MOST_GRAPHS = 16

T = TypeVar("T")


class Recent(Generic[T]):
    """A mapping that forgets what was used longest ago."""

    def __init__(self, most: int) -> None:
        self.most, self.entries = most, OrderedDict[Hashable, T]()

    def get(self, key: Hashable) -> T | None:
        if key in self.entries:
            self.entries.move_to_end(key)
        return self.entries.get(key)

    def put(self, key: Hashable, value: T) -> None:
        self.entries[key] = value
        if len(self.entries) > self.most:
            self.entries.popitem(last=False)


class Recording:
    """The steps of a finished call. It keeps no memory: each replay allocates its own."""

    def __init__(self, call: Call) -> None:
        assert call.steps is not None
        self.device, self.steps = call.device, call.steps
        self.results = [(x.shape, x.dtype.name) for x in call.of_kind("result").values()]
        # All temporaries share one array, which begins with the error record.
        self.has_record = call.record is not None
        slots = sorted(call.of_kind("scratch").items(), key=lambda slot: not _holds(call, slot[0]))
        self.starts, self.size = {}, 0
        for slot, array in slots:
            self.starts[slot] = self.size
            self.size += -(-array.shape[0] // _ALIGNMENT) * _ALIGNMENT
        self.seen = Recent[bool](4 * _MOST_GRAPHS)
        self.graphs = Recent[Callable[[], None]](_MOST_GRAPHS)

    def replay(self, arguments: Sequence[Any]) -> list[Any]:
        device = self.device
        scratch = device.empty((self.size,), "uint8")
        results = [device.empty(*kind) for kind in self.results]

        def locate(region: Region) -> tuple[Any, int]:
            kind, k = region
            if kind == "scratch":
                return scratch, self.starts[k]
            return (results if kind == "result" else arguments)[k], 0

        def issue_all() -> None:
            for step in self.steps:
                issue(device, step, locate)

        addresses = tuple(map(device.address, (scratch, *results, *arguments)))
        graph = self.graphs.get(addresses)
        # A capture costs more than a call, so it waits until these addresses have come twice.
        if graph is None and len(self.steps) > 1 and self.seen.get(addresses):
            self.graphs.put(addresses, graph := device.capture(issue_all))
        if graph is None:
            self.seen.put(addresses, True)
        (graph or issue_all)()
        if self.has_record:
            raise_if_failed(device.download(device.view(scratch, "int64", (RECORD_LENGTH,))))
        return results


def _holds(call: Call, slot: int) -> bool:
    return call.record is not None and call.record.region == ("scratch", slot)
