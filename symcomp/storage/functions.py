"""Saving, loading, pickling and copying, all through the one stored form.

Pickles name the `unpickle_` functions, so these keep their names and their module for ever.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symcomp.backends.specification import Options, Specification
from symcomp.graph.marks import without_marks
from symcomp.graph.node import BUNDLE, Identity, Node
from symcomp.graph.state import Pickled, State, state_of
from symcomp.graph.traverse import toposort
from symcomp.ops.call import Body
from symcomp.ops.user_functions import Core, UserFunction, refuse_user_functions
from symcomp.rewrite.user_rules import UserRule
from symcomp.runtime.function import Function, check_target
from symcomp.runtime.jit import Jitted
from symcomp.storage import container, jitted
from symcomp.storage.checks import with_derived_checks
from symcomp.storage.container import Document, FormatError, expect
from symcomp.storage.graphs import GraphReader, GraphWriter, new_state, state_fields
from symcomp.storage.layouts import classes_in, describe_layout, read_layout
from symcomp.storage.replacing import replacing
from symcomp.tensor.declare import SharedVariable
from symcomp.tensor.deferred import Deferred
from symcomp.tensor.external import Rules
from symcomp.tensor.substitution import stand_in
from symcomp.tensor.variable import Variable
from symcomp.transforms.custom import Derivative

_FLAGS = ("fastmath", "stabilize", "check_nan", "allow_input_downcast")


def save(function: Function, path: str | os.PathLike[str]) -> None:
    writer, document = _describe_function(function._specification)
    refuse_user_functions(writer.position, "save")
    with replacing(path) as file:
        container.write(file, document)


def load(path: str | os.PathLike[str], target: str | None) -> Function:
    if target is not None:
        check_target(target)
    with open(os.fspath(path), "rb") as file, _refusing(os.fspath(path)):
        document = container.read(file)
        document.description["function"]["from_file"] = True
        specification = _read_function(document, GraphReader(document), target, {})
    return Function(specification)


@contextlib.contextmanager
def _refusing(source: str) -> Iterator[None]:
    """Words whatever a malformed description trips over as one kind of error."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"cannot load {source}: {error}") from None
    except (
        *(ArithmeticError, AssertionError, AttributeError, LookupError),
        *(RecursionError, TypeError, ValueError),
    ) as error:
        raise FormatError(f"cannot load {source}: it is malformed ({error!r:.200})") from error


def _describe_function(specification: Specification) -> tuple[GraphWriter, Document]:
    options, layout, updates = specification.options, specification.layout, specification.updates
    groups = {
        "inputs": specification.inputs,
        "outputs": without_marks(specification.outputs),
        "updated": updates.keys(),
        "updates": without_marks(list(updates.values())),
    }
    rules = [rule._definition for rule in options.rules]
    formulas = [[old, new, *holes] for *_, holes, old, new in rules]
    writer = GraphWriter(node for nodes in (*groups.values(), *formulas) for node in nodes)
    function = {
        **{key: writer.positions(nodes) for key, nodes in groups.items()},
        **{key: getattr(options, key) for key in ("target", "name", "from_file", *_FLAGS)},
        "rules": [[*rule[:3], writer.positions(nodes)] for rule, nodes in zip(rules, formulas)],
        "layout": describe_layout(layout),
        "input_layout": describe_layout(specification.input_layout),
    }
    return writer, writer.document(function=function)


def _read_function(
    document: Document, reader: GraphReader, target: str | None, classes: Mapping[str, type]
) -> Specification:
    entry = document.description["function"]
    inputs, outputs, updated, values = (
        reader.at(entry[key]) for key in ("inputs", "outputs", "updated", "updates")
    )
    updates = dict(zip(updated, values, strict=True))
    expect(all(x.op.label == "input" and not state_of(x) for x in inputs), "plain inputs")
    expect(all(y.dtype != BUNDLE for y in outputs), "arrays as outputs")
    for x, value in updates.items():
        expect(state_of(x) and (x.dtype, x.ndim) == (value.dtype, value.ndim), "fitting updates")
        updates[x] = stand_in(x, Variable(value), "an update")
    expect(len({*inputs}) == len(inputs), "distinct inputs")
    states = [state for node in dict.fromkeys(reader.nodes) if (state := state_of(node))]
    expect(len({*states}) == len(states), "one variable for each shared value")
    nodes = toposort([*outputs, *values])
    expect(
        all(node.op.label not in ("placeholder", "extent") for node in nodes),
        "a value for every variable",
    )
    layout = read_layout(entry["layout"], len(outputs), classes)
    input_layout = read_layout(entry.get("input_layout", "list"), len(inputs), classes)
    expect(isinstance(input_layout, list), "a list of inputs")
    expect(entry["name"] is None or isinstance(entry["name"], str), "a name")
    flags: dict[str, Any] = {key: bool(entry[key]) for key in _FLAGS}
    flags["from_file"] = bool(entry.get("from_file"))
    if "rules" in entry:  # version 1 has none of its own, and takes those that are in force
        flags["rules"] = tuple(_read_rule(reader, *rule) for rule in entry["rules"])
    options = Options(target=check_target(target or entry["target"]), name=entry["name"], **flags)
    specification = Specification(inputs, outputs, updates, layout, options, input_layout)
    if options.from_file:
        specification.program = with_derived_checks(specification.program)
    return specification


