"""One table with a row for each operation: its value, derivatives, batching and stored form.

Running this file writes a new sample of the stored form. A released sample is never rewritten.
"""

import importlib
import itertools
import pickle
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.node import BUNDLE, Op, outputs_of
from symcomp.graph.traverse import toposort
from symcomp.ops.control import Loop
from symcomp.ops.scalar_table import SCALARS
from symcomp.optimize import brentq
from symcomp.storage import container as stored
from symcomp.storage.operations import NAMES, OPERATIONS
from symcomp.tensor.variable import Variable

for layer in ("graph", "ops", "rewrite", "transforms", "tensor"):
    package = importlib.import_module(f"symcomp.{layer}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

SAMPLE = Path(__file__).parent / "samples" / "version_1.symcomp"
VERSION_1_COUNTS = (65, 78)  # all the operations and scalar functions that it began with
# These stand in a graph only while it is being differentiated or compiled.
PASSING = {"Tap", "CustomTangent", "Extent"}


class Case(NamedTuple):
    covers: str  # the names of classes
    shapes: list[tuple[int, ...]]
    build: Callable
    reference: Callable
    ragged: bool = False  # whether the lanes of a batch may run one after another
    smooth: bool = True  # whether finite differences are its derivative

    def arrays(self, *lanes):
        rng = np.random.default_rng(len(self.covers))
        return [rng.uniform(0.15, 0.85, (*lanes, *shape)) for shape in self.shapes]

    def inputs(self, extra_axes=0):
        return [st.tensor(shape=(None,) * (len(shape) + extra_axes)) for shape in self.shapes]

    def result(self, *inputs):
        return joined(st, self.build(*inputs))


def joined(xp, results):
    results = results if isinstance(results, list | tuple) else [results]
    parts = [x for y in results for x in ([y.real, y.imag] if xp.iscomplexobj(y) else [y])]
    return xp.concatenate([xp.ravel(x).astype("float64") for x in parts])


def op(name, *parameters):
    """An operation's class, applied to variables with nothing of the tensor language between."""

    def apply(*operands):
        node = Op.classes[name](*parameters)(*(st.as_tensor(x)._node for x in operands))
        return list(map(Variable, outputs_of(node))) if node.dtype == BUNDLE else Variable(node)

    return apply


def direct(name, parameters, shapes, reference, *fixed, **options):
    return Case(name, shapes, lambda *xs: op(name, *parameters)(*xs, *fixed), reference, **options)


def whole(x, limit):
    """Integers below `limit` that depend on `x`, so that they differ along a batch."""
    return (x * 37).astype("int64") % limit


def definite(name, shapes, reference):
    """A case whose first operand is the lower triangle of a positive definite matrix."""

    def symmetric(a):
        return np.tril(a) + np.tril(a, -1).T + 3 * np.eye(3)

    return Case(
        name,
        [(3, 3), *shapes],
        lambda a, *rest: op(name)(a + 3 * np.eye(3), *rest),
        lambda a, *rest: reference(symmetric(a), *rest),
    )


def prepared(name, shapes, prepare, reference):
    """A case whose square operands pass through `prepare`."""

    def operands(xs):
        return [prepare(x, m) if m == n else x for x, (m, n) in zip(xs, shapes)]

    return Case(
        name, shapes, lambda *xs: op(name)(*operands(xs)), lambda *xs: reference(*operands(xs))
    )


def dominant(a, n):
    return a + 2 * np.eye(n)


def gram(a, n):
    return a @ a.T + np.eye(n)


def unsigned(name, parameters, shape, reference):
    """A case of a factorization, whose vectors are squared because their signs are free."""
    return Case(
        name,
        [shape],
        lambda a: [y * y for y in op(name, *parameters)(a)],
        lambda a: [y * y for y in reference(a)],
    )


def ramp(xp, x, k):
    """A sum over a slice whose bounds depend on `k`."""
    part = x[whole(k, 7) - 2 :: 2]
    return part @ xp.arange(part.shape[0])


def scattered(mode):
    def reference(base, values, places):
        result = base.copy()
        for value, k in zip(values, whole(places, 3)):
            result[k] = value + (result[k] if mode == "add" else 0)
        return result

    def build(base, values, places):
        return op("Scatter", mode)(base, values, whole(places, 3))

    return Case("Scatter", [(3, 2), (5, 2), (5,)], build, reference)


def affine(offsets, factors):
    steps = itertools.accumulate(zip(offsets, factors), lambda y, ba: ba[0] + ba[1] * y, initial=0)
    return np.array(list(steps)[1:])


def folded(windows):
    return np.bincount((2 * np.arange(3)[:, None] + np.arange(3)).ravel(), windows.ravel(), 8)


def convolved(x, k):
    return np.einsum("ncijpq,ocpq->noij", sliding_window_view(x, k.shape[2:], (2, 3))[:, :, ::2], k)


def transposed(linear, y, shape):
    """The transpose of a linear function of arrays of this shape, applied to `y`."""
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([np.vdot(linear(e), y) for e in basis])


def by_rows(module, values):
    return module.csr_array((values + 1, [2, 0, 1, 2, 2], [0, 2, 3, 5]), (3, 3))


def packed_lu(a):
    places, lower, upper = scipy.linalg.lu(a, p_indices=True)
    return lower + upper - np.eye(len(a)), np.argsort(places)


def recurrence(xs, start):
    return np.array(list(itertools.accumulate(xs, lambda h, x: np.sin(h * x), initial=start))[1:])


def with_own_derivative(x):
    v = st.vector()
    return sc.OpFromGraph([v], [st.exp(v)], pullback=lambda _, y, g: [y[0] * g[0]])(x)


X, K, Y = (2, 2, 4, 3), (2, 2, 2, 2), (2, 2, 2, 2)
MATRIX, CUBE, SQUARE, SYSTEM = [(2, 3)], [(2, 3, 2)], [(3, 3)], [(3, 3), (3, 2)]
det, inv, solve = np.linalg.det, np.linalg.inv, np.linalg.solve

# fmt: off
CASES = [
    Case("Input Constant AxisSize Elementwise", MATRIX, lambda x: x + 2, lambda x: x + 2),
    Case("Checked Require Meet Stretch", [(3,), (1,)], st.multiply, np.multiply),
    Case("Cast", MATRIX, lambda x: [whole(x, 9), (x * 0 + 0.5).astype("float32") * x],
         lambda x: [whole(x, 9), 0.5 * x]),
    direct("StopGradient", (), MATRIX, np.copy, smooth=False),
    Case("Draw", MATRIX, lambda x: op("Draw")(whole(x, 9), 1), lambda x: whole(x, 9)),
    direct("GammaShape", (), MATRIX, np.copy, smooth=False),
    Case("Pair Part", [(3,), (3,)], lambda x, y: st.sin(op("Pair")(x, y)),
         lambda x, y: np.sin(x + 1j * y)),
    direct("Holomorphic", ("log", True), [(3,), (3,)], lambda x, y: np.arctan2(y, x)),
    direct("Opaque", (), MATRIX, np.copy),
    Case("Refined", MATRIX, lambda x: op("Refined")(x * x, x**2), np.square),
    Case("Logarithm", MATRIX, lambda x: op("Logarithm", "")(x * x, st.exp(x * x)), np.square),
    Case("Chain", [(2, 3), (2, 3)], lambda a, b: op("Chain", (1,))(a, b, b != 0), np.multiply),
    Case("ChainMatmul", [(2, 3), (3, 2)], lambda a, b: op("ChainMatmul", (0,))(a, b, a != 0),
         np.matmul),
    Case("Custom", [(3,)], with_own_derivative, np.exp),
    Case("Implicit", [(3,)], lambda a: brentq(lambda x: x**3 - a, 0, 1, xtol=0), np.cbrt,
         ragged=True),

    direct("Broadcast", [(0, 2)], MATRIX, lambda x: np.tile(x[:, None], (2, 1, 4, 1)), 2, 4),
    direct("Stretch", [1], [(2, 1)], lambda x: np.tile(x, 3), 3),
    Case("Shrink", [(2, 3), (1,)], lambda x, unit: op("Shrink", 1)(x, unit.shape[0]),
         lambda x, unit: x.sum(1)),
    direct("Reshape", (), MATRIX, np.ravel, 3, 2),
    direct("Transpose", [(1, 2, 0)], CUBE, lambda x: x.transpose(1, 2, 0)),
    direct("Slice", (1, -2), [(2, 5)], lambda x: x[:, 3::-2], 3, 2),
    direct("Pad", (0, 2), [(2,)], lambda x: np.array([0, x[0], 0, x[1], 0]), 1, 5),
    direct("Concatenate", [1], [(2, 3), (2, 1)], lambda a, b: np.hstack([a, b])),
    direct("Unfold", (1, 2, 3), [(2, 7)], lambda x: x[:, [[0, 3], [2, 5]]], 2, 2),
    direct("Fold", (0, 2, 1), [(3, 3)], folded, 8),
    Case("Gather", [(3, 2, 2), (4,)], lambda x, k: op("Gather")(x, whole(k, 3), whole(k, 2)),
         lambda x, k: x[whole(k, 3), whole(k, 2)]),
    scattered("add"),
    scattered("set"),
    direct("Argsort", (), MATRIX, np.argsort),
    Case("Iota Polynomial Larger Smaller Quotient", [(5,), ()],
         lambda x, k: ramp(st, x, k), lambda x, k: ramp(np, x, k), ragged=True),

    *(direct("Reduce", (kind, (0, 2)), CUBE, lambda x, kind=kind: getattr(x, kind)((0, 2)))
      for kind in ("sum", "prod", "max", "min")),
    direct("ArgReduce", ("max", 1), CUBE, lambda x: x.argmax(1)),
    direct("Cumulative", ("sum", 1, True), MATRIX, lambda x: x[:, ::-1].cumsum(1)[:, ::-1]),
    direct("Cumulative", ("prod", 1), MATRIX, lambda x: x.cumprod(1)),
    direct("Cumulative", ("affine", 0), [(4,), (4,)], affine),
    direct("Logsumexp", [(0, 2)], CUBE, lambda x: scipy.special.logsumexp(x, (0, 2))),
    Case("WeightedLogsumexp", [(2, 3), (2, 3)],
         lambda a, b: op("WeightedLogsumexp", (1,))(a, b * b),
         lambda a, b: scipy.special.logsumexp(a, 1, b * b)),
    direct("WeightedExp", (), [(2, 3), (2, 3)], lambda a, b: b * np.exp(a)),
    direct("Softmax", [(1,)], CUBE, lambda x: scipy.special.softmax(x, 1)),
    direct("LogSoftmax", [(0,)], CUBE, lambda x: scipy.special.log_softmax(x, 0)),
    direct("Norm", [(0, 2), 2.0], CUBE, lambda x: np.linalg.norm(x, axis=(0, 2))),
    direct("NormSlope", [(0,), 3.0], MATRIX, lambda x: (x / np.linalg.norm(x, 3, 0)) ** 2),
    direct("RootMeanSquare", [(1,)], [(2, 3), (2,)], lambda x, n: np.sqrt((x * x).sum(1) / n)),

    direct("Matmul", (), [(2, 2, 3), (2, 3, 1)], np.matmul),
    direct("Convolve", [(2, 1)], [X, K], convolved, ragged=True),
    direct("ConvolveToInput", [(2, 1)], [Y, K],
           lambda y, k: transposed(lambda x: convolved(x, k), y, X), *X[2:], ragged=True),
    direct("ConvolveToKernels", [(2, 1)], [X, Y],
           lambda x, y: transposed(lambda k: convolved(x, k), y, K), *K[2:], ragged=True),

    direct("Fourier", ("rfft", 1), MATRIX, np.fft.rfft, 3),
    Case("Eig", SQUARE, lambda a: st.sort(abs(op("Eig", False)(a)[0] - 1j)),
         lambda a: np.sort(abs(np.linalg.eigvals(a) - 1j))),
    definite("Cholesky", [], np.linalg.cholesky),
    definite("PositiveSolve", [(3, 2)], solve),
    definite("PositiveInverse", [], inv),
    definite("HalfLogDet", [], lambda a: np.log(det(a)) / 2),
    definite("SquaredDistance", [(3, 2)], lambda a, b: (b * solve(a, b)).sum(0)),
    direct("TriangularSolve", [True], SYSTEM, lambda a, b: solve(np.tril(a), b)),
    direct("TriangularSolve", [False, True], SYSTEM,
           lambda a, b: solve(np.triu(a, 1) + np.eye(3), b)),
    direct("LU", (), SQUARE, packed_lu),
    direct("Solve", [False], SYSTEM, solve),
    direct("Solve", [True], SYSTEM, lambda a, b: solve(a.T, b)),
    direct("Inverse", (), SQUARE, inv),
    direct("Det", (), SQUARE, det),
    direct("DetSign", (), SQUARE, lambda a: np.sign(det(a))),
    direct("LogAbsDet", (), SQUARE, lambda a: np.log(abs(det(a)))),
    direct("Adjugate", (), SQUARE, lambda a: det(a) * inv(a)),
    direct("AdjugateDerivative", (), SQUARE * 2,
           lambda a, e: det(a) * (np.trace(solve(a, e)) * inv(a) - solve(a, e) @ inv(a))),
    direct("PseudoInverse", (), MATRIX, np.linalg.pinv, 1e-12),
    Case("BandedSolve", [(4, 5), (5, 2)],
         lambda a, b: op("BandedSolve", 1, 2)(a + 3 * np.eye(4, 1, -2), b),
         lambda a, b: scipy.linalg.solve_banded((1, 2), a + 3 * np.eye(4, 1, -2), b)),
    prepared("Sylvester", [(3, 3), (2, 2), (3, 2)], dominant, scipy.linalg.solve_sylvester),
    prepared("SymmetricSylvester", [(3, 3), (2, 2), (3, 2)], gram, scipy.linalg.solve_sylvester),
    prepared("SquareRoot", SQUARE, dominant, scipy.linalg.sqrtm),
    prepared("SymmetricRoot", SQUARE, gram, scipy.linalg.sqrtm),
    direct("PolarFactor", (), [(3, 2)], lambda a: scipy.linalg.polar(a)[0]),
    Case("SparseProduct", [(5,), (3, 2)], lambda a, x: by_rows(sc.sparse, a) @ x,
         lambda a, x: by_rows(scipy.sparse, a) @ x, ragged=True),
    Case("SparseSolve", [(5,), (3, 2)], lambda a, b: sc.sparse.spsolve(by_rows(sc.sparse, a), b),
         lambda a, b: solve(by_rows(scipy.sparse, a).toarray(), b), ragged=True),
    unsigned("Eigh", [True], (3, 3), np.linalg.eigh),
    unsigned("QR", [False], (3, 2), np.linalg.qr),
    unsigned("SVD", [True], (2, 3), lambda a: [np.linalg.svd(a, False)[k] for k in (1, 0, 2)]),

    Case("Loop Step Carry Output", [(3, 2), (2,)],
         lambda xs, h: sc.scan(lambda x, h: st.sin(h * x), xs, h)[0], recurrence),
    Case("Filled", [(3, 2), (2,)],
         lambda xs, h: sc.scan(lambda x, k, h: (st.sin(h * x), sc.until(k > 0)),
                               [xs, st.arange(3)], h)[0],
         lambda xs, h: recurrence(xs[:2], h)),
    Case("Cond", [(), (3,)], lambda t, x: sc.ifelse(t > 0.5, x * t, st.exp(x)),
         lambda t, x: x * t if t > 0.5 else np.exp(x)),
    Case("Choose", [(), (3,)], lambda t, x: sc.ifelse(t > 0.5, x, x[1:] * t).mean(),
         lambda t, x: (x if t > 0.5 else x[1:] * t).mean(), ragged=True),
]
# fmt: on

INTEGER_ROWS = {"invert", "left_shift", "right_shift", "multiply_high"}
# What turns numbers between 0 and 1 into a row's operands, where they are not that already.
OPERANDS = {
    "arccosh": lambda x: [x + 1],
    "lambertw": lambda x, k: [x, 0 * k],
    "polygamma": lambda n, x: [whole(n, 3).astype("float64"), x],
    "power_by_integers": lambda x, n: [x + 1, 0 * n + 9],
    "power_by_squaring": lambda x, n: [x + 1, 0 * n + 9],
    "where": lambda c, x, y: [c > 0.5, x, y],
}
REFERENCES = {
    "lambertw": lambda x, k: scipy.special.lambertw(x, tol=1e-15).real,
    "multiply_high": lambda a, b: (a.astype("uint64") * b) >> 32,
    "power_by_integers": np.power,
    "power_by_squaring": np.power,
    "scale": np.multiply,
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
}


def scalar_case(name):
    def integers(*xs):
        return [whole(x, 30).astype("uint32") * (99_999 if "high" in name else 1) for x in xs]

    is_integer = name in INTEGER_ROWS or name.startswith("bitwise")
    operands = integers if is_integer else OPERANDS.get(name, lambda *xs: xs)
    reference = REFERENCES.get(name) or getattr(np, name, None) or getattr(scipy.special, name)
    # Large integers are brought down, or they would swamp the finite differences.
    limit = 1000 if is_integer else None

    def modest(y):
        return y % limit if limit else y

    return Case(
        "Elementwise",
        [(3,)] * SCALARS[name].arity,
        lambda *xs: modest(op("Elementwise", name)(*operands(*xs))),
        lambda *xs: modest(reference(*operands(*xs))),
    )


TABLE = {f"{case.covers.split()[0]}-{k}": case for k, case in enumerate(CASES)}
# SciPy's own functions are in tests/tensor/test_scipy_functions.py.
TABLE |= {k: scalar_case(k) for k, row in SCALARS.items() if row.code.cpu != "scipy_special"}
each_case = pytest.mark.parametrize("case", TABLE.values(), ids=TABLE)


@pytest.fixture(autouse=True)
def as_written(monkeypatch):
    """No stabilizing rule may put another operation in the place of the one under test."""
    monkeypatch.setattr(sc.config, "stabilize", False)


def lasting_classes():
    """The operations that a finished graph can hold. Lowering has some of its own, later."""
    return {
        kind
        for name, kind in Op.classes.items()
        if kind.__module__.split(".")[0] == "symcomp" and name not in PASSING
        if kind.__module__.split(".")[1] not in ("loops", "backends")
        if not any(other.__module__.startswith("symcomp") for other in kind.__subclasses__())
    }


def test_every_operation_has_a_row():
    # A placeholder has no value. It is stored with the derivative of a Custom.
    # The marks of variables are in tests/tensor/test_identity.py.
    # Calls, and the extents in their bodies, are in tests/transforms/test_calls.py.
    covered = {"Placeholder", "Mark", "Recipe", "Derived", "Call", "Extent"}
    covered |= {"Handle", "UserCall"}  # in tests/tensor/test_external.py, as no file can hold them
    covered |= {"Sparsity", "SparsityPart"}  # in tests/transforms/test_sparsity.py
    covered |= {*(name for case in TABLE.values() for name in case.covers.split())}
    assert {kind.__name__ for kind in lasting_classes()} - covered == set()


def test_every_operation_has_a_stored_name_and_all_its_parameters():
    assert lasting_classes() - NAMES.keys() == set()
    for row in OPERATIONS.values():
        assert set(row.parameters) == set(row.kind.fields) - {"line"}  # a node has its origin


@each_case
def test_value_before_and_after_storing(case):
    inputs, arrays = case.inputs(), case.arrays()
    y = case.result(*inputs)
    present = {type(node.op).__name__ for node in toposort([y._node])}
    assert present >= set(case.covers.split())
    f = sc.function(inputs, y, target="numpy")
    assert_allclose(f(*arrays), joined(np, case.reference(*arrays)), rtol=1e-10, atol=1e-12)
    assert pickle.loads(pickle.dumps(f))(*arrays).tolist() == f(*arrays).tolist()


@pytest.mark.parametrize("name", [name for name, case in TABLE.items() if case.smooth])
def test_derivatives_to_second_order_in_both_modes(name, check_derivatives):
    case = TABLE[name]
    # The sum gives a derivative to compare even where the operation's own is zero.
    check_derivatives(lambda *xs: case.result(*xs) + xs[0].sum(), *case.arrays(), step=1e-7)


@each_case
def test_batching_each_operand_and_all(case):
    inputs, stacks, arrays = case.inputs(), case.inputs(1), case.arrays(3)
    y, everything = case.result(*inputs), range(len(inputs))
    for chosen in {tuple(everything), *((k,) for k in everything)}:
        many = sc.vectorize(y, {inputs[k]: stacks[k] for k in chosen})
        given = {stacks[k]: arrays[k] for k in chosen}
        given |= {inputs[k]: arrays[k][0] for k in everything if k not in chosen}
        lanes = [[a[i if k in chosen else 0] for k, a in enumerate(arrays)] for i in range(3)]
        expected = [joined(np, case.reference(*lane)) for lane in lanes]
        assert_allclose(many.eval(given), expected, rtol=1e-9, atol=1e-12)
        loops = [sum(isinstance(n.op, Loop) for n in toposort([x._node])) for x in (y, many)]
        assert case.ragged or loops[0] == loops[1]


def test_the_sample_of_version_1_still_loads_and_gives_its_values():
    f = sc.load(SAMPLE)
    found, expected = np.split(f(), 2)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    with SAMPLE.open("rb") as file:
        records = stored.read(file).description["nodes"]
    operations = {name for name, *_ in records}
    functions = {parameters[0] for name, parameters, *_ in records if name == "elementwise"}
    assert (len(operations), len(functions)) == VERSION_1_COUNTS


def write_sample(path):
    """A function of no arguments that gives each case's value, and then its reference value."""
    found, expected = [], []
    for case in TABLE.values():
        found.append(case.result(*map(sc.shared, case.arrays())))
        expected.append(joined(np, case.reference(*case.arrays())))
    whole_table = st.concatenate([*found, np.concatenate(expected)])
    f = sc.function([], whole_table, target="numpy", name="every_operation")
    f.save(path)
    with open(path, "rb") as file:
        document = stored.read(file)
    for origin in document.description["origins"]:
        origin[0] = Path(origin[0]).name  # the writer's folders stay out of the repository
    with open(path, "wb") as file:
        stored.write(file, document)


if __name__ == "__main__":
    write_sample(sys.argv[1])
