"""With only the imports changed, PyTensor's scripts give PyTensor's numbers."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

HERE = Path(__file__).parent
SCRIPTS = runpy.run_path(HERE / "tutorials.py")["scripts"](sc, st, sc.until, sc.ifelse)
EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_the_numbers_of_pytensor(name):
    for found, expected in zip(SCRIPTS[name](), EXPECTED[name], strict=True):
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize(("name", "words"), [("In", "variable itself"), ("pp", "pprint")])
def test_a_missing_name_tells_its_replacement(name, words):
    with pytest.raises(AttributeError, match=words):
        getattr(sc, name)
