"""Hands each Kubernetes object to the decoder of its kind."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath
from typing import TypeVar

from msgspec.structs import replace

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.admission import admit
from tonnage.model.cluster import Cluster
from tonnage.model.definitions import dump_files, is_dumped
from tonnage.model.kinds import api_group, is_custom, kind_meant
from tonnage.model.node import Node
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner, Pod
from tonnage.model.result import Skipped
from tonnage.model.wording import folded, tallied
from tonnage.model.workload import Autoscaler, Workload, workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.embedded import value_at
from tonnage.sources.kubernetes.autoscalers import read_autoscaler, read_scaled_object
from tonnage.sources.kubernetes.config_maps import add_config_map
from tonnage.sources.kubernetes.copies import copied_pods
from tonnage.sources.kubernetes.custom_resources import read_custom_resource
from tonnage.sources.kubernetes.device_claims import DeviceReader
from tonnage.sources.kubernetes.device_objects import DEVICE_KINDS
from tonnage.sources.kubernetes.fields import kind_of
from tonnage.sources.kubernetes.gangs import GangReader, is_gang_owner, is_pod_group
from tonnage.sources.kubernetes.kueue import (
    add_kueue_object,
    admit_pod_sets,
    configuration_in,
    kueue_shape,
)
from tonnage.sources.kubernetes.node_autoscalers import add_settings, settings_shape
from tonnage.sources.kubernetes.nodes import read_node
from tonnage.sources.kubernetes.operators import (
    as_it_runs,
    custom_resource_of,
    is_operated,
    is_running_elsewhere,
)
from tonnage.sources.kubernetes.pods import PodDecoder, read_pod_metrics
from tonnage.sources.kubernetes.policies import POLICY_KINDS
from tonnage.sources.kubernetes.rollouts import WorkloadRef, follow_workload_refs, read_workload_ref
from tonnage.sources.kubernetes.scheduler_config import read_profiles
from tonnage.sources.kubernetes.snapshot import SNAPSHOT_KIND, check_snapshot
from tonnage.sources.kubernetes.storage import with_attach_limits
from tonnage.sources.kubernetes.workloads import (
    CONTROLLER_KINDS,
    INTERMEDIATE_KINDS,
    DeclaredWorkload,
    add_workloads,
    read_controller,
)
from tonnage.sources.repository.survey import (
    APPLICATION,
    APPLICATION_SET,
    FLUX_KUSTOMIZATION,
    HELM_RELEASE,
)
from tonnage.sources.workload_notes import defined_again

T = TypeVar("T")

_AUTOSCALER_KINDS = {"HorizontalPodAutoscaler": read_autoscaler, "ScaledObject": read_scaled_object}
_KINDS = ("Pod", "Node", *CONTROLLER_KINDS, *POLICY_KINDS, *_AUTOSCALER_KINDS)
_KINDS_BY_FOLDED = {folded(kind): kind for kind in _KINDS}
#: A shorter list is read before a bar could be seen.
MIN_ITEMS_WITH_PROGRESS = 5_000


class KubernetesReader:
    """Gathers Kubernetes objects, and at the end joins pods, workloads and autoscalers."""

    def __init__(self, cluster: Cluster, fail: Callable[[InputError], None]) -> None:
        self._cluster = cluster
        self._fail = fail
        self._pod_decoder = PodDecoder()
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Pod] = {}
        self._controllers: dict[str, DeclaredWorkload] = {}
        self._autoscalers: dict[str, Autoscaler] = {}
        self._gangs = GangReader()
        self._devices = DeviceReader(cluster)
        self._custom: list[list[Workload]] = []
        #: A cluster's resources of known operators, which count only where it shows no pods.
        self._operated: list[list[Workload]] = []
        self._superseded: list[Workload] = []
        #: Each earlier and later definition of a workload, with the note that says so.
        self._redefined: list[tuple[Workload, Workload, Skipped]] = []
        self._workload_refs: list[WorkloadRef] = []
        #: Where each environment has a folder, a superseded workload keeps its own autoscaler.
        self._autoscalers_by_folder: dict[tuple[str, PurePath], Autoscaler] = {}
        #: Where each namespace is first used.
        self._namespaces: dict[str, Origin] = {}
        self._unread_kinds: dict[str, Counter[str]] = defaultdict(Counter)

    def read(self, document: Document) -> bool:
        if document.kind is None:
            return False
        self._read_object(document, kind_of(document))
        return True

    def finish(self) -> None:
        cluster = self._cluster
        self._infer_version()
        self._devices.finish(self._nodes, self._pods)
        cluster.nodes += with_attach_limits(self._nodes.values(), self._pods.values(), cluster)
        self._add_custom_resources()
        follow_workload_refs(self._workload_refs, self._controllers, self._superseded, cluster)
        add_workloads(
            cluster, self._controllers, self._pods.values(), self._autoscalers, self._gangs
        )
        cluster.superseded += [
            replace(
                each,
                template=admit(each.template, each.namespace, cluster),
                autoscaler=self._autoscalers_by_folder.get((each.key, _folder(each.origin))),
            )
            for each in self._superseded
        ]
        self._forget_manifests_beside_dumps()
        admit_pod_sets(cluster)
        self._check_namespaces()
        known = {workload.key for workload in cluster.workloads}
        for key, autoscaler in self._autoscalers.items():
            if key not in known:
                reason = f"the autoscaler {autoscaler.name} scales {key}, which is not in the input"
                cluster.skipped.append(Skipped(autoscaler.origin.file, reason))
        for file, kinds in self._unread_kinds.items():
            listed = tallied(kinds)
            cluster.skipped.append(Skipped(file, f"kinds that tonnage does not read: {listed}"))

    def _read_object(self, document: Document, kind: str) -> None:
        origin = document.origin
        if is_custom(kind) and (resource := custom_resource_of(document)):
            self._cluster.custom_resources.append(resource)
        if kind == "Pod":
            self._read_pod(document)
        elif kind == "Node":
            node = read_node(document)
            self._keep(self._nodes, node.name, node, origin)
        elif kind in CONTROLLER_KINDS:
            controller = read_controller(document, kind, self._gangs)
            self._keep(self._controllers, controller.workload.key, controller, origin)
        elif kind in POLICY_KINDS:
            shape, add = POLICY_KINDS[kind]
            policy = document.decode(shape)
            self._namespaces.setdefault(policy.metadata.namespace, origin)
            add(policy, origin, self._cluster)
        elif kind in DEVICE_KINDS:
            self._devices.read(document, kind)
        elif kind in _AUTOSCALER_KINDS:
            self._read_autoscaler(document, kind)
        elif reference := read_workload_ref(document, kind):
            self._workload_refs.append(reference)
        elif settings_shape(document, kind):
            add_settings(document, kind, self._cluster)
        elif kueue_shape(document, kind):
            add_kueue_object(document, kind, self._cluster.kueue)
        elif kind == "ConfigMap":
            add_config_map(document, self._cluster)
            if configuration := configuration_in(document, self._cluster.skipped):
                self._read_object(configuration, "Configuration")
        elif kind == "PodMetrics":
            self._cluster.current_usage |= read_pod_metrics(document)
        elif kind == "KubeSchedulerConfiguration":
            self._cluster.profiles += read_profiles(document)
        elif kind == SNAPSHOT_KIND:
            header = check_snapshot(document)
            self._cluster.skipped += header.left_out
            self._cluster.storage.has_volume_drivers &= header.volume_drivers
            self._read_list(document, "")
        elif kind.endswith("List"):
            self._read_list(document, kind.removesuffix("List"))
        elif spelling := _misspelt_kind(document, kind):
            raise origin.at("kind").error(f"kind: Kubernetes has no {kind!r}; write {spelling}")
        elif is_pod_group(document, kind):
            self._gangs.read(document, kind, ())
        elif workloads := read_custom_resource(document, kind, self._cluster.skipped):
            if is_gang_owner(document, kind):
                workloads = self._gangs.read(document, kind, workloads)
            is_dumped = workloads[0].version and is_operated(document)
            (self._operated if is_dumped else self._custom).append(workloads)
        elif not _is_accounted_for(document):
            # A second `kind` may be one that is read.
            document.check_keys()
            self._unread_kinds[origin.file][kind] += 1

    def _read_autoscaler(self, document: Document, kind: str) -> None:
        try:
            self._add_autoscaler(*_AUTOSCALER_KINDS[kind](document))
        except InputError as error:
            # The API server does not check a trigger, and one team's must not hide the cluster.
            if kind != "ScaledObject" or not value_at(document.data, ("metadata", "uid")):
                raise
            name = value_at(document.data, ("metadata", "name"))
            reason = f"the ScaledObject {name}: {error.cause}"
            self._cluster.skipped.append(Skipped(document.origin.file, reason))

    def _add_autoscaler(self, key: str, autoscaler: Autoscaler) -> None:
        """A ScaledObject stands for the HPA that KEDA makes of it, whichever is read first."""
        definitions = self._cluster.autoscalers.setdefault(key, [])
        is_made = autoscaler.scaled_object and not autoscaler.is_scaled_object
        is_known = is_made and any(each.is_scaled_object for each in definitions)
        definitions.insert(0 if is_known else len(definitions), autoscaler)
        self._autoscalers[key] = definitions[-1]
        self._autoscalers_by_folder[key, _folder(autoscaler.origin)] = autoscaler

    def _infer_version(self) -> None:
        cluster = self._cluster
        stated = filter(None, (node.kubelet_version for node in self._nodes.values()))
        cluster.version = max(stated, default=cluster.version)
        # A stored pod that has them shows that the feature gate is on.
        cluster.keeps_pod_level_resources = cluster.version.has_pod_level_resources or any(
            pod.spec.pod_requests for pod in self._pods.values() if pod.spec.priority is not None
        )

    def _check_namespaces(self) -> None:
        """`Shop` beside `shop` would part a workload from its autoscaler, quota and budget.

        A name that the API server would refuse is fine alone, as a placeholder such as `${NS}` is.
        """
        used = self._namespaces
        for workload in self._cluster.workloads:
            used.setdefault(workload.namespace, workload.origin)
        for key, autoscaler in self._autoscalers.items():
            used.setdefault(key.partition("/")[0], autoscaler.origin)
        first_spellings: dict[str, str] = {}
        for name in sorted(used, key=lambda name: name != folded(name)):
            if (other := first_spellings.setdefault(folded(name), name)) != name:
                cause = f"namespace: {name!r} differs from {other!r} only in how it is typed"
                self._fail(used[name].at("metadata", "namespace").error(cause))

    def _add_custom_resources(self) -> None:
        """Where the input also has what an operator has made, that is what counts."""
        if not any(pod.phase for pod in self._pods.values()):
            self._custom[:0] = self._operated
        if not self._custom:
            return
        running = {(pod.namespace, pod.owner): pod for pod in self._pods.values()}
        pod_owners = set(running)
        delegating: set[tuple[str, Owner | None]] = set()
        for workload, owner, _ in self._controllers.values():
            is_step = workload.kind in INTERMEDIATE_KINDS
            (pod_owners if is_step else delegating).add((workload.namespace, owner))
        made = {(each[0].namespace, each[0].pod_owner) for each in self._custom}
        delegating |= {(ns, self._gangs.parent_of(ns, it)) for ns, it in made | pod_owners if it}
        for workloads in self._custom:
            namespace, owner = identity = workloads[0].namespace, workloads[0].pod_owner
            has_made = identity in delegating or (len(workloads) > 1 and identity in pod_owners)
            has_made |= any(is_running_elsewhere(each, running) for each in workloads)
            # What is made for a queued gang is suspended too, so the gang's own object counts.
            top = owner and (self._gangs.parent_of(namespace, owner) or owner)
            if top and self._gangs.is_queued(workload_key(namespace, *top)):
                has_made = top != owner
            if has_made:
                self._superseded += workloads
                continue
            for each in workloads:
                workload = as_it_runs(each, running.get(identity))
                self._keep(self._controllers, each.key, DeclaredWorkload(workload), each.origin)

    def _read_list(self, document: Document, item_kind: str) -> None:
        with _reading(document) as advance:
            for item, copies in document.items_with_copies():
                pod = self._read_item(item, item_kind, has_copies=copies is not None)
                if copies and pod and (replicas := copied_pods(pod, copies)):
                    self._add_replicas(replicas)
                elif copies:
                    for copy in copies.documents:
                        self._read_item(copy, item_kind)
                advance(1 + len(copies.origins) if copies else 1)

    def _read_item(self, item: Document, item_kind: str, *, has_copies: bool = False) -> Pod | None:
        """Returns it if it is a pod."""
        try:
            kind = kind_of(item, item_kind)
            if kind == "Pod":
                return self._read_pod(item, has_copies=has_copies)
            if not kind:
                raise item.origin.error("this item of the List has no 'kind'")
            self._read_object(item, kind)
        except InputError as error:
            self._fail(error)
        return None

    def _read_pod(self, document: Document, *, has_copies: bool = False) -> Pod:
        decoder = self._pod_decoder
        pod = decoder.decoded(document) if has_copies else decoder.pod(document)
        self._add_pod(pod)
        return pod

    def _add_pod(self, pod: Pod) -> None:
        key = pod.key
        earlier = self._pods.get(key)
        if earlier is not None and earlier.phase and not pod.phase:
            # The manifest of a pod that runs: the pod keeps its node.
            self._supersede(earlier)
            self._pods[key] = replace(earlier, spec=pod.spec)
        else:
            self._keep(self._pods, key, pod, pod.origin)

    def _add_replicas(self, pods: Sequence[Pod]) -> None:
        known = self._pods
        for pod in pods:
            if known.setdefault(pod.key, pod) is not pod:
                self._add_pod(pod)

    def _keep(self, objects: dict[str, T], key: str, value: T, origin: Origin) -> None:
        """As with `kubectl apply`, the last definition of an object wins."""
        if key in objects:
            earlier, note = objects[key], defined_again(key, origin)
            self._cluster.skipped.append(note)
            self._supersede(earlier)
            if isinstance(earlier, DeclaredWorkload) and isinstance(value, DeclaredWorkload):
                self._redefined.append((earlier.workload, value.workload, note))
        objects[key] = value

    def _forget_manifests_beside_dumps(self) -> None:
        """A manifest is there to stand for the object in the dump, so nothing is left out."""
        dumps = dump_files(self._cluster) if self._redefined else set()
        expected = {
            id(note)
            for earlier, later, note in self._redefined
            if is_dumped(earlier, dumps) and not is_dumped(later, dumps)
        }
        self._cluster.skipped[:] = [n for n in self._cluster.skipped if id(n) not in expected]

    def _supersede(self, earlier: object) -> None:
        if isinstance(earlier, DeclaredWorkload) and earlier.owner is None:
            self._superseded.append(earlier.workload)
        elif isinstance(earlier, Pod) and earlier.owner is None:
            identity = "Pod", earlier.name, earlier.namespace, earlier.spec
            annotations, origin = earlier.annotations, earlier.origin
            self._superseded.append(Workload(*identity, annotations=annotations, origin=origin))


def _reading(document: Document) -> AbstractContextManager[progress.Advance]:
    if document.item_count < MIN_ITEMS_WITH_PROGRESS:
        return nullcontext(lambda _amount: None)
    return progress.task(f"Reading {document.origin.file}", document.item_count)


def _is_accounted_for(document: Document) -> bool:
    """An ApplicationSet is reported as not expanded, and a cluster's resource is kept to patch."""
    is_kept = is_operated(document) and value_at(document.data, ("metadata", "uid"))
    return bool(is_kept) or (document.kind == APPLICATION_SET[1] and not document.origin.path)


def _misspelt_kind(document: Document, kind: str) -> str | None:
    """The built-in kind that was meant. An operator's group, which has a dot, may use any name."""
    for group, known in (APPLICATION, FLUX_KUSTOMIZATION, HELM_RELEASE):
        if kind != known and (api_group(document.api_version), folded(kind)) == (
            group,
            known.lower(),
        ):
            return known
    spelling = _KINDS_BY_FOLDED.get(folded(kind))
    if spelling and "." not in document.api_version:
        return spelling
    return kind_meant(kind, document.api_version)


def _folder(origin: Origin) -> PurePath:
    return PurePath(origin.file).parent
