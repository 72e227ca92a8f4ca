"""A small cluster's metrics, with each trap that a naive query falls into."""

from tests.support.prometheus import Metrics

MIB = 2**20
HOUR = 3600
END = 1_740_830_400
UNTIL = "2025-03-01T12:00Z"
#: Over a day, so that it spans two slices.
START = END - 26 * HOUR
SPIKE = END - 24 * HOUR + 7
RESET = END - 5 * HOUR + 127
OOM = END - 3 * HOUR + 7
JOB_STARTS = [END - 20 * HOUR, END - 8 * HOUR]


def scrapes(start=START, end=END, every=60):
    return range(start + 7, end, every)


class Cluster(Metrics):
    def state(self, name, times, value=1, namespace="shop", **labels):
        """From two replicas of kube-state-metrics."""
        for instance in ("ksm-0", "ksm-1"):
            own = {"namespace": namespace, "instance": instance, "cluster": "prod"}
            self.add(f"kube_{name}", own | labels, times, value)

    def usage(self, pod, times, cpu_seconds, memory, container="app", namespace="shop"):
        """From two scrape jobs, beside the pod's own cgroup and its sandbox."""
        for job, name in [("kubelet", container), ("cadvisor", container), ("kubelet", "POD")]:
            labels = {"namespace": namespace, "pod": pod, "container": name, "job": job}
            labels |= {"cluster": "prod", "id": container}
            self.add("container_cpu_usage_seconds_total", labels, times, cpu_seconds)
            self.add("container_memory_working_set_bytes", labels, times, memory)
        del labels["container"]
        self.add("container_memory_working_set_bytes", labels, times, 9000 * MIB)

    def pod(self, name, owner, times, cores, memory):
        kind, owner_name = owner.split("/")
        self.state("pod_owner", times[::5], pod=name, owner_kind=kind, owner_name=owner_name)
        self.state("pod_created", times[::5], times[0], pod=name)
        for part, resource, value in [
            ("requests", "cpu", cores),
            ("requests", "memory", memory),
            ("limits", "memory", memory),
        ]:
            labels = {"pod": name, "container": "app", "resource": resource, "uid": str(times[0])}
            self.state(f"pod_container_resource_{part}", times[::4], value, **labels)


def steady(cores):
    return lambda time: (time - START) * cores


def planted():
    cluster = Cluster()
    for plant in (_web, _database, _nightly, _trainer, _others):
        plant(cluster)
    return cluster


def _web(cluster):
    """A dead pod has the spike. The live one has a counter reset and a sidecar."""
    old, new = scrapes(end=END - 12 * HOUR), scrapes(END - 12 * HOUR)
    cluster.usage("web-old", old, steady(0.5), lambda t: (900 if t == SPIKE else 200) * MIB)
    cluster.pod("web-old", "ReplicaSet/web-v1", old, 4, 4096 * MIB)
    cluster.usage("web-new", new, lambda t: (t - (RESET if t >= RESET else START)) / 2, 200 * MIB)
    cluster.usage("web-new", new, steady(0.01), 30 * MIB, container="proxy")
    cluster.pod("web-new", "ReplicaSet/web-v2", new, 2, 2048 * MIB)
    sidecar = {"pod": "web-new", "container": "proxy"}
    cluster.state(
        "pod_container_status_restarts_total", new[::4], 0, pod="web-new", container="app"
    )
    cluster.state("pod_init_container_status_restarts_total", new[::4], 0, **sidecar)
    cluster.state("pod_init_container_info", new[::4], restart_policy="Always", **sidecar)
    cluster.state("pod_init_container_resource_requests", new[::4], 0.1, resource="cpu", **sidecar)
    for name, times in [("web-v1", old), ("web-v2", new)]:
        owner = {"owner_kind": "Deployment", "owner_name": "web"}
        cluster.state("replicaset_owner", times[::5], replicaset=name, **owner)
    now = scrapes(END - 600)
    cluster.state("deployment_spec_replicas", now, 3, deployment="web")
    hpa = {"horizontalpodautoscaler": "scaler", "container": "kube-state-metrics"}
    target = {"scaletargetref_kind": "Deployment", "scaletargetref_name": "web"}
    metric = {"metric_name": "cpu", "metric_target_type": "utilization"}
    cluster.state("horizontalpodautoscaler_info", now, **hpa, **target)
    cluster.state("horizontalpodautoscaler_spec_min_replicas", now, 2, **hpa)
    cluster.state("horizontalpodautoscaler_spec_max_replicas", now, 9, **hpa)
    cluster.state("horizontalpodautoscaler_spec_target_metric", now, 60, **hpa, **metric)


