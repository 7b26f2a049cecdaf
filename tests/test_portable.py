"""The source of a CPU function, saved to a file and compiled by Numba's own front end."""

import os
import random
import re
import runpy

import numpy as np
import pytest
from plain_python import PlainExecutor
from programs import Program, assert_agree, with_gradients

import symcomp as sc
import symcomp.tensor as st


@pytest.fixture
def imported(tmp_path):
    def run(f):
        (tmp_path / "model.py").write_text(f.source)
        return runpy.run_path(tmp_path / "model.py")[f.name]

    return run


def random_programs(seed, count):
    """Programs that fit the usual variant, with their inputs and their outputs."""
    generator = random.Random(seed)
    while count:
        program = Program(generator, steps=6)
        if any(1 in array.shape for array in program.arrays):
            continue
        try:
            inputs, outputs = program.symbolic()
            f = sc.function(inputs, outputs, target="numpy")
            source = PlainExecutor(f._specification)
            source(*program.arrays)
        except ValueError:  # a step of a loop changes a shape
            continue
        if len(source.variants) == 1:
            count -= 1
            yield program, inputs, with_gradients(inputs, outputs) if count % 2 else outputs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SYMCOMP_PROGRAMS", "150")) // 150))
def test_numba_and_the_translator_agree_on_random_programs(imported, seed):
    programs, inputs, outputs = zip(*random_programs(seed, 4))
    f = sc.function([x for xs in inputs for x in xs], [y for ys in outputs for y in ys], name="f")
    arrays = [array for program in programs for array in program.arrays]
    found, expected = iter(imported(f)(*arrays)), iter(f(*arrays))
    for program, own in zip(programs, outputs):
        assert_agree(program, [next(found) for _ in own], [next(expected) for _ in own])


def test_constants_and_shared_values_are_arguments_and_checks_raise(imported):
    x, y, at = st.vector("x"), st.vector("y"), st.lscalar("at")
    w, table = sc.shared(np.array(2.0), "w"), np.linspace(0, 1, 100)
    value = st.exp(x + y)[at] * w + st.constant(table)[at]
    f = sc.function([x, y, at], value, updates={w: w + 1}, name="exp")
    saved, three = imported(f), [0.1, 0.2, 0.3]
    assert "large constants, then its inputs, then its shared values" in f.source
    assert saved(table, three, three, at=-1, w=2.0) == (f(three, three, -1), 3.0)
    with pytest.raises(IndexError, match=r"index 7 is out of bounds(.|\n)*test_portable.py"):
        saved(table, three, three, 7, 2.0)
    with pytest.raises(ValueError, match="this code is for the usual sizes"):
        saved(table, three, [1.0], 0, 2.0)
    with pytest.raises(TypeError, match="at"):
        saved(table, three, three, 0.5, 2.0)


def test_the_model_comes_first_and_its_arrays_have_axes():
    x, w = st.matrix("x"), st.matrix("w")
    scores = x @ w
    weights = st.softmax(scores, axis=1)
    f = sc.function([x, w], [weights, (weights * scores).sum()], name="attend")
    model, *others = re.findall(r"(?ms)^def .*?\n\n\n", f.source)
    assert model.startswith("def attend(x, w):") and "matmul(x, w, scores)" in model
    assert not re.search("chunk|raise|_parts", model)
    assert "scores[i, j]" in others[1] and "range(scores.shape[1])" in others[1]


def test_a_row_of_scratch_is_written_and_read_by_the_same_index():
    # Under two spellings, LLVM does not vectorize the loop.
    x = st.tensor3("x")
    f, data = sc.function([x], st.softmax(x, axis=2)), np.arange(24.0).reshape(2, 3, 4)
    assert ".flat[" in f.source
    assert len(set(re.findall(r"exponential\w*((?:\.flat)?\[.*?\])", f.source))) == 1
    np.testing.assert_allclose(f(data), np.exp(data) / np.exp(data).sum(2, keepdims=True))
