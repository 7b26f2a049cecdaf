"""Makes a model into a call on arrays that are on the GPU, on each system, without TF32.

Beside symcomp's simulator, the peers run on the CPU.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import adapters
import numpy as np

from symcomp.backends.cuda import is_simulated

DEVICE = "cpu" if is_simulated() else "cuda"


class Ready(NamedTuple):
    call: Callable  # may return before the GPU has finished
    wait: Callable  # for the results of the last call
    to_numpy: Callable


def symcomp(model, arrays):
    if is_simulated():
        return Ready(adapters.symcomp(model, arrays, target="cuda"), lambda _: None, np.asarray)
    import cupy

    call = adapters.symcomp(model, [cupy.asarray(array) for array in arrays], target="cuda")
    return Ready(call, lambda _: cupy.cuda.runtime.deviceSynchronize(), cupy.asnumpy)


def jax(model, arrays, unroll=1):
    import jax

    jax.config.update("jax_platforms", DEVICE)  # or else it may fall back to the CPU
    jax.config.update("jax_default_matmul_precision", "highest")
    compiled = adapters.jitted(model, unroll)
    placed = [jax.numpy.asarray(array) for array in arrays]
    return Ready(lambda: compiled(*placed), jax.block_until_ready, np.asarray)


def torch(model, arrays):
    import torch

    def cholesky(matrix):
        # The plain one reads a status back, which a CUDA graph cannot.
        return torch.linalg.cholesky_ex(matrix)[0]

    torch.backends.cudnn.allow_tf32 = False
    compiled = adapters.torch_compiled(model, cholesky, mode="reduce-overhead")
    tensors = [torch.from_numpy(array).to(DEVICE) for array in arrays]
    for tensor in tensors:
        torch._dynamo.mark_static_address(tensor)  # or else each replay copies it
    synchronize = getattr(torch, DEVICE).synchronize
    return Ready(lambda: compiled(*tensors), lambda _: synchronize(), lambda x: x.numpy(force=True))


def variants(system, model):
    """The ways to run a model on a system. The fastest counts."""
    if model.has_loop:
        # torch.compile would unroll hundreds of steps.
        return {"symcomp": [symcomp], "jax": [jax, partial(jax, unroll=10)], "torch": []}[system]
    return [{"symcomp": symcomp, "jax": jax, "torch": torch}[system]]
