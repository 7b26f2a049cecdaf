"""Arrays that are joined from, or cut into, many parts of unknown sizes."""

import pickle

import numpy as np
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st


def vectors(count):
    arrays = [np.linspace(k, k + 1, k % 4) for k in range(count)]
    return [st.vector(f"v{k}") for k in range(count)], arrays


def test_joined_parts_share_kernels_and_get_their_own_gradients():
    counts = []
    for count in (20, 40):
        parts, arrays = vectors(count)
        joined = st.concatenate([st.sin(part) for part in parts])
        cost = (joined * st.arange(joined.shape[0])).sum()
        f = sc.function(parts, [joined, *sc.grad(cost, parts)])
        flat = np.concatenate(arrays)
        for function in (f, pickle.loads(pickle.dumps(f))):
            got, *gradients = function(*arrays)
            assert_allclose(got, np.sin(flat))
            assert list(map(len, gradients)) == list(map(len, arrays))
            assert_allclose(np.concatenate(gradients), np.cos(flat) * np.arange(len(flat)))
        counts.append(f.source.count("@kernel"))
    assert counts[0] == counts[1]


def test_a_flat_vector_is_cut_at_running_offsets():
    (parts, arrays), flat = vectors(20), st.vector("flat")
    start, cost = 0, 0.0
    for part in parts:
        cost = cost + (flat[start : start + part.shape[0]] * part).sum()
        start = start + part.shape[0]
    weights = np.concatenate(arrays)
    given = np.cos(weights)
    value, gradient = sc.function([flat, *parts], [cost, sc.grad(cost, flat)])(given, *arrays)
    assert_allclose(value, given @ weights)
    assert_allclose(gradient, weights)


def test_an_offset_from_one_branch_is_not_used_in_the_other():
    (parts, arrays), flag = vectors(12), st.scalar("flag", dtype="bool")
    either = sc.ifelse(flag, *(st.concatenate([k * part for part in parts]) for k in (2, 3)))
    f = sc.function([flag, *parts], [either, st.concatenate(parts) + either])
    for chosen, k in [(True, 2), (False, 3)]:
        assert_allclose(f(chosen, *arrays), np.outer([k, k + 1], np.concatenate(arrays)))


def test_a_slice_that_is_the_last_of_many_parts_copies_none_of_them():
    (parts, arrays), last = vectors(20), st.vector("last")
    head = st.concatenate(parts)
    f = sc.function([last, *parts], st.concatenate([head, last])[head.shape[0] :].sum())
    assert f.explain().count("parallel over") == 1
    assert f([1.0, 2.0], *arrays) == 3
