"""Chooses among several definitions of one workload, as where each environment has a folder."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import TypeVar

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.origin import Origin
from tonnage.model.pod import PodSpec
from tonnage.model.result import Skipped
from tonnage.model.workload import Autoscaler, Workload

T = TypeVar("T")

DEFINED_AGAIN = "is defined again; its earlier definition is unused"

#: What a definition is recognised by. The first is its sizes, which must match.
Traits = Sequence[object]


def best_match(
    candidates: Sequence[T], running: T | None, traits: Callable[[T], Traits]
) -> T | None:
    """The one that has the running sizes, and more in common with what runs than any other."""
    if running is None:
        return None
    wanted = traits(running)
    shared = [
        (each, {index for index, trait in enumerate(traits(each)) if trait == wanted[index]})
        for each in candidates
    ]
    best, most = max(shared, key=lambda each: len(each[1]))
    others = (same for candidate, same in shared if candidate is not best)
    return best if 0 in most and all(same < most for same in others) else None


def spec_traits(spec: PodSpec, like: PodSpec | None = None) -> Traits:
    """With `like`, only its containers count: a running pod also has injected ones."""
    names = {container.name for container in (like or spec).containers}
    own = [container for container in spec.containers if container.name in names]
    sizes = {each.name: (each.requests, each.limits) for each in own}
    return (sizes, spec.pod_requests, spec.pod_limits), {each.name: each.image for each in own}


def running_workloads(cluster: Cluster) -> dict[str, Workload]:
    """Each workload as its cluster has it, whichever file stands for it. Some have none."""
    running = {}
    for each in cluster.workloads:
        if pods := [pod for pod in each.live_pods if pod.phase]:
            newest = max(pods, key=lambda pod: pod.created)
            running[each.key] = replace(each, template=newest.spec, replicas=len(pods))
        elif not each.declared:
            running[each.key] = each
    dumps = dump_files(cluster)
    for each in (*cluster.superseded, *cluster.workloads):
        if is_dumped(each, dumps):
            running[each.key] = each
    return running


def running_autoscaler(cluster: Cluster, key: str) -> Autoscaler | None:
    return next((each for each in reversed(cluster.autoscalers.get(key, ())) if each.version), None)


def dump_files(cluster: Cluster) -> set[str]:
    """The files that hold running pods."""
    return {pod.origin.file for pod in cluster.pods if pod.phase}


def use_matching_definitions(cluster: Cluster) -> None:
    """Where several files define a workload, use the one that matches the cluster.

    Where none clearly does, the last stays in use and the others become its `rivals`.
    """
    earlier: dict[str, list[Workload]] = defaultdict(list)
    for workload in cluster.superseded:
        earlier[workload.key].append(workload)
    if not (earlier or cluster.autoscalers):
        return
    running, dumps = running_workloads(cluster), dump_files(cluster)
    choices = []
    for index, last in enumerate(cluster.workloads):
        if not last.declared or is_dumped(last, dumps):
            continue
        written = [each for each in (*earlier[last.key], last) if not is_dumped(each, dumps)]
        files = {each.template.origin.file: each for each in written}
        chosen = _chosen_workload(last, list(files.values()), running.get(last.key))
        if chosen.origin != last.origin:
            choices.append((chosen, last))
        if chosen.key in cluster.autoscalers:
            chosen = replace(chosen, autoscaler=_chosen_autoscaler(chosen, files, cluster))
        cluster.workloads[index] = chosen
    _record_choices(cluster, choices)


def is_dumped(workload: Workload, dumps: set[str]) -> bool:
    return workload.version is not None or workload.template.origin.file in dumps


def _chosen_workload(last: Workload, files: list[Workload], running: Workload | None) -> Workload:
    if len(files) == 1:
        return last

    def traits(each: Workload) -> Traits:
        # Under an autoscaler, a replica count that matches is chance.
        replicas = None if last.autoscaler else each.replicas
        return *spec_traits(each.template, like=last.template), replicas

    best = best_match(files, running, traits)
    if best is None:
        rivals = tuple(each.template.origin for each in files if each is not last)
        return replace(last, rivals=last.rivals + rivals)
    return replace(best, pods=last.pods)


def _record_choices(cluster: Cluster, choices: Sequence[tuple[Workload, Workload]]) -> None:
    """Each is a definition that was chosen, and the last one, which it replaces."""
    by_key = {chosen.key: (chosen.origin, last) for chosen, last in choices}
    for index, each in enumerate(cluster.superseded):
        if each.key in by_key and each.origin == by_key[each.key][0]:
            cluster.superseded[index] = by_key[each.key][1]
    outdated = {f"{key} {DEFINED_AGAIN}" for key in by_key}
    cluster.skipped[:] = [n for n in cluster.skipped if n.reason.partition(": ")[2] not in outdated]
    for chosen, _ in choices:
        reason = f"the other definitions of {chosen.key}, since this one matches the cluster"
        cluster.skipped.append(Skipped(chosen.origin.file, reason))


def _chosen_autoscaler(
    workload: Workload, files: Mapping[str, Workload], cluster: Cluster
) -> Autoscaler | None:
    """An autoscaler that lies nearer to another definition of the workload belongs to that one."""
    definitions = cluster.autoscalers[workload.key]
    if definitions[-1].version:
        return definitions[-1]
    running = running_autoscaler(cluster, workload.key)
    own = [
        each
        for each in {each.origin.file: each for each in definitions if not each.version}.values()
        if _nearness(each.origin, workload.template.origin.file)
        == max(_nearness(each.origin, file) for file in files)
    ]
    if len(own) < 2:
        return own[0] if own else running

    def traits(each: Autoscaler) -> Traits:
        targets = [replace(target, origin=Origin("")) for target in each.targets]
        return targets, each.min_replicas, each.max_replicas

    best = best_match(own, running, traits)
    return best or replace(own[-1], rivals=tuple(each.origin for each in own[:-1]))


def _nearness(origin: Origin, file: str) -> int:
    """How many leading parts the two paths share."""
    pairs = list(zip(PurePath(origin.file).parts, PurePath(file).parts, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))
