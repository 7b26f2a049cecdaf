"""What a compiled function takes and returns."""

from typing import NamedTuple


class Signature(NamedTuple):
    """The interface of a driver.

    Attributes
    ----------
    inputs : tuple
        For each input, its dtype's name and its sizes, with None for a size that may vary.
    result_count : int
        How many arrays the driver makes.
    single : bool
        Whether a call returns its one array itself, and not in a list.
    """

    inputs: tuple[tuple[str, tuple[int | None, ...]], ...]
    result_count: int
    single: bool

    @property
    def unknown_sizes(self) -> int:
        """How many sizes the driver takes after its pointers."""
        return sum(size is None for _, shape in self.inputs for size in shape)
