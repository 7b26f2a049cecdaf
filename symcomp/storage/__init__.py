"""Saved files, pickles and exported modules."""

import os

from symcomp.runtime.function import Function


def load(path: str | os.PathLike[str], target: str | None = None) -> Function:
    """The function that ``f.save(path)`` wrote, with shared variables of its own.

    Parameters
    ----------
    path : str or path
        A file that is damaged, foreign or of a newer format raises ValueError.
    target : {"cpu", "cuda", "numpy"}, optional
        Where the function runs; by default, where the saved one did.

    Examples
    --------
    >>> x = st.vector("x")
    >>> sc.function([x], x + 1).save("model.symcomp")
    >>> sc.load("model.symcomp")([1, 2])
    array([2., 3.])
    """
    from symcomp.storage import functions

    return functions.load(path, target)