def _database(cluster):
    """Made again under the same name with a smaller request, throttled, and OOM-killed once."""
    times, own = scrapes(END - 6 * HOUR), {"pod": "db-0", "container": "app"}
    cluster.usage("db-0", times, steady(1), 1000 * MIB)
    cluster.pod("db-0", "StatefulSet/db", scrapes(END - 6 * HOUR, END - 4 * HOUR), 8, 1024 * MIB)
    cluster.pod("db-0", "StatefulSet/db", scrapes(END - 4 * HOUR), 1, 1024 * MIB)
    cluster.state("pod_container_info", times[::4], image="docker.io/library/cassandra:5", **own)
    for name, rate in [("periods", 10), ("throttled_periods", 2.5)]:
        labels = own | {"namespace": "shop", "cluster": "prod"}
        cluster.add(f"container_cpu_cfs_{name}_total", labels, times, steady(rate))
    cluster.state("pod_container_status_restarts_total", times, lambda t: 4 + (t >= OOM), **own)
    reason = "pod_container_status_last_terminated_reason"
    cluster.state(reason, scrapes(OOM - 7), reason="OOMKilled", **own)


def _nightly(cluster):
    """Runs for two minutes at two cores. The second run is OOM-killed and not restarted."""
    for run, start in enumerate(JOB_STARTS):
        pod, times = f"nightly-{run}-x", scrapes(start, start + 120, 30)
        cluster.usage(pod, times, lambda t, start=start: (t - start) * 2, 64 * MIB)
        cluster.pod(pod, f"Job/nightly-{run}", times, 1, 128 * MIB)
        owner = {"owner_kind": "CronJob", "owner_name": "nightly"}
        cluster.state("job_owner", times, job_name=f"nightly-{run}", **owner)
    after = scrapes(start + 400, start + HOUR)
    cluster.state("pod_restart_policy", after, pod=pod, type="Never")
    reason = "pod_container_status_terminated_reason"
    cluster.state(reason, after, pod=pod, container="app", reason="OOMKilled")
    cluster.state("cronjob_info", scrapes(END - 600), cronjob="nightly")


def _trainer(cluster):
    """Two GPUs, as dcgm-exporter's series look after a scrape job has renamed their labels."""
    times = scrapes(END - HOUR)
    cluster.usage("train", times, steady(3), 500 * MIB)
    cluster.pod("train", "<none>/<none>", times, 4, 1024 * MIB)
    for gpu, percent, used_mib in [("0", 80, 30_000), ("1", 20, 1000)]:
        labels = {
            "exported_namespace": "shop",
            "exported_pod": "train",
            "exported_container": "app",
        }
        labels |= {"namespace": "gpu", "pod": "dcgm", "gpu": gpu, "cluster": "prod"}
        cluster.add("DCGM_FI_DEV_GPU_UTIL", labels, times, percent)
        cluster.add("DCGM_FI_DEV_FB_USED", labels, times, used_mib)


def _others(cluster):
    """A deleted workload, and a namespace with rare scrapes and no kube-state-metrics."""
    times = scrapes(END - 9 * HOUR, END - 8 * HOUR)
    cluster.usage("gone-1", times, steady(1), 100 * MIB)
    cluster.pod("gone-1", "DaemonSet/gone", times, 1, 100 * MIB)
    rarely = scrapes(END - 6 * HOUR, every=300)
    cluster.usage("api-7d9f8c6b5-x2kqp", rarely, steady(0.25), 100 * MIB, namespace="bare")
