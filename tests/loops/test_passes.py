"""Each pass over the loop form, by its printed result; and what the verifier refuses."""

import functools
import textwrap

import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.cuda.executor import CudaExecutor
from symcomp.backends.executor import CompiledExecutor
from symcomp.graph.leaves import Extent, constant
from symcomp.graph.node import Identity
from symcomp.loops import outlining
from symcomp.loops.elements import Buffer, index, load
from symcomp.loops.printing import printed_passes
from symcomp.loops.statements import Call, Check, For, Procedure, Stage, Store
from symcomp.loops.verifying import IllFormed, verify


def after(step, inputs, outputs, target=CpuExecutor):
    specification = sc.function(inputs, outputs, target="numpy")._specification
    with printed_passes() as forms:
        target.generate(CompiledExecutor(specification), target.USUAL)
    return forms[step]


def assert_shows(form, expected):
    """The expected lines are in the form, in order. Others may lie between them."""
    unread = (line.strip() for line in form.splitlines())
    for line in textwrap.dedent(expected).strip().splitlines():
        assert line.strip() in unread, f"{line}\nis not in\n{form}"


def countdown():
    x, n = st.vector("x"), st.lscalar("n")
    return [x, n], sc.loop(
        lambda s, _: (sc.ifelse(s > 0, s - x[0], s * 2), None), x.sum(), length=n
    )[0]


def layers():
    inputs = [st.matrix(name) for name in ("x", "w0", "w1", "w2")]
    return inputs, functools.reduce(lambda x, w: st.tanh(x @ w), inputs)


def test_only_a_loop_of_kernels_divides_small_work():
    x, n = st.vector("x"), st.lscalar("n")
    steps = {True: lambda y: y * y[::-1], False: lambda y: st.sort(y * y[::-1])}
    for is_divided, step in steps.items():
        last, _ = sc.loop(lambda y, _, step=step: (step(y), None), x, length=n)
        assert ("x_size + 229376" in after("make_kernels", [x, n], last)) == is_divided


def test_staging():
    expected = """\
        run(x, n; x_size) -> out0:
          assume 0 < x_size
          check 0 <= n
          for i < x_size: t += x[i]
          s = t
          loop step < n:
            if 0.0 < s:
              t#2 = s - x[0]
            else:
              t#2 = s*2.0
            s = t#2
          out0 = s"""
    assert after("staging", *countdown()) == textwrap.dedent(expected)


def test_results_are_made_between_the_checks_and_the_unlocking():
    expected = "check 0 <= n\nallocate out0: float64\nunlock(2*x_size + 1048580)"
    assert_shows(after("unlock_interpreter", *countdown()), expected)


def test_a_product_takes_in_its_update():
    a, b, c = map(st.matrix, "abc")
    form = after("update_in_gemm", [a, b, c], c + 0.5 * (a @ b))
    assert form.endswith("\n  out0 = matmul(a, b, c, a_columns, 0.5)") and "for" not in form


def test_a_sum_becomes_chunks_on_the_cpu_and_two_steps_on_cuda():
    on_cpu = "for i in range(start, stop):\ntotal += x[i]\nfor chunk in range(1, chunks):"
    assert_shows(after("make_kernels", *countdown()), on_cpu)
    on_cuda = """
        teams, lanes, splits = ask split_teams(1, x_size)
          exchange total += total
          partial[split] = total
        teams#2, lanes#2 = ask teams(1, splits)
          t = total#2
        kernel#4 over 1:
          loop step < n#3:"""
    assert_shows(after("make_kernels", *countdown(), CudaExecutor), on_cuda)


def test_a_total_that_is_read_only_as_float32_is_stored_so():
    x = st.fmatrix("x")
    form = after("narrow_totals", [x], st.tanh(x.sum(1)), CudaExecutor)
    assert_shows(
        form, "for i < x_rows: t#2[i] = float32(t[i])\nfor i < x_rows: out0[i] = tanh(t#2[i])"
    )


def test_an_address_gets_its_axes_back_unless_one_index_walks_them_all():
    x = st.matrix("x", dtype="int16")
    steps = "make_kernels", "index_by_axes"
    flat, by_axes = (after(step, [x], x.T + 1, CudaExecutor) for step in steps)
    assert flat.endswith("out0[ij] = x[j*x_columns + i] + 1")
    assert by_axes.endswith("out0[ij] = x[j, i] + 1")


def test_only_kernels_that_need_nothing_of_each_other_are_merged():
    x, y = st.vectors("x", "y")
    apart, chained = [st.exp(x), st.exp(y)], [st.exp(x), st.exp(x)[::-1] @ x]
    counts = [
        after(name, [x, y], outputs, CudaExecutor).count(" over ")
        for outputs in (apart, chained)
        for name in ("make_kernels", "merge_kernels")
    ]
    assert counts == [2, 1, 4, 3]  # one thread goes on from the fold of the product to the result


