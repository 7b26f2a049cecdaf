"""Writes a kernel as a function, which counts its chunks, runs them and joins their results."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.backends.cpu.schedule.kernels import START, STOP, ChunkKernel
from symcomp.backends.cpu.source.statements import Callee, Room, StatementWriter
from symcomp.backends.source.layout import as_list
from symcomp.backends.source.names import Names
from symcomp.graph.node import Node
from symcomp.loops.elements import Buffer, Load, buffer_of
from symcomp.loops.statements import Stage, Store, walk
from symcomp.ops.notation import ATOM

# LLVM takes quadratic time over a function that passes on more arrays than this.
_MOST_OPTIMIZED = 64
# A chunk is some ten microseconds of vector code. Starting and joining a chunk's own arrays must
# stay a small part of that, and all of those must fit in cache unless the chunks are few.
CHUNKS_FOR = """\
@routine
def chunks_for(work, length, own, summed):
    # From sizes alone, so that results do not depend on the number of threads.
    if (work < 262144) & (summed < 8192): return 1
    worthwhile = minimum(work // 131072, work // (64 * own + 1024))
    most = maximum(262144 // (4 * own + 16), 64)
    count = minimum(minimum(maximum(worthwhile, summed // 4096), most), length)
    return maximum(count // 2 * 2, 1)"""


def is_copy(stage: Stage) -> bool:
    """Whether a stage only moves a value that is in memory already."""
    op = stage.value.op
    return isinstance(op, Load) and op.buffer.source is stage.source and not stage.combine


def purpose_of(kernel: ChunkKernel) -> list[Node]:
    """The values that leave a kernel, which say what it is for."""
    leaving = [s for s in kernel.stages if s.target.storage in kernel.writes or s.reduces(0)]
    return list(dict.fromkeys(s.source for s in leaving or kernel.stages if s.source))


class KernelWriter(StatementWriter):
    def __init__(self, names: Names, imports: set[str], kernel: ChunkKernel) -> None:
        outer = [*kernel.parameters, *kernel.by_chunk]  # reports list the latter with the driver's
        for buffer in (x for x in outer if isinstance(x, Buffer)):
            names.buffer(buffer)
        super().__init__(names.inside(x for x in outer if x in names.given), imports, [kernel])
        self.kernel = kernel

    def function(self, name: str, comments: Sequence[str], room: Room) -> tuple[Callee, str]:
        """It returns the scalar variables that it sets."""
        kernel, parameters = self.kernel, self.kernel.parameters
        for text in comments:
            self.line(text)
        self.read_sizes_from(parameters)
        self.name_views()
        self.block(kernel.counting)
        self.declare(kernel.by_chunk, room)
        # A function of its own is how LLVM learns that arrays from slots do not overlap.
        if kernel.chunks == 1 and not any(map(room, kernel.by_chunk)):
            self.named |= {START: ("0", ATOM), STOP: (self.text(kernel.extent, ATOM), ATOM)}
            self.chunk()
        else:
            chunks, extent = self.text(kernel.chunks), self.text(kernel.extent)
            with self.indented(f"for chunk in {self.call('prange', chunks)}:"):
                self.line(f"start, stop = {self.call('bounds', 'chunk', chunks, extent)}")
                self.chunk()
        takes = self.needed(parameters)
        self.block(kernel.joining)
        joined = {buffer for statement in kernel.joining for buffer in statement.writes}
        returns = [k for k, x in enumerate(parameters) if x in joined and x.is_variable]
        takes = [k for k in self.needed(parameters) if k in takes or k not in returns]
        takes.sort(key=lambda k: parameters[k] in kernel.writes)  # what it fills comes last
        if returns:
            self.line(f"return {as_list(self.annotated(parameters[k] for k in returns))}")
        header = self.annotated(parameters[k] for k in takes)
        # Its chunks are optimized in any case, as a function of their own.
        is_wide = kernel.chunks != 1 and len(parameters) + len(kernel.by_chunk) > _MOST_OPTIMIZED
        mark = "unoptimized" if is_wide and all(x.is_variable for x in joined) else "kernel"
        return Callee(name, takes, returns), self.definition(mark, name, header)

    def chunk(self) -> None:
        kernel = self.kernel
        self.declare(buffer for buffer in kernel.private if buffer not in kernel.by_chunk)
        self.block(kernel.body)

    def name_views(self) -> None:
        """Reshapes arrays once, and not at each element."""
        for statement in walk(self.kernel.body):
            loads = (x for x in statement.loads if isinstance(x.op, Load) and not x.op.flat)
            is_indexed = isinstance(statement, Store) and isinstance(statement.address, tuple)
            for view in (*map(buffer_of, loads), *(statement.outputs() if is_indexed else ())):
                key = view.storage, view.shape[1:]
                if view.is_reshaped and key[1] and key not in self.views:
                    self.views[key] = self.names.fresh(
                        f"{self.names.buffer(view)}_{len(view.shape)}d"
                    )
                    self.line(f"{self.views[key]} = {self.array(view, (-1, *key[1]))}")
