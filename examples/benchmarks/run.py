"""Times symcomp beside whichever of JAX, PyTensor and PyTorch are installed.

Each model runs on each system in a new process. A peer counts only where its results agree.
"""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from adapters import SYSTEMS
from models import MODELS
from tqdm import tqdm


def measure(name, system, cache, rounds):
    """The seconds from import to the first result, those of a median call, and the results."""
    os.environ.update(
        SYMCOMP_CACHE_DIR=cache,
        PYTENSOR_FLAGS=f"base_compiledir={cache}",
        TORCHINDUCTOR_CACHE_DIR=cache,
        JAX_COMPILATION_CACHE_DIR=cache,
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    model = MODELS[name]
    arrays = model.arrays()
    began = time.perf_counter()
    if (call := SYSTEMS[system](model, arrays)) is None:
        return None
    results = [np.asarray(result) for result in call()]
    first = time.perf_counter() - began
    number = 1 + int(0.05 / min(timeit.repeat(call, number=1, repeat=3)))
    return (
        first,
        statistics.median(timeit.repeat(call, number=number, repeat=rounds)) / number,
        results,
    )


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def agree(results, others, dtype):
    tolerance = 1e-8 if dtype == "float64" else 1e-3
    return all(
        np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(ours)
        for ours, theirs in zip(results, others, strict=True)
    )


def compare(name, systems, rounds):
    """For each system that can run the model, its seconds: a call, a cold start, a warm start.

    A peer whose results differ from symcomp's has None in their place.
    """
    row, reference = {}, None
    for system in systems:
        with tempfile.TemporaryDirectory() as cache:
            if (cold := in_new_process(measure, name, system, cache, 1)) is None:
                continue
            warm, call, results = in_new_process(measure, name, system, cache, rounds)
        reference = reference or results
        same = agree(reference, results, MODELS[name].dtype)
        row[system] = (call, cold[0], warm) if same else None
    if None in row.values() and not lead(row, 0):
        raise SystemExit(f"no peer confirms symcomp's results for {name}")
    return row


def lead(row, figure):
    """The best peer's time over symcomp's."""
    peers = [times[figure] for system, times in row.items() if system != "symcomp" and times]
    return min(peers) / row["symcomp"][figure] if peers else None


def table_row(name, row, systems):
    def microseconds(times):
        return f"{times[0] * 1e6:,.{2 * (times[0] < 1e-5)}f}" if times else "differs"

    calls = [microseconds(row[system]) if system in row else "" for system in systems]
    ahead = f"{lead(row, 0):.1f}" if lead(row, 0) else ""
    starts = [f"{seconds:.2f}" for seconds in row["symcomp"][1:]]
    return f"| {' | '.join([name, *calls, ahead, *starts])} |"


def print_means(rows):
    for figure, title in enumerate(["a call", "a cold start", "a warm start"]):
        if leads := [x for row in rows.values() if (x := lead(row, figure))]:
            mean = statistics.geometric_mean(leads)
            print(f"Lead in {title}: geometric mean {mean:.1f}, least {min(leads):.1f}")


def draw(rows, path):
    import matplotlib.pyplot as plt

    leads = sorted((lead(row, 0), name) for name, row in rows.items() if lead(row, 0))
    figure, axes = plt.subplots(figsize=(7, 1 + 0.27 * len(leads)), layout="constrained")
    bars = axes.barh([name for _, name in leads], [x - 1 for x, _ in leads], left=1)
    axes.bar_label(bars, [f" {x:.1f}" for x, _ in leads])
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="fastest peer's time over symcomp's")
    axes.margins(x=0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[1:], default=list(SYSTEMS)[1:])
    parser.add_argument("--chart", help="a file to draw the leads in")
    parser.add_argument("--quick", action="store_true", help="one small model, briefly")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {', '.join(unknown)}")
    systems = ["symcomp", *filter(importlib.util.find_spec, options.peers)]
    for absent in set(options.peers) - set(systems):
        print(f"{absent} is not installed, and is skipped")
    names = options.models or (["small_call"] if options.quick else list(MODELS))
    rounds = 1 if options.quick else 15
    print(f"| Model | {', µs | '.join(systems)}, µs | Lead | Cold, s | Warm, s |")
    print("|---" + "|--:" * (len(systems) + 3) + "|")
    rows = {}
    for name in tqdm(names, disable=None):
        rows[name] = compare(name, systems, rounds)
        tqdm.write(table_row(name, rows[name], systems))
    print_means(rows)
    if options.chart:
        draw(rows, options.chart)


if __name__ == "__main__":
    main()
