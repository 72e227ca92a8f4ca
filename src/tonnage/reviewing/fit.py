"""Carries a change out on a snapshot of today's nodes, and says which pods find no room."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tonnage.engine.ledger import NO_NODE
from tonnage.model.assumed_volumes import with_assumed_volumes
from tonnage.model.cluster import Cluster
from tonnage.planning.rollout import Rollouts
from tonnage.reviewing.comparison import Change, replaced
from tonnage.reviewing.result import UnplacedPods
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.queue import decide_failure, run_queue
from tonnage.scheduling.snapshot import ClusterSnapshot, Platform


def unplaced_pods(
    before: Cluster,
    after: Cluster,
    changes: Sequence[Change],
    peaks: Mapping[str, int],
    platform: Platform,
) -> list[UnplacedPods]:
    """`peaks` has the pods that each changed workload wants. What waits anyway is left out."""
    trial = _Trial(before, after, {each.key: each for each in changes}, peaks, platform)
    return list(trial.run())


class _Trial:
    """Today's pods, and beside them those that the change makes."""

    def __init__(
        self,
        before: Cluster,
        after: Cluster,
        changes: Mapping[str, Change],
        peaks: Mapping[str, int],
        platform: Platform,
    ) -> None:
        self._changes, self._workloads = changes, {each.key: each for each in after.workloads}
        self._rolled = [key for key in self._workloads if key in changes and changes[key].rolls]
        rolled, nodes = set(self._rolled), [node for node in before.nodes if not node.ailment]
        old = pods_of(before, nodes, PodOptions(terminating=False)).pods
        options = PodOptions(terminating=False, scaled=peaks)
        wanted = pods_of(replaced(after, rolled), nodes, options).pods
        wanted = [pod for pod in wanted if pod.workload in changes]
        staying = {pod.key for pod in old if pod.workload not in rolled}
        staying &= {pod.key for pod in wanted}
        new = [pod for pod in wanted if pod.key not in staying]
        cluster = with_assumed_volumes(after)
        self._snapshot = ClusterSnapshot(cluster, nodes, [*old, *new], platform=platform)
        self._pending = [index for index, pod in enumerate(old) if pod.node is None]
        #: By workload, the pods that go and those that come.
        self._old: dict[str, list[int]] = defaultdict(list)
        self._new: dict[str, list[int]] = defaultdict(list)
        for index, pod in enumerate(old):
            if pod.workload in changes and pod.key not in staying:
                self._old[pod.workload].append(index)
        for index, pod in enumerate(new, len(old)):
            self._new[pod.workload].append(index)

    def run(self) -> Iterator[UnplacedPods]:
        # 1. Place what waits today. What still waits then is not the change's doing.
        snapshot, rolled = self._snapshot, set(self._rolled)
        waiting = snapshot.schedule_with_retries(snapshot.in_queue_order(self._pending))
        excused = Counter(snapshot.pods[pod].workload for pod in waiting)
        going = {pod for pods in self._old.values() for pod in pods}
        waiting = [pod for pod in waiting if pod not in going]

        # 2. Deletions, daemons and added pods need no rollout, and so come first.
        rolling = [key for key in self._rolled if not self._workloads[key].per_node]
        at_once = self._changes.keys() - set(rolling)
        snapshot.move(sorted(pod for key in at_once for pod in self._old[key]), NO_NODE)
        tried = self._start(sorted(pod for key in at_once for pod in self._new[key]))

        # 3. Roll the others out. One can make room for another.
        stalls = self._roll_out(rolling, waiting)

        # 4. Of those that stall, tell the ones that would not even fit in the end.
        for key in stalls:
            snapshot.move(self._old[key], NO_NODE)
        tried += self._start([pod for key in stalls for pod in self._new[key]])
        homeless = [pod for pod in tried if snapshot.node_of[pod] == NO_NODE]
        left: dict[str, list[int]] = defaultdict(list)
        for pod in snapshot.schedule_with_retries(homeless):
            left[snapshot.pods[pod].workload].append(pod)
        for key, pods in left.items():
            change = self._changes.get(key)
            restarts = key in rolled and change is not None and not change.reshaped
            if (count := len(pods) - excused[key] * restarts) > 0:
                cause = "" if change else "it is preempted, and then "
                yield UnplacedPods(key, count, "after", cause + snapshot.explain(pods[0]))
        for key, reason in stalls.items():
            if reason and key not in left and not excused[key]:
                yield UnplacedPods(key, 1, "during", reason)

    def _start(self, pods: list[int]) -> list[int]:
        """Returns them and their victims."""
        snapshot = self._snapshot
        queue = sorted(snapshot.in_queue_order(pods), key=lambda p: not snapshot.pods[p].per_node)
        return list(dict.fromkeys(each.pod for each in run_queue(snapshot, queue)))

    def _roll_out(self, keys: Sequence[str], waiting: Sequence[int]) -> dict[str, str | None]:
        """Those that stall, with the reason. It is None where the new pods can preempt others."""
        snapshot, rollouts = self._snapshot, Rollouts(self._snapshot, surge=True)
        stalls: dict[str, str | None] = {}
        for key in keys:
            new = self._new[key]
            with snapshot.fork() as fork:
                reason = rollouts.update(self._workloads[key], self._old[key], new, waiting)
                if reason is None:
                    fork.commit()
                    continue
                stuck = next(pod for pod in new if snapshot.node_of[pod] == NO_NODE)
                preempts = decide_failure(snapshot, stuck).node != NO_NODE
                stalls[key] = None if preempts else reason
        return self._roll_out(list(stalls), waiting) if 0 < len(stalls) < len(keys) else stalls
