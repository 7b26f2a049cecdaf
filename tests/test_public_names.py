"""The public names and their signatures are promised, so a change to them must be deliberate."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import public_names

import symcomp.tensor as st

HERE = Path(__file__).parent


def test_the_names_and_signatures_are_those_promised():
    promised = set((HERE / "public_names.txt").read_text().splitlines())
    present = set(public_names.listing())
    assert sorted(promised - present) == [], "these promises are broken"
    assert sorted(present - promised) == [], "to promise these, add them to public_names.txt"


def test_each_name_is_described():
    for module in public_names.MODULES:
        for name, thing in public_names.exports(module).items():
            assert not callable(thing) or thing.__doc__, f"{module.__name__}.{name}"
    for _, kind in public_names.CLASSES.values():
        attributes = kind.__doc__.partition("Attributes")[2].replace(",", " ").split()
        for name, member in public_names.members(kind).items():
            assert member.__doc__ or name in attributes, f"{kind.__name__}.{name}"


def test_nothing_internal_answers_to_a_name_of_numpys():
    for ours, theirs in [(st, np), (st.linalg, np.linalg), (st.random, np.random)]:
        assert set(dir(ours)) & set(theirs.__all__) <= set(ours.__all__)


def test_importing_loads_no_heavy_library():
    script = "import sys, symcomp; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=HERE.parent, text=True)
    assert "symcomp.tensor.arithmetic" in loaded.split()
    assert not {"numba", "llvmlite", "scipy", "sympy"} & set(loaded.split())
