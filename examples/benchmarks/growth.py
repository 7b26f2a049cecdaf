"""Times building, differentiating and compiling graphs that a Python loop makes long."""

import argparse
import tempfile
import time

import numpy as np
from run import in_new_process

import symcomp as sc
import symcomp.tensor as st


def scalar_recursion(operations):
    x, rates = st.vector("x"), st.vector("rates")
    variance, cost = rates[0], 0.0
    for k in range(operations // 10):
        variance = rates[0] + rates[1] * x[k] ** 2 + rates[2] * variance
        cost = cost + st.log(variance)
    return {x: np.linspace(-1, 1, operations // 10), rates: [0.1, 0.2, 0.6]}, cost, [rates]


def vector_chain(operations):
    x = y = st.vector("x")
    for k in range(operations // 4):
        y = st.tanh(y * (1 + k / operations) + 0.1) - x
    return {x: np.linspace(-1, 1, 100)}, y.sum(), [x]


def sum_of_terms(operations):
    x, centers = st.vector("x"), st.vector("centers")
    count = operations // 7
    cost = sum(st.exp(-((x - centers[k]) ** 2)).sum() for k in range(count))
    return {x: np.linspace(-1, 1, 100), centers: np.linspace(-1, 1, count)}, cost, [centers]


def residual_network(operations):
    x = y = st.matrix("x")
    normal, parameters = np.random.default_rng(0).normal, []
    for _ in range(operations // 5):
        weights, biases = sc.shared(normal(0, 0.1, (30, 30))), sc.shared(np.zeros(30))
        y = y + 0.01 * st.tanh(y @ weights + biases)
        parameters += [weights, biases]
    return {x: normal(size=(20, 30))}, (y * y).sum(), parameters


GRAPHS = [scalar_recursion, vector_chain, sum_of_terms, residual_network]


def seconds(graph, operations, cache):
    """From the first symbolic variable to the first value and gradient."""
    sc.config.cache_dir = cache
    began = time.perf_counter()
    given, cost, parameters = graph(operations)
    sc.function(list(given), [cost, *sc.grad(cost, parameters)])(*given.values())
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", type=int, default=[500, 1000, 5000])
    lengths = parser.parse_args().operations
    print(f"| Graph | {' | '.join(f'{n:,} operations, s' for n in lengths)} |")
    print("|---" + "|--:" * len(lengths) + "|")
    for graph in GRAPHS:
        row = [graph.__name__]
        for operations in lengths:
            with tempfile.TemporaryDirectory() as cache:
                row.append(f"{in_new_process(seconds, graph, operations, cache):.1f}")
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
