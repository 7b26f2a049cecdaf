"""Times a CUDA function by waiting for the device around each launch and library call."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcomp.backends.cuda.executor import CudaExecutor
from symcomp.backends.cuda.runtime.call import Call, Failure
from symcomp.backends.cuda.schedule.statements import GridKernel
from symcomp.backends.cuda.shortage import lines_asking
from symcomp.backends.executor import Timer
from symcomp.loops.statements import External, procedures, walk

_TIMED = ("launch", "routine")


class _TimedCall:
    """Stands between a driver and its `Call`. `rows` has the part for each line of the driver."""

    def __init__(self, call: Call, rows: dict[int, int], laps: np.ndarray) -> None:
        self.call, self.rows, self.laps = call, rows, laps
        self.flag = call.device.view(call.device.empty((1,), "uint8"), "uint8", (1,))
        self.last = self.now()

    def now(self) -> float:
        self.call.device.download(self.flag)  # which comes after all the work so far
        return time.perf_counter()

    def lap(self, row: int, runs: int) -> None:
        now = self.now()
        self.laps[row] += now - self.last, runs
        self.last = now

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.call, name)

        def timed(*arguments: Any, **options: Any) -> None:
            self.lap(0, 0)
            method(*arguments, **options)
            self.lap(self.rows[sys._getframe(1).f_lineno], 1)

        return timed if name in _TIMED else method


def _rows(driver: Callable[..., None]) -> dict[int, int]:
    """The part for each timed line of a driver, which may come from the cache."""
    return {line: row for row, line in enumerate(lines_asking(driver, _TIMED), 1)}


def timer(executor: CudaExecutor, arrays: Sequence[np.ndarray]) -> Timer:
    device = executor.device
    with device.lock, device.session([]):
        arguments = [executor.upload(array) for array in (*executor.constants, *arrays)]

    def run() -> np.ndarray:
        laps = np.zeros((len(found) + 1, 2))
        with device.lock, device.session([]), np.errstate(all="ignore"):
            call = Call(device, arguments, executor.specification.options.fastmath)
            variant.driver(timed := _TimedCall(call, rows, laps), *executor.for_driver(arguments))
            timed.lap(0, 1)
            call.check_record()
        return laps

    variant = executor.variant(executor.USUAL)
    while True:
        lowered, module = executor.generate(variant.assumed)
        written = (each for each in procedures(lowered.procedure) if each.definition is each)
        found = [
            s for each in written for s in walk(each.body) if isinstance(s, GridKernel | External)
        ]
        rows = _rows(variant.driver)
        try:
            run()
            break
        except Failure as failure:
            note, details = variant.notes[failure.check], failure.details
        if not isinstance(note, str):
            raise executor.error_for(note, details)
        variant = executor.next_variant(variant.assumed, arguments, note)
    return Timer(module, "the driver, on the host", found, run)
