"""The generated source agrees with the interpreter on random nests of loops and branches."""

import random

import numpy as np
import pytest
from control_programs import control_program
from plain_python import PlainExecutor

import symcomp as sc


@pytest.mark.parametrize("seed", range(25))
def test_loops_branches_and_their_derivatives(seed):
    inputs, outputs, arguments = control_program(random.Random(seed))
    interpreted = sc.function(inputs, outputs, target="numpy")
    found = PlainExecutor(interpreted._specification)(*arguments)
    for value, expected in zip(found, interpreted(*arguments), strict=True):
        np.testing.assert_allclose(value, expected, 1e-7, 1e-9, strict=True)
