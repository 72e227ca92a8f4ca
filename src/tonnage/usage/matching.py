"""Works out which container each usage series is of."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tonnage.errors import InputError
from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, MEMORY, to_millicores
from tonnage.model.result import Skipped
from tonnage.model.wording import some
from tonnage.model.workload import MAX_REPLICAS, Workload, by_name, containers_of, deployed_as
from tonnage.usage.samples import CPU_LIMIT, CPU_REQUEST, MEMORY_LIMIT, MEMORY_REQUEST, REPLICAS
from tonnage.usage.summary import UsageSummary

#: The container of a workload that is known only from a table without a `container` column.
ONLY_CONTAINER = "main"

BlindSpots = Mapping[str, Mapping[str, str]]


@dataclass
class Matching:
    """The usage series that belong to each container of the workloads."""

    workloads: list[Workload]
    #: The series of each (workload key, container name).
    series: dict[tuple[str, str], list[int]] = field(default_factory=lambda: defaultdict(list))
    skipped: list[Skipped] = field(default_factory=list)

    def series_of(self, workload: Workload, container: Container) -> list[int]:
        return self.series.get((workload.key, container.name), [])


def match_usage(
    summary: UsageSummary,
    workloads: Sequence[Workload],
    source: str,
    blind_spots: BlindSpots | None = None,
) -> Matching:
    """With no workloads given, the table's own are taken, with the `blind_spots` of their names."""
    if not workloads:
        return _table_workloads(summary, Origin(source), blind_spots or {})
    names = by_name(workloads)
    rows: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for row, key in enumerate(summary.series):
        rows[key.namespace, key.workload, key.container].append(row)
    matching = Matching(list(workloads))
    unmatched: dict[str, dict[str, None]] = defaultdict(dict)
    deployed = _deployed_services(
        {each[:2] for each in rows if each[1] not in names or each[0]}, workloads
    )
    for (namespace, name, container), found in sorted(rows.items()):
        candidates = [w for w in names.get(name, ()) if namespace in ("", w.namespace)]
        try:
            candidates = candidates or _only_deployment((namespace, name), deployed)
            matching.series[_container_key(candidates, container)] += found
        except LookupError as problem:
            shown = name if "/" in name or not namespace else f"{namespace}/{name}"
            unmatched[problem.args[0]][f"{shown} ({container})" if container else shown] = None
    reasons = [f"usage of {some(list(each))} {why}" for why, each in unmatched.items()]
    if not matching.series:
        known = some([workload.key for workload in workloads])
        if any("/" in key.pod or " " in key.pod for key in summary.series):
            reasons.append("in Grafana, set the legend to {{namespace}}/{{pod}}/{{container}}")
        raise InputError(f"no usage can be used: {'; '.join(reasons)}. It has {known}", source)
    matching.skipped = [Skipped(source, reason) for reason in reasons]
    return matching


def _deployed_services(
    names: Collection[tuple[str, str]], workloads: Sequence[Workload]
) -> dict[tuple[str, str], list[Workload]]:
    """The ECS services that each namespace and name of the usage may be a deployment of."""
    services = [each for each in workloads if each.ecs]
    found = {}
    for namespace, name in names if services else ():
        *outer, last = name.split("/")
        found[namespace, name] = deployed_as(services, outer[0] if outer else namespace, last)
    return found


def _only_deployment(
    name: tuple[str, str], deployed: Mapping[tuple[str, str], list[Workload]]
) -> list[Workload]:
    """One file often serves staging and production, whose usage must not be mixed."""
    candidates = deployed.get(name, [])
    keys = [each.key for each in candidates]
    if keys and sum([each.key for each in other] == keys for other in deployed.values()) > 1:
        raise LookupError("is of several deployments of one service; keep the rows of one")
    return candidates


def _container_key(candidates: Sequence[Workload], container: str) -> tuple[str, str]:
    """Raises `LookupError` with the reason unless exactly one container is meant."""
    if not candidates:
        raise LookupError("matches no workload in the input")
    if len(candidates) > 1:
        raise LookupError("matches several workloads; name it as namespace/Kind/name")
    containers = containers_of(candidates[0])
    if container:
        if container not in (each.name for each in containers):
            raise LookupError("is of a container that its workload does not have")
        return candidates[0].key, container
    running = [each for each in containers if each.role != "init"]
    if len(running) != 1:
        raise LookupError("is of a pod with several containers; add a 'container' column")
    return candidates[0].key, running[0].name


def _table_workloads(summary: UsageSummary, origin: Origin, blind_spots: BlindSpots) -> Matching:
    rows: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    namespaces: dict[str, set[str]] = defaultdict(set)
    for row, key in enumerate(summary.series):
        rows[key.namespace, key.workload][key.container or ONLY_CONTAINER].append(row)
        namespaces[key.workload].add(key.namespace)
    matching = Matching([])
    for (namespace, name), series in sorted(rows.items()):
        unique = name if len(namespaces[name]) == 1 else f"{namespace}/{name}"
        containers = [_table_container(summary, each, series[each], origin) for each in series]
        spec = PodSpec(tuple(sorted(containers, key=lambda c: c.name)), priority=0, origin=origin)
        stated = summary.latest[REPLICAS].among([row for each in series.values() for row in each])
        replicas = min(max(round(stated or 1), 1), MAX_REPLICAS)
        matching.workloads.append(
            Workload(
                "Workload",
                unique,
                namespace,
                spec,
                replicas,
                platform="table",
                origin=origin,
                blind_spots=blind_spots.get(name, {}),
            )
        )
        matching.series.update({(unique, each): found for each, found in series.items()})
    return matching


def _table_container(summary: UsageSummary, name: str, rows: list[int], at: Origin) -> Container:
    requests = _latest_amounts(summary, rows, CPU_REQUEST, MEMORY_REQUEST)
    # Exports write 0 for a limit that is not set.
    limits = {k: v for k, v in _latest_amounts(summary, rows, CPU_LIMIT, MEMORY_LIMIT).items() if v}
    return Container(name, requests, limits, origin=at)


def _latest_amounts(
    summary: UsageSummary, rows: list[int], cpu: str, memory: str
) -> dict[str, int]:
    amounts = {}
    if (cores := summary.latest[cpu].among(rows)) is not None:
        amounts[CPU] = to_millicores(cores)
    if (memory_bytes := summary.latest[memory].among(rows)) is not None:
        amounts[MEMORY] = math.ceil(memory_bytes)
    return amounts
