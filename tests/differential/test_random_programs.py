"""NumPy, the interpreter and the compiled targets agree on random programs.

``SYMCOMP_PROGRAMS=5000 pytest tests/differential`` runs a longer search.
"""

import os
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings, strategies
from plain_python import PlainExecutor
from programs import Program, assert_agree, with_gradients

import symcomp as sc
from symcomp.backends.cpu.schedule import kernels
from symcomp.loops import sum_blocks

COUNT = int(os.environ.get("SYMCOMP_PROGRAMS", "150"))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on special values


def search(count):
    checks = list(HealthCheck)
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=checks,
    )


programs = strategies.builds(
    Program,
    strategies.randoms(use_true_random=True),
    steps=strategies.integers(2, 12),
    special=strategies.sampled_from([False, False, False, True]),
)


def built(program):
    """The inputs, and the outputs with gradients; None if a step of a loop changes a shape."""
    try:
        inputs, outputs = program.symbolic()
        sc.function(inputs, outputs, target="numpy")(*program.arrays)
    except ValueError as error:
        if re.match("cannot stack|the carry . starts with length", str(error)):
            return None
        raise
    return inputs, outputs if program.special else with_gradients(inputs, outputs)


@search(COUNT)
@given(programs, strategies.booleans(), strategies.booleans())
def test_numpy_the_interpreter_and_the_generated_source_agree(program, tiny_chunks, general):
    graph = built(program)
    assume(graph is not None)
    interpreted = sc.function(*graph, target="numpy")
    reference = interpreted(*program.arrays)
    assert_agree(program, reference, program.expected)
    with pytest.MonkeyPatch.context() as patch:
        if tiny_chunks:  # so that small arrays meet the borders of chunks, tiles and blocks
            patch.setattr(kernels, "INLINE_WORK", 16)
            patch.setattr(kernels, "LONGEST_TILE", 2)
            for name, value in {"BLOCK_LENGTH": 2, "_LANES": 2, "_FEW": 1}.items():
                patch.setattr(sum_blocks, name, value)
        source = PlainExecutor(interpreted._specification)
        source.most_chunks = 3 if tiny_chunks else None
        found = source(*program.arrays, assumed=source.GENERAL if general else source.USUAL)
    assert_agree(program, found, reference)


@search(COUNT // 15)
@given(program=programs)
def test_each_target_agrees_with_numpy(target, program):
    graph = built(program)
    assume(graph is not None)
    found = sc.function(*graph, target=target)(*program.arrays)
    assert_agree(program, found, program.expected)
    unrewritten = sc.function(*graph, target="numpy", stabilize=False)(*program.arrays)
    assert_agree(program, found, unrewritten)
    assert not any(np.shares_memory(y, x) for y in found for x in program.arrays)
