"""Each row of the dtype table agrees with NumPy, Numba and SciPy."""

import numba
import numpy as np
import pytest
from scipy.linalg.blas import find_best_blas_type

from symcomp.graph.dtypes import DTYPES, extreme

KINDS = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float", "c": "complex"}


@pytest.mark.parametrize(("name", "row"), DTYPES.items(), ids=DTYPES)
def test_a_row(name, row):
    dtype = np.dtype(name)
    assert (row.kind, row.bits) == (KINDS[dtype.kind], 8 * dtype.itemsize)
    assert getattr(numba, row.numba) == numba.from_dtype(dtype)
    assert np.can_cast(name, row.accumulator) and DTYPES[row.lowered].lowered == row.lowered
    if row.kind in ("float", "complex"):
        assert row.digits == np.finfo(dtype).nmant + 1
        assert row.blas == find_best_blas_type(dtype=dtype)[0]
    else:
        assert 2**row.digits - 1 == extreme(name, highest=True) and not row.differentiable
