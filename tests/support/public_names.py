"""Walks the public names. Run as a script, it prints what `tests/public_names.txt` must hold."""

import inspect

import symcomp as sc
import symcomp.tensor as st
from symcomp.runtime.function import Function
from symcomp.tensor.declare import SharedVariable

MODULES = [sc, st, st.linalg, st.fft, st.special, st.random, sc.gradient, sc.nn, sc.optim]
MODULES += [sc.integrate, sc.optimize, sc.sparse]
# The classes whose objects users hold, each with a name for such an object, and a title.
CLASSES = {
    "f": ("Compiled functions", Function),
    "x": ("Variables", st.TensorVariable),
    "shared": ("Shared variables", SharedVariable),
    "x.shape": ("Shapes", type(st.vector().shape)),
    "stream": ("Random streams", st.random.RandomStream),
    "config": ("Settings", type(sc.config)),
}


def exports(module):
    return {name: getattr(module, name) for name in sorted(module.__all__)}


def members(kind):
    """What a class adds to its bases."""
    return {name: x for name, x in sorted(vars(kind).items()) if not name.startswith("_")}


def parameters(thing, is_method=False):
    """A signature without annotations, whose text differs among Pythons; "" if there is none."""
    if not callable(thing) or thing is st.TensorVariable:  # users never construct a variable
        return ""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return ""
    found = list(inspect.signature(thing).parameters.values())[is_method:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in found]))


def listing():
    for module in MODULES:
        for name, thing in exports(module).items():
            yield f"{module.__name__}.{name}{parameters(thing)}"
    for holder, (_, kind) in CLASSES.items():
        for name, member in members(kind).items():
            yield f"{holder}.{name}{parameters(member, is_method=True)}"


if __name__ == "__main__":
    print(*listing(), sep="\n")
