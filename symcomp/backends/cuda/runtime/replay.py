"""Repeats the work of an earlier call with the same sizes, as one CUDA graph where it can.

A graph holds addresses, so there is one for each arrangement of a call's arrays in memory. Results
are always freshly allocated, but the pool soon hands out the same few addresses. An input or an
output that keeps moving, as a batch or a loss that is kept does, is copied through a fixed place.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from symcomp.backends.cuda.runtime.call import RECORD_LENGTH, Call, Region, issue, raise_if_failed

_ALIGNMENT = 256
_MOST_ARRANGEMENTS = 16
# The host's time to issue one step, and one copy, as the bytes that a device copies meanwhile.
_STEP_BYTES, _COPY_BYTES = 8 << 20, 2 << 20

T = TypeVar("T")
Graph = Callable[[], None]


class Recent(Generic[T]):
    """A mapping that forgets what was used longest ago."""

    def __init__(self, most: int) -> None:
        self.most, self.entries = most, OrderedDict[Hashable, T]()

    def get(self, key: Hashable) -> T | None:
        if (found := self.entries.get(key)) is not None:
            self.entries.move_to_end(key)
        return found

    def put(self, key: Hashable, value: T) -> None:
        self.entries[key] = value
        if len(self.entries) > self.most:
            self.entries.popitem(last=False)


def _bytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _packed(sizes: Iterable[int]) -> list[int]:
    """Where each of some arrays starts if they share one allocation, and where that ends."""
    return [*itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)]


class Recording:
    """The steps of a finished call. It keeps no memory: each replay allocates its own.

    The first `outputs` results go to the caller. The others are new shared values, which take one
    allocation, so that their addresses repeat however many they are.
    """

    def __init__(self, call: Call, inputs: range, outputs: int) -> None:
        assert call.steps is not None
        self.device, self.steps, self.record = call.device, call.steps, call.record
        self.sizes = {region: _bytes(array) for region, array in call.arrays.items()}
        results = [*call.of_kind("result").values()]
        self.outputs = [(x.shape, x.dtype) for x in results[:outputs]]
        *starts, self.updates_size = _packed(map(_bytes, results[outputs:]))
        self.updates = [(x.dtype, x.shape, at) for x, at in zip(results[outputs:], starts)]
        self.regions = [
            (kind, k) for kind in ("argument", "result") for k in range(len(call.of_kind(kind)))
        ]
        self.movable = {("argument", k) for k in inputs} | {("result", k) for k in range(outputs)}
        self.starts: dict[Region, int] = {}
        self.visits_to_capture = 2
        self.keep_in_scratch(("scratch", slot) for slot in call.of_kind("scratch"))

    def keep_in_scratch(self, more: Iterable[Region]) -> None:
        """Lays out one array for the temporaries, and for the copies of the arrays that move."""
        regions = [*self.starts, *more]
        *starts, self.size = _packed(self.sizes[region] for region in regions)
        self.starts = dict(zip(regions, starts))
        self.in_place = [region not in self.starts for region in self.regions]
        copied = [(k, x) for k, x in enumerate(self.regions) if x in self.starts]
        self.copied_in, self.copied_out = (
            [(k, self.starts[x], self.sizes[x]) for k, x in copied if x[0] == kind]
            for kind in ("argument", "result")
        )
        self.graphs: dict[tuple[int, ...], Graph] = {}
        self.visits = Counter[tuple[int, ...]]()

    def replay(self, arguments: Sequence[Any], addresses: Sequence[int]) -> list[Any]:
        device = self.device
        if len(self.visits) > _MOST_ARRANGEMENTS:
            self.keep_in_scratch(moving := self.moving())
            # What goes on moving, as shuffled batches do, comes twice to one place by chance.
            self.visits_to_capture = 2 if moving else _MOST_ARRANGEMENTS
        scratch = device.empty((self.size,), "uint8")
        block = device.empty((self.updates_size,), "uint8") if self.updates else None
        results = [device.empty(*kind) for kind in self.outputs]
        results += [device.part(block, *kind) for kind in self.updates]
        arrays, addresses = [*arguments, *results], [*addresses, *map(device.address, results)]
        arrangement = *itertools.compress(addresses, self.in_place), device.address(scratch)
        run = self.graphs.get(arrangement) or self.prepare(arrangement, arrays, scratch)
        for k, start, size in self.copied_in:
            device.copy(scratch, start, arrays[k], 0, size)
        run()
        for k, start, size in self.copied_out:
            device.copy(arrays[k], 0, scratch, start, size)
        if self.record is not None:
            start = self.starts[self.record.region]
            record = device.part(scratch, np.dtype("int64"), (RECORD_LENGTH,), start)
            raise_if_failed(device.download(device.view(record, "int64", record.shape)))
        return results

    def prepare(self, arrangement: tuple[int, ...], arrays: list[Any], scratch: Any) -> Graph:
        """A capture costs more than a call, so it waits until an arrangement has come again."""
        places = {region: (array, 0) for region, array in zip(self.regions, arrays)}
        places |= {region: (scratch, start) for region, start in self.starts.items()}
        issue_all = functools.partial(issue, self.device, self.steps, places.__getitem__)
        self.visits[arrangement] += 1
        if self.steps and self.visits[arrangement] >= self.visits_to_capture:
            self.graphs[arrangement] = self.device.capture(issue_all)
        return self.graphs.get(arrangement, issue_all)

    def moving(self) -> list[Region]:
        """The arrays that had the most addresses, unless a graph saves less than their copies."""
        counts = [len(set(addresses)) for addresses in zip(*self.visits)]
        placed = zip(itertools.compress(self.regions, self.in_place), counts)
        found = [x for x, count in placed if 2 * count > max(counts) and x in self.movable]
        copied = self.movable.intersection([*self.starts, *found])
        cost = sum(self.sizes[region] + _COPY_BYTES for region in copied)
        return found if cost <= _STEP_BYTES * len(self.steps) else []
