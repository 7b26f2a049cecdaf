"""The dtype that a variable shows: a string, as in Theano, that also acts as NumPy's dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph.dtypes import NAMES


class DTypeName(str):
    """A name such as "float32", which equals whatever ``np.dtype("float32")`` does.

    Nodes keep plain strings, which compare faster.
    """

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, str) and other in DTYPE_NAMES:
            return str.__eq__(self, other)
        try:
            return other is not None and np.dtype(self) == np.dtype(other)
        except (TypeError, ValueError, SyntaxError):  # it is no dtype
            return False

    def __ne__(self, other: Any) -> bool:
        return not self == other

    name = property(str)
    kind = property(lambda self: np.dtype(self).kind)
    itemsize = property(lambda self: np.dtype(self).itemsize)
    type = property(lambda self: np.dtype(self).type)


DTYPE_NAMES = {name: DTypeName(name) for name in NAMES}
