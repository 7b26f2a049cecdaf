"""How a call ends. Each function passes a status other than `DONE` up to the native entry."""

DONE = 0
BROKEN = 1  # Numba's code for an exception; or a result was left unmade
CHECK_FAILED = 2
TOO_LARGE_FOR_BLAS = 3
OUT_OF_MEMORY = 4
INTERRUPTED = 5  # a signal's handler raised an exception, which is still set
RAISED = 6  # a user's function raised an exception, which `symcomp_keep_error` has taken

WORK_BETWEEN_POLLS = 1 << 18  # additions: a poll costs about as much as a hundred
ROUTINE_SLOTS = 3  # of scratch memory, numbered down from -1, which a routine has while it runs
THREAD_ROOM = 228 << 10  # bytes that each thread has for the packed operands of a product

# How the symbol of a routine that all compiled functions share begins.
SHARED_PREFIX = "symcomp_shared."
SPECIAL_PREFIX = "symcomp_scipy_"  # and then a name that scipy.special.cython_special exports
