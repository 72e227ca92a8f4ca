"""What a packing policy consists of."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tonnage.engine.devices import Devices
from tonnage.engine.kernel import Floats
from tonnage.engine.ledger import Ledger, Sizes
from tonnage.engine.resource_scores import ResourceScoring


class Setup(NamedTuple):
    """What a scorer may know before the first pod: the mix of pods, and never their order."""

    ledger: Ledger
    sizes: Sizes
    devices: Devices
    #: [size]: how many pods there are. All 0 for a scorer that is not the one in use.
    pods: Floats
    scoring: ResourceScoring


class Scorer(NamedTuple):
    """A packing policy. It scores the nodes that a pod fits on, and the first highest wins."""

    name: str
    #: In Python, once for each run: the scorer's model, a tuple of numbers and arrays.
    prepare: Callable[[Setup], Any]
    #: Compiled: from (model, ledger, sizes, devices, size, node), a score from 0 to 2**31, and the
    #: slot of the GPU to share or `TIGHTEST`. It may look at that node only.
    score: Callable[[Any, Ledger, Sizes, Devices, int, int], tuple[float, int]]
    #: Whether it is slow to compile, and so left out until a run uses such a scorer.
    large: bool = False
    #: Whether it draws among equal nodes, and among the GPUs that have room.
    random: bool = False
