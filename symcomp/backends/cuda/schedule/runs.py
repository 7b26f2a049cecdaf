"""Adds float32 terms in float32 for a few steps, and only then to their float64 total.

That is as accurate as a pairwise sum, and float64 is up to 64 times slower on a GPU.
"""

from __future__ import annotations

import dataclasses

from symcomp.backends.cuda.schedule.statements import WIDE_BYTES
from symcomp.backends.cuda.schedule.threads import Loops, ThreadBuilder, combined, element
from symcomp.backends.cuda.schedule.wide import FIRST
from symcomp.graph import sizes
from symcomp.graph.node import Node
from symcomp.loops.elements import Buffer, index
from symcomp.loops.statements import For, Stage, Statement
from symcomp.ops.elementwise import Cast

_RUN = index("run_start")
_RUN_TERMS = 16


class Runs:
    """The statements that start and end a run of steps, for the sums of one loop."""

    def __init__(self, builder: ThreadBuilder) -> None:
        self.builder = builder
        self.starts: list[Statement] = []
        self.ends: list[Statement] = []

    def term_and_total(self, stage: Stage, total: Buffer, held: Loops) -> tuple[Node, Buffer]:
        """What a step combines, and into what. `total` has an element for each step of `held`."""
        builder = self.builder
        if not is_float32_sum(stage):
            return builder.flat(stage.value), total
        run, at, clearing = builder.total(Buffer("float32", ()), held, "sum", "run_total")
        self.starts += clearing
        self.ends += builder.nested(
            held, combined(total, at, Cast("float64")(element(run, at)), "sum")
        )
        return builder.flat(stage.value.inputs[0]), run

    def around(self, loop: For, first: Node = _RUN) -> For:
        """The loop, cut into runs. The index `first` says where the current one starts."""
        if not self.starts:
            return loop
        width = WIDE_BYTES // 4 if loop.index is FIRST else 1
        span = sizes.multiply(_RUN_TERMS // width, loop.step)
        run = dataclasses.replace(
            loop, start=first, stop=sizes.minimum(sizes.add(first, span), loop.stop)
        )
        return For(first, loop.start, loop.stop, [*self.starts, run, *self.ends], span)


def is_float32_sum(stage: Stage) -> bool:
    """Whether it takes in float64 a sum that the user has asked for in float32."""
    is_widened = isinstance(stage.value.op, Cast) and stage.value.inputs[0].dtype == "float32"
    asked = stage.source and stage.source.dtype
    return is_widened and (stage.combine, asked, stage.value.dtype) == ("sum", "float32", "float64")