def _read_rule(reader: GraphReader, name: Any, kind: Any, reason: Any, positions: Any) -> UserRule:
    old, new, *holes = reader.at(positions)
    expect(isinstance(name, str) and isinstance(reason, str), "a rule's name and its reason")
    expect(all(x.type == ("float64", ()) for x in (new, *holes)), "a rule on float64 scalars")
    return UserRule(name, kind, reason, holes, old, new)


# Each object of a pickle holds its own graph, but identities and arrays stand beside it as objects
# that pickle writes only once. Equal expressions being one node, that restores every link.


def _pickled(writer: GraphWriter, document: Document) -> tuple[Any, ...]:
    text = container.encode(document.description)
    values = {entry.get("value") for entry in writer.definitions}  # each state brings its own
    arrays = [None if k in values else array for k, array in enumerate(document.arrays)]
    return container.VERSION, text, arrays, list(writer.identities)


def _unpickled(
    version: int, text: bytes, arrays: Sequence[np.ndarray], identities: Sequence[Identity]
) -> tuple[Document, GraphReader]:
    container.check_version(version)
    document = Document(container.decode(text), arrays)
    return document, GraphReader(document, identities)


def reduced(thing: Function | Jitted | Variable | Node | Identity) -> Any:
    """What ``__reduce__`` returns. An identity is only ever met inside the pickle of a graph."""
    match thing:
        case Function():
            specification = thing._specification
            classes = classes_in([specification.input_layout, specification.layout])
            *parts, identities = _pickled(*_describe_function(specification))
            return unpickle_function, (*parts, [*map(_without_rules, identities)], classes)
        case Jitted():
            return jitted.reduced(thing)
        case Variable():
            return unpickle_variable, (thing._node, thing._weak)
        case Node():
            writer = GraphWriter([thing])
            return unpickle_node, _pickled(writer, writer.document(root=writer.position[thing]))
        case State():
            return unpickle_state, (Pickled(thing), *state_fields(thing))
        case Deferred():
            return unpickle_deferred, (thing.rule, *thing.graphs[:4])
        case Derivative():
            return unpickle_derivative, thing.graphs
        case Body():
            return unpickle_body, thing.graphs
        case UserFunction(function, operands, results, Rules(pullback, pushforward)):
            cores = ([*map(tuple, each)] for each in (operands, results))
            return unpickle_user_function, (function, *cores, pullback, pushforward)
    return unpickle_identity, ()


def _without_rules(identity: Identity) -> Identity:
    """A compiled function takes no more derivatives, and rules are often lambdas."""
    if isinstance(identity, Deferred):
        return Derivative(*identity.graphs)
    return replace(identity, forward=Rules()) if isinstance(identity, UserFunction) else identity


def unpickle_function(*parts: Any) -> Function:
    with _refusing("the pickled function"):
        specification = _read_function(*_unpickled(*parts[:4]), None, dict(*parts[4:]))
    return Function(specification)


def unpickle_node(*parts: Any) -> Node:
    with _refusing("the pickled expression"):
        document, reader = _unpickled(*parts)
        return reader.at([document.description["root"]])[0]


def unpickle_variable(node: Node, weak: bool) -> Variable:
    return (SharedVariable if state_of(node) else Variable)._of(node, weak)


def unpickle_identity() -> Identity:
    return Identity()


def unpickle_state(value: np.ndarray, *fields: Any) -> State:
    return new_state(value, *fields)


def unpickle_derivative(*graphs: Sequence[Node]) -> Derivative:
    return Derivative(*graphs)


def unpickle_deferred(rule: Any, *stand_ins: Sequence[Node]) -> Deferred:
    return Deferred(rule, *stand_ins)


def unpickle_body(*graphs: Sequence[Node]) -> Body:
    return Body(*graphs)


def unpickle_user_function(function: Any, operands: Any, results: Any, *rules: Any) -> UserFunction:
    taken, given = (tuple(map(Core._make, cores)) for cores in (operands, results))
    return UserFunction(function, taken, given, Rules(*rules))
