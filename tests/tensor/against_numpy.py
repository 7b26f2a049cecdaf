"""Runs one line of code twice, on arrays with NumPy and on variables with symcomp.

In a line, `xp` is the library and the other names are the arrays of `ARRAYS`.
"""

import ast
import warnings

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

_normal = np.random.default_rng(0).normal
ARRAYS = {
    "s": np.float64(0.7),
    "one": _normal(size=1),
    "u": _normal(size=3),
    "v": _normal(size=4),
    "w": _normal(size=7),
    "row": _normal(size=(1, 4)),
    "A": _normal(size=(3, 4)),
    "B": _normal(size=(4, 5)),
    "S": _normal(size=(4, 4)),
    "T": _normal(size=(2, 3, 4)),
    "U": _normal(size=(2, 4, 3)),
    "Q": _normal(size=(3, 4, 2, 5)),
    "rising": np.array([-1.0, -0.2, 0.5, 1.5]),
    "none": np.zeros(0),
    "E": np.zeros((0, 4)),
    "odd": np.array([1.0, np.nan, -np.inf, 3.0, -0.0, np.inf, 1.0]),
    "F32": _normal(size=(3, 4)).astype("float32"),
    "I8": np.arange(90, 126, 3, dtype="int8").reshape(3, 4),
    "U8": np.arange(255, 195, -5, dtype="uint8").reshape(3, 4),
    "M": np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]], "bool"),
    "m": np.array([False, True, True]),
    "yes": np.True_,
    "i": np.array([2, -1, 0, 2]),
    "j": np.array([[1], [-4], [3]], "int32"),
    "counts": np.array([0, 2, 0, 3], "uint8"),
    "nowhere": np.zeros(0, "int64"),
    "n": np.int64(3),
    "k": np.int32(-2),
    "zero": np.int64(0),
}
ARRAYS |= {f"z{x}": ARRAYS[x] + 1j * _normal(size=ARRAYS[x].shape) for x in "suvwABST"}
ARRAYS["C64"] = ARRAYS["zA"].astype("complex64")

either_sizes = pytest.mark.parametrize("declared", [False, True], ids=["unknown", "declared"])


def lines(text):
    """The lines of a table, which semicolons separate too."""
    return [line.strip() for line in text.replace(";", "\n").splitlines() if line.strip()]


def declare(name, value, declared=False):
    shape = np.shape(value) if declared else (None,) * np.ndim(value)
    return st.tensor(name, dtype=value.dtype, shape=shape)


def operands(*table):
    names = {getattr(part, "id", None) for line in table for part in ast.walk(ast.parse(line))}
    return {name: value for name, value in ARRAYS.items() if name in names}


def _written(x, index, values, mode):
    if isinstance(x, st.TensorVariable):
        return getattr(x[index], mode)(values)
    copy = np.array(x)
    if mode == "set":
        copy[index] = values
    else:
        np.add.at(copy, index, values)
    return copy


def run(line, library, values):
    """The line's results as a list."""
    helpers = {
        "put": lambda x, index, values: _written(x, index, values, "set"),
        "inc": lambda x, index, values: _written(x, index, values, "inc"),
        "at": np.s_,
    }
    with warnings.catch_warnings(action="ignore" if library is np else "error"):
        found = eval(line, {"xp": library, "np": np, **helpers, **values})
    return list(found) if isinstance(found, list | tuple) else [found]


def assert_same(found, expected, label=""):
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
    tolerance = {"float32": 2e-5, "float64": 1e-12}.get(expected.real.dtype.name)
    if tolerance is None:
        np.testing.assert_array_equal(found, expected, label)
    else:
        np.testing.assert_allclose(found, expected, tolerance, tolerance / 100, err_msg=label)


def check_values(*table, declared=False, target="numpy", reference=None):
    """The lines, as one function, give what they give in NumPy, or what `reference` does."""
    arrays = operands(*table)
    variables = {name: declare(name, value, declared) for name, value in arrays.items()}
    outputs = [y for line in table for y in run(line, st, variables)]
    expected = [(y, line) for line in table for y in run(reference or line, np, arrays)]
    function = sc.function(
        [*variables.values()], [*outputs, *(y.size for y in outputs)], target=target
    )
    found = function(*arrays.values())
    for y, value, size, (wanted, line) in zip(outputs, found, found[len(outputs) :], expected):
        assert_same(value, wanted, line)
        assert (y.dtype, y.ndim, size) == (value.dtype, value.ndim, value.size), line
        assert all(n in (None, length) for n, length in zip(y.type.shape, value.shape)), line
    assert len(outputs) == len(expected)


