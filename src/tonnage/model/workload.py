"""A workload: the thing that owns pods and that a person edits."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from tonnage.errors import InputError
from tonnage.model.container import Container
from tonnage.model.ecs import SERVICE, UNNAMED_CLUSTER, EcsTask, is_generated_name
from tonnage.model.gangs import Gang
from tonnage.model.kinds import plain_kind
from tonnage.model.nouns import KUBERNETES_NOUNS, NOUNS, Nouns
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.pod import FINISHED, Owner, Pod, PodSpec
from tonnage.model.policies import scaled
from tonnage.model.selectors import Labels
from tonnage.model.storage import Claim

#: `table` is a workload known only from a usage table.
Platform = Literal["kubernetes", "ecs", "compose", "table"]

MAX_REPLICAS = 1_000_000
#: The group of workloads that lack the label. No Kubernetes label can have this value.
UNLABELLED = "(none)"


class ObjectVersion(msgspec.Struct, frozen=True):
    """What a server has stamped on an object. Only one that was read from a cluster has it."""

    uid: str = ""
    #: It rises by one with each change to the spec.
    generation: int | None = None


class ScalingTarget(msgspec.Struct, frozen=True):
    """One CPU or memory metric of an autoscaler."""

    resource: str
    #: Usage over request, where 1 is 100%.
    utilisation: float | None = None
    #: Usage per pod, in millicores or bytes. A change of request does not affect it.
    average_amount: int | None = None
    #: None where the metric is summed over the pod.
    container: str | None = None
    origin: Origin = GENERATED


class ScalingPolicy(msgspec.Struct, frozen=True):
    """How many pods, or what share of them, an HPA may add or remove in a period."""

    period_seconds: int
    pods: int = 0
    share: float = 0


class ScalingRules(msgspec.Struct, frozen=True):
    """One direction of an HPA's `behavior`."""

    window_seconds: int
    policies: tuple[ScalingPolicy, ...]
    select: Literal["Max", "Min", "Disabled"] = "Max"
    tolerance: float = 0.1


DEFAULT_SCALE_UP = ScalingRules(0, (ScalingPolicy(15, pods=4), ScalingPolicy(15, share=1)))
DEFAULT_SCALE_DOWN = ScalingRules(300, (ScalingPolicy(15, share=1),))


class Autoscaler(msgspec.Struct, frozen=True):
    """A HorizontalPodAutoscaler, a KEDA ScaledObject, or ECS target tracking."""

    name: str
    min_replicas: int
    max_replicas: int
    targets: tuple[ScalingTarget, ...] = ()
    #: Whether it also scales on something else, such as a request rate.
    has_other_metrics: bool = False
    origin: Origin = GENERATED
    version: ObjectVersion | None = None
    #: Other definitions that may just as well be the one in use.
    rivals: tuple[Origin, ...] = ()
    scale_up: ScalingRules = DEFAULT_SCALE_UP
    scale_down: ScalingRules = DEFAULT_SCALE_DOWN
    #: The name of the ScaledObject that it is, or that KEDA has made it from.
    scaled_object: str | None = None
    is_scaled_object: bool = False


class RollingUpdate(msgspec.Struct, frozen=True):
    """How many of a Deployment's pods an update may add and take away, as counts or percentages."""

    max_surge: int | str
    max_unavailable: int | str

    def surge(self, replicas: int) -> int:
        return min(replicas, scaled(self.max_surge, replicas))

    def unavailable(self, replicas: int) -> int:
        """A percentage rounds down. With no surge either, the controller allows one."""
        most = self.max_unavailable
        count = most if isinstance(most, int) else int(most.removesuffix("%")) * replicas // 100
        return count or int(not self.surge(replicas))