def test_a_tight_loop_polls_in_strips():
    assert_shows(after("add_polls", *countdown()), "loop step < n:\npoll(step, 9, 16384)")


def test_many_checks_between_steps_become_a_call_and_still_raise():
    x = st.vector("x")
    kept = x[x > 0]
    assert "checks(" not in after("set_checks_aside", [x], kept[0])
    total = kept[0] + kept[1] + kept[2]
    expected = "checks(t; ):\ncheck 2 < max(t, 0)\nrun(x; x_size) -> total:\nchecks(t; )"
    assert_shows(after("set_checks_aside", [x], total), expected)
    f = sc.function([x], total)
    assert f([1, -1, 2, 4]) == 7
    with pytest.raises(IndexError, match=r"index 2 is out of bounds.* of length 2"):
        f([1, -1, 2])


def test_temporaries_take_turns_in_two_slots():
    a = st.matrix("a")
    slots = [
        f"allocate {t}: float64[a_rows, a_rows] in slot {k % 2}"
        for k, t in enumerate(["t", "t#2", "t#3", "t#4"])
    ]
    assert_shows(after("plan_memory", [a], a @ a @ a @ a @ a @ a), "\n".join(slots))


def test_layers_become_calls_of_one_procedure(monkeypatch):
    assert "repeated" not in after("outline", *layers())
    monkeypatch.setattr(outlining, "_HEAVIEST_WHOLE", 8)
    form = after("outline", *layers())
    assert form.count("\nrepeated(") == form.count("tanh") == 1
    assert [line.split(" = ")[1].split(";")[0] for line in form.splitlines()[-3:]] == [
        *("repeated(x, w0", "repeated(t#2, w1", "repeated(t#3, w2")
    ]


@pytest.mark.parametrize("target", [CpuExecutor, CudaExecutor])
def test_layers_share_a_kernel(target):
    form = after("outline", *layers(), target)
    assert form.count("  kernel(") == 3 and "kernel#2" not in form


def test_a_branch_that_lies_too_deep_becomes_a_procedure(monkeypatch):
    monkeypatch.setattr(outlining, "DEEPEST", 1)
    s = st.scalar("s")
    expected = """
        nested(s; ) -> t:
          if s < -1.0:
        run(s; ) -> out0:
          if s < 0.0:
            t = nested(s; )"""
    assert_shows(
        after("outline", [s], sc.ifelse(s < 0, sc.ifelse(s < -1, s * 2, s * 3), s)), expected
    )


N, ROW, ONE = Extent(Identity())(), index(0), constant(1.0)
X, Y, T = (
    Buffer("float64", (3,), argument=0),
    Buffer("float64", (3,), result=0),
    Buffer("float64", (3,)),
)
FILL = Stage(Y, (ROW,), (3,), load(X, [ROW]))
FAULTS = {
    "an index is used outside its loop": [Stage(Y, (ROW,), (3,), load(X, [index(1)]))],
    "a size is used that the procedure is not told": [Stage(Y, (ROW,), (N,), ONE)],
    "read before it is written": [
        Stage(Y, (ROW,), (3,), load(T, [ROW])),
        Stage(T, (ROW,), (3,), ONE),
    ],
    "a load has the wrong number of indices": [Stage(Y, (ROW,), (3,), load(X, [ROW, ROW]))],
    "a store has the wrong number of indices": [Stage(Y, (), (), ONE)],
    "a value of int64 is stored in a buffer of float64": [Stage(Y, (ROW,), (3,), ROW)],
    "a condition is of float64": [Check(ONE, [], on_sizes=False), FILL],
    "an argument is written": [Stage(X, (ROW,), (3,), ONE), FILL],
    "results are never written": [],
    "a For comes before scheduling": [For(ROW, 0, 3, [Store(Y, ROW, ONE)])],
    "a call does not fit": [Call(Procedure([X], [], [Y], [FILL]), [], [], [Y])],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_verifier_names_the_fault(fault):
    with pytest.raises(IllFormed, match=f"after staging, .*{fault}"):
        verify(Procedure([X], [], [Y], FAULTS[fault]), ["staging"])


def test_what_is_legal_depends_on_the_passes_so_far():
    verify(Procedure([X], [], [Y], [FILL]), ["staging"])
    with pytest.raises(IllFormed, match=r"left unscheduled\n  for i < 3: out0\[i\] = t\[i\]"):
        verify(Procedure([X], [], [Y], [FILL]), ["staging", "make_kernels"])
    with pytest.raises(IllFormed, match="has no memory"):
        verify(Procedure([X], [], [Y], [Store(Y, 0, ONE)]), ["make_kernels", "plan_memory"])
