"""The host's side of a call: replay, device arrays, shared state, the cache and faults."""

import pickle
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends import cache
from symcomp.backends.cuda.runtime import replay
from symcomp.backends.cuda.runtime.simulator import SimulatedArray


@pytest.fixture
def used(device, monkeypatch):
    """Counts the uses of the device's methods, and of the graphs that it has captured."""
    counts = Counter()

    def counted(name, method):
        def call(*arguments):
            counts[name] += 1
            result = method(*arguments)
            return counted("graph", result) if name == "capture" else result

        return call

    for name in ("build", "capture", "download", "launch", "upload"):
        monkeypatch.setattr(device, name, counted(name, getattr(device, name)))
    return counts


def centering():
    x = st.vector("x")
    return sc.function([x], x - x.mean(), target="cuda")


def assert_centered(found, x):
    np.testing.assert_allclose(
        found if isinstance(found, np.ndarray) else found.get(), x - x.mean()
    )


def test_repeated_calls_become_one_graph(device, used):
    f, x = centering(), np.arange(9.0)
    on_device = device.upload(x)
    for _ in range(6):
        f(on_device)
    used.clear()
    assert_centered(f(on_device), x)
    assert used == {"graph": 1}


def test_replay_follows_moved_arguments_and_spares_held_results(device, used):
    f, arrays = centering(), [np.arange(9.0) ** k for k in (1, 2, 3)]
    on_device = [device.upload(x) for x in arrays]
    held = []
    for turn, k in enumerate([0] * 5 + [1, 2] * 4 + [0] * 4):
        held.append((f(on_device[k]), arrays[k]))
        assert_centered(*held[-1])
        if turn not in (4, 11):
            held.pop()
    assert used["graph"] > 3 and len(held) == 2
    for result, x in held:
        assert_centered(result, x)


@pytest.mark.parametrize("count", [3, 17, 70])
def test_training_replays_over_any_number_of_batches(device, used, count):
    x, w, b = st.vector("x"), sc.shared(np.zeros(2), "w"), sc.shared(0.0, "b")
    updates = {w: 0.5 * w + x, b: b + x[0]}
    step = sc.function([x], w + b, updates=updates, target="cuda")
    reference = sc.function([x], w + b, updates=updates, target="numpy")
    batches = [np.array([k, -2.0 * k]) for k in range(count)]
    on_device, turns = [device.upload(batch) for batch in batches], range(45 + min(count, 30))
    expected = [reference(batches[turn % count]) for turn in turns]
    w.set_value(np.zeros(2))
    b.set_value(0.0)
    kept = [step(on_device[turn % count]) for turn in turns[:45]]
    used.clear()
    kept += [step(on_device[turn % count]) for turn in turns[45:]]
    assert used == {"graph": len(turns) - 45}
    np.testing.assert_array_equal([result.get() for result in kept], expected)


def test_arrays_too_large_to_be_worth_a_copy_are_used_in_place(device, used, monkeypatch):
    monkeypatch.setattr(replay, "_STEP_BYTES", 1)
    monkeypatch.setattr(device, "copy", None)
    x = st.vector("x")
    f = sc.function([x], -x, target="cuda")
    batches = [device.upload(np.array([k, 1.0])) for k in range(20)]
    turns = [*range(20), *np.random.default_rng(0).integers(0, 20, 60).tolist()]
    assert [-f(batches[k]).get()[0] for k in turns] == turns
    assert not used["capture"]
    assert [f(batches[1]).get()[0] for _ in range(40)] == 40 * [-1]
    assert used["graph"]


def test_kernels_for_rare_sizes_are_built_when_a_call_has_them(device, used, monkeypatch, tmp_path):
    monkeypatch.setenv("SYMCOMP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_memory", type(cache._memory)())
    x = st.matrix("x")
    f, long = sc.function([x], x.sum(1), target="cuda"), np.ones((1, 40 * device.block_size))
    assert f(np.ones((3, 2))).tolist() == [2] * 3 and used["build"] == 1
    assert f(long).tolist() == [long.size] and used["build"] == 2
    monkeypatch.setattr(cache, "_memory", type(cache._memory)())
    assert sc.function([x], x.sum(1), target="cuda")(long) == long.size and used["build"] == 2


def test_replay_follows_sizes_and_variants(device, used):
    x, y = st.vectors("x", "y")
    f = sc.function([x, y], (x * y).sum() + x, target="cuda")
    for k, (n, m) in enumerate([(6, 6)] * 4 + [(9, 9), (6, 1), (0, 0)] * 3 + [(6, 6)]):
        a, b = np.arange(n) + float(k), np.arange(m) + 2.0
        np.testing.assert_allclose(f(a, b), (a * b).sum() + a)
    assert used["graph"]


def test_a_misaligned_slice_is_used_in_place(device, used):
    f, x = centering(), np.arange(21.0) ** 2
    whole = device.upload(x)
    for start in [0, 0, 0, 1, 1, 1, 0]:
        if isinstance(whole, SimulatedArray):
            part = SimulatedArray(whole.memory[8 * start :][:160], (20,), "float64")
        else:
            part = whole[start:][:20]
        assert_centered(f(part), x[start:][:20])
    assert "load_wide" in f.source and used["upload"] == 1


