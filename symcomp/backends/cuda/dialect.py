"""The few names whose meaning depends on whether kernels are compiled or simulated."""

from symcomp.backends.cuda import is_simulated

if is_simulated():
    from symcomp.backends.cuda import simulated_dialect as _chosen
else:
    from symcomp.backends.cuda import compiled_dialect as _chosen  # type: ignore[no-redef]

# Numba's `cuda` module, as a kernel sees it.
cuda = _chosen.cuda
WARP_SIZE = _chosen.WARP_SIZE
# For each dtype's name: what converts to it, and names it in a declaration.
TYPES = _chosen.TYPES
# kernel("float32*, int64") marks a kernel, and gives the types of its parameters.
kernel = _chosen.kernel
# Marks a function that kernels call.
device = _chosen.device
# specialized(make, arity) is a device function that acts as make(its first operand's dtype).
specialized = _chosen.specialized
# library(name, dtype) is a function of NVIDIA's libdevice, by its name for float64.
library = _chosen.library
# as_array(pointer, length) gives the array that atomic operations need.
as_array = _chosen.as_array
# load_wide(pointer, address, part) fills a local array with 16 aligned bytes, in one access.
load_wide = _chosen.load_wide
# store_wide(pointer, address, part) writes one back.
store_wide = _chosen.store_wide
# load_pair(pointer, address, part, slot) and store_pair do so for two elements, from a slot on.
load_pair, store_pair = _chosen.load_pair, _chosen.store_pair
