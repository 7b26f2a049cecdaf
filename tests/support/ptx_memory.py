"""The memory of `ptx_machine`, which refuses bad accesses and finds races between threads."""

import numpy as np

# The kind of an access. That of a plain write is the byte that it writes.
READ, ATOMIC = -1, -2


class Memory:
    """One array of bytes or, given each thread's `owner`, a row for each block or thread."""

    def __init__(self, data, owner=None):
        self.bytes, self.length, self.owner = data.reshape(-1), data.shape[-1], owner
        self.accesses = []

    def places(self, offsets, size, threads, times, kind):
        """Notes an access of `size` bytes by each thread, and returns where those bytes are.

        A thread's time is the number of barriers that it has passed.
        """
        assert (offsets + size <= self.length).all(), "an access lies outside its array"
        assert not (offsets % size).any(), "an access is misaligned"
        if self.owner is not None:
            offsets = offsets + self.owner[threads] * self.length
        places = offsets[:, None] + np.arange(size)
        self.accesses.append((kind, places, threads, times))
        return places

    def check_for_races(self, block_of):
        """Blocks have no order, and neither have the threads of a block between two barriers."""
        if all(kind is READ for kind, *_ in self.accesses):
            return
        rows = (
            np.broadcast_arrays(np.transpose(k), p.T, who, when)
            for k, p, who, when in self.accesses
        )
        kind, place, thread, time = (np.concatenate(column, axis=None) for column in zip(*rows))
        _refuse_conflicts(place, block_of[thread], kind)
        _refuse_conflicts(place * (time.max() + 1) + time, thread, kind)


def _refuse_conflicts(meeting, party, kind):
    """Several parties may meet only to read, only to act atomically, or only to write one value."""
    _, first, group = np.unique(meeting, return_index=True, return_inverse=True)
    is_shared = np.bincount(group, party != party[first][group]) > 0
    is_clash = np.bincount(group, kind != kind[first][group]) > 0
    assert not (is_shared & is_clash).any(), "threads race"
