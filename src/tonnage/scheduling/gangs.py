"""Which of a snapshot's pods form gangs, and how many of each must start at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tonnage.engine.kernel import Ints
from tonnage.engine.ledger import NO_NODE
from tonnage.model.cluster import Cluster
from tonnage.model.gangs import POD_GROUP
from tonnage.model.pod import Pod

NO_GANG = -1


class GangIndex:
    """The gangs among some pods, by number. A gang of one is like any pod, and is left out."""

    def __init__(self, cluster: Cluster, pods: Sequence[Pod]) -> None:
        by_id: dict[str, list[int]] = defaultdict(list)
        for index, pod in enumerate(pods if cluster.gangs else ()):
            if pod.gang and not pod.terminating:
                by_id[pod.gang].append(index)
        self.members: list[list[int]] = []
        self.minimum: list[int] = []
        self.of_pod = np.full(len(pods), NO_GANG, np.int32)
        for members in by_id.values():
            if (minimum := _minimum(cluster, [pods[each] for each in members])) > 1:
                self.of_pod[members] = len(self.members)
                self.members.append(members)
                self.minimum.append(minimum)

    def __bool__(self) -> bool:
        return bool(self.members)

    def turns(self, queue: Ints) -> Iterator[tuple[int, Ints]]:
        """The queue as runs of lone pods, and gangs, each of which takes its first pod's turn."""
        gangs = self.of_pod[queue]
        together: dict[int, list[int]] = defaultdict(list)
        for position in np.flatnonzero(gangs != NO_GANG).tolist():
            together[int(gangs[position])].append(position)
        start = 0
        for gang, positions in [*together.items(), (NO_GANG, [len(queue)])]:
            run = slice(start, positions[0])
            if len(lone := queue[run][gangs[run] == NO_GANG]):
                yield NO_GANG, lone
            if gang != NO_GANG:
                yield gang, queue[positions]
            start = positions[0]

    def bound(self, gang: int, node_of: Ints) -> int:
        return int((node_of[self.members[gang]] != NO_NODE).sum())

    def has_started(self, gang: int, node_of: Ints) -> bool:
        return self.bound(gang, node_of) >= self.minimum[gang]


def _minimum(cluster: Cluster, members: Sequence[Pod]) -> int:
    gang = cluster.gang_of(members[0])
    if gang is None:
        return 1
    # A pod group waits for pods that do not exist yet. A job that lacks some has finished them.
    if gang.kind == POD_GROUP and not any(pod.node or pod.started for pod in members):
        return gang.minimum
    return min(gang.minimum, len(members))
