"""Random whole programs, each written once and run both on NumPy arrays and symbolically."""

import numpy as np
import scipy.special

import symcomp as sc
import symcomp.tensor as st

DTYPES = ["float64"] * 6 + ["float32"] * 2 + ["int64", "int32", "int8", "uint8", "uint64", "bool"]
LENGTHS = [0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 9, 11]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]
LARGEST = 600


class OnArrays:
    """NumPy, with the parts of the language that it spells differently."""

    def __getattr__(self, name):
        return getattr(np, name)

    sigmoid = staticmethod(scipy.special.expit)

    def logsumexp(self, x, axis):
        return np.logaddexp.reduce(x, axis)

    def write(self, x, index, value, add):
        x = np.array(x)
        if add:
            np.add.at(x, index, np.broadcast_to(value, np.shape(x[index])))
        else:
            x[index] = value
        return x

    def ifelse(self, condition, a, b):
        return a if condition else b

    def loop(self, step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        like = step(carry, np.zeros(xs.shape[1:], xs.dtype))[1]
        return carry, np.array(ys, like.dtype).reshape(len(xs), *like.shape)


class OnVariables:
    def __getattr__(self, name):
        return getattr(st, name)

    ifelse, loop = staticmethod(sc.ifelse), staticmethod(sc.loop)

    def write(self, x, index, value, add):
        return x[index].inc(value) if add else x[index].set(value)


class Program:
    """`steps` are pairs of a function of (namespace, *operands) and the operands' positions."""

    def __init__(self, random, steps=10, special=False):
        self.random, self.special = random, special
        self.lengths = [random.choice(LENGTHS) for _ in range(3)]
        self.arrays = [self.array() for _ in range(random.randint(2, 4))]
        self.declared = [
            tuple(n if random.random() < 0.3 else None for n in a.shape) for a in self.arrays
        ]
        self.values = list(self.arrays)
        self.rounds_to_float32 = any(a.dtype == "float32" for a in self.arrays)
        self.steps = self.grow(self.values, steps, depth=0)
        used = {k for _, operands in self.steps for k in operands}
        made = range(len(self.arrays), len(self.values))
        self.outputs = [k for k in made if k not in used or random.random() < 0.15] or [0]

    def array(self):
        random = self.random
        shape = [
            random.choice([*self.lengths, *self.lengths, 1]) for _ in range(random.randint(0, 3))
        ]
        shape, dtype = shape[: 2 if np.prod(shape) > 200 else 3], random.choice(DTYPES)
        rng = np.random.default_rng(random.randrange(1000))
        if not dtype.startswith("float"):
            return (
                rng.integers(-3, 4, shape).astype(dtype)
                if dtype != "bool"
                else np.array(rng.random(shape) < 0.5)
            )
        values = np.array(rng.uniform(-2, 2, shape), dtype)
        if self.special:
            values = np.where(rng.random(shape) < 0.15, rng.choice(SPECIAL, shape), values).astype(
                dtype
            )
        return np.asfortranarray(values)[::-1] if shape and random.random() < 0.2 else values

    def grow(self, values, count, depth):
        """Appends up to `count` values that NumPy accepts, and gives the steps that made them."""
        steps = []
        for _ in range(6 * count):
            recent = [self.random.randrange(max(0, len(values) - 3), len(values))]
            positions = recent + [self.random.randrange(len(values)) for _ in range(2)]
            operands = [values[k] for k in positions]
            makers = [*MAKERS, *([loop, loop, branch] if depth < 2 else [])]
            try:
                with np.errstate(all="ignore"):
                    function = self.random.choice(makers)(self, depth, *operands)
                    arity = function.__code__.co_argcount - 1
                    value = np.asarray(function(OnArrays(), *operands[:arity]))
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            # Past this size, the sine of a value would only show its rounding.
            modest = value.dtype.kind != "f" or not (np.abs(value[np.isfinite(value)]) > 300).any()
            if value.size <= LARGEST and value.ndim <= 4 and value.dtype != "float16" and modest:
                self.rounds_to_float32 |= value.dtype == "float32"
                values.append(value)
                steps.append((function, positions[:arity]))
                if len(steps) == count:
                    break
        return steps

    def symbolic(self):
        """The inputs and the outputs as variables."""
        inputs = [
            st.tensor(f"x{k}", dtype=a.dtype, shape=shape)
            for k, (a, shape) in enumerate(zip(self.arrays, self.declared))
        ]
        values = replay(OnVariables(), self.steps, inputs)
        return inputs, [values[k] for k in self.outputs]

    @property
    def expected(self):
        return [self.values[k] for k in self.outputs]


def replay(xp, steps, values):
    values = list(values)
    for function, positions in steps:
        value = function(xp, *(values[k] for k in positions))
        values.append(np.asarray(value) if isinstance(xp, OnArrays) else value)
    return values


def as_float(x):
    return x if str(x.dtype).startswith("float") else x.astype("float64")


def some_axis(program, x):
    if not x.ndim:
        raise ValueError
    return program.random.randrange(-x.ndim, x.ndim)


def unary(program, depth, *_):
    name = program.random.choice(["tanh", "sin", "cos", "arctan", "sigmoid", "abs", "negative"])
    exact = name in ("abs", "negative")
    return lambda xp, x: getattr(xp, name)(x if exact else as_float(x))


def formula(program, depth, *_):
    return program.random.choice(
        [
            lambda xp, x: xp.exp(-(as_float(x) ** 2)),
            lambda xp, x: xp.sqrt(1 + as_float(x) ** 2),
            lambda xp, x, y: x / (2 + xp.cos(as_float(y))),
            lambda xp, x: 2 * x + 1,
            lambda xp, x: x * 0.5,
            lambda xp, x: x / 4 + x.shape[0],
            lambda xp, x, y, z: xp.where(x > 0.123, y, z),
            lambda xp, x: xp.clip(as_float(x), -0.377, 0.613),
        ]
    )


def binary(program, depth, x, y, _):
    names = ["add", "subtract", "multiply"] * 3 + ["maximum", "minimum"]
    if x.dtype.kind != "f" and y.dtype.kind != "f" and np.result_type(x, y).kind != "f":
        names += ["floor_divide", "remainder", "bitwise_xor", "less", "equal", "left_shift"]
    name = program.random.choice(names)
    return lambda xp, x, y: getattr(xp, name)(x, y)


def cast(program, depth, x, *_):
    dtype = program.random.choice(["float32", "float64"] if x.dtype.kind == "f" else DTYPES)
    return lambda xp, x: x.astype(dtype)


def reduction(program, depth, x, *_):
    name = program.random.choice(["sum"] * 4 + ["mean", "max", "min", "prod", "var"])
    axes = tuple(axis for axis in range(x.ndim) if program.random.random() < 0.6)
    keep = program.random.random() < 0.4
    if name in ("mean", "var") and not x.size:
        raise ValueError
    if name == "prod":
        return lambda xp, x: xp.prod(xp.cos(as_float(x)), axis=axes, keepdims=keep)
    return lambda xp, x: getattr(xp, name)(x, axis=axes, keepdims=keep)


def along_axis(program, depth, x, *_):
    axis = some_axis(program, x)
    if x.dtype.kind != "f":  # on floats, rounding could break a tie either way
        name = program.random.choice(["argmax", "argmin", "cumsum", "any", "all"])
        return lambda xp, x: getattr(xp, name)(x, axis=axis)
    return program.random.choice(
        [
            lambda xp, x: xp.cumsum(x, axis),
            lambda xp, x: xp.cumprod(xp.cos(x), axis),
            lambda xp, x: xp.logsumexp(x, axis),
            lambda xp, x: x - x.max(axis, keepdims=True),
            lambda xp, x: xp.diff(x, axis=axis),
            lambda xp, x: xp.roll(x, 2, axis),
        ]
    )


def rearrange(program, depth, x, *_):
    order = program.random.sample(range(x.ndim), x.ndim)
    at = program.random.randint(0, x.ndim)
    return program.random.choice(
        [
            lambda xp, x: xp.transpose(x, order),
            lambda xp, x: x.ravel(),
            lambda xp, x: xp.expand_dims(x, at),
            lambda xp, x: x.reshape(x.shape[::-1]),
            lambda xp, x, y: x[..., None] * y.ravel(),
            lambda xp, x, y: x.ravel()[:, None] - y.ravel(),
        ]
    )


def join(program, depth, x, *_):
    axis = some_axis(program, x)
    return program.random.choice(
        [
            lambda xp, x, y: xp.concatenate([x, y, x], axis),
            lambda xp, x, y: xp.stack([x, x * y], axis),
            lambda xp, x: xp.pad(x, (1, 2)),
        ]
    )


def basic_index(program, x):
    def bound():
        return program.random.choice([None, None, -2, -1, 0, 1, 2, 7])

    def entry():
        if program.random.random() < 0.3:
            return program.random.randint(-2, 2)
        return slice(bound(), bound(), program.random.choice([1, 1, 1, 2, -1, -2]))

    return tuple(entry() for _ in range(program.random.randint(0, x.ndim)))


def some_index(program, x):
    """A function of two operands that gives an index into the first."""
    if not x.size or not x.ndim or program.random.random() < 0.5:
        index = basic_index(program, x)
        return lambda x, y: index
    lead = (slice(None),) * program.random.randrange(x.ndim)
    if program.random.random() < 0.2:
        return lambda x, y: (x > 0.123,)
    return lambda x, y: (*lead, ((y > 0.123) * 3 + (y > 1.123) * 4) % x.shape[len(lead)] - 1)


def read(program, depth, x, *_):
    index = some_index(program, x)
    return lambda xp, x, y: x[index(x, y)]


def write(program, depth, x, *_):
    index, add = some_index(program, x), program.random.random() < 0.5 and x.dtype != bool
    if program.random.random() < 0.5:
        return lambda xp, x, y: xp.write(x, index(x, y), x[index(x, y)] * x[index(x, y)], add)
    if x.dtype.kind != "f":
        raise TypeError
    return lambda xp, x, y, z: xp.write(x, index(x, y), z.astype(x.dtype), add)


def product(program, depth, *_):
    return program.random.choice(
        [
            lambda xp, x, y: x @ y,
            lambda xp, x, y: x @ y.T,
            lambda xp, x, y: x.T @ y,
            lambda xp, x: xp.swapaxes(x, -1, -2) @ x,
        ]
    )


def loop(program, depth, init, xs, other):
    if not xs.ndim or not 0 < xs.size <= 40 or init.size > 40:
        raise ValueError
    inside = [as_float(other), as_float(xs[0]), as_float(init)]
    steps = program.grow(inside, program.random.randint(1, 4), depth + 1)
    fits = [k for k, v in enumerate(inside) if v.shape == init.shape]
    following, keep = fits[-1], program.random.choice(["final", "trace", "last", "total"])
    if any(f.__qualname__.startswith(("read", "write")) for f, _ in steps) and any(
        v.shape != w.shape
        for x in xs
        for v, w in zip(inside, replay(OnArrays(), steps, [inside[0], as_float(x), inside[2]]))
    ):
        raise ValueError

    def run(xp, init, xs, other):
        def step(carry, x):
            values = replay(xp, steps, [as_float(other), x, carry[0]])
            last = as_float(values[-1]).sum()
            new = xp.sin(as_float(values[following])).astype(carry[0].dtype)
            return (new, carry[1] + xp.tanh(last)), new * last

        (final, total), trace = xp.loop(step, (as_float(init), np.float64(0)), as_float(xs))
        return {"final": final, "trace": trace, "last": trace[-1], "total": total}[keep]

    return run


def branch(program, depth, x, y, z):
    sides = []
    for _ in range(2):
        inside = [z, y, x]
        sides.append(program.grow(inside, program.random.randint(1, 3), depth + 1))

    def run(xp, x, y, z):
        a, b = (replay(xp, steps, [z, y, x])[-1].astype("float64").ravel() for steps in sides)
        return xp.ifelse((y > 0.123).sum() % 2, a, b)

    return run


MAKERS = [unary, formula, formula, binary, binary, binary, cast, reduction, reduction, along_axis]
MAKERS += [rearrange, rearrange, join, read, read, write, product, product]


def with_gradients(inputs, outputs):
    """The outputs, and then the gradient of a smooth function of them all."""
    cost = sum(st.sin(y.astype("float64")).sum() for y in outputs)
    floats = [x for x in inputs if x.dtype.startswith("float")]
    return [*outputs, *sc.grad(cost, floats, disconnected_inputs="ignore")]


def assert_agree(program, found, expected):
    """Equal dtypes and shapes, and values that differ by no more than the program's rounding."""
    tolerance = 2e-3 if program.rounds_to_float32 else 1e-8
    assert len(found) >= len(expected)
    for ours, theirs in zip(found, expected):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            scale = max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)
