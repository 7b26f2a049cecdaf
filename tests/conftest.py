"""Fixtures for all tests: the targets, and a cache folder of their own."""

import os
import tempfile

import pytest

_cache = tempfile.TemporaryDirectory(prefix="symcomp-tests-")
os.environ["SYMCOMP_CACHE_DIR"] = _cache.name

TARGETS = ["numpy"]


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param
