"""A workload's update, carried out pod by pod at its controller's pace."""

from collections.abc import Sequence

from tonnage.engine.ledger import NO_NODE
from tonnage.model.workload import Workload
from tonnage.scheduling.snapshot import ClusterSnapshot


class Rollouts:
    """Updates on one snapshot. Without `surge`, each may stop a pod before it starts one."""

    def __init__(self, snapshot: ClusterSnapshot, *, surge: bool) -> None:
        self._snapshot, self._surge = snapshot, surge

    def update(
        self,
        workload: Workload,
        old: Sequence[int],
        new: Sequence[int],
        waiting: Sequence[int],
        victim: int | None = None,
    ) -> str | None:
        """Replace the old pods with the new, or say why that stalls. `victim` is evicted first."""
        snapshot = self._snapshot
        old = [pod for pod in old if snapshot.node_of[pod] != NO_NODE]
        # The controller may well begin with the pods whose room is of no use.
        old.sort(key=lambda pod: (pod != victim, self.frees_room(pod)))
        evicts = victim is not None
        surge, unavailable = self._pace(workload, len(new))
        # A replica that has no node uses up one of those that may be unavailable.
        missing, stopped, started = len(new) - len(old), 0, 0
        if unavailable <= missing and self._compete(waiting, old):
            # Who gets the room of a stopped pod is a race, so the rollout must need none of it.
            if (placed := snapshot.schedule(new)) < len(new):
                return f"pending pods want its room: {snapshot.commonest_reason(new[placed])}"
            started = placed
        while started < len(new):
            stop = min(max(started + unavailable - missing, stopped, evicts), len(old))
            self._stop(old[stopped:stop], waiting)
            made = max(stop + missing + surge - (evicts and not started), started + 1)
            if not (placed := snapshot.schedule(new[started:made])):
                return snapshot.commonest_reason(new[started])
            stopped, started = stop, started + placed
        self._stop(old[stopped:], waiting)
        return None

    def _compete(self, waiting: Sequence[int], pods: Sequence[int]) -> bool:
        snapshot = self._snapshot
        nodes = sorted(set(snapshot.node_of[list(pods)].tolist()))
        kinds = {snapshot.equivalence_class(pod): pod for pod in waiting}.values()
        return bool(nodes) and any(snapshot.could_hold(pod, nodes) for pod in kinds)

    def frees_room(self, pod: int) -> bool:
        node = self._snapshot.node_of[pod]
        return self._snapshot.is_up(node) and not self._snapshot.nodes[node].closed

    def _stop(self, pods: Sequence[int], waiting: Sequence[int]) -> None:
        """Pods that were already waiting get the room first."""
        snapshot = self._snapshot
        snapshot.move(pods, NO_NODE)
        if pods and (waiting := [p for p in waiting if snapshot.node_of[p] == NO_NODE]):
            snapshot.schedule_each(waiting)

    def _pace(self, workload: Workload, replicas: int) -> tuple[int, int]:
        """How many pods an update may add, and how many it may take away, at one time."""
        if update := workload.rolling_update:
            unavailable = update.unavailable(replicas)
            return update.surge(replicas), unavailable if self._surge else max(unavailable, 1)
        if workload.surge and self._surge:
            return workload.surge, 0
        return 0, replicas if workload.kind in ("Deployment", "Job", "CronJob") else 1
