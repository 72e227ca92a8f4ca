"""Tells Kubernetes' own kinds from those of the same name in another API group."""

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


def plain_kind(kind: str) -> str:
    """The kind without its group, as metrics and usage tables spell it."""
    return kind.partition(".")[0]


def is_custom(kind: str) -> bool:
    return kind not in _GROUPS
