"""A jitted function gives what the plain one would, with one trace for each kind of arguments."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import inspect
import pickle
import random
import sys
import types
import weakref

import numpy as np
import pandas
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st

jit = sc.jit(target="numpy")
X = np.array([1.0, 2.0, 3.0])
Pair = collections.namedtuple("Pair", "first second")
OFFSET = 1.0


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    activation: object = np.tanh
    repeats: int = dataclasses.field(default=1, metadata={"static": True})


@jit
def shifted(x, by=2.0):
    """Adds."""
    return x + by + OFFSET


def counting(fn, **options):
    traces = []

    def counted(*args, **kwargs):
        traces.append(1)
        return fn(*args, **kwargs)

    counted.__signature__ = inspect.signature(fn)
    return sc.jit(counted, **{"target": "numpy", **options}), traces


def test_one_trace_serves_all_sizes_and_containers_come_back(target):
    def model(params, x):
        y = np.tanh(x @ params["w"]) + params["b"]
        return np.mean(y**2), {"y": Pair(y, None), "note": "kept"}

    f, traces = counting(model, target=target)
    for rows in (1, 4):
        arguments = {"w": X, "b": 0.5}, np.arange(3.0 * rows).reshape(rows, 3) / 9
        found, wanted = f(*arguments), model(*arguments)
        assert_allclose(found[0], wanted[0])
        assert_allclose(found[1]["y"].first, wanted[1]["y"].first)
        assert type(found) is tuple and found[1]["note"] == "kept"
    assert len(traces) == 1 and "tanh" in f.dprint(file="str") + sc.pprint(f)
    assert target == "numpy" or ("params_w" in f.source and "kernel" in f.explain().lower())


@pytest.mark.parametrize("target", ["cuda"])
def test_arrays_on_the_device_stay_there(target):
    from symcomp.backends.cuda.runtime.device import current_device

    f, traces = counting(lambda p: (p["x"] * 2, p["x"].sum()), target=target)
    for x in (X, X[:2]):
        doubled, total = f({"x": current_device().upload(x)})
        assert (doubled.get().tolist(), total.get()) == ((2 * x).tolist(), x.sum())
    assert len(traces) == 1


def test_dtypes_ranks_and_python_numbers_are_as_in_numpy():
    f, traces = counting(lambda a, b: a * b)
    single = X.astype("float32")
    cases = [(X, 2), (single, 2.0), (single, np.float64(2)), (single, np.array(2.0)), (3, 2)]
    cases += [(X[None], X), (X.astype("int8"), 2), (X, True), (X.astype(">f8"), 2)]
    for a, b in cases * 2:
        assert f(a, b).dtype == np.asarray(a * b).dtype and np.array_equal(f(a, b), a * b)
    assert len(traces) == len(cases)
    with pytest.raises(OverflowError):
        f(X.astype("int8"), 300)


def test_keywords_defaults_and_variable_arguments():
    f, traces = counting(
        lambda x, /, type=2.0, *more, len=1, **rest: x * type + len + sum(more) + sum(rest.values())
    )
    assert f(1.0, 3.0) == f(1.0, type=3.0) == 4 and len(traces) == 1
    assert (f(1.0), f(1.0, 3.0, 10, 20), f(1.0, len=5, x=7)) == (3, 34, 14)
    assert shifted.__doc__ == "Adds." and str(inspect.signature(shifted)) == "(x, by=2.0)"
    with pytest.raises(TypeError, match=r"missing .* argument: 'x'"):
        shifted(by=1.0)


def test_static_values_that_are_equal_but_differ_get_their_own_traces():
    f, traces = counting(lambda k: repr(k), static_argnames="k")
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), [1], {1: 2}, {True: 2}, "1", None, np.nan]
    assert [f(k) for k in values + copy.deepcopy(values)] == [*map(repr, values)] * 2
    assert len(traces) == len(values)
    with pytest.raises(ValueError, match="'n', which is no parameter"):
        sc.jit(lambda x: x, static_argnames="n")


def test_flags_members_of_enums_and_numbered_parameters_are_static():
    Mode = enum.IntEnum("Mode", "train test")
    f = jit(lambda x, n, flag, mode: [x] * n if flag is True and mode is Mode.test else [])
    f = sc.jit(f, static_argnums=1)
    calls = [(2, True, Mode.test), (2, False, Mode.test), (2, True, Mode.train)]
    assert [len(f(X, *call)) for call in calls] == [2, 0, 0]
    assert type("Owner", (), {"f": jit(staticmethod(lambda x: 2 * x))})().f(1.0) == 2
    with pytest.raises(TypeError, match="cannot differentiate by argument 1"):
        sc.grad(jit(lambda x, flag: x), 1)(1.0, True)


def test_a_carried_count_or_rate_does_not_widen_float32(target):
    def step(w, state, t):
        return w - state["rate"].first / t, {"rate": Pair(state["rate"].first / 2, w)}, t + 1

    f, traces = counting(step, target=target)
    found = wanted = X.astype("float32"), {"rate": Pair(0.5, X.astype("float32"))}, 1
    for _ in range(3):
        found, wanted = f(*found), step(*wanted)
    assert_allclose(found[0], wanted[0], strict=True)
    assert (found[1]["rate"].first, found[2], len(traces)) == (0.0625, 4, 1)
    layer = jit(lambda layer, x: (layer, x))(Layer(0.5), X)[0]
    assert type(layer.w) is float and type(found[2]) is int


def test_state_that_the_function_advances_is_not_frozen():
    state, total = types.SimpleNamespace(n=0, rate=1.0, w=X.copy(), traces=0), sc.shared(0.0)

    def count(x):
        state.n += 1
        return x * state.n

    def decay(x):
        state.rate /= 2
        return x * state.rate

    def double(x):
        state.w *= 2
        return x * state.w[0]

    def store(x):
        total.set_value(total.get_value() + 1)
        return x * total

    def log(x):
        state.traces += 1
        return x

    found = [[f(1.0) for _ in range(2)] for f in map(jit, (count, decay, double, store, log))]
    assert found == [[1, 2], [0.5, 0.25], [2, 4], [1, 2], [1, 1]] and state.traces == 1


def test_writes_that_would_be_lost_are_refused():
    def assign(self, x):
        self.w = self.w - x
        return self.w

    def update(params, keep):
        params["w"] -= 1
        return params if keep else None

    def descend(params):
        for p in params:
            p -= 1
        return params

    model, record = Model(X), dataclasses.make_dataclass("Record", ["w"])(X)
    assert jit(update)({"w": X}, True)["w"].tolist() == [0, 1, 2]
    for fn, arguments, cause in [
        (assign, (model, 1.0), "assigns a symbolic value to Model.w"),
        (assign, (record, 1.0), r"assigns to self\['w'\]"),
        (update, ({"w": X}, False), r"assigns to params\['w'\]"),
        (descend, ([X],), "cannot change it in place"),
        (lambda x: types.SimpleNamespace(y=x + 1), (X,), "arrays in a SimpleNamespace"),
        (lambda x: (x * k for k in range(2)), (X,), "arrays in a generator"),
    ]:
        with pytest.raises(TypeError, match=cause):
            jit(fn)(*arguments)
    assert model.w is X


def test_dict_order_dataclasses_and_settings():
    first = jit(lambda d: next(iter(d.values())))
    assert (first({"a": 1, "b": 2}), first({"b": 2, "a": 1})) == (1, 2)
    f = jit(lambda layer: dataclasses.replace(layer, w=layer.activation(layer.w) * layer.repeats))
    for layer in (Layer(X), Layer(X, np.sin), Layer(X, np.sin, 2)):
        assert_allclose(f(layer).w, layer.activation(X) * layer.repeats)
        assert (f(layer).activation, f(layer).repeats) == (layer.activation, layer.repeats)


def test_changes_to_globals_closures_and_their_arrays_are_seen(monkeypatch):
    small, large, table, scale = X.copy(), np.ones((500, 64)), {"k": [1.0]}, 1.0

    def plain(x):
        return shifted(x) * scale + small.sum() + large.mean() + table["k"][0]

    f, traces = counting(plain)
    changes = [
        lambda: monkeypatch.setitem(globals(), "OFFSET", 5.0),
        lambda: small.__setitem__(1, 7.0),
        lambda: large.__setitem__((slice(None), 5), 9.0),
        lambda: table["k"].__setitem__(0, 4.0),
        lambda: None,
    ]
    for change in changes:
        change()
        assert_allclose(f(1.0), plain(1.0))
    scale = 3.0
    assert_allclose(f(1.0), plain(1.0))
    assert len(traces) == 5
    with pytest.warns(UserWarning, match="scale keeps changing"):
        for scale in range(4):  # noqa: B007
            assert_allclose(f(1.0), plain(1.0))


class Model:
    power = 1

    def __init__(self, w):
        self.w, self.unread = w, 0

    def scaled(self, x):
        return self.w * x

    @jit
    def predict(self, x):
        return self.scaled(x).sum() ** self.power


def test_methods_follow_their_objects_and_do_not_keep_them():
    a, b = Model(X.copy()), Model(2 * X)
    assert (a.predict(1.0), b.predict(1.0), a.predict(x=2.0)) == (6, 12, 12)
    before, a.unread = a.predict.compiled, 1
    assert a.predict(1.0) == 6 and a.predict.compiled is before
    a.w -= 1
    assert a.predict(1.0) == 3
    a.power = 2
    assert (a.predict(1.0), sc.grad(a.predict)(1.0), copy.copy(b).predict(1.0)) == (9, 18, 12)
    gone = weakref.ref(b)
    del b
    gc.collect()
    assert gone() is None


def test_the_methods_of_a_dataclass_take_its_arrays_as_arguments():
    @dataclasses.dataclass
    class Power:
        w: np.ndarray
        degree: int

        @jit
        def __call__(self, x):
            return sum((self.w * x**k).sum() for k in range(self.degree)) + getattr(self, "b", 0)

    assert Power(X, 2)(2.0) == 18
    before = Power.__call__.compiled
    assert Power(2 * X, 2)(2.0) == 36 and Power.__call__.compiled is before
    extended = Power(X, 1)
    extended.b = 10
    assert extended(2.0) == 16


def test_on_variables_and_within_graphs_it_builds_the_graph():
    x, total = st.vector("x"), sc.shared(1.0)
    assert shifted(x, by=X).eval({x: X}).tolist() == [3, 5, 7]
    read = jit(lambda: total)
    assert read() == 1
    outer, (last, _) = (
        jit(lambda x: x * read()),
        sc.loop(lambda c, _: (c + read(), None), 0.0, None, 2),
    )
    peek = jit(lambda: total.get_value())
    assert outer(1.0) == peek() == 1
    total.set_value(4.0)
    assert (read(), outer(1.0), last.eval(), peek()) == (4, 4, 8, 4)
    count = sc.jit(lambda: total, updates={total: total + 1}, target="numpy")
    assert (count(), count()) == (4, 5)
    with pytest.raises(TypeError, match="has updates, so it cannot be part"):
        jit(lambda: count())()


def test_streams_draw_anew_and_numpys_generators_are_refused():
    stream, generator = st.random.RandomStream(0), np.random.default_rng(0)
    f, traces = counting(lambda x: x + stream.normal())
    assert f(0.0) != f(0.0) and len(traces) == 1
    draws = generator.normal, lambda: np.random.normal(), lambda: scipy.stats.norm.rvs()
    for draw in (*draws, random.random, lambda: random.gauss()):
        with pytest.raises(TypeError, match=r"every call would repeat.*RandomStream"):
            jit(lambda x, draw: x + draw())(0.0, draw)
    assert jit(lambda: np.random.default_rng(0).random())() == np.random.default_rng(0).random()


@pytest.mark.parametrize(
    ("fn", "advice"),
    [
        (lambda x, n: x if n > 0 else -x, "st.where.*sc.ifelse.*static_argnames"),
        (lambda x, n: [x for _ in range(n)], "sc.loop.*static_argnames"),
        (lambda x, n: x / len(x), r"shape\[0\]"),
        (lambda x, n: [*x], "sc.loop"),
        (lambda x, n: np.zeros(n), "st.zeros"),
    ],
)
def test_python_control_flow_says_what_to_write(fn, advice):
    with pytest.raises(TypeError, match=advice):
        jit(fn)(X, 2)


def test_unpacking_checks_the_length_at_each_call():
    @jit
    def product(theta):
        a, b = theta
        return a * b

    assert (product(X[1:]), product(np.array([X, X])).tolist()) == (6, [1, 4, 9])
    with pytest.raises(ValueError, match=r"(?s)theta.*3.*a, b = theta"):
        product(X)


def test_an_external_function_that_logs_its_calls_does_not_end_the_trace():
    calls = []

    def double(x):
        calls.append(x)
        return 2 * x

    f, traces = counting(lambda x: sc.external(double, "(n)->(n)")(x).sum())
    assert (f(X), f(X[:2]), len(calls), len(traces)) == (12, 6, 2, 1)


def test_changes_to_a_frame_are_seen():
    frame = pandas.DataFrame({"a": X})
    f, traces = counting(lambda x: x * frame["a"].sum())
    assert f(1.0) == f(1.0) == 6 and len(traces) == 1
    frame["a"] = 2 * X
    assert f(1.0) == 12
    frame.loc[0, "a"] = 0.0
    assert f(1.0) == 10


def test_bad_arguments_and_options_are_refused():
    for value, cause in [(X.astype("M8[s]"), "dates"), (np.ma.masked_less(X, 2), "mask")]:
        with pytest.raises(TypeError, match=f"argument x cannot be used.*{cause}"):
            shifted(value)
    with pytest.raises(TypeError, match="fastmaths"):
        sc.jit(np.sin, fastmaths=True)
    with pytest.raises(AttributeError, match="until it is called"):
        _ = sc.jit(np.sin).source


def test_pickles_and_copies():
    w = sc.shared(2.0)
    local, model = jit(lambda x: w * shifted(x)), Model(X)
    assert local(1.0) == 8 and pickle.loads(pickle.dumps(shifted)) is shifted
    assert copy.copy(local) is local
    for duplicate in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        slope, method, own, v = duplicate((sc.grad(local), sc.grad(model.predict), local, w))
        v.set_value(3.0)
        assert (slope(1.0), method(1.0), own(1.0), local(1.0)) == (3, 6, 12, 8)


def test_pickles_hold_wrapped_lambdas_and_name_the_classes_of_a_script(monkeypatch):
    Result = collections.namedtuple("Result", "y", module="__main__")
    monkeypatch.setattr(sys.modules["__main__"], "Result", Result, raising=False)
    wrapped = functools.partial(lambda a, x: a * x, 2.0), sc.vectorize(lambda x: 2 * x)
    for fn in wrapped:
        assert pickle.loads(pickle.dumps(jit(fn)))(3.0) == 6
    data = pickle.dumps(jit(lambda x: Result(x)))
    other = collections.namedtuple("Result", "y")  # as another process defines it
    monkeypatch.setattr(sys.modules["__main__"], "Result", other)
    assert type(pickle.loads(data)(1.0)) is other


def test_the_latest_compilation_is_saved_and_profiled(tmp_path):
    f = sc.jit(lambda p, n, x: p["w"] * x**n, static_argnames="n", target="numpy")
    assert "By line" in f.profile({"w": 2.0}, 2, X)
    f.save(tmp_path / "f")
    assert sc.load(tmp_path / "f")({"w": 2.0}, x=X).tolist() == [2, 8, 18]