def test_work_that_depends_on_data_is_not_replayed(device, used):
    x = st.vector("x")
    f = sc.function([x], [x[x > 0], sc.ifelse(x[0] > 0, x + 1, x - 1)], target="cuda")
    for a in [np.array([1.0, -2, 3])] * 4 + [np.array([-1.0, -2, 3])]:
        kept, moved = f(a)
        assert kept.tolist() == a[a > 0].tolist() and moved.tolist() == (a + np.sign(a[0])).tolist()
    assert not used["capture"]


def test_results_are_where_the_arguments_were(device):
    x, y = st.vector("x"), st.fvector("y")
    f, a = sc.function([x, y], [x, x + y], target="cuda"), np.float32([1, 2])
    assert all(type(result) is np.ndarray for result in f(a, a))
    given = device.upload(a.astype("float64"))
    same, total = f(given, a)
    assert device.holds(same) and device.address(same) != device.address(given)
    assert total.get().tolist() == f(device.upload(a), a)[1].get().tolist() == [2, 4]
    with pytest.raises(TypeError, match="the input y is float32"):
        f(given, given)
    with pytest.raises(TypeError, match="the input x has 1 dimensions"):
        f(device.upload(np.eye(2)), a)


def test_shared_values_and_constants_stay_on_the_device(device, used):
    w, table = sc.shared(np.zeros(70), "w"), np.arange(70.0)
    step = sc.function([], updates={w: w + table}, target="cuda")
    for _ in range(5):
        step()
    assert (used["upload"], used["download"]) == (2, 0) and device.holds(w._state.value)
    np.testing.assert_array_equal(w.get_value(), 5 * table)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(w)).get_value(), 5 * table)
    sc.function([], updates={w: -w}, target="numpy")()
    step()
    np.testing.assert_array_equal(w.get_value(), -4 * table)


def test_threads_can_share_a_function(device):
    f, arrays = centering(), [np.arange(5.0) * k for k in range(12)]
    with ThreadPoolExecutor(3) as pool:
        for found, x in zip(pool.map(f, arrays), arrays):
            assert_centered(found, x)


def test_kernels_are_cached_on_disk(device, used, monkeypatch, tmp_path):
    cache.environment_key()  # which has an entry of its own
    monkeypatch.setenv("SYMCOMP_CACHE_DIR", str(tmp_path))

    def builds_in_a_fresh_start():
        monkeypatch.setattr(cache, "_memory", type(cache._memory)())
        used.clear()
        assert_centered(centering()(np.arange(3.0)), np.arange(3.0))
        return used["build"]

    assert [builds_in_a_fresh_start(), builds_in_a_fresh_start()] == [1, 0]
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert builds_in_a_fresh_start() == 1
    monkeypatch.setattr(device, "key", "another kind of GPU")
    assert builds_in_a_fresh_start() == 1


def test_a_bad_index_changes_no_state_even_in_a_graph(device, used):
    counts, at = sc.shared(np.zeros(3), "counts"), st.lvector("at")
    f = sc.function([at], updates={counts: counts[at].inc(1)}, target="cuda")
    for _ in range(8):
        f([0, 2])
    used.clear()
    with pytest.raises(IndexError, match=r"(?s)index 3 is out of bounds.*test_calls\.py"):
        f([0, 3])
    assert used["graph"] == 1
    f([1, 1])
    assert counts.get_value().tolist() == [8, 2, 8]


@pytest.mark.parametrize("length", [2**55, 2**61])
def test_running_out_of_memory_changes_no_state(device, length):
    calls, n = sc.shared(0, "calls"), st.lscalar("n")
    f = sc.function([n], st.arange(n), updates={calls: calls + 1}, target="cuda", name="count")
    with pytest.raises(MemoryError, match=rf"count\(n\) ran out of memory on {device.name}"):
        f(length)
    assert f(3).tolist() == [0, 1, 2] and calls.get_value() == 1


def test_without_the_extra_the_error_names_the_command(monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "0")
    monkeypatch.setitem(sys.modules, "cupy", None)
    x = st.scalar("x")
    with pytest.raises(RuntimeError, match=r'Run: pip install "symcomp\[cuda\]"'):
        sc.function([x], x + 1, target="cuda")
    assert sc.function([x], x + 1, target="numpy")(1) == 2


def test_a_missing_library_names_the_command(device, monkeypatch):
    def missing(matrices):
        raise ImportError("libcusolver.so")

    monkeypatch.setattr(device.libraries, "cholesky", missing)
    x = st.matrix("x")
    with pytest.raises(RuntimeError, match=r"cholesky needs cuBLAS, cuSOLVER or cuFFT\. Run: pip"):
        sc.function([x], st.linalg.cholesky(x), target="cuda")(np.eye(2))


def test_a_cached_driver_is_timed_and_blamed_whatever_its_names_were(device):
    def compiled(name):
        a, n = st.matrix(name), st.lscalar("n")
        outputs = [st.exp(a @ a), st.arange(n)]
        return sc.function([a, n], outputs, target="cuda")

    long, short = compiled("a_name_that_makes_lines_wrap_around"), compiled("a")
    assert long.source.count("\n") > short.source.count("\n")
    assert " 1  matrix product" in short.profile(np.eye(2), 3)
    with pytest.raises(MemoryError, match="arange"):
        short(np.eye(2), 2**45)
