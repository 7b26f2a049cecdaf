"""The examples in the public docstrings run, and those that people start with have one."""

import doctest

import numpy as np
import pytest
from public_names import MODULES, exports

import symcomp as sc
import symcomp.tensor as st

FIRST = [
    *(sc.function, sc.grad, sc.shared, sc.loop, sc.scan, sc.vectorize, sc.lambdify),
    *(sc.OpFromGraph, sc.load, st.tensor, sc.optim.sgd),
]
PUBLIC = [thing for module in MODULES for thing in exports(module).values() if callable(thing)]
WITH_EXAMPLES = [thing for thing in PUBLIC if ">>>" in thing.__doc__]


@pytest.mark.parametrize("thing", dict.fromkeys(FIRST + WITH_EXAMPLES), ids=lambda x: x.__name__)
def test_the_example_runs(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "sc": sc, "st": st}
    test = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert attempted and not failed
