"""What a driver returns to the native entry."""

DONE = 0
OUT_OF_MEMORY = 1
CHECK_FAILED = 2
TOO_LARGE_FOR_BLAS = 3
BROKEN = 4  # the generated code raised an exception, or left a result unmade
INTERRUPTED = 5  # a signal's handler raised an exception, which is still set

WORK_BETWEEN_POLLS = 1 << 18  # additions: a poll costs about as much as a hundred
ROUTINE_SLOTS = 3  # of scratch memory, numbered down from -1, which a routine has while it runs

# How the symbol of a routine that all compiled functions share begins.
SHARED_PREFIX = "symcomp_shared."
