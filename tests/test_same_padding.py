"""The zeros that "same" adds, which depend on the size when the stride is more than 1."""

import numpy as np
from numpy.testing import assert_array_equal

import symcomp as sc
import symcomp.tensor as st


def test_strided_windows_cover_the_image_with_the_fewest_zeros(target):
    x, k = st.tensor4("x"), st.tensor4("k")
    results = [sc.nn.conv2d(x, k, 2, "same"), 9 * sc.nn.avg_pool2d(x, 3, 2, "same")]
    f = sc.function([x, k], results, target=target)
    for found in f(np.ones((1, 1, 4, 5)), np.ones((1, 1, 3, 3))):
        assert_array_equal(found[0, 0].round(9), np.outer([3, 2], [2, 3, 2]))


def test_a_window_narrower_than_its_stride_may_need_no_zeros():
    pooled = sc.nn.max_pool2d(-np.arange(12.0).reshape(2, 6), 2, 4, "same")
    assert pooled.eval().tolist() == [[0, -4]]
