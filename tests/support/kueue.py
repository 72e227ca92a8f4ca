"""Kueue's objects as plain dicts."""

from tests.support.gangs import CREATED, GPU, condition, template

API = "kueue.x-k8s.io/v1beta2"


def kueue_object(kind, name, spec, **metadata):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def groups(gpus, others=(), **limits):
    """`gpus` is the quota of one flavor, or the quotas by flavor. `others` are plentiful."""
    by_flavor = gpus if isinstance(gpus, dict) else {"default": gpus}
    plenty = [{"name": name, "nominalQuota": "1Pi"} for name in others]
    flavors = [
        {"name": name, "resources": [{"name": GPU, "nominalQuota": quota, **limits}, *plenty]}
        for name, quota in by_flavor.items()
    ]
    return [{"coveredResources": [GPU, *others], "flavors": flavors}]


def cluster_queue(name, gpus, cohort="all", own="Never", reclaim="Never", limits=None, **spec):
    preemption = {"withinClusterQueue": own, "reclaimWithinCohort": reclaim}
    stated = {
        "cohortName": cohort,
        "namespaceSelector": {},
        "resourceGroups": groups(gpus, spec.pop("others", ()), **limits or {}),
        "preemption": preemption | spec.pop("preemption", {}),
    }
    return kueue_object("ClusterQueue", name, stated | spec)


def cohort(name, gpus, parent=""):
    return kueue_object("Cohort", name, {"parentName": parent, "resourceGroups": groups(gpus)})


def local_queue(name, target=None):
    return kueue_object("LocalQueue", name, {"clusterQueue": target or name})


def flavor(name, **spec):
    return kueue_object("ResourceFlavor", name, spec)


def configuration(**fields):
    return {"apiVersion": f"config.{API}", "kind": "Configuration", **fields}


def workload(name, pods=1, gpus=8, times=(CREATED,), queue="team", priority=0, **metadata):
    """`times` are those of its creation, admission and end, as far as it has come."""
    pod_sets = [{"name": "main", "count": pods, "template": template(gpus)}]
    spec = {"queueName": queue, "priority": priority, "podSets": pod_sets}
    made = kueue_object("Workload", name, spec, creationTimestamp=times[0], **metadata)
    steps = zip([("QuotaReserved", "Admitted"), ("Finished",)], times[1:], strict=False)
    made["status"] = {"conditions": [condition(each, at) for kinds, at in steps for each in kinds]}
    if times[1:]:
        made["status"]["admission"] = {"clusterQueue": queue}
    return made
