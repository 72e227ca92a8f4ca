"""Whether there is room for the loss of a node or zone, and for rolling updates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tonnage import progress
from tonnage.scheduling.snapshot import ClusterSnapshot

Loss = Literal["node", "zone"]
Survive = Literal["none", "node", "zone"]


class Disruption(NamedTuple):
    """The loss of a `node` or a `zone`, or the `rollout` of a workload."""

    kind: str
    name: str
    lost: Sequence[int] = ()

    def __str__(self) -> str:
        cause = "a rolling update" if self.kind == "rollout" else "the loss"
        return f"{cause} of {self.name}"

    def strike(self, snapshot: ClusterSnapshot) -> list[int]:
        """Let it happen, with no other pod evicted. Returns the pods that find no node."""
        if self.kind == "rollout":
            return snapshot.schedule_with_retries(snapshot.surges[self.name])
        return snapshot.drain(self.lost)


@dataclass(frozen=True)
class Exposure:
    """A loss or a rolling update for which there is no room."""

    #: `node`, `zone` or `rollout`.
    kind: str
    name: str
    pods: list[str]


@dataclass(frozen=True)
class Failure:
    """A loss that leaves pods without a node."""

    lost: str
    #: Once the lost nodes have been deleted from the API.
    pending: list[str]
    #: While they are still registered, and so still count as domains for topology spread.
    pending_while_registered: list[str]


@dataclass(frozen=True)
class Survival:
    """What each loss of one kind would do."""

    loss: Loss
    tried: int
    survives: bool
    failures: list[Failure]


def failure_domains(snapshot: ClusterSnapshot, loss: Loss) -> list[Disruption]:
    """The nodes that are lost together. Nodes without a zone are in no zone's loss."""
    domains: dict[str, list[int]] = defaultdict(list)
    for index in snapshot.up_nodes():
        node = snapshot.nodes[index]
        if name := node.name if loss == "node" else node.zone:
            domains[name].append(index)
    return [Disruption(loss, name, nodes) for name, nodes in domains.items()]


def disruptions(snapshot: ClusterSnapshot, survive: Survive) -> Iterator[Disruption]:
    """All that a plan keeps room for, one at a time."""
    if survive == "zone":
        yield from failure_domains(snapshot, "zone")
    if survive != "none":
        for loss in failure_domains(snapshot, "node"):
            # The loss of its zone covers that of a node.
            if survive == "node" or snapshot.nodes[loss.lost[0]].zone is None:
                yield loss
    # A workload that does not fit as it is needs no room to be updated.
    unplaced = {snapshot.pods[pod].workload for pod in snapshot.pending()}
    yield from (Disruption("rollout", name) for name in snapshot.surges if name not in unplaced)


def exposures(snapshot: ClusterSnapshot, survive: Survive) -> Iterator[Exposure]:
    """The disruptions for which the nodes that are up have no room."""
    for disruption in disruptions(snapshot, survive):
        with snapshot.fork():
            left = disruption.strike(snapshot)
        if left:
            yield Exposure(*disruption[:2], [snapshot.pods[pod].key for pod in left])


def check_survival(snapshot: ClusterSnapshot, loss: Loss) -> Survival:
    def stranded(nodes: Sequence[int], registered: bool) -> list[str]:
        with snapshot.fork():
            return [snapshot.pods[pod].key for pod in snapshot.drain(nodes, registered=registered)]

    domains, failures = failure_domains(snapshot, loss), []
    with progress.task("Trying each loss", len(domains)) as advance:
        for _, name, nodes in domains:
            deleted, registered = stranded(nodes, False), stranded(nodes, True)
            if deleted or registered:
                failures.append(Failure(name, deleted, registered))
            advance(1)
    survives = bool(domains) and not any(failure.pending for failure in failures)
    return Survival(loss, len(domains), survives, failures)
