"""The workloads as one side of a change would have them, under the keys that they run as."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.admission import admit
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import SERVICE, TASK_DEFINITION
from tonnage.model.kinds import is_custom
from tonnage.model.origin import Steps
from tonnage.model.running import RunningNames
from tonnage.model.workload import Workload
from tonnage.sources.kubernetes.operators import as_it_runs
from tonnage.sources.repository.survey import UNRENDERED_KINDS


@dataclass(frozen=True)
class Side:
    """The base or the head."""

    #: Its files, read on their own.
    alone: Cluster
    #: The same files, read after the cluster as `kubectl apply` would lay them over it.
    merged: Cluster
    #: Why some of its charts were not rendered.
    unrendered: Sequence[InputError] = ()

    @property
    def is_whole(self) -> bool:
        """If not, what it lacks may only be in a file that could not be read."""
        return not (self.alone.errors or self.unrendered)


@dataclass
class Definitions:
    workloads: dict[str, Workload]
    #: The keys of those that the side's own files define.
    own: set[str] = field(default_factory=set)
    #: By the key that it runs as, the key in the file, where only their names link the two.
    guessed: dict[str, str] = field(default_factory=dict)
    #: Operators' resources that run as workloads which cannot be told.
    unmatched: dict[str, Workload] = field(default_factory=dict)


def definitions_of(side: Side, today: Cluster) -> Definitions:
    merged, running = side.merged, {each.key: each for each in today.workloads}
    found, names = Definitions({each.key: each for each in merged.workloads}), RunningNames(today)
    twins = {_place(each): each for each in (*merged.superseded, *merged.workloads)}
    services = defaultdict(list)
    for each in merged.workloads:
        if each.ecs and each.kind == SERVICE:
            services[each.ecs.family].append(each)
    for written in (each for each in side.alone.workloads if each.declared):
        each = twins.get(_place(written), written)
        alike = [running[key] for key in names.made_from(each) if _may_be_of(running[key], each)]
        if each.kind in UNRENDERED_KINDS:
            found.workloads.pop(each.key, None)
        elif each.ecs and each.kind == TASK_DEFINITION and services[each.ecs.family]:
            found.workloads.pop(each.key, None)
            found.workloads |= {s.key: _running(s, each) for s in services[each.ecs.family]}
        elif operated := _operated(each, running):
            found.workloads.pop(each.key, None)
            found.workloads[operated.key] = _with_sizes_of(operated, each)
            found.own.add(operated.key)
        elif each.key in running:
            found.own.add(each.key)
        elif made := _runs_as(each, alike):
            found.workloads.pop(each.key, None)
            found.workloads[made.key] = _in_place_of(found.workloads[made.key], each, merged)
            found.own.add(made.key)
            found.guessed[made.key] = each.key
        elif each.key in found.workloads and not (is_custom(each.kind) and alike):
            found.own.add(each.key)
        else:
            found.workloads.pop(each.key, None)
            found.unmatched[each.key] = each
    return found


def _place(workload: Workload) -> tuple[str, int, Steps, str]:
    origin = workload.origin
    return origin.file, origin.document, origin.path, workload.name if not workload.ecs else ""


def _running(service: Workload, definition: Workload) -> Workload:
    """A task definition among the changes is taken to be deployed to its family's services."""
    old, new = service.ecs, definition.ecs
    if old is None or new is None or old.origin.file == new.origin.file:
        return service
    task = replace(
        new,
        launch_type=old.launch_type,
        strategies=old.strategies,
        constraints=tuple(dict.fromkeys(old.constraints + new.constraints)),
        capacity_providers=old.capacity_providers,
        daemon=old.daemon,
    )
    return replace(service, template=definition.template, ecs=task)


def _operated(resource: Workload, running: Mapping[str, Workload]) -> Workload | None:
    """What an operator that tonnage knows has made of its resource."""
    keys = (f"{resource.namespace}/{resource.runs_as}", resource.key) if resource.runs_as else ()
    return next((running[key] for key in keys if key in running and running[key].pods), None)


def _may_be_of(running: Workload, written: Workload) -> bool:
    """An object that names no controller was made by no operator."""
    return running.kind == written.kind or running.controller is not None or not running.declared


def _runs_as(written: Workload, alike: list[Workload]) -> Workload | None:
    """A file may leave its namespace to the deployment tool, and an operator picks its own name."""
    if not is_custom(written.kind):
        alike = [each for each in alike if each.name == written.name]
    if len(alike) != 1 or written.platform != "kubernetes":
        return None
    names = {each.name for each in alike[0].template.containers}
    sized = {each.name for each in written.template.containers}
    return alike[0] if alike[0].kind == written.kind or sized <= names else None


def _in_place_of(running: Workload, written: Workload, cluster: Cluster) -> Workload:
    if running.kind == written.kind:
        template = admit(replace(written.template, priority=None), running.namespace, cluster)
        scaler = written.autoscaler or running.autoscaler
        return replace(written, namespace=running.namespace, template=template, autoscaler=scaler)
    return _with_sizes_of(running, written)


def _with_sizes_of(running: Workload, written: Workload) -> Workload:
    """An operator's resource states the sizes and the count. The operator adds all the rest."""
    written = as_it_runs(written, next(iter(running.live_pods), None))
    sized = {each.name: each for each in written.template.containers}
    containers = tuple(
        replace(
            each, requests=own.requests, limits=own.limits, written=own.written, origin=own.origin
        )
        if (own := sized.get(each.name)) and (own.requests or own.limits)
        else each
        for each in running.template.containers
    )
    template = replace(running.template, containers=containers)
    return replace(running, template=template, replicas=written.replicas)
