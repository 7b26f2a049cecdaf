"""The files and pickles of every version open whole, with the results that they gave then."""

import json
import pickle

import pytest
from numpy.testing import assert_allclose
from stored_samples import FOLDER, results, results_of_training

import symcomp as sc
from symcomp.storage.container import VERSION

each_version = pytest.mark.parametrize("version", range(1, VERSION + 1))


def assert_as_then(found, version):
    expected = json.loads((FOLDER / f"version_{version}.json").read_text())
    assert len(found) >= 10
    for value, then in zip(found, expected):
        assert_allclose(value, then, rtol=1e-11)


@each_version
def test_a_file_gives_its_results(version):
    assert_as_then(results_of_training(sc.load(FOLDER / f"version_{version}.symcomp")), version)


@each_version
def test_a_pickle_gives_its_results(version):
    stored = pickle.loads((FOLDER / f"version_{version}.pickle").read_bytes())
    assert_as_then(results(stored), version)
