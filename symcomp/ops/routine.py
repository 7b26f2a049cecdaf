"""The protocol of external routines: operations that run as a call of code written beforehand."""

from symcomp.ops import views


class Routine(views.Stackable):
    """An operation that each compiled target binds to a function, in its table `BINDINGS`.

    That function reads the operands and fills results of the types that `infer` gives, all whole
    and row-major. It ends the call only for want of memory or of a library, or with a user's
    exception. Any other failure on data shows in the results, where the tensor language checks for
    it. Unless it has a `batch` of its own, it takes a stack along any leading axes.

    The cache knows symcomp's own code, so only a routine from elsewhere needs a `content_key`.
    """
