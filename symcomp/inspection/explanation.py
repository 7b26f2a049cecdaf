"""The report of `Function.explain`: rewrites, kernels and temporary arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.backends.cpu.source.kernels import is_copy
from symcomp.backends.cuda.schedule.statements import GridKernel
from symcomp.graph import sizes
from symcomp.graph.leaves import Extent
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import toposort
from symcomp.inspection.display import Report, Row, Table, counted, report, shortened
from symcomp.inspection.outline import place, places, rewrite_privately, size_text
from symcomp.inspection.parts import Parts
from symcomp.loops.elements import Load, buffer_of
from symcomp.loops.statements import Call, If, Loop, Statement, walk
from symcomp.ops import notation, views
from symcomp.rewrite.engine import Firing
from symcomp.runtime.function import Function

_MOST_EXAMPLES, _MOST_VALUES, _MOST_LINES = 3, 5, 120


def explain(function: Function) -> Report:
    specification, executor = function._specification, function._executor
    if specification.options.target == "numpy":
        firings: list[Firing] = []
        leaves = [*specification.inputs, *specification.shared]
        rewrite_privately(specification.labelled(), leaves, specification.options, firings)
        steps: list[Row] = [["The interpreter runs one NumPy call for each operation."]]
        arrays = []
    else:
        lowered, module = executor.generate(executor.USUAL)
        firings, layout = lowered.firings, _Layout(module)
        steps, header = [*layout.steps(module.body)], ["name", "type", "memory", "line"]
        arrays = [Table("Temporary arrays", header, _first(layout.temporaries()))]
    exact = Counter(firing.rule.name for firing in firings if _is_exact(firing)).most_common()
    changes = _first(_changes(firings))
    tables = [
        Table("Rewrites that change the mathematics", ["rule", "line", "change"], changes, None),
        Table("Exact rewrites", ["times", "rule"], [[str(n), name] for name, n in exact], 1),
        Table("Steps", ["step", "line", "computes"], _first(steps), None),
    ]
    return report(f"{executor.binder.title} on {specification.options.target}", tables + arrays)


def _first(rows: Iterable[Row]) -> list[Row]:
    found = list(rows)
    if (more := len(found) - _MOST_LINES) > 0:
        found[_MOST_LINES:] = [[f"and {more:,} more", "", "", ""][: len(found[0])]]
    return found


def _is_exact(firing: Firing) -> bool:
    """Some stabilizing rules only move a view, which no formula would show."""
    return firing.rule.kind == "exact" or _same_formula(firing)


def _same_formula(firing: Firing) -> bool:
    before, after = _sides(firing, 200)
    return before == after and "..." not in before


def _sides(firing: Firing, width: int) -> list[str]:
    return [notation.describe(x, width, use_name=False) for x in (firing.before, firing.after)]


def _changes(firings: Sequence[Firing]) -> Iterator[Row]:
    by_rule: dict[Any, list[Firing]] = {}
    for firing in firings:
        if not _is_exact(firing):
            by_rule.setdefault(firing.rule, []).append(firing)
    for rule, found in by_rule.items():
        reason = " ".join(rule.reason.partition("\n\n")[0].split())
        yield f"{rule.name} ({rule.kind})", "", reason
        examples = (("", place(x.before), "  ->  ".join(_sides(x, 44))) for x in found)
        yield from list(dict.fromkeys(examples))[:_MOST_EXAMPLES]
        if len(found) > _MOST_EXAMPLES:
            yield "", places([x.before for x in found]), f"{len(found)} times in all"


class _Layout(Parts):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.listed: dict[object, Statement] = {}  # the first launch of each kernel

    def steps(self, block: Sequence[Statement], indent: str = "") -> Iterator[Row]:
        inline: list[Node] = []
        for statement in block:
            title, sources, formula = self.part(statement)
            if not title and not isinstance(statement, If | Call):
                inline += [s.source for s in walk([statement]) if s.source and s.writes]
                continue
            yield from self.inline(inline, indent)
            inline, where = [], places(sources, 2)
            if isinstance(statement, Call):
                yield from self.steps(statement.procedure.body, indent)
            elif isinstance(statement, If):
                for word, side in zip(("if", "else"), statement.blocks()):
                    yield indent + word, where
                    yield from self.steps(side, indent + "  ")
            elif isinstance(statement, Loop):
                yield f"{indent}{title}, {self.size(statement.length)} steps", where
                yield from self.steps(statement.body, indent + "  ")
            elif not isinstance(statement, ChunkKernel | GridKernel):
                yield indent + title, where, formula
            elif self.listed.setdefault(statement.definition, statement) is not statement:
                yield f"{indent}{title} again", where, formula
            else:
                yield from ((indent + x, *rest) for x, *rest in self.kernel(statement, title))
        yield from self.inline(inline, indent)

    def inline(self, sources: Sequence[Node], indent: str) -> Iterator[Row]:
        if where := places(sources):
            yield f"{indent}scalar code", where

    def kernel(self, kernel: ChunkKernel | GridKernel, title: str) -> Iterator[Row]:
        if isinstance(kernel, ChunkKernel):
            manner = "serial" if kernel.chunks == 1 else "parallel"
            yield [f"{title}, {manner} over {self.size(kernel.extent)}"]
            for stage in filter(is_copy, kernel.stages):
                old, new = (self.names.buffer(x) for x in (buffer_of(stage.value), stage.target))
                yield "", "", f"copies {old} to {new}"
            computed = (stage for stage in kernel.stages if not is_copy(stage))
            sources = list(dict.fromkeys(stage.source for stage in computed if stage.source))
        else:
            yield [f"{title}, threads: {self.size(kernel.threads)}"]
            sources = kernel.sources
        sources = [node for node in sources if not notation.is_leaf(node)]
        yield from (("", place(x), self.formula(x)) for x in sources[-_MOST_VALUES:])
        if len(sources) > _MOST_VALUES:
            yield "", "", f"and {counted(len(sources) - _MOST_VALUES, 'more value')}"
        fused = Counter(node.op.label for node in self.fused(sources))
        listing = ", ".join(f"{count} {label}" for label, count in fused.most_common())
        if fused:
            yield "", "", shortened(f"fuses {counted(fused.total(), 'operation')}: {listing}", 96)

    def fused(self, sources: Sequence[Node]) -> list[Node]:
        """The operations between some values and the buffers that they are computed from."""
        own = set(sources)

        def is_inside(node: Node) -> bool:
            elsewhere = node in self.stored or node.op.label in ("output", "matmul")
            is_end = notation.is_leaf(node) or isinstance(node.op, sizes.SizeOp)
            return not is_end and (node in own or not elsewhere)

        reached = toposort(sources, edges=lambda node: node.inputs if is_inside(node) else ())
        return [x for x in reached if is_inside(x) and not isinstance(x.op, views.View)]

    def temporaries(self) -> Iterator[Row]:
        plan = self.module.plan
        rooms = {buffer: f"slot {slot}" for buffer, slot in plan.slots.items()}
        for buffer, room in (rooms | dict.fromkeys(plan.on_stack, "stack")).items():
            shape = ", ".join(map(self.size, buffer.shape))
            where = places([x for x in (buffer.source, buffer.outcome) if x][:1])
            yield self.names.buffer(buffer), f"{buffer.dtype}[{shape}]", room, where

    def size(self, size: Size) -> str:
        return size_text(size, self.leaf, 60)

    def leaf(self, node: Node) -> notation.Text | None:
        if isinstance(node.op, Load):
            return self.names.buffer(node.op.buffer), notation.ATOM
        return (self.names.of(node, "n"), notation.ATOM) if isinstance(node.op, Extent) else None
