"""The rows of operations that hold a graph or another operation: loops, branches and calls."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import graph_inputs

import symcomp as sc
import symcomp.tensor as st
from symcomp.integrate import solve_ivp
from symcomp.pytensor.conversion import ROWS, apply, convert, rows_of
from symcomp.pytensor.elementwise import unstretched
from symcomp.pytensor.performing import with_pullback

_EXPLICIT_STEPS = 500  # for each time that is asked for, before a system is taken to be stiff


def _blockwise(op: Any, node: Any, *operands: Any) -> Any:
    if next(rows_of(op.core_op, ROWS)) is ROWS["Op"]:
        return NotImplemented
    rank, cores, lanes, batches = op.batch_ndim(node), [], [], {}
    for v, x in zip(node.inputs, unstretched(node, operands, rank)):
        core = pt.tensor(dtype=v.dtype, shape=v.type.shape[rank:])
        if all(x.broadcastable[:rank]):
            lane = x[(0,) * rank]
            core = pt.constant(v.data[(0,) * rank]) if isinstance(v, Constant) else core
        else:
            lane = st.tensor(dtype=x.dtype, shape=x.type.shape[rank:])
            batches[lane] = x
        cores.append(core)
        lanes.append(lane)
    outputs = op.core_op.make_node(*cores).outputs
    results = convert(outputs, cores, lanes)
    results = sc.vectorize(results, batches) if batches else results
    # A result that does not depend on a batch still has its axes.
    shape = st.broadcast_arrays(*(st.zeros([*x.shape][:rank]) for x in operands))[0].shape
    return [
        x if x.ndim == v.ndim else st.broadcast_to(x, [*shape, *x.shape])
        for v, x in zip(node.outputs, results)
    ]


def _call(op: Any, node: Any, *operands: Any) -> Any:
    """A copy of the graph, unless it has a derivative of its own."""
    copy = functools.partial(convert, op.fgraph.outputs, op.fgraph.inputs)
    return copy(operands) if op.pullback_overrides is None else with_pullback(node, copy, operands)


def _scan(op: Any, node: Any, *outer: Any) -> Any:
    """Each recurrent buffer slides through a window that the loop carries.

    A gradient's buffers ("mit-mot") hold values beyond the window, which enter it one by one.
    The others hold only the first values, and then keep as many of the latest as they have rows.
    """
    info, steps = op.info, outer[0].astype("int64")
    updated, traced = op.outer_mitmot(outer), [*op.outer_mitsot(outer), *op.outer_sitsot(outer)]
    taps = info.mit_sot_in_slices + info.sit_sot_in_slices
    firsts = [min(0, *reads) for reads in info.mit_mot_in_slices]
    widths = [
        max(*reads, *writes) - first
        for reads, writes, first in zip(info.mit_mot_in_slices, info.mit_mot_out_slices, firsts)
    ]
    depths = [-min(reads) for reads in taps]

    def step(carry: Any, rows: Any) -> Any:
        (windows, pasts, states), (elements, entering) = carry, rows
        windows = [dict(enumerate([*w, x], k)) for w, x, k in zip(windows, entering, firsts)]
        operands = [
            *elements,
            *(window[k] for window, reads in zip(windows, info.mit_mot_in_slices) for k in reads),
            *(past[k] for past, reads in zip(pasts, taps) for k in reads),
            *states,
            *op.outer_non_seqs(outer),
        ]
        found = convert(op.inner_outputs, op.inner_inputs, operands)
        written = map(zip, info.mit_mot_out_slices, op.inner_mitmot_outs_grouped(found))
        windows = [[*(window | dict(new)).values()] for window, new in zip(windows, written)]
        latest = [*op.inner_mitsot_outs(found), *op.inner_sitsot_outs(found)]
        pasts = [[*past[1:], x] for past, x in zip(pasts, latest)]
        carry = [w[1:] for w in windows], pasts, [*op.inner_untraced_sit_sot_outs(found)]
        emitted = [w[0] for w in windows], latest, [*op.inner_nitsot_outs(found)]
        return (carry, emitted, sc.until(found[-1])) if info.as_while else (carry, emitted)

    start = _rows(updated, widths), _rows(traced, depths), [*op.outer_untraced_sit_sot(outer)]
    entering = [x[width : width + steps] for x, width in zip(updated, widths)]
    sequences = [x[:steps] for x in op.outer_seqs(outer)], entering
    (windows, pasts, states), (left, latest, mapped) = sc.loop(step, start, sequences, steps)

    def kept(rows: Any, room: Any, earlier: Any = 0) -> Any:
        spare = st.maximum(room - earlier - steps, 0)
        rows = rows[st.maximum(rows.shape[0] - room, 0) :]
        return st.concatenate([rows, st.zeros([spare, *[*rows.shape][1:]], rows.dtype)])

    return [
        *(
            st.concatenate([done, *(x[None] for x in window), buffer[len(window) + steps :]])
            for buffer, done, window in zip(updated, left, windows)
        ),
        *(
            st.stack(past)
            if buffer.type.shape[0] == len(past)
            else kept(st.concatenate([buffer[: len(past)], rows]), buffer.shape[0], len(past))
            for buffer, rows, past in zip(traced, latest, pasts)
        ),
        *map(kept, mapped, op.outer_nitsot(outer)),
        *states,
    ]


def _rows(buffers: Sequence[Any], counts: Sequence[int]) -> list[list[Any]]:
    return [[x[k] for k in range(count)] for x, count in zip(buffers, counts)]


def _lazy_branches(op: Any, node: Any, condition: Any, *operands: Any) -> Any:
    nodes = (side.make_node(*node.inputs[1:]) for side in (op.true_branch, op.false_branch))
    then, otherwise = (apply(side, operands) for side in nodes)
    return sc.ifelse(condition, then, otherwise)


def _differential_equation(op: Any, node: Any, first: Any, theta: Any) -> Any:
    """As `odeint` does it: to its tolerance, and by an implicit method if the system is stiff."""
    inputs = [pt.tensor(dtype="float64", shape=s) for s in ([op.n_states], [], [op.n_theta])]
    slope = op.func(*inputs)
    slope = pt.atleast_1d(pt.stack(slope) if isinstance(slope, list | tuple) else slope)
    if any(isinstance(v, SharedVariable) for v in graph_inputs([slope])):
        return NotImplemented  # they are no inputs of the node, so we would miss their changes
    given = st.specify_shape(st.concatenate([first, theta]).astype("float64"), [op.n_p])
    start, theta = given[: op.n_states], given[op.n_states :]
    solve = functools.partial(
        solve_ivp, lambda t, y: convert([slope], inputs, [y, t, theta])[0], (op.t0, op.times[-1]),
        start, t_eval=op.times, rtol=1.49e-8, atol=1.49e-8, on_error="nan",
    )  # fmt: skip
    explicit = solve(max_steps=_EXPLICIT_STEPS * op.n_times).y
    path = sc.ifelse(st.isnan(explicit).any(), solve(method="Radau").y, explicit).T
    return path, functools.partial(sc.jacobian, path, given)


ROWS.update(
    DifferentialEquation=_differential_equation,
    Blockwise=_blockwise,
    OpFromGraph=_call,
    Scan=_scan,
    IfElse=lambda op, _, c, *xs: sc.ifelse(c, [*xs[: op.n_outs]], [*xs[op.n_outs :]]),
    LazyIfElse=_lazy_branches,
)
