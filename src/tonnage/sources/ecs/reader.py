"""Joins ECS documents: task definitions, services, tasks, instances and scaling policies."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, TypeVar

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.definitions import best_match, spec_traits
from tonnage.model.ecs import (
    SERVICE,
    TASK_DEFINITION,
    TASK_GROUP,
    UNNAMED_CLUSTER,
    EcsTask,
    TaskSetting,
)
from tonnage.model.node import Node
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner, Pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Skipped
from tonnage.model.workload import Workload, deployed_as, workload_key
from tonnage.sources.documents.cursor import UNKNOWN, Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.referenced import documents_of
from tonnage.sources.ecs import definitions, ecspresso, services
from tonnage.sources.ecs.cloudformation import CloudFormationTemplate
from tonnage.sources.ecs.definitions import UNKNOWN_CONTAINERS, TaskDefinition, UnresolvedError
from tonnage.sources.ecs.instances import read_instance
from tonnage.sources.ecs.services import EcsService, arn_name
from tonnage.sources.sniffing import NothingToReadError
from tonnage.sources.terraform.ecs import ecs_documents
from tonnage.sources.terraform.resources import is_terraform_json
from tonnage.sources.workload_notes import latest_definitions, unresolved

T = TypeVar("T")

#: What ecspresso, Terraform, envsubst and deployment actions fill in.
_PLACEHOLDER = re.compile(r"\{\{|^\$\{[\w.]+\}$|^<[\w-]+>$")


class EcsReader:
    """Gathers ECS and CloudFormation documents, and at the end joins them into workloads."""

    def __init__(self, cluster: Cluster, fail: Callable[[InputError], None]) -> None:
        self._cluster = cluster
        self._fail = fail
        self._workloads: list[Workload] = []
        self._definitions: list[TaskDefinition] = []
        self._families: dict[str, list[TaskDefinition]] = defaultdict(list)
        #: By the identity of a definition's spec: the other files that may be the one in use.
        self._rivals: dict[int, tuple[Origin, ...]] = {}
        self._container_lists: list[TaskDefinition] = []
        #: Each with the `family:revision` that it runs, and the file that is likeliest to have it.
        self._services: list[tuple[EcsService, str, str]] = []
        #: The desired count of each service that the API describes, by its key.
        self._running_counts: dict[str, int] = {}
        self._projects: list[ecspresso.Project] = []
        #: ecspresso's service files, by their real paths.
        self._service_files: dict[str, Cursor] = {}
        self._tasks: list[Cursor] = []
        self._instances: dict[str, Node] = {}
        #: By the name of the service's cluster, and its own.
        self._targets: dict[tuple[str, str], list[Cursor]] = defaultdict(list)
        self._policies: dict[tuple[str, str], list[Cursor]] = defaultdict(list)

    def read(self, document: Document) -> bool:
        data = document.data
        root = Cursor(data, document.origin, _without_placeholders)
        match data:
            case _ if is_terraform_json(data):
                for each in ecs_documents(document, self._cluster.skipped, self._fail):
                    self._try(self.read, each)
            case {"Resources": dict()}:
                self._workloads += CloudFormationTemplate(
                    document, self._cluster.skipped, self._fail
                ).workloads()
            case {"containerDefinitions": _}:
                self._add_definition(root, root)
            case {"taskDefinition": dict()}:
                self._add_definition(root["taskDefinition"], root)
            case [{"name": _, "image": _}, *_]:
                self._add_container_list(root)
            case {"serviceName": _, "taskDefinition": str()}:
                self._add_service(root)
            case {"service": {"serviceArn": _}}:
                self._add_service(root["service"])
            case {"task_definition": str()} if not data.keys().isdisjoint({"cluster", "service"}):
                self._projects.append(ecspresso.read_project(root))
            case dict() if ecspresso.is_service_file(data):
                self._service_files[os.path.realpath(root.origin.file)] = root
            case dict():
                return self._read_lists(root)
            case _:
                return False
        return True

    def finish(self) -> None:
        self._cluster.nodes += self._instances.values()
        self._join_ecspresso()
        workloads = _under_deployed_names([*self._service_workloads(), *self._workloads])
        used = {id(workload.template) for workload in workloads}
        unused = [each for each in self._definitions if id(each.spec) not in used]
        unused += self._lists_outside_terraform()
        workloads = [*map(services.definition_workload, unused), *workloads]
        current = latest_definitions(workloads, self._cluster)
        pods: dict[str, list[Pod]] = defaultdict(list)
        for task in self._tasks:
            try:
                pod = self._pod(task, current)
            except InputError as error:
                self._fail(error)
            else:
                pods[pod.workload].append(pod)
                self._cluster.pods.append(pod)
        for key, workload in current.items():
            rivals = self._rivals.get(id(workload.template), ())
            workload = replace(
                self._with_running_count(workload), pods=tuple(pods[key]), rivals=rivals
            )
            if pods[key] and (workload.kind == TASK_DEFINITION or not workload.declared):
                workload = replace(workload, replicas=len(workload.live_pods))
            self._cluster.workloads.append(_with_blind_spots(workload))
            self._note_unknowns(workload)

    def _with_running_count(self, workload: Workload) -> Workload:
        """Where a file leaves the count open, or to an autoscaler, it is the one that runs."""
        task, count = workload.ecs, self._running_counts.get(workload.key)
        if task is None or count is None:
            return workload
        if not (task.keeps_count or task.unknown_count or workload.autoscaler):
            return workload
        return replace(workload, replicas=count, ecs=replace(task, unknown_count=False))

    def _try(self, add: Callable[[T], object], item: T) -> None:
        try:
            add(item)
        except InputError as error:
            self._fail(error)

    def _read_lists(self, root: Cursor) -> bool:
        """The lists that the AWS CLI's `describe` commands print, each known by a field."""
        readers: list[tuple[str, str, Callable[[Cursor], None]]] = [
            ("services", "serviceName", self._add_service),
            ("tasks", "taskArn", self._tasks.append),
            ("containerInstances", "containerInstanceArn", self._add_instance),
            ("ScalableTargets", "ResourceId", self._add_target),
            ("ScalingPolicies", "ResourceId", self._add_policy),
        ]
        recognised = False
        for key, field, add in readers:
            items = root.value.get(key)
            if isinstance(items, list) and all(isinstance(e, dict) and field in e for e in items):
                recognised = True
                for item in root[key].items():
                    self._try(add, item)
        for failure in root["failures"].items() if recognised else ():
            reason = f"ECS could not describe {failure['arn'].text()}: {failure['reason'].text()}"
            self._cluster.skipped.append(Skipped(root.origin.file, reason))
        return recognised

    def _add_definition(self, definition: Cursor, tagged: Cursor) -> None:
        file = definition.origin.file
        try:
            read = definitions.read_definition(definition, PurePath(file).stem)
        except UnresolvedError as problem:
            self._cluster.skipped.append(Skipped(file, str(problem)))
            return
        read.tags.update(definitions.tags(tagged))
        self._definitions.append(read)
        self._families[read.task.family].append(read)

    def _add_container_list(self, listed: Cursor) -> None:
        """Terraform keeps the containers in a file, and the task's size elsewhere."""
        elsewhere = TaskSetting(origin=listed.origin, unknown=True)
        family = PurePath(listed.origin.file).stem
        task = EcsTask(family, elsewhere, elsewhere, origin=listed.origin)
        self._container_lists.append(definitions.with_containers(task, listed, {}))

    def _lists_outside_terraform(self) -> list[TaskDefinition]:
        """Beside a plan, a list of containers is one that the plan has read already."""
        if not any(each.task.origin.address for each in self._definitions):
            return self._container_lists
        reason = "a list of containers, which is read through the Terraform plan"
        self._cluster.skipped += [
            Skipped(e.task.origin.file, reason) for e in self._container_lists
        ]
        return []

    def _join_ecspresso(self) -> None:
        for project in self._projects:
            self._try(self._add_project, project)
        named = {os.path.realpath(e.service_file) for e in self._projects if e.service_file}
        for path, settings in self._service_files.items():
            if path not in named:
                self._try(self._add_service_file, settings)

    def _add_project(self, project: ecspresso.Project) -> None:
        if not self._defined_in(project.definition_file):
            for document in documents_of(project.definition_file):
                self.read(document)
        if not (found := self._defined_in(project.definition_file)):
            raise project.config["task_definition"].error("the file has no task definition")
        settings = project.config
        for document in documents_of(project.service_file) if project.service_file else ():
            settings = Cursor(document.data, document.origin, _without_placeholders)
        if project.service_file or not project.config["service"].absent:
            self._add_service_of(ecspresso.whole_service(settings, project.config), found[0])

    def _add_service_file(self, settings: Cursor) -> None:
        """Without its `ecspresso.yml`, it goes with the one task definition beside it."""
        file = settings.origin.file
        found = self._defined_in(Path(file).parent) or self._definitions
        if len(found) != 1:
            cause = "an ECS service that names no task definition; pass its ecspresso.yml"
            raise NothingToReadError(cause, file)
        self._add_service_of(ecspresso.whole_service(settings, None), found[0])

    def _defined_in(self, place: Path) -> list[TaskDefinition]:
        """Those of a file, or of the files of a folder."""
        files = ((each, Path(each.task.origin.file).resolve()) for each in self._definitions)
        return [each for each, file in files if place.resolve() in (file, file.parent)]

    def _add_service_of(self, service: Cursor, definition: TaskDefinition) -> None:
        family, file = definition.task.family, definition.task.origin.file
        self._services.append((services.read_service(service, family), family, file))

    def _add_service(self, service: Cursor) -> None:
        if service["status"].text() != "INACTIVE":
            definition = arn_name(service["taskDefinition"].text())
            read = services.read_service(service, "service")
            self._services.append((read, definition, service.origin.file))
            if service["clusterArn"].text() and read.desired_count is not None:
                key = workload_key(read.cluster, SERVICE, read.name)
                self._running_counts[key] = read.desired_count

    def _add_instance(self, instance: Cursor) -> None:
        self._instances[instance["containerInstanceArn"].text() or ""] = read_instance(instance)

    def _add_target(self, target: Cursor) -> None:
        self._targets[_scaled_service(target)].append(_pascal_case(target))

    def _add_policy(self, policy: Cursor) -> None:
        self._policies[_scaled_service(policy)].append(_pascal_case(policy))

    def _definition(self, reference: str, own_file: str = "") -> TaskDefinition | None:
        """A file with no revision is the one being edited, and stands for any revision."""
        family, _, revision = reference.partition(":")
        known = self._families.get(family, [])
        usable = [each for each in known if not revision or str(each.revision) in ("0", revision)]
        drafts = list({e.task.origin.file: e for e in usable if not e.revision}.values())
        if own := [each for each in drafts if each.task.origin.file == own_file]:
            return own[0]
        registered = [each for each in reversed(usable) if each.revision]
        running = max(registered, key=lambda each: each.revision, default=None)
        if len(drafts) < 2:
            return drafts[0] if drafts else running
        if best := best_match(drafts, running, lambda each: spec_traits(each.spec)):
            return best
        self._rivals[id(drafts[-1].spec)] = tuple(each.task.origin for each in drafts[:-1])
        return drafts[-1]

    def _service_workloads(self) -> Iterator[Workload]:
        scaled = set()
        for service, reference, own_file in self._services:
            key = service.cluster, service.name
            if service.cluster == UNNAMED_CLUSTER:
                alike = [each for each in self._policies if each[1] == service.name]
                key = alike[0] if len(alike) == 1 else key
            scaled.add(key)
            policies = _of_one_file(self._policies.get(key, []), service.origin.file)
            target = next(reversed(_of_one_file(self._targets[key], service.origin.file)), None)
            if (definition := self._definition(reference, own_file)) is None:
                reason = (
                    f"the service {service.name} runs {reference}, which is not in the input; "
                    "add the output of aws ecs describe-task-definition"
                )
                self._cluster.skipped.append(Skipped(service.origin.file, reason))
                continue
            try:
                autoscaler = services.read_autoscaler(target, policies)
            except InputError as error:
                self._fail(error)
                autoscaler = None
            yield services.service_workload(service, definition, autoscaler)
        for key, policies in self._policies.items():
            if key not in scaled:
                reason = f"scaling policies of the service {key[1]}, which is not in the input"
                self._cluster.skipped.append(Skipped(policies[0].origin.file, reason))

    def _pod(self, task: Cursor, workloads: dict[str, Workload]) -> Pod:
        """A task that belongs to none of `workloads` adds its own to them."""
        reference = arn_name(task["taskDefinitionArn"].text())
        family, group = reference.partition(":")[0], task["group"].text() or ""
        cluster = arn_name(task["clusterArn"].text()) or UNNAMED_CLUSTER
        owner = Owner(TASK_DEFINITION, family)
        if group.startswith("service:"):
            owner = Owner(SERVICE, group.removeprefix("service:"))
        known = self._definition(reference)
        definition = known or _definition_shown_by(task, family)
        key = workload_key(cluster, *owner)
        if key not in workloads:
            workloads.pop(workload_key(UNNAMED_CLUSTER, TASK_DEFINITION, family), None)
            workload = services.definition_workload(definition, cluster)
            launch_type = services.launch_type(task) or definition.task.launch_type
            workloads[key] = replace(
                workload,
                kind=owner.kind,
                name=owner.name,
                replicas=0,
                declared=known is not None,
                ecs=replace(definition.task, launch_type=launch_type),
            )
        instance = self._instances.get(task["containerInstanceArn"].text() or "")
        return Pod(
            arn_name(task["taskArn"].text()),
            cluster,
            definition.spec,
            {TASK_GROUP: group} if group else {},
            workload=key,
            owner=Owner("DaemonSet", owner.name) if workloads[key].per_node else owner,
            node=None if instance is None else instance.name,
            phase="Succeeded" if task["lastStatus"].text() == "STOPPED" else "Running",
            oom_killed=tuple(
                each["name"].text() or ""
                for each in task["containers"].items()
                if (each["reason"].text() or "").startswith("OutOfMemoryError")
            ),
            origin=task.origin,
        )

    def _note_unknowns(self, workload: Workload) -> None:
        if (task := workload.ecs) is None:
            return
        unknown = ["the desired count (taken as 1)"] if task.unknown_count else []
        unknown += ["the task's cpu"] if task.cpu.unknown else []
        unknown += ["the task's memory"] if task.memory.unknown else []
        self._cluster.skipped += unresolved(workload, unknown)


