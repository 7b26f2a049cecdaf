"""What the compiled targets share: arguments, cache keys, variants and the wording of failures."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symcomp.backends import cache
from symcomp.backends.binding import Binder
from symcomp.backends.constant_work import LARGEST_INLINED, constant_work, factor_constant_matrix
from symcomp.backends.progress import compiling
from symcomp.backends.specification import Specification
from symcomp.graph import forking
from symcomp.graph.checks import Require
from symcomp.graph.collecting import without_collector
from symcomp.graph.digest import digest
from symcomp.graph.leaves import AxisSize, value_of
from symcomp.graph.node import Node
from symcomp.graph.traverse import operands, toposort, with_held
from symcomp.loops.assumptions import Assumptions
from symcomp.ops.allocation import out_of_memory
from symcomp.ops.call import Call
from symcomp.ops.control import producer
from symcomp.ops.user_functions import Handle
from symcomp.rewrite.engine import Firing
from symcomp.rewrite.lifting import Program
from symcomp.rewrite.user_composites import is_users
from symcomp.rewrite.user_rules import rules_key

if TYPE_CHECKING:
    from symcomp.loops.elements import Buffer
    from symcomp.loops.statements import Check
    from symcomp.rewrite.phases import Phase


class Timer(NamedTuple):
    """Times the driver of a `module`. `run` makes one call, and gives rows of seconds and runs.

    The first row is for the `rest` of the driver, and the others for its `statements`.
    """

    module: Any
    rest: str
    statements: Sequence[Any]
    run: Callable[[], np.ndarray]


class CompiledExecutor:
    """Compiles variants of one function as its arguments call for them.

    A variant takes the large constants and the handles, then the inputs, then the shared values.
    What costly work makes of large constants alone is computed once, and counts as one of them.
    """

    USUAL, GENERAL = Assumptions(), Assumptions(equal=False, long_traces=True)

    # What each target defines.
    facts: object  # all else that its code depends on
    generate: Callable[..., tuple[Any, Any]]  # the lowered program of a variant, and its module
    build: Callable[..., bytes]  # a module's code, given its key
    load: Callable[..., Any]  # a variant, from its assumptions, its checks' notes and its code
    run: Callable[..., list[Any]]  # the outputs, then the updates

    def __init__(self, specification: Specification, program: Program | None = None) -> None:
        self.specification, self.binder = specification, Binder(specification)
        self.states = specification.read_states
        self.program = program or specification.program
        self.early_phases: list[Phase] = []
        self.early_firings: list[Firing] = []
        kept = self.do_constant_work() if specification.inputs or specification.shared else {}
        order = toposort(self.program.roots, edges=lambda n: () if n in kept else operands(n))
        arrays = {node: value_of(node) for node in order}
        large = {n: a for n, a in arrays.items() if a is not None and a.size > LARGEST_INLINED}
        large |= kept | {n: self.handle(n.op) for n in order if isinstance(n.op, Handle)}
        self.constants = tuple(large.values())
        self.leaves = [*large, *specification.inputs, *specification.shared]
        order = toposort(self.program.roots, edges=with_held)
        self.requirements = [node for node in order if isinstance(node.op, Require)]
        self.variants: dict[Assumptions, Any] = {}
        # What a user's own primitive does cannot be told, so code for it is never found again.
        is_known = not any(is_users(node.op) for node in order)
        self.rewriting_key = rules_key(specification.options.rules) if is_known else os.urandom(16)

    def do_constant_work(self) -> dict[Node, np.ndarray]:
        """Runs it as a function of no arguments, whose code is as free of the data as ours."""
        options, nodes = self.specification.options, constant_work(self.program)
        if nodes:  # these come first, since rules cannot see into an argument
            from symcomp.rewrite.phases import Phase, run_phases, stabilize_phase

            self.early_phases = [stabilize_phase(options.rules)] if options.stabilize else []
            self.early_phases.append(Phase("factor", [factor_constant_matrix]))
            self.program = run_phases(self.program, self.early_phases, self.early_firings)
            nodes = constant_work(self.program)
        if not nodes:
            return {}
        work = Specification([], nodes, {}, [*range(len(nodes))], replace(options, check_nan=False))
        return dict(zip(nodes, type(self)(work).run()))

    def handle(self, op: Handle) -> np.ndarray:
        """The argument through which a variant reaches a user's function."""
        return op.evaluate()

    def key(self, assumed: Assumptions) -> str:
        """Covers all that the code depends on: not names, lines or the values of data."""
        options, program = self.specification.options, self.program
        wordings: dict[tuple, int] = {}
        alike = [wordings.setdefault((n.op, n.origin), len(wordings)) for n in self.requirements]
        settings = options.target, options.stabilize, options.fastmath, len(program.checks), alike
        context = cache.environment_key(), self.rewriting_key, tuple(assumed), settings, self.facts
        return digest(program.roots, self.leaves, context)

    def lowered(self, assumed: Assumptions, *rules: Sequence[Any], **target: Any) -> Any:
        # Imported here, because a warm cache needs none of it.
        from symcomp.loops.naming import python_names
        from symcomp.loops.pipeline import lower
        from symcomp.rewrite.phases import run_phase

        names = python_names(self.specification.outputs, self.specification.updates)
        for phase in self.early_phases:
            names |= dict(zip(run_phase(phase, [*names]), names.values()))
        lowered = lower(
            self.program,
            self.leaves,
            assumed,
            *rules,
            phases=self.specification.options.phases(),
            fastmath=self.specification.options.fastmath,
            names=names,
            **target,
        )
        return lowered._replace(firings=self.early_firings + lowered.firings)

    def variant(self, assumed: Assumptions) -> Any:
        if assumed not in self.variants:
            self.variants[assumed] = self.compile(assumed)
        return self.variants[assumed]

    def compile(self, assumed: Assumptions) -> Any:
        """One variant, loaded from the cache, which gets it first if need be."""
        key = self.key(assumed)

        @without_collector
        def make() -> tuple[Any, bytes]:
            with compiling(self.binder.title) as report:
                module = self.generate(assumed)[1]
                report(f"{module.source.count(chr(10))} lines through Numba")
                code = forking.sheltered(lambda: self.build(module, key))
            with forking.lock:
                return [self.note_for(check) for check in module.checks], code

        try:
            return self.load(assumed, *cache.fetch_with_header(key, make))
        except LookupError:  # an entry that does not load here is a miss
            cache.discard(key)
            return self.load(assumed, *cache.fetch_with_header(key, make))

    def source(self) -> str:
        return self.generate(self.USUAL)[1].source

    def next_variant(self, failed: Assumptions, arguments: Sequence[Any], assumes: str) -> Any:
        """The variant to try after these arguments have failed what a guard of another assumes."""
        if assumes == "short sums":
            return self.variant(failed._replace(long_sums=True))
        if assumes == "short traces":
            return self.variant(failed._replace(long_traces=True))
        shapes = [getattr(argument, "shape", ()) for argument in arguments]
        ones = tuple(
            (position, axis)
            for position, (leaf, shape) in enumerate(zip(self.leaves, shapes))
            for axis, size in enumerate(shape)
            if size == 1 and isinstance(leaf.shape[axis], Node)
        )
        is_first = failed.equal and not failed.ones
        general = self.GENERAL._replace(long_traces=failed.long_traces)
        assumed = failed._replace(ones=ones) if ones and is_first else general
        if assumed not in self.variants:
            self.check_sizes(shapes)  # an error needs no compiling
        return self.variant(assumed)

    def check_sizes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        from symcomp.loops.variants import from_sizes
        from symcomp.ops.interpreter import Interpreter

        # The checks within a call need compiling, and their errors come before any later ones.
        checks = list(takewhile(lambda c: not producer(c.inputs[0], Call), self.program.checks))
        known = from_sizes(toposort(checks))
        early = [c for c in checks if isinstance(c.op, Require) and known.issuperset(c.inputs)]
        values = {
            size: np.int64(length)
            for leaf, shape in zip(self.leaves, shapes)
            for size, length in zip(leaf.shape, shape)
            if isinstance(size, Node) and isinstance(size.op, AxisSize)
        }
        Interpreter(early, values)(values)

    def note_for(self, check: Check) -> Any:
        """What is cached for one check: where its words are in the live graph, if they are.

        For a guard it is a string, which says what the guard assumes.
        """
        if (node := check.source) is None:
            return check.assumes
        places = self.places_of_checks
        return places.get((node.op, node.origin), places.get(node.op, [*node.op.parameters[:2]]))

    @cached_property
    def places_of_checks(self) -> dict[object, int]:
        """The first requirement with each wording and line, and with each wording alone."""
        places: dict[object, int] = {}
        for k, node in enumerate(self.requirements):
            places.setdefault((node.op, node.origin), k)
            places.setdefault(node.op, k)
        return places

    def memory_error(
        self, lowered: Any, buffer: Buffer, size: Sequence[int] | int, is_workspace: bool = False
    ) -> MemoryError:
        """For a buffer, or for the bytes that the routine which fills it needs to work in."""
        source = self.held_by(lowered, buffer)
        if is_workspace:
            return out_of_memory(source, "uint8", size, "workspace")
        return out_of_memory(source, buffer.dtype, size, buffer.hint)

    def held_by(self, lowered: Any, buffer: Buffer) -> Node | None:
        from symcomp.loops.statements import all_statements

        filling = (s.source for s in all_statements(lowered.procedure) if buffer in s.writes)
        return buffer.source or next(filter(None, filling), None)

    def error_for(self, note: Any, details: Sequence[int]) -> Exception:
        if isinstance(note, list):
            return Require(*note).exception(details, None)
        node = self.requirements[note]
        assert isinstance(node.op, Require)
        return node.op.exception(details, node.origin)
