"""What to write instead, when code that needs numbers is handed a variable."""

from __future__ import annotations

import opcode
import sys
import traceback
from types import FrameType

from symcomp.ops.user_functions import is_in_user_function

EXTERNAL = "wrap the call with sc.external(function, signature)"

# The first row with a module among those that are running gives the advice.
_FOR_LIBRARY = {
    "scipy.stats": "write the formula with symcomp.tensor and st.special, draw from a "
    'st.random.RandomStream, or wrap the call, as in sc.external(norm.logpdf, "(n)->(n)")(x)',
    "scipy.sparse": f"use sc.sparse.csr_array(matrix) or sc.sparse.spsolve, or {EXTERNAL}",
    "scipy.special": f"look for the function in st.special, or {EXTERNAL}",
    "scipy.linalg": f"look for the function in st.linalg, or {EXTERNAL}",
    "scipy": f"look for the function in st.linalg or st.special, or {EXTERNAL}",
    "pandas": "convert the frame or column first, as in st.as_tensor(frame) @ x",
    "numpy.lib._index_tricks_impl": "write np.hstack or np.column_stack for np.r_ or np.c_",
    "numpy.ma": "fill the masked array first, as in array.filled(0) * x",
}
_PASSED_THROUGH = ("numpy", "scipy", "pandas")

# By the start of the name of the user's instruction. Operators defer to a variable's own, so the
# only binary ones that ask it for numbers are subscripts.
_FOR_INSTRUCTION = {
    "BINARY": "a list or an array cannot be indexed with it; write st.as_tensor(table)[index]",
    "STORE": "an array cannot be changed with it; write y = st.as_tensor(array)[index].set(value)",
}


def refusal(variable: object, otherwise: str) -> TypeError:
    """The error for a use that needs numbers. It says `otherwise` if the caller tells no more."""
    advice = _advice_for_caller()
    return TypeError(f"{variable} is symbolic, so {advice}" if advice else otherwise)


def is_asked_by_sparse_operator() -> bool:
    """Whether an operator of SciPy's matrices is running, and tries its operand as an array."""
    frame: FrameType | None = sys._getframe(2)
    while frame and _module(frame).startswith("scipy.sparse._"):
        if frame.f_code.co_name in ("__matmul__", "__mul__", "__truediv__"):
            return True
        frame = frame.f_back
    return False


def _advice_for_caller() -> str | None:
    frame: FrameType | None = sys._getframe()
    if is_in_user_function(traceback.walk_stack(frame)):
        return "an external function cannot use it; compute with NumPy there, on its operands alone"
    while frame and _module(frame).startswith("symcomp."):
        frame = frame.f_back
    running = []
    while frame and _module(frame).partition(".")[0] in _PASSED_THROUGH:
        running.append(_module(frame))
        frame = frame.f_back
    for library, advice in _FOR_LIBRARY.items():
        if any(module.startswith(f"{library}.") for module in running):
            return f"{library.partition('.lib.')[0]} cannot compute with it; {advice}"
    instruction = opcode.opname[frame.f_code.co_code[frame.f_lasti]] if frame else ""
    return _FOR_INSTRUCTION.get(instruction.partition("_")[0])


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."
