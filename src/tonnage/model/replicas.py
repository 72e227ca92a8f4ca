"""The pods that a workload's controller would create."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tonnage.model.pod import Pod, PodSpec
from tonnage.model.workload import Workload


def new_replicas(workload: Workload, count: int, taken: set[str] | None = None) -> list[Pod]:
    """`count` more pods, named after the workload with the lowest ordinals that are free.

    `taken` has the keys of other pods, since workloads of two kinds can share a name. It gains
    those of the new pods.
    """
    if count == 0:
        return []
    model = model_replica(workload)
    keys = set() if taken is None else taken
    names = (name for name in _free_names(workload) if f"{model.namespace}/{name}" not in keys)
    pods = [
        replace(model, name=name, claims=_claims(workload, name))
        for name in itertools.islice(names, count)
    ]
    if gang := workload.gang:
        pods = [
            replace(pod, gang=gang.id_for(workload.labels, workload.key, ordinal))
            for ordinal, pod in enumerate(pods, len(workload.live_pods))
        ]
    keys.update(pod.key for pod in pods)
    return pods


def missing_replicas(workload: Workload, taken: set[str]) -> list[Pod]:
    return new_replicas(workload, max(0, workload.replicas - len(workload.live_pods)), taken)


def daemon_pods(workload: Workload, nodes: Iterable[str]) -> list[Pod]:
    """A DaemonSet's pod for each of the nodes, whether or not its selectors allow it there."""
    model = model_replica(workload)
    return [replace(model, name=f"{workload.name}-{node}", pinned_to=node) for node in nodes]


def by_workload(pods: Iterable[Pod]) -> defaultdict[str, list[Pod]]:
    """The pods under their workload's key."""
    grouped: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        grouped[pod.workload].append(pod)
    return grouped


def usual_pod(replicas: Sequence[Pod]) -> Pod:
    """The first that has the most common spec. Replicas differ during a rollout."""
    [(usual, _)] = Counter(id(pod.spec) for pod in replicas).most_common(1)
    return next(pod for pod in replicas if id(pod.spec) == usual)


def _free_names(workload: Workload) -> Iterator[str]:
    taken = {pod.name for pod in workload.pods}
    if workload.platform == "table" and not taken:
        yield workload.name
    names = (f"{workload.name}-{ordinal}" for ordinal in itertools.count())
    yield from (name for name in names if name not in taken)


def _claims(workload: Workload, pod_name: str) -> tuple[str, ...]:
    return workload.claims + tuple(f"{each.name}-{pod_name}" for each in workload.claim_templates)


def model_replica(workload: Workload) -> Pod:
    """A running replica also shows what webhooks inject, such as a mesh's sidecar."""
    pod = Pod(
        workload.name,
        workload.namespace or "default",
        workload.template,
        workload.labels,
        workload.key,
        workload.pod_owner,
        claims=workload.claims,
        annotations=workload.annotations,
        origin=workload.origin,
    )
    newest = max(workload.live_pods, key=lambda each: each.created, default=None)
    if newest is None or not _is_made_from(newest.spec, workload.template):
        return pod
    return replace(
        pod, spec=newest.spec, labels={**newest.labels, **pod.labels}, owner=newest.owner
    )


def _is_made_from(spec: PodSpec, template: PodSpec) -> bool:
    running = {container.name: container.requests for container in spec.containers}
    return (
        all(
            each.name in running and each.requests.items() <= running[each.name].items()
            for each in template.containers
        )
        and template.node_selector.items() <= spec.node_selector.items()
        and set(template.tolerations) <= set(spec.tolerations)
        and template.device_claims == spec.device_claims
        and len(template.spread) <= len(spec.spread)
        and (template.affinity == spec.affinity or spec.origin.file == template.origin.file)
    )
