"""The cluster example gives the answer of one process, though a worker is killed on the way."""

import runpy
import sys
from pathlib import Path

import numpy as np
import psutil
from dask.distributed import Client
from scipy.optimize import minimize

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.py"


def test_the_fit_survives_a_lost_worker(monkeypatch, capsys):
    script = runpy.run_path(str(EXAMPLE))
    model = script["compile_model"]()
    chunks = [script["make_chunk"](seed, 2000) for seed in range(6)]
    whole = tuple(map(np.concatenate, zip(*chunks)))
    alone = minimize(model, np.zeros(5), whole, jac=True).x

    with script["local_cluster"](2) as cluster, Client(cluster) as client:
        processes = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}
        killed = []

        def kill_a_worker_that_holds_data():
            if not killed:
                held = client.has_what()
                killed.append(next(w for w in held if any("make_chunk" in k for k in held[w])))
                psutil.Process(processes[killed[0]]).kill()

        weights = script["fit"](client, model, 6, 2000, kill_a_worker_that_holds_data)
        assert killed[0] not in client.nthreads()
        np.testing.assert_allclose(weights, alone, atol=1e-9)

        arguments = ["cluster.py", "--quick", "--address", cluster.scheduler_address]
        monkeypatch.setattr(sys, "argv", arguments)
        script["main"]()
        printed = capsys.readouterr().out.partition("fitted weights:")[2].strip(" []\n")
        np.testing.assert_allclose(np.double(printed.split()), script["TRUE_WEIGHTS"], atol=0.02)
        assert not any(client.run(lambda: "numba" in sys.modules).values()), "a worker compiled"
