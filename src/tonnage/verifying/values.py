"""Each value that a plan changes, beside the one that runs today."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.definitions import running_autoscaler, running_workloads
from tonnage.model.ecs import SERVICE, TASK_DEFINITION
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY, MIB, to_millicores
from tonnage.model.wording import amount_text, counted
from tonnage.model.workload import Workload, by_name, containers_of
from tonnage.usage.matching import ONLY_CONTAINER
from tonnage.verifying.result import State, VerifiedChange

#: `size` is that of a whole pod or task, and `target` its autoscaler's.
Part = Literal["request", "limit", "size", "target"]

#: The field of a recommendation that holds each new value. `current_` before it gives the old one.
FIELDS: dict[tuple[str, Part], str] = {
    (CPU, "request"): "cpu_request_cores",
    (CPU, "limit"): "cpu_limit_cores",
    (CPU, "size"): "pod_cpu_cores",
    (CPU, "target"): "cpu_target_utilisation",
    (MEMORY, "request"): "memory_request_bytes",
    (MEMORY, "limit"): "memory_limit_bytes",
    (MEMORY, "size"): "pod_memory_bytes",
    (MEMORY, "target"): "memory_target_utilisation",
}


class Value(NamedTuple):
    """In millicores, bytes or percent. None is a value that is not set."""

    resource: str
    part: Part
    old: int | None
    new: int
    now: int | None
    #: False where the saved plan does not say what it was.
    has_old: bool = True
    #: How far from `new` a patch may land, as in ECS's coarser units.
    slack: int = 0

    @property
    def is_new(self) -> bool:
        if self.now is None or (self.has_old and self.now == self.old):
            return False
        return abs(self.now - self.new) <= self.slack

    @property
    def is_old(self) -> bool:
        return self.now == self.old if self.has_old else not self.is_new

    @property
    def tightens(self) -> bool:
        """Whether it may leave the container less. A first limit does, a first request not."""
        if self.old is None:
            return self.part == "limit" or not self.has_old
        return self.new < self.old

    def text(self, amount: int | None) -> str:
        if amount is None:
            return "unset"
        return f"{amount}%" if self.part == "target" else amount_text(self.resource, amount)

    @property
    def name(self) -> str:
        return f"{self.resource} {self.part}"


@dataclass(frozen=True)
class Outcome:
    """A recommendation that changes something. What has gone since is None."""

    advice: Recommendation
    workload: Workload | None
    container: Container | None
    values: Sequence[Value]

    @property
    def in_effect(self) -> list[Value]:
        return [] if self.state == "not-applied" else [v for v in self.values if v.is_new]

    @property
    def state(self) -> State:
        if self.container is None:
            return "changed-since"
        # The state is the container's. A target that was left behind is told in the detail.
        sizes = [each for each in self.values if each.part != "target"] or self.values
        if all(each.is_new for each in sizes):
            return "applied"
        # A value whose past is unknown may have been the advised one all along.
        telling = [each for each in sizes if each.has_old or not each.is_new]
        return "not-applied" if all(each.is_old for each in telling) else "changed-since"

    def verified(self) -> VerifiedChange:
        return VerifiedChange(
            self.advice.workload, self.advice.container, self.state, self._detail()
        )

    def _detail(self) -> str:
        if self.workload is None or self.container is None:
            return f"the {'container' if self.workload else 'workload'} is not in the input"
        others = [each for each in self.values if not each.is_new]
        parts = [f"{v.name} {v.text(v.now)}, not {v.text(v.new)}" for v in others]
        if self.state == "applied" and (behind := _pods_behind(self.workload, self.container)):
            parts.append(f"the old size still runs in {counted(behind, 'pod')}")
        listed = "; ".join(parts)
        is_partial = self.state == "changed-since" and all(each.is_old for each in others)
        return f"applied in part: {listed}" if is_partial else listed


def as_running(cluster: Cluster, workloads: Sequence[Workload]) -> list[Workload]:
    """A manifest beside the cluster is there to be patched, and shows nothing of what runs."""
    running = running_workloads(cluster)
    registered = {
        each.ecs.family: each
        for each in running.values()
        if each.ecs and each.kind == TASK_DEFINITION and each.version
    }
    found = []
    for each in workloads:
        if each.ecs is None:
            scaler = running_autoscaler(cluster, each.key) or each.autoscaler
            each = replace(running.get(each.key, each), pods=each.pods, autoscaler=scaler)
        elif each.kind == SERVICE and not each.version:
            deployed = running.get(each.key, each)
            deployed = deployed if deployed.version else registered.get(each.ecs.family, each)
            each = replace(each, template=deployed.template)
        found.append(each)
    return found


def outcomes_of(advice: Sequence[Recommendation], workloads: Sequence[Workload]) -> list[Outcome]:
    names, by_workload = by_name(workloads), defaultdict(list)
    for each in advice:
        by_workload[each.workload].append(each)
    found: list[Outcome] = []
    for name, rows in by_workload.items():
        # A plan that was made from a usage table alone has only the table's names.
        workload = names[name][0] if len(names.get(name, ())) == 1 else None
        found += _of_workload(rows, workload)
    return found


def _of_workload(rows: Sequence[Recommendation], workload: Workload | None) -> Iterator[Outcome]:
    """What a whole pod shares is told with the containers that change, if any do."""
    outcomes = []
    for row in rows:
        container = _container(workload, row.container) if workload else None
        outcomes.append(Outcome(row, workload, container, list(_values(row, workload, container))))
    own = [e for e in outcomes if any(v.part in ("request", "limit") for v in e.values)]
    yield from own or (
        each
        for each in outcomes
        if any(v.has_old or v.part == "size" or not v.is_new for v in each.values)
    )


def _container(workload: Workload, name: str) -> Container | None:
    containers = containers_of(workload)
    running = [each for each in containers if each.role != "init"]
    sole = running[0] if len(running) == 1 and name == ONLY_CONTAINER else None
    return next((each for each in containers if each.name == name), sole)


def _values(
    advice: Recommendation, workload: Workload | None, container: Container | None
) -> Iterator[Value]:
    for (resource, part), field in FIELDS.items():
        new, old = (
            _amount(resource, part, getattr(advice, f)) for f in (field, f"current_{field}")
        )
        if new is None or new == old:
            continue
        now = _now(resource, part, workload, container) if workload and container else None
        is_own, slack = part in ("request", "limit"), 0
        if part == "target" and now is None:
            continue
        if workload and workload.ecs and part != "target":
            slack = 1 if resource == CPU else MIB
            # A container is given no bound within its task's size that it lacked, and keeps cpu 0.
            if is_own and not old and (resource == CPU or resource in workload.template.pod_limits):
                continue
            # Terraform may size a task and its container by one value, which is then the task's.
            task_size = _amount(resource, "size", getattr(advice, FIELDS[resource, "size"]))
            if is_own and now is not None and now == task_size != old:
                new = now
        is_compose = workload is not None and workload.platform == "compose"
        if is_compose and container and f"{part}s.{resource}" not in container.places:
            continue  # a service in the older style can state no CPU reservation
        has_old = old is not None or (is_own and advice.workload.count("/") == 2)
        yield Value(resource, part, old, new, now, has_old, slack)


def _amount(resource: str, part: Part, figure: float | None) -> int | None:
    if figure is None:
        return None
    if part == "target":
        return round(figure * 100)
    return to_millicores(figure) if resource == CPU else round(figure)


def _now(resource: str, part: Part, workload: Workload, container: Container) -> int | None:
    if part == "target":
        targets = workload.autoscaler.targets if workload.autoscaler else ()
        shares = (
            each.utilisation
            for each in targets
            if each.resource == resource and each.container in (None, container.name)
        )
        return _amount(resource, part, next(filter(None, shares), None))
    spec = workload.template
    size = {**spec.pod_limits, **spec.pod_requests}
    amounts = {"request": container.requests, "limit": container.limits, "size": size}
    return amounts[part].get(resource)


def runs_in(container: Container, others: Sequence[Container]) -> bool:
    """Whether a pod with those containers has this one at its present size."""
    return any(
        (each.name, each.requests, each.limits)
        == (container.name, container.requests, container.limits)
        for each in others
    )


def _pods_behind(workload: Workload, container: Container) -> int:
    pods = [] if workload.ecs else workload.live_pods
    return sum(not runs_in(container, pod.spec.containers) for pod in pods)