def _under_deployed_names(workloads: list[Workload]) -> list[Workload]:
    """Gives a template's service the name that it runs under, where the input shows that.

    Stacks that CDK makes of one class have the same logical ids, and are told apart.
    """
    written = [
        each
        for each in workloads
        if each.namespace == UNNAMED_CLUSTER or (each.ecs and each.ecs.logical_id)
    ]
    running = [each for each in workloads if not any(each is other for other in written)]
    deployments: dict[int, list[Workload]] = defaultdict(list)
    for each in {each.key: each for each in running}.values():
        for template in deployed_as(written, each.namespace, each.name):
            deployments[id(template)].append(each)
    stacks = Counter(key for key, _ in {(e.key, e.ecs.stack) for e in written if e.ecs})

    def named(each: Workload) -> Workload:
        if len(found := deployments[id(each)]) == 1:
            return replace(each, name=found[0].name, namespace=found[0].namespace)
        if each.ecs and each.ecs.stack and stacks[each.key] > 1:
            return replace(each, name=f"{each.ecs.stack}-{each.name}")
        return each

    return list(map(named, workloads))


def _with_blind_spots(workload: Workload) -> Workload:
    if all(each.name != UNKNOWN_CONTAINERS for each in workload.template.containers):
        return workload
    why = "its containers are known only after apply"
    return replace(workload, blind_spots=dict.fromkeys((CPU, MEMORY), why))


def _of_one_file(items: list[Cursor], file: str) -> list[Cursor]:
    """A plan and the live cluster both have a service's policies. Its own file's count."""
    return [each for each in items if each.origin.file == file] or items


def _without_placeholders(raw: Any, origin: Origin) -> tuple[Any, Origin]:
    return UNKNOWN if isinstance(raw, str) and _PLACEHOLDER.search(raw) else raw, origin


def _pascal_case(item: Cursor) -> Cursor:
    return Cursor(item.raw, item.origin, _without_placeholders, pascal_case=True)


def _scaled_service(item: Cursor) -> tuple[str, str]:
    cluster, _, name = (item["ResourceId"].text() or "").removeprefix("service/").partition("/")
    return cluster or UNNAMED_CLUSTER, name


def _definition_shown_by(task: Cursor, family: str) -> TaskDefinition:
    """A running task shows its size, but not its commands, nor at which level the size is set."""
    size = EcsTask(family, *definitions.task_size(task), origin=task.origin)
    return definitions.with_containers(size, task["containers"], {})
