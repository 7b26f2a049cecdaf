"""Random formulas with shared parts, and uses of them that agree only if their bits do."""

import numpy as np

import symcomp as sc
import symcomp.tensor as st

# These round as in NumPy.
EXACT = [
    lambda xp, x, y, z: x * y,
    lambda xp, x, y, z: x * x,
    lambda xp, x, y, z: x + y,
    lambda xp, x, y, z: x - y,
    lambda xp, x, y, z: x * y + z,
    lambda xp, x, y, z: z - x * y,
    lambda xp, x, y, z: x * x - y * y,
    lambda xp, x, y, z: 0.3 * x + y,
    lambda xp, x, y, z: x / 3 + y,
    lambda xp, x, y, z: x / (2 + y * y),
    lambda xp, x, y, z: xp.sqrt(abs(x * y + z)),
    lambda xp, x, y, z: xp.where(x < y, z * x, y) + x,
    lambda xp, x, y, z: x[::-1] * y,
    lambda xp, x, y, z: x - y.max(1, keepdims=True),
]
ROUNDED = [
    lambda xp, x, y, z: xp.tanh(x) * y,
    lambda xp, x, y, z: xp.exp(-x * x) + y,
    lambda xp, x, y, z: xp.sin(x * y + z),
    lambda xp, x, y, z: xp.log1p(x * x),
    lambda xp, x, y, z: (x * y).mean(1, keepdims=True) + z,
    lambda xp, x, y, z: (x * y).mean(0, keepdims=True) * z,
    lambda xp, x, y, z: (x * y).mean() * z + x,
    lambda xp, x, y, z: xp.cumsum(x * y, 1) / 8,
    lambda xp, x, y, z: (x[:, None] * y[None]).mean(2) @ y / 8,
]


class TiedProgram:
    """`outputs` are those of a formula, which `check` holds against each other and NumPy's."""

    def __init__(self, random):
        rng = np.random.default_rng(random.randrange(1000))
        self.dtype = random.choice(["float32", "float64"])
        rows, columns = random.choice([3, 19, 41]), random.choice([3, 4, 13, 37, 70])
        shapes = [(rows, columns)] * 2 + [random.choice([(rows, 1), (1, columns), (1, 1)])]
        self.arrays = [rng.uniform(-1, 1, shape).astype(self.dtype) for shape in shapes]
        self.inputs = [
            st.tensor(dtype=self.dtype, shape=[n if n < 4 else None for n in x]) for x in shapes
        ]
        self.is_exact, self.axis = random.random() < 0.5, random.randrange(2)
        values, numbers = list(self.inputs), list(self.arrays)
        for _ in range(random.randint(1, 4)):
            step = random.choice(EXACT if self.is_exact else EXACT + 2 * ROUNDED)
            picks = [-1 if len(values) > 3 else 0, *random.choices(range(len(values)), k=2)]
            for xp, made in (st, values), (np, numbers):
                made.append(step(xp, *(made[k] for k in picks)))
        self.wanted = numbers[-1]
        # A sine shows the rounding of its argument, which may be the product of two parts.
        self.scale = max(1, *(abs(x).max() for x in numbers)) ** 2
        self.outputs = self.uses(random, values[-1])
        for k, part in enumerate(values[3:-1]):
            if random.random() < 0.5:
                self.outputs[k] = random.choice([part, part.sum(), part.T])

    def uses(self, random, z):
        axis, first = self.axis, self.inputs[0][0, 0]
        top, nudge = z.max(axis, keepdims=True), st.zeros_like(z)
        uses = {
            "value": z,
            "max": top,
            "argmax": z.argmax(axis),
            "ties": st.eq(z, top).sum(axis),
            "reversed": z[::-1, ::-1].T,
        }
        names = ["value", *random.sample([*uses][1:], 2)]
        chosen = {name: uses[name] for name in names}
        if random.random() < 0.25:  # each in a branch of its own
            return {
                name: sc.ifelse(first < 2 + k, x, st.zeros(x.ndim * [1], x.dtype))
                for k, (name, x) in enumerate(chosen.items())
            }
        if random.random() < 0.3:
            nudged = (z + nudge).max(axis).sum()
            chosen["slope"] = sc.grad(nudged, nudge, disconnected_inputs="ignore")
        return chosen

    def check(self, results):
        found, axis = dict(zip(self.outputs, results)), self.axis
        z = found["value"]
        tolerance = 0 if self.is_exact else 100 * self.scale * np.finfo(self.dtype).eps
        np.testing.assert_allclose(z, self.wanted, tolerance, tolerance, strict=True)
        top = z.max(axis, keepdims=True)
        ties = (z == top).sum(axis, keepdims=True)
        wanted = {
            "max": top,
            "argmax": z.argmax(axis),
            "ties": ties.squeeze(axis),
            "reversed": z[::-1, ::-1].T,
            "slope": (z == top) / ties.astype(self.dtype),
        }
        for name in found.keys() & wanted.keys():
            np.testing.assert_array_equal(found[name], wanted[name], name)
