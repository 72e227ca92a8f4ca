"""Whether there is room for the loss of a node or zone, and for rolling updates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tonnage import progress
from tonnage.scheduling import trials
from tonnage.scheduling.snapshot import ClusterSnapshot

Loss = Literal["node", "zone"]
Survive = Literal["none", "node", "zone"]

_FIRST_BATCH, _BATCH_GROWTH = 32, 8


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


def threats(snapshot: ClusterSnapshot, survive: Survive) -> Iterator[Disruption]:
    """The disruptions that a plan keeps room for, less those that plainly have it.

    The caller may bring nodes up between one and the next.
    """
    if survive == "zone":
        yield from failure_domains(snapshot, "zone")
    if survive != "none":
        losses = failure_domains(snapshot, "node")
        # The loss of its zone covers that of a node.
        alone = [e for e in losses if survive == "node" or snapshot.nodes[e.lost[0]].zone is None]
        yield from _not_passing(snapshot, alone, "Trying each loss")
    # A workload that does not fit as it is needs no room to be updated.
    unplaced = {snapshot.pods[pod].workload for pod in snapshot.pending()}
    updates = [Disruption("rollout", name) for name in snapshot.surges if name not in unplaced]
    yield from _not_passing(snapshot, updates, "Trying each rolling update")


def _not_passing(
    snapshot: ClusterSnapshot, disruptions: Sequence[Disruption], label: str
) -> Iterator[Disruption]:
    """In ever larger batches, since the caller often needs only the first, or changes the nodes."""
    position, count = 0, _FIRST_BATCH
    with progress.task(label, len(disruptions)) as advance:
        while batch := disruptions[position : position + count]:
            if batch[0].kind == "rollout":
                passed = trials.would_start(snapshot, [snapshot.surges[e.name] for e in batch])
            else:
                passed = trials.would_drain(snapshot, [each.lost[0] for each in batch])
            done, count, up = len(batch), count * _BATCH_GROWTH, snapshot.up_nodes()
            for index in np.flatnonzero(~passed).tolist():
                yield batch[index]
                if snapshot.up_nodes() != up:
                    done, count = index + 1, _FIRST_BATCH
                    break
            position += done
            advance(done)


def exposures(snapshot: ClusterSnapshot, survive: Survive) -> Iterator[Exposure]:
    """The disruptions for which the nodes that are up have no room."""
    for disruption in threats(snapshot, survive):
        with snapshot.fork():
            left = disruption.strike(snapshot)
        if left:
            yield Exposure(*disruption[:2], [snapshot.pods[pod].key for pod in left])


def check_survival(snapshot: ClusterSnapshot, loss: Loss) -> Survival:
    domains = failure_domains(snapshot, loss)

    def stranded(advance: progress.Advance, *, registered: bool) -> Iterator[list[str]]:
        passed = np.zeros(len(domains), bool)
        if loss == "node":
            nodes = [each.lost[0] for each in domains]
            passed = trials.would_drain(snapshot, nodes, registered=registered)
        for domain, has_room in zip(domains, passed.tolist(), strict=True):
            left = []
            if not has_room:
                with snapshot.fork():
                    left = snapshot.drain(domain.lost, registered=registered)
            advance(1)
            yield [snapshot.pods[pod].key for pod in left]

    with progress.task("Trying each loss", 2 * len(domains)) as advance:
        deleted, registered = (list(stranded(advance, registered=each)) for each in (False, True))
    outcomes = zip(domains, deleted, registered, strict=True)
    failures = [Failure(domain.name, *pods) for domain, *pods in outcomes if any(pods)]
    return Survival(loss, len(domains), bool(domains) and not any(deleted), failures)
