"""A file whose checks, sizes or flags were altered is refused, raises, or stays in its arrays.

``SYMCOMP_ALTERATIONS=2000 pytest tests/storage/test_altered_files.py`` runs a longer search.
"""

import contextlib
import copy
import os
import random

import numpy as np
import pytest
from control_programs import control_program
from numpy.testing import assert_allclose
from plain_python import PlainExecutor

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.checks import is_size_check
from symcomp.storage import container as stored
from symcomp.storage.operations import OPERATIONS

ALTERED = "its file was altered"
x, y, m, w = st.vector("x"), st.vector("y"), st.matrix("m"), st.matrix("w")
k, i, images, kernels = st.lscalar("k"), st.lvector("i"), st.tensor4(), st.tensor4()


@pytest.fixture
def reloaded(tmp_path):
    def reload(inputs, outputs, *alterations, **options):
        sc.function(inputs, outputs, target="numpy", **options).save(path := tmp_path / "f")
        with path.open("rb") as file:
            description, arrays = stored.read(file)
        for alter in alterations:
            alter(description["nodes"], arrays)
        with path.open("wb") as file:
            stored.write(file, stored.Document(description, arrays))
        return sc.load(path)

    return reload


def remove_checks(records, arrays):
    arrays.append(np.array(True))
    for record in records:
        if record[0] == "require":
            record[:3] = "constant", [{"array": len(arrays) - 1}], []


def trust_indices(records, arrays):
    for name, parameters, *_ in records:
        if name in ("gather", "scatter"):
            parameters[-1] = True


def ones(*shapes):
    return [np.ones(shape) for shape in shapes]


def over_rows(step, *sequences):
    return sc.loop(lambda c, rows: (c + step(*rows), None), 0.0, sequences)[0]


SQUARE_ONLY = ["cholesky", "inv", "det", "eigh", "slogdet"]
# The inputs, a result, and arguments that only its checks refuse.
MISUSES = {
    "broadcast": ([x, y], lambda: x * y, ones(5, 3)),
    "gradient": ([x, y], lambda: sc.grad((x * y).sum(), y), ones(3, 5)),
    "product": ([m, w], lambda: m @ w, ones((2, 5), (3, 2))),
    "reshape": ([x, k], lambda: x.reshape((k, 2)), [np.ones(4), 3]),
    "constant index": ([x], lambda: x[5], ones(3)),
    "index into nothing": ([x, i], lambda: x[i], [[], [0]]),
    "write into nothing": ([x, i], lambda: x[i].inc(1), [[], [0]]),
    "write too many": ([x, y], lambda: x[1:].set(y), ones(3, 5)),
    "join": ([m, w], lambda: st.concatenate([m, w]), ones((2, 5), (2, 3))),
    "rows": ([x, y], lambda: over_rows(st.multiply, x, y), ones(5, 3)),
    "in a step": ([m, y], lambda: over_rows(lambda row: row @ y, m), ones((2, 5), 3)),
    "carry": ([x], lambda: sc.loop(lambda c, _: (c[1:], None), x, length=2)[0], ones(3)),
    "in a branch": ([x, y], lambda: sc.ifelse(x[0] > 0, x @ y, 0.0), ones(5, 3)),
    "solve": ([m, y], lambda: st.linalg.solve(m, y), [np.eye(3), np.ones(2)]),
    "channels": (
        [images, kernels],
        lambda: sc.nn.conv2d(images, kernels),
        ones((1, 3, 4, 4), (1, 2, 2, 2)),
    ),
    **{n: ([m], lambda n=n: getattr(st.linalg, n)(m), ones((3, 2))) for n in SQUARE_ONLY},
}


@pytest.mark.parametrize(("inputs", "build", "arguments"), MISUSES.values(), ids=MISUSES)
def test_removed_checks_are_derived_again_and_intact_ones_speak_first(
    reloaded, inputs, build, arguments
):
    with pytest.raises(ValueError, match=ALTERED):
        reloaded(inputs, build(), remove_checks)(*arguments)
    with pytest.raises((ValueError, IndexError)) as original:
        sc.function(inputs, build(), target="numpy")(*arguments)
    with pytest.raises(original.type) as loaded:
        reloaded(inputs, build())(*arguments)
    assert str(loaded.value).split("\n")[0] == str(original.value).split("\n")[0]


@pytest.mark.parametrize(
    "build", [lambda: x[i], lambda: x[i].set(2), lambda: over_rows(lambda j: st.exp(x[j]), i)]
)
def test_indices_that_are_said_to_be_in_range_are_checked(reloaded, build):
    f = PlainExecutor(reloaded([x, i], build(), remove_checks, trust_indices)._specification)
    assert_allclose(f([1.0, 3.0], [1, 0])[0], build().eval({x: [1.0, 3.0], i: [1, 0]}))
    with pytest.raises(ValueError, match=ALTERED):
        f([1.0, 3.0], [1, 2])


def with_constant(old, new):
    def alter(records, arrays):
        arrays.append(np.array(new))
        for record in records:
            if record[0] == "constant" and np.array_equal(arrays[record[1][0]["array"]], old):
                record[1] = [{"array": len(arrays) - 1}]
            record[3] = [[dtype, [None] * len(shape)] for dtype, shape in record[3]]

    return alter


