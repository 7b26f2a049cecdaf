"""What a driver returns to the native entry."""

DONE = 0
OUT_OF_MEMORY = 1
CHECK_FAILED = 2
TOO_LARGE_FOR_BLAS = 3
BROKEN = 4  # the generated code raised an exception, or left a result unmade

# How the symbol of a routine that all compiled functions share begins.
SHARED_PREFIX = "symcomp_shared."