def check_error(line, declared):
    """The line raises NumPy's class of error, even if only the size of its result is asked for."""
    arrays = operands(line)
    kinds = (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError)
    with pytest.raises(kinds) as raised:
        run(line, np, arrays)
    variables = {name: declare(name, value, declared) for name, value in arrays.items()}
    for part in (lambda y: y, lambda y: y.size):
        with pytest.raises(tuple(kind for kind in kinds if isinstance(raised.value, kind))):
            output = part(run(line, st, variables)[0])
            sc.function([*variables.values()], output, target="numpy")(*arrays.values())


def _varies(array):
    return array.real.dtype == "float64"


def check_batching(line):
    """With its float operands stacked, the line gives the stack of its results."""
    arrays = operands(line)
    variables = {name: declare(name, value) for name, value in arrays.items()}
    lanes = [{x: a * c if _varies(a) else a for x, a in arrays.items()} for c in (1, 1.01)]
    stacked = {x: np.stack([lane[x] for lane in lanes]) for x in arrays if _varies(arrays[x])}
    wider = {name: declare(name, value) for name, value in stacked.items()}
    outputs = sc.vectorize(run(line, st, variables), {variables[x]: wider[x] for x in wider})
    function = sc.function([*(variables | wider).values()], outputs, target="numpy")
    expected = zip(*(run(line, np, lane) for lane in lanes))
    for found, wanted in zip(function(*(arrays | stacked).values()), expected, strict=True):
        assert_same(found, np.stack(wanted), line)


def check_derivatives(line):
    """The gradient, and its own gradient along a direction, agree with central differences."""
    arrays = operands(line)
    variables = {name: declare(name, value) for name, value in arrays.items()}
    normal = np.random.default_rng(1).normal

    def like(a):
        real = normal(size=np.shape(a))
        return real + 1j * normal(size=np.shape(a)) if np.iscomplexobj(a) else real

    moves = {x: like(a) for x, a in arrays.items() if _varies(a)}
    wrt = [variables[name] for name in moves]
    pairs = zip(run(line, st, variables), run(line, np, arrays))
    cost = sum(st.sin(y + like(value)).real.sum() for y, value in pairs)
    slopes = sc.grad(cost, wrt)
    along = sum((slope.conj() * move).real.sum() for slope, move in zip(slopes, moves.values()))
    outputs = [cost, along, *slopes, *sc.grad(along, wrt)]
    function = sc.function([*variables.values()], outputs, target="numpy")
    here, ahead, behind = (
        function(*(a + h * moves[x] if x in moves else a for x, a in arrays.items()))
        for h in (0, 1e-6, -1e-6)
    )
    measured = [(a - b) / 2e-6 for a, b in zip(ahead, behind)]
    np.testing.assert_allclose(here[1], measured[0], 1e-5, 1e-6)
    for k, name in enumerate(moves, 2):
        assert here[k].shape == np.shape(arrays[name])
        np.testing.assert_allclose(here[k + len(moves)], measured[k], 1e-5, 1e-5)


def table_tests(smooth, others, errors, *, compile_every, batched=()):
    """The tests of a table of lines, as a class for pytest to collect."""

    class Tests:
        @either_sizes
        @pytest.mark.parametrize("line", smooth + others)
        def test_values(self, line, declared):
            check_values(line, declared=declared)

        @pytest.mark.parametrize("line", smooth)
        def test_derivatives(self, line):
            check_derivatives(line)
            if line in batched:
                check_batching(line)

        @either_sizes
        @pytest.mark.parametrize("line", errors)
        def test_errors(self, line, declared):
            check_error(line, declared)

        def test_on_each_target(self, target):
            check_values(*(smooth + others)[::compile_every], target=target)

    return Tests
