"""Rollouts that a ResourceQuota stops, since it counts the old pods and the new together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tonnage.model.cluster import Cluster
from tonnage.model.quantity import format_amount
from tonnage.model.quotas import charge, counted
from tonnage.model.workload import Workload
from tonnage.reviewing.comparison import Change
from tonnage.reviewing.result import UnplacedPods


def refused_rollouts(after: Cluster, changes: Sequence[Change]) -> Iterator[UnplacedPods]:
    """The namespace's other workloads are taken to be done. The audit judges the end state."""
    members = defaultdict(list)
    for each in after.workloads:
        members[each.namespace].append(each)
    for change in (each for each in changes if each.rolls and each.before and each.after):
        new, old = change.workload, (change.before or change.workload).template
        update, replicas = new.rolling_update, new.replicas
        if update is None or not replicas or update.unavailable(replicas):
            continue
        limits = (
            (quota.name, key, hard)
            for quota in after.quotas
            if quota.namespace == new.namespace and not quota.scoped
            for key, hard in quota.hard.items()
        )
        for name, key, hard in limits:
            used = sum(charge(w.template, *counted(key)) * _pods(w) for w in members[new.namespace])
            old_pod, new_pod = (charge(spec, *counted(key)) for spec in (old, new.template))
            # It holds most with its first new pod, or with its last old one.
            most = used + max(old_pod, (old_pod - new_pod) * replicas + new_pod)
            if used <= hard < most:
                needed, allowed = (format_amount(counted(key)[1], each) for each in (most, hard))
                reason = f"it needs {needed} of {key}, and the quota {name} allows {allowed}"
                yield UnplacedPods(change.key, 1, "during", reason)
                break


def _pods(workload: Workload) -> int:
    as_seen = workload.per_node or workload.kind == "CronJob"
    return len(workload.live_pods) if as_seen else workload.replicas
