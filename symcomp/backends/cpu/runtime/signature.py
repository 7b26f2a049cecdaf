"""What a compiled function takes and returns."""

from typing import NamedTuple


class Signature(NamedTuple):
    """The interface of a driver."""

    inputs: tuple[tuple[str, tuple[int | None, ...]], ...]  # dtypes and sizes, None if they vary
    result_count: int
    single: bool  # whether a call returns its one array itself, and not in a list

    @property
    def unknown_sizes(self) -> int:
        """How many sizes the driver takes after its pointers."""
        return sum(size is None for _, shape in self.inputs for size in shape)
