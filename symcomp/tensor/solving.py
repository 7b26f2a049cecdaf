"""How every solver fails: with a RuntimeError that gives the reason, or with NaN."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from symcomp.graph.checks import Require, literal_text
from symcomp.graph.node import checked
from symcomp.graph.origin import current_origin
from symcomp.tensor.failures import OnError
from symcomp.tensor.indexing import where
from symcomp.tensor.variable import Variable, as_tensor


def unless_failed(
    values: Sequence[Variable], failures: Mapping[str, Variable], on_error: OnError
) -> list[Variable]:
    """A solver's float results, given a boolean for each way to fail, under its message.

    A call that uses a result or its derivative raises the first message whose flag has a true
    element. With ``on_error="nan"``, both are NaN where a flag, broadcast to them, is true.
    Later work does not wait for the error, so the solver's loops must end by themselves.
    """
    if on_error not in ("raise", "nan"):
        raise ValueError(f"on_error must be 'raise' or 'nan', not {on_error!r}")
    failed, checks = as_tensor(False), []
    for message, flag in failures.items():
        # Not by `require`, which raises at once if it can: a branch with this in it may never run.
        check = Require("RuntimeError", literal_text(message), "values", line=current_origin())
        checks.append(check((failed.any() | ~flag.any())._node))
        failed = failed | flag
    if on_error == "nan":
        return [x * where(failed, math.nan, 1).astype(x.dtype) for x in values]
    return [Variable(checked(x._node, *checks)) for x in values]
