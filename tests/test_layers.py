"""What `lint-imports` cannot see: modules that are named in strings, and what a start imports."""

import ast
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import symcomp as sc

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
LAYERS = [x.split(" | ") for x in SETTINGS["tool"]["importlinter"]["contracts"][0]["layers"]]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "symcomp").rglob("*.py")
}
# Generated source imports this when a user runs it. Our own compiler resolves its names without.
WRITTEN_ONLY = {"symcomp.backends.cpu.source.vocabulary": {"symcomp.portable"}}


def named_upward(module, source):
    """The strings that name a higher module, or begin its name."""
    own = module.split(".")[1]
    allowed = {own} | {name for name, depth in DEPTHS.items() if depth > DEPTHS[own]}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and "import" in ast.unparse(node.func).rpartition(".")[2]:
            yield from (x.value for x in node.args if getattr(x, "value", None) == "symcomp")
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            parts = node.value.rstrip(".").split(".")
            if len(parts) > 1 and ".".join(parts) in MODULES and parts[1] not in allowed:
                yield node.value


def test_no_string_names_a_module_of_a_higher_layer():
    upward = 'import_module("symcomp"), f"symcomp.inspection.{name}", "symcomp.graph.node"'
    assert [*named_upward("symcomp.runtime.function", upward)] == ["symcomp", "symcomp.inspection."]
    for module, path in MODULES.items():
        if module != "symcomp":
            named = {*named_upward(module, path.read_text(encoding="utf-8"))}
            assert named == WRITTEN_ONLY.get(module, set()), module


START = """
import sys
import symcomp as sc
x = sc.tensor.vector("x")
sc.function([x], sc.tensor.exp(x))([1.0])
print(*sys.modules)
sc.function([x], sc.grad(sc.tensor.exp(x).sum(), x))([1.0])
print(*sys.modules)
"""
DEFERRED = (
    *("numba", "scipy", "sympy", "tqdm", "symcomp.loops.pipeline", "symcomp.inspection"),
    *("symcomp.backends.cuda", "symcomp.backends.source", "symcomp.backends.cpu.compiler"),
    *("symcomp.rewrite.algebra", "symcomp.storage", "symcomp.sympy_bridge", "symcomp.nn"),
    *("symcomp.optim", "symcomp.sparse", "symcomp.integrate", "symcomp.optimize"),
    *(f"symcomp.tensor.{name}" for name in ("fft", "linalg", "random", "special", "subgraph")),
    *(f"symcomp.tensor.{name}" for name in ("control", "einstein", "ordering", "sparse")),
    *("symcomp.runtime.jit", "symcomp.ops.interpreter"),
)
FOR_DERIVATIVES = {
    "symcomp.rewrite.phases",
    "symcomp.rewrite.stabilizing",
    "symcomp.transforms.jvp",
}


def test_a_warm_start_imports_only_what_it_needs():
    for _ in ("cold", "warm"):
        imported = subprocess.check_output([sys.executable, "-c", START], cwd=ROOT, text=True)
    plain, with_gradient = ({*line.split()} for line in imported.splitlines())
    assert not {*DEFERRED} & with_gradient
    assert with_gradient - plain >= FOR_DERIVATIVES


FIRST_USE = """
import sys
from concurrent.futures import ThreadPoolExecutor
import symcomp as sc
sys.setswitchinterval(1e-5)
for module in sc, sc.tensor, sc.tensor.linalg:
    assert {*module.__all__} <= {*dir(module)}
    names = [name for names in module._HOMES.values() for name in names.split()]
    with ThreadPoolExecutor(8) as threads:
        found = dict(zip(names, threads.map(lambda name: getattr(module, name), names)))
    exec(f"from {module.__name__} import *", everything := {})
    assert all(everything.get(name, x) is x is vars(module)[name] for name, x in found.items())
"""


def test_names_that_are_imported_on_first_use_are_listed_and_reach_all_threads():
    subprocess.run([sys.executable, "-c", FIRST_USE], cwd=ROOT, check=True)


REOPENED = """
import pickle, sys
x, square, results, f = pickle.load(sys.stdin.buffer)
import symcomp as sc
print(*[y.eval({x: [3.0]}).item() for y in sc.graph_replace(results, {square: x})], *f([3.0]))
"""


def test_a_new_process_knows_the_transforms_and_operations_of_a_pickle():
    x = sc.tensor.vector("x")
    square = x * x
    results = [
        sc.simplify(square + square),
        sc.grad((x * square).sum(), square),
        sc.gradient.pushforward(square * square, square, x),
        sc.vectorize(lambda row: row * square[0])(x),
    ]
    f = sc.function([x], abs(sc.tensor.sort(x) + 4j), target="numpy")
    stored = pickle.dumps((x, square, results, f))
    printed = subprocess.check_output([sys.executable, "-c", REOPENED], cwd=ROOT, input=stored)
    assert printed.split() == [b"6.0", b"3.0", b"18.0", b"9.0", b"5.0"]
