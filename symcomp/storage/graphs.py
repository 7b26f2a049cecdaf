"""Graphs to the records of the stored form, and back with every record checked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symcomp.graph.gpu_arrays import on_host
from symcomp.graph.leaves import Data, Extent, Input, Placeholder, new_input
from symcomp.graph.node import BUNDLE, Identity, Node, Op
from symcomp.graph.origin import Origin, derived_from
from symcomp.graph.state import State, state_of, values_of
from symcomp.graph.traverse import toposort
from symcomp.ops.call import Body, Call, has_plain_sizes
from symcomp.ops.control import Carry, Cond, Loop, LoopParts, branches
from symcomp.ops.joining import Concatenate
from symcomp.ops.views import Broadcast, Transpose
from symcomp.storage.container import Document, FormatError, expect, is_count
from symcomp.storage.operations import NAMES, OPERATIONS, operand_letter, upgraded
from symcomp.storage.origins import read_origins, stored_origin
from symcomp.tensor.arguments import check_shape
from symcomp.tensor.stream_state import StreamState
from symcomp.transforms.custom import Custom, Derivative
from symcomp.transforms.implicit import Implicit

_STATE_KEYS = ("advance", "seeded", "branches")
_PARAMETERS = Extent | Placeholder


class GraphWriter:
    """Describes a graph. `positions` says where some of its nodes stand among the records."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self.arrays: list[np.ndarray] = []
        self.identities: dict[Identity, int] = {}
        self.definitions: list[dict[str, Any]] = []
        self.origins: dict[Origin, int] = {}
        # In the order of their making, which decides the canonical form of sizes.
        nodes = sorted(toposort(roots, edges=_stored_with), key=lambda node: node.serial)
        self.position = {node: k for k, node in enumerate(nodes)}
        self.values = values_of([state for node in nodes if (state := state_of(node))])
        self.records = [self.record(node) for node in nodes]

    def positions(self, nodes: Iterable[Node]) -> list[int]:
        return [self.position[node] for node in nodes]

    def document(self, **content: Any) -> Document:
        graph = {"identities": self.definitions, "origins": [*map(stored_origin, self.origins)]}
        return Document({**graph, "nodes": self.records, **content}, self.arrays)

    def record(self, node: Node) -> list[Any]:
        if (name := NAMES.get(type(node.op))) is None:
            raise TypeError(f"the operation {node.op.label} has no stored form")
        parameters = [self.parameter(getattr(node.op, f)) for f in OPERATIONS[name].parameters]
        origin = node.origin and self.origins.setdefault(node.origin, len(self.origins))
        return [name, parameters, self.positions(node.inputs), _types(node), node.name, origin]

    def parameter(self, value: Any) -> Any:
        if isinstance(value, Data):
            return {"array": self.array(value.array)}
        if isinstance(value, Identity):
            if value not in self.identities:
                self.identities[value] = len(self.definitions)
                self.definitions.append(self.definition(value))
            return {"identity": self.identities[value]}
        if isinstance(value, tuple):
            return [self.parameter(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def array(self, array: np.ndarray) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def definition(self, identity: Identity) -> dict[str, Any]:
        if isinstance(identity, State):
            value = self.array(on_host(self.values[identity]))
            return {
                "kind": "state",
                "value": value,
                **dict(zip(_STATE_KEYS, state_fields(identity))),
            }
        if isinstance(identity, Body | Derivative):
            kind = "body" if isinstance(identity, Body) else "derivative"
            return {"kind": kind, "graphs": list(map(self.positions, identity.graphs))}
        return {"kind": "token"}


def state_fields(state: State) -> tuple[Any, ...]:
    """What `new_state` takes after the value."""
    if isinstance(state, StreamState):
        return "count_calls", state.seeded, state.branches
    return (None,)


def _stored_with(node: Node) -> Sequence[Node]:
    if isinstance(node.op, Custom):
        return [*node.inputs, *(root for graph in node.op.derivative.graphs for root in graph)]
    return [*node.inputs, *node.op.held]


def _types(node: Node) -> list[list[Any]]:
    """The dtype and the known sizes of each result."""
    results = node.results if node.dtype == BUNDLE else [node.type]
    return [[dtype, [n if isinstance(n, int) else None for n in shape]] for dtype, shape in results]


class GraphReader:
    """Rebuilds a described graph. `identities`, if given, stand for those that it defines."""

    def __init__(self, document: Document, identities: Sequence[Identity] = ()) -> None:
        description, self.arrays = document
        self.definitions, self.identities = description["identities"], dict(enumerate(identities))
        self.origins = read_origins(description["origins"])
        self.nodes: list[Node] = []
        for record in description["nodes"]:
            self.nodes.append(self.node(*record))

    def at(self, positions: Iterable[Any]) -> list[Node]:
        return [_entry(self.nodes, position) for position in positions]

    def node(
        self, stored_name: str, values: Any, operands: Any, types: Any, name: Any, origin: Any
    ) -> Node:
        if (row := OPERATIONS.get(stored_name)) is None:
            raise FormatError(f"it has the unknown operation {stored_name!r:.40}; upgrade symcomp")
        values, inputs = [self.parameter(value) for value in values], self.at(operands)
        values = upgraded(stored_name, values, inputs)
        valid = [test(value) for test, value in zip(row.parameters.values(), values, strict=True)]
        expect(all(valid), f"other parameters for {stored_name}")
        op = row.kind(**dict(zip(row.parameters, values)))
        letters = "".join(map(operand_letter, inputs))
        expect(row.operands.fullmatch(letters), f"other operands for {stored_name}")
        expect(_axes_exist(op, inputs), f"the axes that {stored_name} names")
        with derived_from(None if origin is None else _entry(self.origins, origin)):
            node = _input(op) if isinstance(op, Input) else op(*inputs)
        expect(_has_types(node, types) and _is_consistent(node), f"other types in {stored_name}")
        expect(name is None or isinstance(name, str), "a name")
        if name and (node.inputs or node.shape or isinstance(op, Input | Carry)):
            node.name = name  # but not a scalar constant, which the whole process shares
        return node

    def parameter(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.parameter, value))
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return Data(np.asarray(_entry(self.arrays, value["array"]), order="C"))
        if (position := value["identity"]) not in self.identities:
            self.identities[position] = self.identity(_entry(self.definitions, position))
        return self.identities[position]

    def identity(self, definition: dict[str, Any]) -> Identity:
        if definition["kind"] == "state":
            fields = (definition[key] for key in _STATE_KEYS if key in definition)
            return new_state(_entry(self.arrays, definition["value"]), *fields)
        if definition["kind"] == "derivative":
            return Derivative(*map(self.at, definition["graphs"]))
        if definition["kind"] == "body":
            return _body(*map(self.at, definition["graphs"]))
        expect(definition["kind"] == "token", "a known kind of identity")
        return Identity()


def new_state(
    value: np.ndarray, advance: str | None, seeded: bool = True, branches: int = 0
) -> State:
    """The defaults are for version 1, in which every stream replays."""
    if advance is None:
        return State(np.array(value, order="C"))
    is_stream = advance == "count_calls" and (value.dtype, value.shape) == ("uint64", (2,))
    expect(is_stream and is_count(branches), "the state of a random stream")
    return StreamState(np.array(value), bool(seeded), branches)


def _entry(items: Sequence[Any], position: Any) -> Any:
    expect(is_count(position) and position < len(items), "a reference to an earlier entry")
    return items[position]


def _input(op: Input) -> Node:
    node = new_input(op.dtype, op.declared, op().name, op.identity)
    if (state := state_of(node)) is not None:
        expect(state.value.dtype == node.dtype, "a shared value of its variable's dtype")
        check_shape(state.value.shape, node, "a shared variable")
    return node


def _body(inputs: list[Node], results: list[Node], checks: list[Node]) -> Body:
    leaves = {x for x in toposort([*inputs, *results]) if isinstance(x.op, Input | _PARAMETERS)}
    expect(all(isinstance(x.op, _PARAMETERS) for x in inputs), "parameters as a body's inputs")
    is_closed = leaves == {*inputs} and not any(y.free for y in results)
    expect(is_closed and len(leaves) == len(inputs) and not checks, "a closed body")
    is_plain = all(y.dtype != BUNDLE for y in results) and has_plain_sizes([*inputs, *results])
    expect(is_plain, "arrays whose sizes a caller can tell")
    return Body(inputs, results)


def _axes_exist(op: Op, inputs: Sequence[Node]) -> bool:
    if isinstance(op, Transpose):
        return len(op.order) == inputs[0].ndim
    if isinstance(op, Broadcast):
        rank = inputs[0].ndim + len(op.axes)
        return len(op.axes) == len(inputs) - 1 and all(axis < rank for axis in op.axes)
    axes = [op.axis] if hasattr(op, "axis") else getattr(op, "axes", ())
    return all(axis < inputs[0].ndim for axis in axes)


def _has_types(node: Node, types: Any) -> bool:
    """A size may be known on only one side, since releases differ in what they work out."""
    return all(
        dtype == stored_dtype
        and all(None in (a, b) or a == b for a, b in zip(shape, stored_shape, strict=True))
        for (dtype, shape), (stored_dtype, stored_shape) in zip(_types(node), types, strict=True)
    )


def _is_consistent(node: Node) -> bool:
    """Whether the operands agree where the operation's type rule takes that on trust."""
    groups: Iterable[Sequence[Node]] = ()
    if isinstance(node.op, Loop):
        parts = LoopParts.of(node)
        own = all(isinstance(c.op, Carry) and c.op.scope is parts.scope for c in parts.carries)
        if not own or len(node.inputs) < 2 + 3 * node.op.carries + node.op.traces:
            return False
        groups = zip(parts.carries, parts.inits, parts.nexts)
    elif isinstance(node.op, Cond):
        groups = zip(*(side.values for side in branches(node)[1:]), strict=True)
    elif isinstance(node.op, Call | Implicit):
        groups = zip(node.op.body.inputs, node.inputs)
    elif isinstance(node.op, Concatenate):
        groups = [node.inputs]
    return all(len({(x.dtype, x.ndim) for x in group}) == 1 for group in groups)
