"""Fits a Poisson regression to chunks of data on a Dask cluster, by summing their gradients.

Each chunk is made on a worker and stays there. Only weights, losses and gradients travel.
"""

import argparse
from contextlib import ExitStack

import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.optimize import minimize
from tqdm import tqdm

import symcomp as sc
import symcomp.tensor as st

TRUE_WEIGHTS = np.array([0.4, -0.3, 0.2, 0.0, 0.1])


def make_chunk(seed, rows):
    """Made-up features and counts. A real program would read one file here."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, len(TRUE_WEIGHTS)))
    return features, rng.poisson(np.exp(features @ TRUE_WEIGHTS)).astype(float)


def compile_model(target="cpu"):
    """A function from weights and one chunk to the chunk's mean loss and its gradient."""
    w, X, y = st.vector("w"), st.matrix("X"), st.vector("y")
    log_rate = X @ w
    loss = (st.exp(log_rate) - y * log_rate).mean()
    return sc.function([w, X, y], [loss, sc.grad(loss, w)], target=target)


def evaluate(model, weights, chunk):
    return model(weights, *chunk)


def fit(client, model, chunk_count, rows, after_step=lambda: None):
    """The weights that minimize the mean loss over chunks of equal size."""
    # Tasks, unlike scattered values, are run again if the worker that holds their result is lost.
    chunks = client.map(make_chunk, range(chunk_count), rows=rows)
    remote_model = client.submit(lambda: model, pure=False)

    def objective(weights):
        parts = [client.submit(evaluate, remote_model, weights, x, pure=False) for x in chunks]
        losses, slopes = zip(*client.gather(parts))
        return np.mean(losses), np.mean(slopes, axis=0)

    start = np.zeros(len(TRUE_WEIGHTS))
    return minimize(objective, start, jac=True, callback=lambda _: after_step()).x


def local_cluster(workers):
    """Worker processes that listen on the loopback interface only."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fit 40,000 rows, not 8 million")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "numpy"])
    parser.add_argument("--address", help="the scheduler of a running cluster that has symcomp")
    parser.add_argument("--workers", type=int, default=2, help="the size of a local cluster")
    options = parser.parse_args()

    chunk_count, rows = (4, 10_000) if options.quick else (16, 500_000)
    model = compile_model(options.target)
    with ExitStack() as stack:
        cluster = options.address or stack.enter_context(local_cluster(options.workers))
        client = stack.enter_context(Client(cluster))
        progress = stack.enter_context(tqdm(unit="step", disable=None))
        weights = fit(client, model, chunk_count, rows, progress.update)
    print("true weights:  ", TRUE_WEIGHTS)
    print("fitted weights:", weights.round(3))


if __name__ == "__main__":
    main()
