"""Tests each kind of kernel and library call on a GPU, then times symcomp beside JAX and PyTorch.

A failure, crash or hang is reported by name, and stops nothing else. A peer counts only where
its results agree.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from gpu_adapters import variants
from models import GPU_MODELS, MODELS
from run import agree
from workers import Worker, run_all

import symcomp

ROOT = Path(__file__).resolve().parents[2]
KNOWN = MODELS | GPU_MODELS  # one that does not suit a GPU runs only if named, at the CPU's sizes
PEERS = ["jax", "torch"]


def passes_tests(paths, jobs, timeout):
    """Each test has `timeout` seconds, and all together have twice that."""
    command = [sys.executable, "-m", "pytest", *paths, "--target=cuda", "-q", "-rfEs", "--tb=short"]
    command += [f"-n{jobs}", "--maxschedchunk=1", "--max-worker-restart=1000"]
    command += ["-o", f"faulthandler_timeout={timeout}", "-o", "faulthandler_exit_on_timeout=true"]
    with subprocess.Popen(command, cwd=ROOT) as tests:
        try:
            return tests.wait(2 * timeout) == 0
        except subprocess.TimeoutExpired:
            print(f"\nThe tests are stopped after {2 * timeout:g} s.", flush=True)
            tests.send_signal(signal.SIGINT)  # pytest then reports on those that ran
            return False


def measure(name, adapter):
    """Yields the model's results, and then the seconds of a median call."""
    call, wait, to_numpy = adapter(KNOWN[name], KNOWN[name].arrays())

    def seconds(calls):
        began = time.perf_counter()
        for _ in range(calls):
            results = call()
        wait(results)
        return (time.perf_counter() - began) / calls

    seconds(10)  # by now, a system that replays CUDA graphs has captured them
    yield [to_numpy(result) for result in call()]
    calls = 1 + int(0.05 / min(seconds(3), seconds(3)))
    yield statistics.median(seconds(calls) for _ in range(5))


def cell(workers, ours, dtype):
    """The seconds of a system's fastest sound variant, or else what went wrong."""
    seconds, faults = [], []
    for worker in workers:
        if worker.failure:
            faults.append(worker.failure)
        elif ours.failure or agree(ours.answers[0], worker.answers[0], dtype):
            seconds.append(worker.answers[1])
        else:
            faults.append("differs")
    return min(seconds) if seconds else ", ".join(dict.fromkeys(faults))


def compare(names, systems, jobs, timeout):
    """For each model, a cell for each system."""
    workers = {
        (name, system): [
            Worker(f"{name} on {system}", partial(measure, name, adapter))
            for adapter in variants(system, KNOWN[name])
        ]
        for system in reversed(systems)  # the slowest to compile start first
        for name in names
    }
    run_all([worker for group in workers.values() for worker in group], jobs, timeout)
    return {
        name: [
            cell(workers[name, x], *workers[name, "symcomp"], KNOWN[name].dtype) for x in systems
        ]
        for name in names
    }


def lead(ours, *peers):
    """The best peer's time over symcomp's."""
    times = [seconds for seconds in peers if isinstance(seconds, float)]
    return min(times) / ours if times and isinstance(ours, float) else None


def is_sound(ours, *peers):
    return isinstance(ours, float) and (lead(ours, *peers) or "differs" not in peers)


def print_table(rows, systems):
    print(f"| Model | {', µs | '.join(systems)}, µs | Lead |")
    print("|---" + "|--:" * (len(systems) + 1) + "|")
    for name, row in rows.items():
        cells = [f"{x * 1e6:,.1f}" if isinstance(x, float) else x for x in row]
        ahead = f"{lead(*row):.2f}" if lead(*row) else ""
        print(f"| {' | '.join([name, *cells, ahead])} |")
    if leads := [x for row in rows.values() if (x := lead(*row))]:
        mean, least = statistics.geometric_mean(leads), min(leads)
        print(f"\nLead in {len(leads)} of {len(rows)} models: ", end="")
        print(f"geometric mean {mean:.2f}, least {least:.2f}")


def versions():
    found = {f"{x.name} {x.version}" for x in importlib.metadata.distributions()}
    wanted = filter(re.compile(r"(cupy\S*|numba.cuda\S*|jax|torch) ").match, sorted(found))
    return ", ".join([f"symcomp {symcomp.__version__}", *wanted])


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help=f"any of {', '.join(GPU_MODELS)}; all by default")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--only", choices=["tests", "benchmark"])
    add("--jobs", type=int, default=min(16, os.cpu_count()), help="processes that compile at once")
    add("--timeout", type=float, default=120, help="seconds for a test or a compilation")
    options = parser.parse_args()
    if unknown := set(options.models) - KNOWN.keys():
        parser.error(f"there is no model {', '.join(unknown)}")
    return options


def main():
    options = parse_options()
    if not (gpus := symcomp.devices().get("cuda")):
        raise SystemExit("There is no usable GPU. To see why, run: python -m symcomp doctor")
    # The processes share the GPU's memory and the cores.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="1")
    # A shell starts background jobs with this signal ignored, which pytest would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    failed = []
    limits = options.jobs, options.timeout
    if options.only != "benchmark" and not passes_tests(["tests/backends/cuda"], *limits):
        failed.append("the tests")
    if options.only != "tests":
        systems = ["symcomp", *filter(importlib.util.find_spec, options.peers)]
        for absent in set(options.peers) - set(systems):
            print(f"{absent} is not installed, and is skipped")
        rows = compare(options.models or list(GPU_MODELS), systems, *limits)
        print(f"\n{gpus[0]}; {versions()}\n")
        print_table(rows, systems)
        failed += [name for name, row in rows.items() if not is_sound(*row)]
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
