"""What a placement does not take into account, with the pods that it concerns."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tonnage.model.cluster import Cluster
from tonnage.model.pod import DEFAULT_SCHEDULER, Pod, PodSpec
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.model.wording import counted, some
from tonnage.scheduling.volumes import VolumeIndex

_MIN_SAMPLED_NODES = 100


@dataclass(frozen=True)
class Unmodelled:
    """Something that a real scheduler would take into account, and the pods that it concerns."""

    what: str
    pods: list[str]

    def __str__(self) -> str:
        return f"{self.what}: {some(self.pods)}" if self.pods else self.what


def cluster_profile(cluster: Cluster) -> SchedulerProfile:
    """The default scheduler's profile, or else the first that the input has."""
    default = [each for each in cluster.profiles if each.scheduler_name == DEFAULT_SCHEDULER]
    return (default[-1:] or cluster.profiles or [SchedulerProfile()])[0]


def other_profiles(cluster: Cluster, main: SchedulerProfile) -> dict[str, SchedulerProfile]:
    """By the name that a pod calls them."""
    named = {each.scheduler_name: each for each in cluster.profiles}
    named.pop(main.scheduler_name, None)
    return named


def unmodelled(
    cluster: Cluster, profile: SchedulerProfile, pods: Iterable[Pod]
) -> list[Unmodelled]:
    carriers: dict[str, list[str]] = defaultdict(list)
    others = other_profiles(cluster, profile)
    pods = list(pods)
    volumes = functools.cache(lambda: _volumes_in_use(cluster, pods))
    holdings_known = not cluster.devices.devices or all(map(_holds_known_devices, cluster.pods))
    spec, shared = None, []
    for pod in pods:
        if pod.spec is not spec:
            spec = pod.spec
            shared = list(_unmodelled_in(spec, cluster, others.get(spec.scheduler, profile)))
        if not (shared or pod.resize or pod.claims or spec.ephemeral_claims or spec.device_claims):
            continue
        found = list(shared)
        if pod.node and pod.resize and pod.resize.infeasible:
            found.append("what a pod whose resize was refused would request on another node")
        if pod.claims or spec.ephemeral_claims:
            found += sorted(volumes().caveats(pod))
        if spec.device_claims and not holdings_known:
            found.append("devices that running pods hold; add resourceclaims to the dump")
        for what in found:
            carriers[what].append(pod.key)
    stated = [setting for each in (profile, *others.values()) for setting in each.unmodelled]
    settings = [f"the scheduler configuration has {each}" for each in dict.fromkeys(stated)]
    return [Unmodelled(what, []) for what in settings] + [
        Unmodelled(what, keys) for what, keys in carriers.items()
    ]


def _volumes_in_use(cluster: Cluster, pods: Iterable[Pod]) -> VolumeIndex:
    mounting = {p.key: p for p in (*cluster.pods, *pods) if p.claims and not p.finished}
    return VolumeIndex(cluster, (pod for pod in mounting.values() if not pod.terminating))


def _holds_known_devices(pod: Pod) -> bool:
    claims = pod.spec.device_claims if pod.node and not pod.finished else ()
    return all(claim.requests or claim.amounts or not claim.unknown for claim in claims)


def _unmodelled_in(spec: PodSpec, cluster: Cluster, profile: SchedulerProfile) -> Iterator[str]:
    for what in dict.fromkeys(claim.unknown for claim in spec.device_claims if claim.unknown):
        yield f"dynamic resource allocation, with {what}"
    if spec.scheduler != profile.scheduler_name:
        yield f"the scheduler {spec.scheduler}, for which {profile.scheduler_name} stands in"
    priority, runtime = spec.priority_class, spec.runtime_class
    if priority and not spec.priority and priority not in cluster.priority_classes:
        yield f"the PriorityClass {priority}, which is not in the input and counts as 0"
    if runtime and not spec.overhead and runtime not in cluster.runtime_classes:
        yield f"any overhead of the RuntimeClass {runtime}, which is not in the input"
    if not cluster.version.checks_sidecar_ports and any(
        each.host_ports and each.role == "sidecar" for each in spec.containers
    ):
        yield "a sidecar's host port, which this release's scheduler does not keep free"
    if spec.has_inline_disk:
        yield "a disk that a pod names itself, with no PersistentVolume"


def quota_caveats(cluster: Cluster, pods: Sequence[Pod]) -> list[Unmodelled]:
    """Of these pods, the ones that do not exist yet and that a quota could keep from existing."""
    if not cluster.quotas:
        return []
    existing = {pod.key for pod in cluster.pods if pod.phase}
    limited = {quota.namespace for quota in cluster.quotas}
    keys = [pod.key for pod in pods if pod.namespace in limited and pod.key not in existing]
    return [Unmodelled("a ResourceQuota, which may refuse new pods", keys)] if keys else []


def sampling_note(profile: SchedulerProfile, node_count: int) -> str | None:
    percentage = profile.percentage_of_nodes_to_score or max(5, 50 - node_count // 125)
    sampled = max(_MIN_SAMPLED_NODES, node_count * percentage // 100)
    if sampled >= node_count:
        return None
    return (
        f"Every feasible node is scored here. The real scheduler stops after {sampled:,} of "
        f"{counted(node_count, 'node')}, so it may choose another; whether a pod fits is the same."
    )


def ignored_by_policies(spec: PodSpec) -> Iterator[str]:
    """What the packing policies of `pack` and `simulate` take no account of."""
    affinity = spec.affinity
    preferences = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity)
    if any(each.preferred for each in preferences):
        yield "preferred affinity"
    if spec.scheduling_gates:
        yield "scheduling gates"
    if spec.has_inexact_claims:
        yield "which devices a claim gets, beyond their number"
