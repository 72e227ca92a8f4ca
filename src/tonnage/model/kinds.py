"""Tells Kubernetes' own kinds from those of the same name in another API group."""

import difflib
import functools

_CORE = ("",)
_APPS = ("apps", "extensions")
#: The kinds that tonnage knows by name, with the groups that serve or once served them.
_GROUPS = {
    **dict.fromkeys(("Pod", "Node", "Namespace", "Service", "ReplicationController"), _CORE),
    **dict.fromkeys(("LimitRange", "ResourceQuota"), _CORE),
    **dict.fromkeys(("PersistentVolume", "PersistentVolumeClaim"), _CORE),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), _APPS),
    **dict.fromkeys(("Job", "CronJob"), ("batch",)),
    **dict.fromkeys(("StorageClass", "CSINode", "CSIDriver"), ("storage.k8s.io",)),
    **dict.fromkeys(("CSIStorageCapacity", "VolumeAttachment"), ("storage.k8s.io",)),
    **dict.fromkeys(("DeviceClass", "ResourceSlice"), ("resource.k8s.io",)),
    **dict.fromkeys(("ResourceClaim", "ResourceClaimTemplate"), ("resource.k8s.io",)),
    "HorizontalPodAutoscaler": ("autoscaling",),
    "PodDisruptionBudget": ("policy",),
    "PriorityClass": ("scheduling.k8s.io",),
    "RuntimeClass": ("node.k8s.io",),
    "PodMetrics": ("metrics.k8s.io",),
    "KubeSchedulerConfiguration": ("kubescheduler.config.k8s.io",),
    "ScaledObject": ("keda.sh", "keda.k8s.io"),
}

ROLLOUT = "Rollout"
VOLCANO_JOB = "Job.batch.volcano.sh"


def api_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def qualified_kind(kind: str, api_version: str) -> str:
    """A look-alike carries its group, as in kubectl: `StatefulSet.apps.kruise.io`.

    So it equals no built-in kind, wherever kinds are compared. Every operator's group has a dot;
    a group without one is a slip of the pen, and leaves the kind as it is.
    """
    if kind not in _GROUPS:
        return kind
    group = api_group(api_version)
    return kind if "." not in group or group in _GROUPS[kind] else f"{kind}.{group}"


@functools.lru_cache(maxsize=1024)
def kind_meant(kind: str, api_version: str) -> str | None:
    """The kind of the same built-in group that this one misses by a letter or two, if any."""
    group = api_group(api_version)
    if kind in _GROUPS or "." in group or not (group or api_version == "v1"):
        return None
    known = [each for each, groups in _GROUPS.items() if group in groups]
    swapped = [each for each in known if sorted(each) == sorted(kind)]
    return next(iter(swapped or difflib.get_close_matches(kind, known, 1, cutoff=0.85)), None)


def plain_kind(kind: str) -> str:
    """The kind without its group, as metrics and usage tables spell it."""
    return kind.partition(".")[0]


def is_custom(kind: str) -> bool:
    return kind not in _GROUPS
