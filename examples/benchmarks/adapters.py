"""Makes a model into a call without arguments, on each system, with its fastest usual settings."""

import importlib
from types import SimpleNamespace

SHARED_NAMES = ("abs", "diagonal", "exp", "log", "sin", "sqrt", "stack", "tanh")


def language(module, **own):
    return SimpleNamespace(**{name: getattr(module, name) for name in SHARED_NAMES}, **own)


def theano_style(package, model, arrays, conv2d, **options):
    core, tensor = map(importlib.import_module, (package, f"{package}.tensor"))

    def fold(step, first, rows):
        return core.scan(
            lambda row, state: step(state, row), [rows], [first], return_updates=False
        )[-1]

    m = language(
        tensor,
        fold=fold,
        conv2d=conv2d,
        logsumexp=tensor.logsumexp,
        sort=tensor.sort,
        add_at=lambda x, places, rows: x[places].inc(rows),
        solve=tensor.linalg.solve,
        cholesky=tensor.linalg.cholesky,
        solve_lower=lambda a, b: tensor.linalg.solve_triangular(a, b, lower=True),
    )
    # Only sizes up to 4 are declared. JAX and PyTorch compile for the exact sizes.
    shapes = [tuple(n if n <= 4 else None for n in array.shape) for array in arrays]
    inputs = [tensor.tensor(dtype=str(a.dtype), shape=shape) for a, shape in zip(arrays, shapes)]
    value = model.formula(m, *inputs)
    slopes = core.grad(value, inputs[: model.parameters]) if model.parameters else []
    compiled = core.function(inputs, [value, *slopes], **options)
    return lambda: compiled(*arrays)


def symcomp(model, arrays, **options):
    conv2d = importlib.import_module("symcomp.nn").conv2d
    return theano_style("symcomp", model, arrays, conv2d, **options)


def pytensor(model, arrays):
    from pytensor import config

    if "conv2d" in model.formula.__code__.co_names:
        return None  # its Numba mode convolves through Python objects, for seconds
    config.floatX = model.dtype
    return theano_style("pytensor", model, arrays, None, mode="NUMBA", trust_input=True)


def jitted(model, unroll=1):
    import jax

    def fold(step, first, rows):
        return jax.lax.scan(lambda *a: (step(*a), None), first, rows, unroll=unroll)[0]

    jax.config.update("jax_enable_x64", model.dtype == "float64")
    m = language(
        jax.numpy,
        fold=fold,
        conv2d=lambda images, kernels: jax.lax.conv(images, kernels, (1, 1), "VALID"),
        logsumexp=jax.scipy.special.logsumexp,
        sort=jax.numpy.sort,
        add_at=lambda x, places, rows: x.at[places].add(rows),
        solve=jax.numpy.linalg.solve,
        cholesky=jax.numpy.linalg.cholesky,
        solve_lower=lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True),
    )
    return jax.jit(_with_gradients(model, m, jax.value_and_grad))


def jax(model, arrays):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    compiled = jitted(model)
    placed = [jax.numpy.asarray(array) for array in arrays]
    return lambda: jax.block_until_ready(compiled(*placed))


def torch_compiled(model, cholesky, **options):
    import torch

    m = language(
        torch,
        conv2d=torch.conv2d,
        logsumexp=lambda x, axis: x.logsumexp(axis),
        sort=lambda x: x.sort().values,
        add_at=lambda x, places, rows: x.index_add(0, places, rows),
        solve=torch.linalg.solve,
        cholesky=cholesky,
        solve_lower=lambda a, b: torch.linalg.solve_triangular(a, b[:, None], upper=False),
    )

    def value_and_grad(f, positions):
        return lambda *args: torch.func.grad_and_value(f, positions)(*args)[::-1]

    return torch.compile(_with_gradients(model, m, value_and_grad), **options)


def torch(model, arrays):
    import torch

    if model.has_loop:
        return None  # torch.compile would unroll thousands of steps
    compiled = torch_compiled(model, torch.linalg.cholesky)
    tensors = [torch.from_numpy(array) for array in arrays]
    return lambda: compiled(*tensors)


def _with_gradients(model, m, value_and_grad):
    def formula(*arguments):
        return model.formula(m, *arguments)

    def results(*arguments):
        if not model.parameters:
            return [formula(*arguments)]
        value, slopes = value_and_grad(formula, tuple(range(model.parameters)))(*arguments)
        return [value, *slopes]

    return results


SYSTEMS = {"symcomp": symcomp, "jax": jax, "pytensor": pytensor, "torch": torch}
