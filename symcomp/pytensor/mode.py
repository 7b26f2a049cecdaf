"""The linker behind ``pytensor.function(..., mode="SYMCOMP")``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pytensor.compile import mode, rewriting
from pytensor.graph import node_rewriter
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.rewriting import inner_graph
from pytensor.tensor.basic import AllocDiag
from pytensor.tensor.special import XLog1PY, XLogY

import symcomp as sc
from symcomp.pytensor.arrays import message_of
from symcomp.pytensor.conversion import convert
from symcomp.pytensor.values import Forms


class Linked:
    """A graph as a function of PyTensor's values. Its attributes are the compiled function's."""

    def __init__(self, graph: Any) -> None:
        self._graph, self._taken, self._given = graph, Forms(graph.inputs), Forms(graph.outputs)
        forms = zip(graph.inputs, self._taken.forms)
        inputs = [part(v.name) for v, form in forms for part in form.parts]
        outputs = convert(graph.outputs, graph.inputs, self._taken.symbolics(inputs))
        self._function = sc.function(inputs, self._given.variables(outputs))

    def __call__(self, *values: Any) -> list[Any] | None:
        try:
            return self._given.values(self._function(*self._taken.arrays(values))) or None
        except ValueError as error:
            for check in _checks_in(self._graph):
                if str(error).partition("\n")[0] == message_of(check).partition("\n")[0]:
                    raise check.exc_type(check.msg) from error
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)


def _checks_in(graph: Any) -> Iterator[Any]:
    for node in graph.apply_nodes:
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, CheckAndRaise):
            yield op
        elif isinstance(op, HasInnerGraph):
            yield from _checks_in(op.fgraph)


class SymcompLinker(JITLinker):
    # symcomp does these jobs itself, and needs the operations that they would replace.
    incompatible_rewrites = (
        "cxx_only", "BlasOpt", "fusion", "inplace", "random_make_inplace", "introduce_lazy_ifelse",
        "local_careduce_fusion", "scan_reduce_trace_prealloc", "late_inline_OpFromGraph",
        "reuse_decomposition_multiple_solves", "scan_split_non_sequence_decomposition_and_solve",
        "optimize_inner_graph", "local_pow_to_nested_squaring",
    )  # fmt: skip

    required_rewrites = (*JITLinker.required_rewrites, "symcomp_inline")

    def fgraph_convert(self, fgraph: Any, **options: Any) -> Any:
        return fgraph

    def jit_compile(self, fn: Any) -> Linked:
        return Linked(fn)

    def create_thunk_inputs(self, storage_map: Any) -> list[Any]:
        return [storage_map[v] for v in self.fgraph.inputs]


@node_rewriter([AllocDiag, XLogY, XLog1PY])
def _inline(fgraph: Any, node: Any) -> Any:
    """PyTensor's `late_inline_OpFromGraph`, less the sums of exponentials, which have rows."""
    return rewriting.inline_ofg_node(node)


def register() -> None:
    # Inner graphs are rewritten as for JAX, which changes nothing in place either.
    for rewrite in (rewriting.rewrite_ofg_inner_graph, inner_graph.rewrite_scan_inner_graph):
        rewrite.register(SymcompLinker, rewrite.dispatch(mode.JAXLinker))
    mode.optdb["specialize"].register("symcomp_inline", _inline, use_db_name_as_tag=False)
    mode.register_linker("symcomp", SymcompLinker())
    mode.register_mode("SYMCOMP", mode.Mode("symcomp", RewriteDatabaseQuery(include=["fast_run"])))
