"""Only code that can share one definition has one form."""

from symcomp.graph.leaves import Extent
from symcomp.graph.node import Identity
from symcomp.loops.forms import Forms
from symcomp.ops.control import Step


def test_a_step_does_not_pair_up_with_a_size():
    """A kernel reads a size from its array, and so would be called with it in the step's place."""
    (step, later), (size, other) = ([kind(Identity())() for _ in "ab"] for kind in (Step, Extent))
    forms = Forms()
    assert forms.of(step, size).key == forms.of(later, other).key != forms.of(other, later).key