class Workload(msgspec.Struct, frozen=True):
    """A Deployment or other controller, a lone pod, an ECS service or a Compose service."""

    kind: str
    name: str
    namespace: str
    template: PodSpec
    #: The pods wanted. A DaemonSet has one on each node instead.
    replicas: int = 1
    #: The labels of its pods.
    labels: Labels = {}
    #: The workload's annotations, overridden by its template's.
    annotations: Mapping[str, str] = {}
    #: Its pods in the input, finished ones included.
    pods: tuple[Pod, ...] = ()
    #: The controller that a new replica would name.
    pod_owner: Owner | None = None
    #: The PersistentVolumeClaims that every replica mounts.
    claims: tuple[str, ...] = ()
    #: A StatefulSet's volumeClaimTemplates.
    claim_templates: tuple[Claim, ...] = ()
    autoscaler: Autoscaler | None = None
    #: How many extra pods a rolling update starts.
    surge: int = 0
    #: None for any but a Deployment that rolls.
    rolling_update: RollingUpdate | None = None
    #: False where the object itself is not in the input, and its newest pod stands in for it.
    declared: bool = True
    platform: Platform = "kubernetes"
    origin: Origin = GENERATED
    ecs: EcsTask | None = None
    #: The labels of the object itself, or its ECS tags. Empty where it is not `declared`.
    own_labels: Labels = {}
    version: ObjectVersion | None = None
    #: Other definitions that may just as well be the one in use. None of them is edited.
    rivals: tuple[Origin, ...] = ()
    #: By resource: what its source cannot show, such as OOM kills. That resource is not lowered.
    blind_spots: Mapping[str, str] = {}
    #: What controls the object itself, and would undo a change to it.
    controller: Owner | None = None
    #: The Deployment whose template a Rollout borrows. `origin` and `version` are then that one's.
    template_of: Owner | None = None
    #: For a custom resource, `Kind/name` of the workload that its operator makes of it.
    runs_as: str = ""

    @property
    def template_holder(self) -> Owner:
        return self.template_of or Owner(self.kind, self.name)

    gang: Gang | None = None

    @property
    def key(self) -> str:
        if self.platform == "table":
            return self.name
        return workload_key(self.namespace, self.kind, self.name)

    @property
    def nouns(self) -> Nouns:
        return NOUNS.get(self.platform, KUBERNETES_NOUNS)

    @property
    def plain_key(self) -> str:
        """The key without a look-alike kind's group."""
        return self.key.replace(f"/{self.kind}/", f"/{plain_kind(self.kind)}/", 1)

    @property
    def per_node(self) -> bool:
        return self.kind in ("DaemonSet", "StaticPod") or (self.ecs is not None and self.ecs.daemon)

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if not (pod.phase in FINISHED or pod.terminating)]

    @property
    def steady_replicas(self) -> int:
        """The pods that it has or will have, before any scaling up."""
        least = self.autoscaler.min_replicas if self.autoscaler and self.replicas else 0
        return max(self.replicas, len(self.live_pods), least)


def nouns_of(workloads: Sequence[Workload]) -> Nouns:
    """Those of Kubernetes, unless all the workloads are of one other platform."""
    nouns = workloads[0].nouns if workloads else KUBERNETES_NOUNS
    is_shared = nouns is KUBERNETES_NOUNS or all(each.nouns is nouns for each in workloads)
    return nouns if is_shared else KUBERNETES_NOUNS


def containers_of(workload: Workload) -> list[Container]:
    """The template's containers, and those that were injected into its pods."""
    containers = {container.name: container for container in workload.template.containers}
    for spec in {id(pod.spec): pod.spec for pod in workload.live_pods}.values():
        for container in spec.containers:
            containers.setdefault(container.name, container)
    return list(containers.values())


def group_of(workload: Workload, by: str = "namespace") -> str:
    """The group that a report counts it in, by `namespace` or by `label:KEY`.

    Its own label wins over its pods', which is all that a dump of pods has.
    """
    if by == "namespace":
        return workload.namespace
    key = by.removeprefix("label:")
    if key in ("", by):
        raise InputError(f"cannot group by {by!r}; use namespace or label:KEY")
    return workload.own_labels.get(key) or workload.labels.get(key) or UNLABELLED


def tonnage_annotations(labels: Labels) -> dict[str, str]:
    """ECS and Compose have no annotations, so users address tonnage in tags and labels."""
    return {key: value for key, value in labels.items() if key.startswith("tonnage/")}


def by_name(workloads: Collection[Workload]) -> dict[str, list[Workload]]:
    """The workloads under each name that a user may call them by."""
    names: dict[str, list[Workload]] = {}
    keys = {each.key for each in workloads}
    for each in workloads:
        short = {each.name, f"{each.namespace}/{each.name}", f"{each.kind}/{each.name}"}
        short |= {f"{plain_kind(each.kind)}/{each.name}", each.plain_key} - keys
        if each.runs_as and f"{each.namespace}/{each.runs_as}" not in keys:
            made = each.runs_as.partition("/")[2]
            short |= {made, each.runs_as, f"{each.namespace}/{each.runs_as}"}
        for name in {each.key, *short}:
            names.setdefault(name, []).append(each)
    return names


def workload_key(namespace: str, kind: str, name: str) -> str:
    return f"{namespace}/{kind}/{name}"


def deployed_as(workloads: Iterable[Workload], cluster: str, name: str) -> list[Workload]:
    """The ECS services whose files leave their cluster or name open, and that may run as this."""
    found = []
    for each in workloads:
        if each.ecs and each.kind == SERVICE and each.namespace in (cluster, UNNAMED_CLUSTER):
            stack, logical_id = each.ecs.stack, each.ecs.logical_id
            if name == each.name or (logical_id and is_generated_name(name, stack, logical_id)):
                found.append(each)
    return found
