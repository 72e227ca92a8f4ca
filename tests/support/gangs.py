"""The objects of gangs as plain dicts."""

from tests.support.builders import node, pod, pod_spec

GPU = "nvidia.com/gpu"
QUEUED = {"kueue.x-k8s.io/queue-name": "team"}
CREATED, STARTED, ENDED = (f"2026-03-01T0{hour}:00:00Z" for hour in (1, 2, 3))


def gpu_node(name, gpus=8, labels=None):
    return node(name, "96", "768Gi", labels, {GPU: str(gpus)})


def gpu_pod(name, gpus, **fields):
    return pod(name, limits={GPU: str(gpus)}, **fields)


def template(gpus=8, **spec):
    return {"spec": pod_spec(limits={GPU: str(gpus)}, **spec)}


def api_object(api_version, kind, spec, name="train", labels=None, owner=None, **status):
    """`owner` is another such object."""
    metadata = {"name": name, "labels": labels or {}, "creationTimestamp": CREATED}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        metadata["ownerReferences"] = [{**reference, **owner["metadata"], "controller": True}]
    whole = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
    return whole | {"status": status}


def job(pods, gpus=8, suspend=False, labels=QUEUED, spec=None, **fields):
    own = {"parallelism": pods, "suspend": suspend, "template": template(gpus, **(spec or {}))}
    return api_object("batch/v1", "Job", own, labels=labels, **fields)


def pytorch_job(workers, gpus=8, spec=None, **fields):
    roles = {"Master": 1, "Worker": workers}
    specs = {role: {"replicas": count, "template": template(gpus)} for role, count in roles.items()}
    own = {"pytorchReplicaSpecs": specs, **(spec or {})}
    return api_object("kubeflow.org/v1", "PyTorchJob", own, **fields)


def job_set(workers, suspend=False, **fields):
    jobs = [
        {"name": name, "template": {"spec": {"parallelism": count, "template": template()}}}
        for name, count in (("driver", 1), ("workers", workers))
    ]
    spec = {"replicatedJobs": jobs, "suspend": suspend}
    return api_object("jobset.x-k8s.io/v1alpha2", "JobSet", spec, **fields)


def ray_cluster_spec(workers):
    group = {"groupName": "gpu", "replicas": workers, "template": template()}
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [group]}


def ray_job(workers, **fields):
    return api_object(
        "ray.io/v1", "RayJob", {"rayClusterSpec": ray_cluster_spec(workers)}, **fields
    )


def leader_worker_set(groups, size, **fields):
    spec = {
        "replicas": groups,
        "leaderWorkerTemplate": {"size": size, "workerTemplate": template()},
    }
    return api_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec, **fields)


def volcano_job(pods, minimum, **fields):
    task = {"name": "worker", "replicas": pods, "template": template()}
    spec = {"minAvailable": minimum, "queue": "research", "tasks": [task]}
    return api_object("batch.volcano.sh/v1alpha1", "Job", spec, **fields)


def condition(kind, time, status="True"):
    return {"type": kind, "status": status, "lastTransitionTime": time}
