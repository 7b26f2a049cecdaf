"""Random nests of loops and branches, with several derivatives of them in one function.

Derivatives make near copies of each loop, which pruning, merging and hoisting must untangle.
"""

import numpy as np

import symcomp as sc
import symcomp.tensor as st

LENGTH = 3
UNEVEN = 0.1234  # a threshold that no rounding decides


def _formulas(rank, scalar, vector, matrix, index):
    """Ways to make a value of a rank, from functions that give smaller formulas."""
    own = (scalar, vector, matrix)[rank]
    elementwise = [
        lambda: st.sin(own()),
        lambda: 0.5 * own() + own(),
        lambda: st.tanh(own() * own()),
        lambda: own() * scalar(),
        lambda: st.where(own() > UNEVEN, own(), scalar()),
    ]
    scalars = [
        lambda: 0.3 * vector() @ vector(),
        lambda: vector()[index()],
        lambda: vector()[: index()].sum(),
        lambda: st.logsumexp(vector()),
        lambda: st.trace(matrix()),
    ]
    vectors = [
        lambda: 0.3 * matrix() @ vector(),
        lambda: vector()[::-1],
        lambda: vector()[index()].set(scalar()),
        lambda: vector()[[0, -1, 0]].inc(scalar()),
        lambda: vector()[1:].inc(vector()[:-1]),
        lambda: matrix()[index()],
        lambda: st.cumsum(vector()),
    ]
    matrices = [
        lambda: matrix().T,
        lambda: 0.3 * matrix() @ matrix(),
        lambda: st.outer(vector(), vector()),
        lambda: matrix()[:, index()].inc(vector()),
    ]
    return elementwise + (scalars, vectors, matrices)[rank]


class Scope:
    """The values that a block can read: scalars, vectors, matrices, and then indices."""

    def __init__(self, random, values, steps, rows):
        self.random, self.steps, self.rows = random, steps, rows
        self.values = [list(group) for group in values]

    def inner(self):
        return Scope(self.random, self.values, self.steps, self.rows)

    def formula(self, rank, depth=2):
        choice = self.random.choice
        if not depth:
            return choice(self.values[rank][choice([0, -3, -3]) :])
        parts = [lambda k=k: self.formula(k, self.random.randrange(depth)) for k in range(3)]
        return choice(_formulas(rank, *parts, lambda: choice(self.values[3])))()

    def grow(self, depth):
        """Adds the results of one loop or branch, which may hold others up to a depth."""
        ranks = self.random.choices([0, 0, 1, 1, 2], k=self.random.randint(1, 3))
        build = self.branch if self.random.random() < 0.3 else self.loop
        for result in build(ranks, depth):
            self.values[result.ndim].append(result)

    def block(self, ranks, depth):
        if depth and self.random.random() < 0.5:
            self.grow(depth - 1)
        return [self.formula(rank, self.random.randint(0, 2)) for rank in ranks]

    def branch(self, ranks, depth):
        sides = (self.inner().block(ranks, depth) for _ in range(2))
        return sc.ifelse(self.formula(0, 1) > UNEVEN, *sides)

    def loop(self, ranks, depth):
        random = self.random
        stacked, stops = random.choices([0, 1], k=random.randint(0, 2)), random.random() < 0.15

        def step(position, *given):
            body = self.inner()
            body.values[3].append(position)
            for value in given:
                body.values[value.ndim].append(value)
            results = body.block(ranks + stacked, depth)
            return (results, sc.until(body.formula(0, 1) > UNEVEN)) if stops else results

        starts = [*(self.formula(rank, 1) for rank in ranks), *[None] * len(stacked)]
        sequences = [st.arange(self.steps), self.rows]
        traces, _ = sc.scan(step, sequences, starts, go_backwards=random.random() < 0.3)
        traces = traces if isinstance(traces, list) else [traces]
        return [random.choice([y[-1], y[-1], y[0], y.sum(0)]) for y in traces]


def control_program(random):
    """Inputs, outputs, and arguments to call them with."""
    floats = [st.tensor(shape=(None,) * rank) for rank in (0, 0, 1, 1, 2, 2)]
    steps = st.lscalar("steps")
    scope = Scope(random, [floats[:2], floats[2:4], floats[4:5], [-1, steps - 1]], steps, floats[5])
    for _ in range(random.randint(1, 2)):
        scope.grow(1)
    cost = sum(st.sin(group[-1]).sum() for group in scope.values[:3])

    def reverse(y):
        return sc.grad(y, random.sample(floats, 2), disconnected_inputs="ignore")

    def forward(y):
        wrt = random.sample(floats, 2)
        return [sc.Rop(y, wrt, wrt, disconnected_outputs="ignore")]

    def twice(y):
        return random.choice([reverse, forward])(sum(st.sin(x).sum() for x in reverse(y)))

    modes = random.choices([reverse, forward, twice], k=2)
    normal = np.random.default_rng(random.getrandbits(32)).normal
    arguments = [normal(size=(LENGTH,) * x.ndim) for x in floats]
    outputs = [cost, *(y for mode in modes for y in mode(cost))]
    return [*floats, steps], outputs, [*arguments, np.array(random.randint(1, LENGTH))]
