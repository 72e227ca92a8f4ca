"""Working arrays for one scheduling cycle."""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Flags, Floats, Ints

#: Sets of groups are the bits of an int32, and one more bit stands for any higher group.
MAX_GROUPS = 30


class Scratch(NamedTuple):
    """Space that the filter and the score plugins work in."""

    #: [node]: the weighted total so far, or `INFEASIBLE`. Like the score cache, it may end after
    #: the last node that is up, and the nodes beyond are then passed over.
    totals: Ints
    #: [node]
    counts: Ints
    raw: Floats
    chosen: Flags
    #: [domain]
    seen: Flags
    costs: Floats
    #: [group]
    group_costs: Ints
    #: [rule]: the highest count at which each of the pod's rules holds.
    ceilings: Ints


def new_scratch(nodes: int, rules: int) -> Scratch:
    return Scratch(
        np.zeros(nodes, np.int32),
        np.zeros(nodes, np.int32),
        np.zeros(nodes),
        np.zeros(nodes, np.uint8),
        np.zeros(nodes + 1, np.uint8),
        np.zeros(nodes + 1),
        np.zeros(MAX_GROUPS, np.int32),
        np.zeros(rules, np.int32),
    )
