"""Runs jobs in processes of their own, which prepare together and then measure one at a time.

A job is a generator function. It yields once when it is prepared, and once with its measurement.
"""

import multiprocessing
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tqdm import tqdm

_SPAWN = multiprocessing.get_context("spawn")


class Worker:
    """It ends with the job's two `answers`, or with a few words on its `failure`."""

    def __init__(self, name, job):
        self.answers, self.failure = [], None
        self.pipe, self.far_end = _SPAWN.Pipe()
        self.process = _SPAWN.Process(target=_serve, args=(job, self.far_end), name=name)

    def prepare(self, timeout):
        self.process.start()
        self.far_end.close()  # so that the pipe ends when the process does
        self.advance(timeout)

    def advance(self, timeout):
        try:
            self.pipe.send(None)
            if self.pipe.poll(timeout):
                answer, self.failure = self.pipe.recv()
                self.answers.append(answer)
            else:
                self.failure = f"over {timeout:g} s"
        except (EOFError, OSError):
            self.failure = "crashed"
        if self.failure:
            self.process.kill()
            self.process.join()

    def dismiss(self):
        with suppress(OSError):
            self.pipe.send(None)


def _serve(job, pipe):
    try:
        pipe.recv()
        for answer in job():
            pipe.send((answer, None))
            pipe.recv()
    except Exception as error:
        name = multiprocessing.current_process().name
        print(f"\n{name} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        pipe.send((None, type(error).__name__))


def run_all(workers, at_once, timeout):
    """No process starts, works or ends while another measures. Each step has `timeout` seconds."""
    pool = ThreadPoolExecutor(at_once)
    try:
        prepared = pool.map(lambda worker: worker.prepare(timeout), workers)
        list(tqdm(prepared, "compiling", len(workers), disable=None))
        for worker in tqdm(workers, "timing", disable=None):
            if not worker.failure:
                worker.advance(timeout)
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.process.join(5)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            if worker.process.is_alive():
                worker.process.kill()
