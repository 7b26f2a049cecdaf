"""Where pickles of version 1 look for the functions that read them."""

from symcomp.storage.functions import (  # noqa: F401
    unpickle_derivative,
    unpickle_function,
    unpickle_identity,
    unpickle_node,
    unpickle_state,
    unpickle_variable,
)
