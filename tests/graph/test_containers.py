"""Each kind of container serves as inputs, outputs, `wrt`, carries and parameters."""

import collections
import dataclasses
import pickle
import runpy

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import hessian_vector_product, pullback, pushforward
from symcomp.graph.containers import mapped

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    a: object
    b: object
    unit: str = dataclasses.field(default="m", metadata={"static": True})


KINDS = [lambda a, b: (a, [b]), lambda a, b: {"a": a, "b": (b, None)}, Pair, Record]


@pytest.mark.parametrize("kind", KINDS)
def test_every_use_keeps_the_arrangement(kind, tmp_path):
    a, b = st.scalars("a", "b")
    tree, cost = kind(a, b), a * a * b
    doubled, _ = sc.loop(lambda c, _: (mapped(lambda x: 2 * x, c), None), tree, length=2)
    outputs = [sc.grad(cost, tree), sc.hessian(cost, tree), sc.jacobian(cost, tree), doubled]
    outputs += [pullback(tree, tree, kind(5.0, 6.0)), pushforward(tree, tree, kind(5.0, 6.0))]
    outputs += [hessian_vector_product(cost, tree, kind(1.0, 0.0)), sc.ifelse(a > b, tree, doubled)]
    f = sc.function([tree], outputs, target="numpy")
    wanted = [
        kind(*x) for x in [(12, 4), (6, 0), (12, 4), (8, 12), (5, 6), (5, 6), (6, 4), (8, 12)]
    ]
    assert f(kind(2.0, 3.0)) == pickle.loads(pickle.dumps(f))(kind(2.0, 3.0)) == wanted
    f.save(tmp_path / "f")
    assert repr(mapped(int, sc.load(tmp_path / "f")(kind(2.0, 3.0)))) == repr(wanted)

    params = kind(u := sc.shared(1.0), v := sc.shared(2.0))
    for cost in (u * v, sc.grad(u * v, params)):
        sc.function([], updates=sc.optim.sgd(cost, params, 0.25), target="numpy")()
    assert (u.get_value(), v.get_value()) == (0.0625, 1.625)


def test_arguments_are_matched_by_key_in_calls_and_exports(target, tmp_path):
    w, b, x = st.vector("w"), st.scalar("b"), st.vector("x")
    versions = [sc.function([{"w": w, "b": b}, x], w @ x + b, target=target)]
    if target == "cpu":
        versions[0].export(tmp_path / "exported.py")
        versions.append(runpy.run_path(str(tmp_path / "exported.py"))["function"])
    for f in versions:
        assert f({"b": 1, "w": [1, 2]}, x=np.array([3.0, 4.0])) == 12
        for wrong in ({"w": [1, 2]}, {"w": [1, 2], "b": 1, "c": 2}, ([1, 2], 1)):
            with pytest.raises(TypeError, match="differ in structure"):
                f(wrong, [3, 4])


def test_static_fields_must_agree():
    with pytest.raises(TypeError, match="differ in structure"):
        sc.ifelse(st.scalar() > 0, Record(1, 2), Record(1, 2, "km"))
