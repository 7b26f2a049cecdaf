"""A call does what a copy of its graph does, at the cost of one graph."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import Rop
from symcomp.graph.traverse import toposort, with_held
from symcomp.ops.call import Body, Call, applied
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor import subgraph
from symcomp.tensor.random import RandomStream
from symcomp.tensor.variable import Variable
from symcomp.transforms import calls

x, y, u, v = st.vectors("x", "y", "u", "v")
m, k = st.matrix("m"), st.lscalar("k")
U, V = np.array([0.5, -1.0, 2.0]), np.array([0.0, 0.25, -3.0])
M = np.arange(9.0).reshape(3, 3) / 10 - 0.3


@pytest.fixture
def never_copied(monkeypatch):
    monkeypatch.setattr(subgraph, "_SMALL", -1)
    monkeypatch.setattr(calls, "_MOST_COPIED", -1)


def looping():
    def step(carry, row):
        return st.tanh(carry * y + row), carry.sum()

    return [x * sc.loop(step, x, m)[1].sum()]


BODIES = {
    "plain": lambda: [st.tanh(x @ m + y)],
    "two results": lambda: [st.sin(x) * y.sum(), x * y],
    "selecting": lambda: [st.where(x > 0, st.sqrt(x), y * y)],
    "unselected outside": lambda: [st.sqrt(x) * y],
    "captured intermediate": lambda: [x * st.exp(u + v) + y * u.size],
    "indexed": lambda: [x * y[k] + st.concatenate([x[1:], y[:1]])],
    "looping": looping,
    "branching": lambda: [sc.ifelse(x.sum() > 0, x * y, st.cos(x) + y)],
    "sized by data": lambda: [y * x[x > 0].sum()],
    "differentiating": lambda: [sc.grad((st.tanh(x * y) * st.exp(u)).sum(), x)],
    "drawing": lambda: [x * y + RandomStream(1).normal(size=x.shape)],
    "stable": lambda: [st.log(1 + st.exp(900 * x)) + y],
}


def chained(op):
    return op(op(u, v)[-1], u)[0]


def selected(op):
    return st.where(u > 0, op(u, v)[0], 0) + op(st.ones_like(u), st.maximum(v, 0))[0]


def in_loop(op):
    return sc.loop(lambda carry, row: (st.tanh(op(carry, row)[0]), None), u * u, m)[0]


def in_branch(op):
    return sc.ifelse(k > 0, op(u * u, v)[0], op(v, u)[-1])


def in_lanes(op):
    return sc.vectorize(lambda row: op(row * row + 1, v)[0], signature="(n)->(n)")(m).sum(0)


def nested(op):
    outer = sc.OpFromGraph([x], [op(st.exp(x), x)[0] + op(u * u, x)[-1]], inline=op.inline)
    return outer(st.tanh(outer(v)))


USES = [chained, selected, in_loop, in_branch, in_lanes, nested]


def made(body, use, inline, **rules):
    op = sc.OpFromGraph([x, y], BODIES[body](), inline=inline, **rules)

    def listed(*arguments):
        return op(*arguments, return_list=True)

    listed.inline = inline
    return use(listed)


def with_derivatives(out):
    slopes = sc.grad((out * out * v).sum() + u.sum(), [u, v])
    return [out, *slopes, *Rop([out + v, slopes[1] + v], [u, v], [v, u])]


def values(outputs, target="numpy", at=(U, V, M, 1)):
    return sc.function([u, v, m, k], outputs, target=target, on_unused_input="ignore")(*at)


@pytest.mark.parametrize(("body", "use"), list(zip(BODIES, [*USES, *reversed(USES)])))
def test_values_and_derivatives_are_those_of_a_copy(body, use, never_copied):
    found, expected = (values(with_derivatives(made(body, use, way))) for way in (False, True))
    assert_allclose(found, expected, rtol=1e-10)


def test_compiled_calls_in_every_place_and_variant(target, never_copied):
    def outputs(inline):
        out = sum(made(body, use, inline) for body, use in zip(("plain", "indexed"), USES[1:]))
        return [out, sc.grad(out.sum(), u)]

    for at in [(U, V, M, 1), (U, V[1:2], M, 0)]:
        assert_allclose(values(outputs(False), target, at), values(outputs(True), at=at))


def test_errors_are_those_of_the_results_that_are_needed(target, never_copied, tmp_path):
    op = sc.OpFromGraph([x, y], [x[k] * 2, (x + y).sum()])
    picked, total = op(u, v)
    out = sc.ifelse(k > 0, total, op(v, u)[0]) + picked
    sc.function([u, v, k], [out, sc.grad(out, u)], target=target).save(tmp_path / "f")
    slope = sc.function([u, v, k], sc.grad(op(u, v)[1] + op(v, u)[0], u), target=target)
    f = sc.load(tmp_path / "f")
    assert float(f(U, V[:2], 0)[0]) == 1
    for g in (f, slope):
        with pytest.raises(ValueError, match=r"(?s)cannot add x, of length 3.*op = sc.OpFromGraph"):
            g(U, V[:2], 1)
        with pytest.raises(IndexError, match=r"op = sc\.OpFromGraph"):
            g(U, V, 3)


def test_a_file_is_not_trusted_to_check_a_body_or_its_operands(never_copied, tmp_path):
    body, _ = sc.OpFromGraph([x, y], [x * y])._closure
    bare = Body(body.inputs, lift_checks(body.results[:1]).values)
    arrays, lengths = [u._node, v._node], [u._node.shape[0], v._node.shape[0]]
    for told in (lengths, lengths[:1] * 2):
        [out] = applied(bare, [*arrays, *told], None)
        sc.function([u, v], Variable(out), target="cpu").save(tmp_path / "f")
        with pytest.raises(ValueError, match="would leave its arrays"):
            sc.load(tmp_path / "f")(U, V[:2])


def test_a_capture_in_a_branch_raises_only_there(never_copied):
    op = sc.OpFromGraph([x], [sc.ifelse(x[0] > 0, x, x * v[7])])
    assert_allclose(values(op(op(u))), U)


def test_a_capture_raises_only_for_the_results_that_read_it(never_copied):
    op = sc.OpFromGraph([x], [st.sin(x), x * v[7]])
    assert_allclose(values(op(op(u)[0])[0]), np.sin(np.sin(U)))


@pytest.mark.parametrize("inline", [False, True])
def test_only_a_derivative_checks_the_sizes_in_a_loop_without_steps(inline, never_copied):
    op = sc.OpFromGraph([x, y], [sc.loop(lambda h, _: (h + (x @ y), None), x, m)[0]], inline)
    out, at = op(op(u, v), v), (U, V[:2], M[:0], 0)
    assert_allclose(values(out, at=at), U)
    with pytest.raises(ValueError, match="length 3"):
        values(sc.grad(out.sum(), u), at=at)


def test_a_caller_can_level_off_what_overflows_in_a_body(never_copied):
    op = sc.OpFromGraph([x], [st.exp(x) @ m])
    assert not values(sc.grad(st.tanh(op(u)).sum(), u), at=(U * 2000, V, M + 1, 0)).any()


def test_captures_can_be_replaced_and_differentiated_by(never_copied):
    def outputs(inline):
        c = st.exp(u + v)
        op = sc.OpFromGraph([x], [sc.grad(st.sin(x * c).sum(), x) * c], inline=inline)
        out = op(op(v))
        slope = sc.grad(out.sum(), c)
        return [slope, *sc.graph_replace([out, slope], {c: m[0]})]

    assert_allclose(values(outputs(False)), values(outputs(True)))


def test_a_factor_that_stays_zero_beats_a_pole_across_the_edge_of_a_call(never_copied):
    scaled, positive = sc.OpFromGraph([x, y], [y * st.sqrt(x)]), sc.OpFromGraph([x], [x * (x > 0)])
    costs = [scaled(u + 1, st.maximum(u, 0)), positive(u) * st.sqrt(u + 1), scaled(u + 1, u)[0]]
    costs.append(st.sqrt(scaled(u + 5, st.maximum(u, 0))))
    assert [slope[1] for slope in values([sc.grad(cost.sum(), u) for cost in costs])] == [0] * 4


def layer(depth):
    h = x
    for _ in range(depth):
        h = st.tanh(h * y + 1)
    return sc.OpFromGraph([x, y], [h], name="layer")


def size(outputs):
    return len(toposort([out._node for out in outputs], edges=with_held))


def test_many_calls_cost_one_body_and_survive_pickling():
    def model(op):
        h = u
        for _ in range(50):
            h = op(h, v)
        batched = sc.vectorize(h, {u: m})
        return [h, sc.grad(batched.sum(), v)]

    small, large = (model(layer(depth)) for depth in (10, 20))
    assert size(large) - size(small) < 200 * 10
    assert max(len(body.results) for body in bodies_run(large)) < 10
    a, *again = pickle.loads(pickle.dumps([u, *small[:1], v]))
    assert again[0].eval({a: U, again[1]: V}).tolist() == small[0].eval({u: U, v: V}).tolist()
    source = sc.function([u, v], small[0], target="cpu").source
    assert len(re.findall(r"\btanh\(", re.sub("#.*", "", source))) == 10 and "def layer" in source


def bodies_run(outputs):
    program = calls.runnable(calls.inlined([y._node for y in outputs], to_run=True))
    return {n.op.body for n in toposort(program.roots, edges=with_held) if isinstance(n.op, Call)}


def test_a_gradient_computes_nothing_costly_again(never_copied):
    inner = sc.OpFromGraph([x], [st.logsumexp(x) * st.erf(x)])
    noise = RandomStream(1).uniform(size=x.shape)
    op = sc.OpFromGraph([x], [inner(inner(st.arctan(x) * noise)) * x])
    bodies = bodies_run([sc.grad(op(op(u)).sum(), u)])
    backward = [body for body in bodies if "chain" in labels(body)]
    assert len(backward) > 1
    assert not set().union(*map(labels, backward)) & {"logsumexp", "erf", "arctan", "multiply_high"}


def labels(body):
    return {node.op.label for node in toposort(body.results)}


def test_a_gradient_keeps_the_carries_of_a_loop_and_no_array_of_pairs(never_copied):
    pairs = st.exp(-((x[:, None] - x) ** 2)).sum(1)
    op = sc.OpFromGraph([x], [sc.loop(lambda h, _: (st.sin(h), None), pairs * x, length=k)[0]])
    cost = op(op(u)).sum()
    f = sc.function([u, k], [cost, sc.grad(cost, u)], target="cpu")
    assert f.source.count("for step") == 2
    kept = toposort(f._specification.program.roots)
    assert not any(y.ndim == 2 and y.shape[0] == y.shape[1] for y in kept)


def test_calls_do_not_repeat_the_work_on_an_argument_that_they_share(never_copied):
    w = st.matrix("w")
    op = sc.OpFromGraph([x, w], [st.tanh(x @ st.linalg.cholesky(w))])
    assert bodies_run([op(op(u, m), m * 2)]) and not bodies_run([op(op(u, m), m)])
    assert not bodies_run([sc.loop(lambda h, _: (op(h, m), None), u, length=k)[0]])


def test_nested_calls_cost_one_body_for_each_level():
    op = layer(10)
    for _ in range(20):
        op = sc.OpFromGraph([x, y], [op(op(x, y), y)])
    assert size([sc.grad(op(u, v).sum(), v)]) < 20_000


@pytest.mark.parametrize("inside", [(True, False), (False, True), (True, True)])
def test_a_formula_is_stabilized_across_the_edge_of_a_call(inside, never_copied):
    first = sc.OpFromGraph([x], [st.sigmoid(x * v)], inline=not inside[0])
    out = sc.OpFromGraph([x], [st.log(1 - x)], inline=not inside[1])(first(u))
    assert_allclose(values(sc.grad(out.sum(), u), at=(U * U * 1e4, V * V, M, 1)), -V * V)


def test_a_loop_in_a_body_that_is_used_once_runs_once_for_a_cost_and_its_gradient():
    def step(h, _):
        return layer(4)(h, y) + 1, None

    cost = sc.OpFromGraph([x, y], [layer(8)(sc.loop(step, x, length=k)[0], y)])(u, v).sum()
    source = sc.function([u, v, k], [cost, sc.grad(cost, v)], target="cpu").source
    assert source.count("for step") == 2


def test_calls_in_a_loop_do_not_keep_it_from_running_in_one_kernel():
    fixed, op = st.vector(shape=(3,)), layer(40)
    out = sc.loop(lambda h, _: (op(op(op(op(h, h), h), h), h), None), fixed, length=k)[0]
    source = sc.function([fixed, k], out, target="cuda").source
    assert "for " not in source[source.index("def run") :]
