"""The little that exported CUDA code computes on the host, without symcomp's graph behind it."""

from types import SimpleNamespace

import numpy as np

SCALARS = {name: SimpleNamespace(compute=x) for name, x in vars(np).items() if type(x) is np.ufunc}
