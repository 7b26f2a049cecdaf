"""How a driver divides rows and columns among threads, given the sizes of one call."""

from __future__ import annotations

import math

from symcomp.backends.cuda import SLOTS
from symcomp.backends.cuda.runtime.device import Device
from symcomp.backends.cuda.runtime.kernels import LoadedKernel

# A thread gets about this many elements before work is spread over more threads.
_ELEMENTS_PER_THREAD = 4
_MOST_SPLITS = 1 << 15
_ROWS_PER_TEAM, _FEW_TOTALS = 16, 1 << 16


def ceiling(dividend: int, divisor: int) -> int:
    return -(-int(dividend) // int(divisor))


class Shares:
    """Work for a `kernel` is cut to fill the device once, given the registers that it takes."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def resident(self, kernel: LoadedKernel | None) -> int:
        if kernel is None:
            return self.device.resident_blocks * self.device.block_size
        return self.device.resident_threads(kernel.loaded, self.device.block_size)

    def lanes(self, rows: int, length: int, kernel: LoadedKernel | None) -> int:
        """The threads for each row: more for long rows, and where some would otherwise idle."""
        lanes, resident = 1, self.resident(kernel)
        while lanes < min(length, self.device.block_size) and (
            2 * lanes * _ELEMENTS_PER_THREAD <= length or int(rows) * lanes < resident
        ):
            lanes *= 2
        return lanes

    def whole_blocks(self, tasks: int, lanes: int, kernel: LoadedKernel | None) -> int:
        per_block = self.device.block_size // lanes
        return min(ceiling(tasks, per_block) * per_block, self.resident(kernel) // lanes)

    def teams(self, rows: int, length: int, kernel: LoadedKernel | None = None) -> tuple[int, int]:
        """How many teams take rows of this length, and the lanes of each."""
        lanes = self.lanes(rows, length, kernel)
        return self.whole_blocks(rows, lanes, kernel), lanes

    def split_teams(
        self, rows: int, length: int, kernel: LoadedKernel | None = None
    ) -> tuple[int, int, int]:
        """The same, and how many teams share each row."""
        lanes = self.lanes(rows, length, kernel)
        splits = self.splits(int(rows) * lanes, length // lanes, kernel)
        return self.whole_blocks(int(rows) * splits, lanes, kernel), lanes, splits

    def teams_per_row(self, rows: int, length: int) -> int:
        """More than 1 only for a few long rows."""
        return self.split_teams(rows, length)[2]

    def holding_teams(
        self, rows: int, length: int, kernel: LoadedKernel, most_teams: int | None = None
    ) -> tuple[int, int]:
        """Teams whose lanes hold a row between them; none if the row is too long."""
        lanes, block = 1 << max(ceiling(length, SLOTS) - 1, 0).bit_length(), self.device.block_size
        if lanes > self.device.largest_block or not (
            resident := self.device.resident_threads(kernel.loaded, max(lanes, block))
        ):
            return 0, 0
        teams = int(rows) if most_teams is None else min(int(rows), most_teams)
        while 2 * lanes < min(length, block + 1) and 2 * lanes * teams <= resident:
            lanes *= 2
        per_block = max(block // lanes, 1)
        return min(ceiling(teams, per_block) * per_block, resident // lanes), lanes

    def column_teams(self, rows: int, length: int, kernel: LoadedKernel) -> tuple[int, int]:
        """The same. Each writes a row of totals, which must be little beside what it reads."""
        most = max(ceiling(rows, _ROWS_PER_TEAM), _FEW_TOTALS // max(int(length), 1))
        return self.holding_teams(rows, length, kernel, most)

    def splits(self, columns: int, length: int, kernel: LoadedKernel | None = None) -> int:
        """How many threads share each column, so that few columns still fill the device."""
        wanted = self.resident(kernel) // max(int(columns), 1)
        return max(min(wanted, int(length) // _ELEMENTS_PER_THREAD, _MOST_SPLITS), 1)

    def piece_length(self, rows: int, length: int) -> int:
        """For a running sum, whose pieces and the sums of which are each walked by one thread."""
        pieces = min(self.resident(None) // max(int(rows), 1), math.isqrt(int(length)))
        return max(ceiling(length, max(pieces, 1)), 1)
