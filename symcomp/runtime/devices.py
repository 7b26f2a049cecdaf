"""`symcomp.devices`: where compiled functions can run on this machine."""

from contextlib import suppress


def devices() -> dict[str, list[str]]:
    """The names of the usable devices, under the target that runs on them.

    "cpu" is always there. "cuda" is there only if ``function(..., target="cuda")`` can work, and
    lists the GPUs that it can use. ``python -m symcomp doctor`` says why it is missing.

    Examples
    --------
    >>> target = "cuda" if "cuda" in sc.devices() else "cpu"
    """
    # Imported here, so that importing symcomp stays quick.
    from symcomp.backends.cpu.runtime.machine import processor
    from symcomp.backends.cuda.runtime.device import Unavailable, gpu_names

    found = {"cpu": [processor()[1]]}
    with suppress(Unavailable):
        found["cuda"] = gpu_names()
    return found