@pytest.mark.parametrize("size", [-7, 9, 2**62, 2**63 - 1])
def test_altered_sizes_are_refused(reloaded, size):
    refusal = f"{ALTERED}|cannot load|too large|negative"
    for result in x.reshape((7, 4)), x.reshape((7, k)), x[7] + x[:7].reshape((7, 1)):
        with pytest.raises((ValueError, MemoryError), match=refusal):
            f = reloaded([x, k], result * 0.5, remove_checks, with_constant(7, size))
            PlainExecutor(f._specification)(np.ones(8), 4)


def test_derived_checks_hold_in_compiled_code(reloaded, tmp_path, target):
    total = over_rows(lambda j: sc.ifelse(j > 0, x[j] * (m @ y).sum(), 0.0), i)
    reloaded([x, i, m, y], [total, *st.nonzero(x)], remove_checks, trust_indices)
    f = sc.load(tmp_path / "f", target)
    assert [each.tolist() for each in f([1.0, 2.0], [0, 1], *ones((1, 2), 2))] == [4, [0, 1]]
    for indices, length in ([0, 2], 2), ([1], 1):
        with pytest.raises(ValueError, match=ALTERED):
            f([1.0, 2.0], indices, *ones((1, 2), length))


def test_a_check_that_is_said_to_be_on_values_leaves_the_sizes_checked(reloaded):
    def demote_checks(records, arrays):
        for name, parameters, *_ in records:
            if name == "require":
                parameters[-1] = "values"

    program = reloaded([x], x[5], demote_checks)._specification.program
    forged, *derived = program.checks
    assert not is_size_check(forged) and derived and all(map(is_size_check, derived))


def test_checks_that_were_stored_without_a_kind_get_theirs(reloaded):
    def drop_kinds(records, arrays):
        for name, parameters, *_ in records:
            if name == "require":
                del parameters[-1]

    def kinds(*alterations):
        results = [x[5], x[i], x[k], x * y, st.linalg.cholesky(m), st.average(x, weights=y)]
        results += [i.astype("int8") * x.shape[0], x.shape[0] ** 5]
        checks = reloaded([x, y, i, k, m], results, *alterations)._specification.program.checks
        return [(c.op.message, c.op.kind) for c in checks if ALTERED not in c.op.message]

    assert kinds(drop_kinds) == kinds()
    assert {kind for _, kind in kinds()} == {"sizes", "values"}


def test_a_copy_of_a_loaded_function_is_checked_too(reloaded):
    f = copy.deepcopy(reloaded([x, y], x * y, remove_checks))
    with pytest.raises(ValueError, match=ALTERED):
        f(*ones(5, 3))


def test_an_update_keeps_the_declared_sizes(reloaded):
    s = sc.shared(np.zeros(3), shape=(3,))
    with pytest.raises(ValueError, match=ALTERED):
        reloaded([x], None, remove_checks, updates={s: x})([1.0])


def test_what_does_not_run_is_not_checked(reloaded):
    product = sc.ifelse(k > 0, (st.zeros(k) + x) @ y, 1.0)
    f = reloaded([k, x, y, m], [product, over_rows(lambda row: row @ y, m), *st.nonzero(x)])
    for run in f, PlainExecutor(f._specification):
        found = run(-1, [0.0, 0.0], np.ones(3), np.ones((0, 4)))
        assert [each.tolist() for each in found] == [1, 0, []]


def test_an_intact_file_compiles_to_as_many_kernels(reloaded):
    cost = st.softplus(m @ x - y).sum() + over_rows(lambda row: st.tanh(row @ x) * x[1], m) * x[1]
    inputs, outputs = [m, x, y], [cost, sc.grad(cost, x)]
    counts = set()
    for f in sc.function(inputs, outputs, target="numpy"), reloaded(inputs, outputs):
        executor = PlainExecutor(f._specification)
        counts.add(executor.generate(executor.USUAL)[1].source.count("@kernel"))
    assert len(counts) == 1


def test_every_stored_operation_has_preconditions():
    lacking = {name for name, row in OPERATIONS.items() if not row.precondition}
    on_host = {"sparse_solve", "sparsity", "sparsity_part"}  # replaced by calls that check
    assert lacking == {"checked", "mark", "derived", "recipe", *on_host}  # none is ever run


def at_random(rng):
    def alter(records, arrays):
        for _ in range(rng.randint(1, 4)):
            _, _, operands, *_ = record = rng.choice(records)
            if record[0] == "constant" and record[3] == [["int64", []]]:
                arrays.append(np.array(rng.randint(-2, 6)))
                record[1] = [{"array": len(arrays) - 1}]
            elif operands:
                place = rng.randrange(len(operands))
                kind = records[operands[place]][3]
                earlier = records[: records.index(record)]
                operands[place] = rng.choice([n for n, r in enumerate(earlier) if r[3] == kind])
        for record in records:
            record[3] = [[dtype, [None] * len(shape)] for dtype, shape in record[3]]

    return alter


@pytest.mark.parametrize("seed", range(int(os.environ.get("SYMCOMP_ALTERATIONS", "4"))))
def test_randomly_altered_programs_stay_in_their_arrays(reloaded, seed):
    rng = random.Random(seed)
    inputs, outputs, arguments = control_program(rng)
    if seed % 2:
        arguments = [
            a[(slice(rng.randint(0, 1), None),) * a.ndim] for a in map(np.array, arguments)
        ]
    # The runner asserts that each access is inside its array.
    with contextlib.suppress(ValueError):
        f = reloaded(inputs, outputs, remove_checks, trust_indices, at_random(rng))
        PlainExecutor(f._specification)(*arguments)
