"""A running Kubernetes cluster, read through its API."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from tonnage import progress
from tonnage.errors import InputError, MissingExtraError
from tonnage.model.kueue import KUEUE_GROUP, MANAGER_CONFIG_MAP, MANAGER_NAMESPACE
from tonnage.model.node_autoscalers import PRIORITY_CONFIG_MAP, STATUS_CONFIG_MAP
from tonnage.model.result import Skipped
from tonnage.sources.files import PathLike
from tonnage.sources.manifests import ClusterReader

if TYPE_CHECKING:
    from tonnage.sources.kubernetes.api_client import ApiClient, ApiRefusal


class ApiResource(NamedTuple):
    """A kind of object that is listed, and what is lost if it cannot be."""

    #: Empty for the core group.
    group: str
    version: str
    plural: str
    #: What a result lacks if it cannot be listed. None where no result could be trusted.
    loss: str | None
    namespaced: bool = True
    #: Set where only the object of this name in the namespace `home` is wanted.
    only: str = ""
    home: str = "kube-system"
    #: The versions to try in turn where a cluster does not serve `version`.
    older: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None) -> str:
        namespace = self.home if self.only else namespace
        root = f"/apis/{self.group}" if self.group else "/api"
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{root}/{self.version}{scope}/{self.plural}"


_INFERRED = "their workloads are inferred from their pods"
_UNZONED = "pods are not tied to the zones of their volumes"
_UNSPREAD = "the default topology spread of some pods is not known"
_CLASSLESS = "pods that do not exist yet get nothing from their class"
_NO_CAPACITY = "free storage is not known"
_DETACHED = "only the volumes of running pods count as attached"
_STORAGE = "storage.k8s.io"

NODES = ApiResource("", "v1", "nodes", None, namespaced=False)
SERVICES = ApiResource("", "v1", "services", _UNSPREAD)
POD_METRICS = ApiResource("metrics.k8s.io", "v1beta1", "pods", "current usage is not known")
_UNSET = "a replay infers the node autoscaler's settings"
#: Most clusters lack some of these, and nothing is lost by that.
AUTOSCALER_SETTINGS = (
    ApiResource("karpenter.sh", "v1", "nodepools", _UNSET, namespaced=False),
    ApiResource("", "v1", "configmaps", _UNSET, only=STATUS_CONFIG_MAP),
    ApiResource("", "v1", "configmaps", _UNSET, only=PRIORITY_CONFIG_MAP),
)
_UNQUEUED = "any quotas of Kueue are not known"
_UNFAIR = "Kueue is taken to have its default settings"
#: Without the first, the others are not asked for.
KUEUE_OBJECTS = (
    *(
        ApiResource(KUEUE_GROUP, "v1beta2", plural, _UNQUEUED, False, older=("v1beta1",))
        for plural in ("clusterqueues", "cohorts", "resourceflavors", "workloadpriorityclasses")
    ),
    ApiResource(KUEUE_GROUP, "v1beta2", "localqueues", _UNQUEUED, older=("v1beta1",)),
    ApiResource(KUEUE_GROUP, "v1beta2", "workloads", _UNQUEUED, older=("v1beta1",)),
    ApiResource("", "v1", "configmaps", _UNFAIR, only=MANAGER_CONFIG_MAP, home=MANAGER_NAMESPACE),
)
_UNCLAIMED = "any device claims are not modelled"
DEVICE_OBJECTS = tuple(
    ApiResource("resource.k8s.io", "v1", plural, _UNCLAIMED, namespaced, older=("v1beta1",))
    for plural, namespaced in (
        ("resourceslices", False),
        ("deviceclasses", False),
        ("resourceclaims", True),
        ("resourceclaimtemplates", True),
    )
)
_UNGANGED = "gangs are inferred from their pods, and those in a queue are not seen"
GANG_OBJECTS = tuple(
    ApiResource(group, version, plural, _UNGANGED)
    for group, version, plurals in (
        ("jobset.x-k8s.io", "v1alpha2", ["jobsets"]),
        ("leaderworkerset.x-k8s.io", "v1", ["leaderworkersets"]),
        ("kubeflow.org", "v1", ["pytorchjobs", "tfjobs", "xgboostjobs", "paddlejobs", "jaxjobs"]),
        ("kubeflow.org", "v2beta1", ["mpijobs"]),
        ("trainer.kubeflow.org", "v1alpha1", ["trainjobs"]),
        ("ray.io", "v1", ["rayjobs", "rayclusters"]),
        ("batch.volcano.sh", "v1alpha1", ["jobs"]),
        ("scheduling.volcano.sh", "v1beta1", ["podgroups"]),
        ("scheduling.x-k8s.io", "v1alpha1", ["podgroups"]),
    )
    for plural in plurals
)
_UNOWNED = "what they own cannot be resized"
#: What would undo a change to a workload or its autoscaler, and so is patched in its place.
OWNER_OBJECTS = tuple(
    ApiResource(group, versions[0], plural, _UNOWNED, older=tuple(versions[1:]))
    for group, versions, plurals in (
        ("argoproj.io", ["v1alpha1"], ["rollouts"]),
        ("keda.sh", ["v1alpha1"], ["scaledobjects"]),
        ("postgresql.cnpg.io", ["v1"], ["clusters"]),
        ("acid.zalan.do", ["v1"], ["postgresqls"]),
        ("k8s.mariadb.com", ["v1alpha1"], ["mariadbs"]),
        ("rabbitmq.com", ["v1beta1"], ["rabbitmqclusters"]),
        ("monitoring.coreos.com", ["v1"], ["prometheuses", "alertmanagers", "thanosrulers"]),
        ("monitoring.coreos.com", ["v1alpha1"], ["prometheusagents"]),
        ("operator.victoriametrics.com", ["v1beta1"], ["vmagents", "vmalerts", "vmsingles"]),
        ("opentelemetry.io", ["v1beta1", "v1alpha1"], ["opentelemetrycollectors"]),
        ("kafka.strimzi.io", ["v1", "v1beta2"], ["kafkas", "kafkanodepools"]),
        ("elasticsearch.k8s.elastic.co", ["v1"], ["elasticsearches"]),
        ("kibana.k8s.elastic.co", ["v1"], ["kibanas"]),
        ("apm.k8s.elastic.co", ["v1"], ["apmservers"]),
        ("logstash.k8s.elastic.co", ["v1alpha1"], ["logstashes"]),
    )
    for plural in plurals
)
#: Pods come before nodes, so that a node that joins meanwhile leaves no pod without its node.
RESOURCES = (
    ApiResource("", "v1", "pods", None),
    NODES,
    ApiResource("", "v1", "namespaces", "namespace selectors see only names", namespaced=False),
    ApiResource("", "v1", "limitranges", "default requests are not applied to templates"),
    ApiResource("", "v1", "resourcequotas", "quotas are not checked"),
    SERVICES,
    ApiResource("", "v1", "replicationcontrollers", _INFERRED),
    ApiResource("", "v1", "persistentvolumeclaims", _UNZONED),
    ApiResource("", "v1", "persistentvolumes", _UNZONED, namespaced=False),
    ApiResource("apps", "v1", "deployments", _INFERRED),
    ApiResource("apps", "v1", "replicasets", _INFERRED),
    ApiResource("apps", "v1", "statefulsets", _INFERRED),
    ApiResource("apps", "v1", "daemonsets", _INFERRED),
    ApiResource("batch", "v1", "jobs", _INFERRED),
    ApiResource("batch", "v1", "cronjobs", _INFERRED),
    ApiResource("autoscaling", "v2", "horizontalpodautoscalers", "autoscalers are ignored"),
    ApiResource("policy", "v1", "poddisruptionbudgets", "disruption budgets are ignored"),
    ApiResource("scheduling.k8s.io", "v1", "priorityclasses", _CLASSLESS, namespaced=False),
    ApiResource("node.k8s.io", "v1", "runtimeclasses", _CLASSLESS, namespaced=False),
    ApiResource(_STORAGE, "v1", "storageclasses", "new volumes are not placed", namespaced=False),
    ApiResource(_STORAGE, "v1", "csinodes", "attach limits are not known", namespaced=False),
    ApiResource(_STORAGE, "v1", "csidrivers", _NO_CAPACITY, namespaced=False),
    ApiResource(_STORAGE, "v1", "csistoragecapacities", _NO_CAPACITY),
    ApiResource(_STORAGE, "v1", "volumeattachments", _DETACHED, namespaced=False),
    *AUTOSCALER_SETTINGS,
    *KUEUE_OBJECTS,
    *DEVICE_OBJECTS,
    *GANG_OBJECTS,
    *OWNER_OBJECTS,
    POD_METRICS,
)

_NAMESPACE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class LiveCluster:
    """A Kubernetes cluster, to pass where a command takes files. It is only ever listed.

    Nothing is contacted until a command reads it. Needs the `k8s` extra.

    Parameters
    ----------
    context
        A kubeconfig context. By default, the current one.
    kubeconfig
        A kubeconfig file. By default, those in `$KUBECONFIG`, or else `~/.kube/config`.
    namespace
        Read only this namespace. Nodes are then left out: they would look emptier than they are.
    """

    context: str | None = None
    kubeconfig: PathLike | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.namespace is not None and not _NAMESPACE_NAME.fullmatch(self.namespace):
            raise InputError(f"{self.namespace!r} is not the name of a namespace", "--namespace")

    def read_into(self, reader: ClusterReader) -> None:
        require_client()
        from tonnage.sources.kubernetes.api_client import ApiClient, ApiRefusal

        with (
            ApiClient(self.context, self.kubeconfig) as client,
            progress.task(f"Reading {client.source}", len(RESOURCES)) as advance,
        ):
            for resource in RESOURCES:
                try:
                    reason = self._read(resource, client, reader)
                except ApiRefusal as refusal:
                    reason = _reason_to_go_on(resource, refusal)
                if reason and Skipped(client.source, reason) not in reader.cluster.skipped:
                    reader.cluster.skipped.append(Skipped(client.source, reason))
                advance(1)

    def _read(
        self, resource: ApiResource, client: "ApiClient", reader: ClusterReader
    ) -> str | None:
        """Returns what was left out, if anything."""
        from tonnage.sources.kubernetes.api_client import ApiRefusal

        if resource is NODES and self.namespace:
            return f"nodes, and all namespaces but {self.namespace}, since one namespace was named"
        if resource in AUTOSCALER_SETTINGS and self.namespace:
            return None
        if resource in KUEUE_OBJECTS[1:] and not reader.cluster.kueue.cluster_queues:
            return None
        try:
            for page in client.pages(resource.path(self.namespace), resource.only):
                reader.read_document(page)
        except ApiRefusal as refusal:
            if not (resource.older and refusal.status == HTTPStatus.NOT_FOUND):
                raise
            older = resource._replace(version=resource.older[0], older=resource.older[1:])
            return self._read(older, client, reader)
        return None


def require_client() -> None:
    try:
        import tonnage.sources.kubernetes.api_client  # noqa: F401
    except ModuleNotFoundError as error:
        raise MissingExtraError("Reading a live cluster", "k8s") from error


def _reason_to_go_on(resource: ApiResource, refusal: "ApiRefusal") -> str | None:
    """Raises unless a result is still worth having without the resource."""
    if refusal.status == HTTPStatus.FORBIDDEN:
        if resource.loss is None:
            cause = (
                f"no permission to list {resource.name} ({refusal.message}). Ask for the role in "
                "docs/tasks/live-cluster.md, or name a namespace that you may read with --namespace"
            )
            raise InputError(cause, refusal.file) from refusal
        what = f"the ConfigMap {resource.only}" if resource.only else resource.name
        if resource in DEVICE_OBJECTS + GANG_OBJECTS:
            what = resource.group if resource in DEVICE_OBJECTS else "some kinds of gang"
        if resource in OWNER_OBJECTS:
            what = "some Rollouts, ScaledObjects or operators' resources"
        return f"no permission to list {what}, so {resource.loss}"
    optional = AUTOSCALER_SETTINGS + KUEUE_OBJECTS + DEVICE_OBJECTS + GANG_OBJECTS
    if resource in optional and refusal.status == HTTPStatus.NOT_FOUND:
        return None
    if resource in OWNER_OBJECTS:
        # An operator that is down takes its conversion webhook with it.
        is_absent = refusal.status == HTTPStatus.NOT_FOUND
        return None if is_absent else f"{resource.name} cannot be listed, so {resource.loss}"
    if resource is POD_METRICS:
        state = "not installed" if refusal.status == HTTPStatus.NOT_FOUND else "not answering"
        return f"metrics-server is {state}, so {resource.loss}"
    if refusal.status == HTTPStatus.NOT_FOUND and resource.loss is not None:
        return f"the cluster does not serve {resource.name} {resource.version}, so {resource.loss}"
    raise refusal
