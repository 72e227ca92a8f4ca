"""Attach limits, storage classes and claims of every kind, laid over a finished scenario."""

from collections import defaultdict

from tests.support.scenarios.parts import HOSTNAME, ZONE, ZONES, Dice, Json, expression, manifest

_API = "storage.k8s.io/v1"
_DISK, _FILE, _POOL = "disk.example", "file.example", "pool.example"
_EBS = "ebs.csi.aws.com"


class _Storage:
    def __init__(self, rng: Dice, nodes: list[str]) -> None:
        self.rng, self.nodes = rng, nodes
        self.items: list[Json] = []

    def add_drivers(self) -> None:
        rng = self.rng
        for node in self.nodes:
            drivers = [
                {"name": name, "nodeID": node, "allocatable": {"count": rng.choice(counts)}}
                for name, counts in ((_DISK, [1, 2, 3, 5]), (_FILE, [1, 2]), (_EBS, [1, 2]))
                if rng.chance(0.9)
            ]
            csi_node = manifest(_API, "CSINode", node, spec={"drivers": drivers})
            migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
            csi_node["metadata"]["annotations"] = migrated
            self.items += [csi_node] if rng.chance(0.95) else []
            if rng.chance(0.5):
                report = manifest(_API, "CSIStorageCapacity", node, "default")
                report["nodeTopology"] = {"matchLabels": {HOSTNAME: node}}
                report[rng.choice(["capacity", "maximumVolumeSize"])] = rng.choice(["5Gi", "50Gi"])
                self.items.append(report | {"storageClassName": "pooled"})
            for index in range(rng.choice([0, 0, 1, 2])):
                local = {"local": {"path": "/disk"}, "storageClassName": "local"}
                self._volume(f"{node}-{index}", local, expression(HOSTNAME, "In", node))
            if rng.chance(0.15):
                source = {"persistentVolumeName": self._volume(f"left-{node}", _csi(_DISK, node))}
                spec = {"attacher": _DISK, "nodeName": node, "source": source}
                self.items.append(manifest(_API, "VolumeAttachment", node, spec=spec))
        self.items.append(manifest(_API, "CSIDriver", _POOL, spec={"storageCapacity": True}))

    def add_classes(self) -> None:
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": list(ZONES[1:])}]}]
        classes: dict[str, Json] = {
            "standard": {"provisioner": _DISK},
            "zonal": {"provisioner": _DISK, "allowedTopologies": zones},
            "pooled": {"provisioner": _POOL},
            "local": {"provisioner": "kubernetes.io/no-provisioner"},
            "at-once": {"provisioner": _DISK, "volumeBindingMode": "Immediate"},
        }
        for name, body in classes.items():
            stated = {"volumeBindingMode": "WaitForFirstConsumer", **body}
            self.items.append(manifest(_API, "StorageClass", name, **stated))
            if name == "standard":
                default = {"storageclass.kubernetes.io/is-default-class": "true"}
                self.items[-1]["metadata"]["annotations"] = default

    def mount(self, pods: list[Json]) -> None:
        """Give the replicas of one workload the same kinds of volume."""
        changes = [self._own, self._own, self._shared, self._shared, self._in_tree]
        if "nodeName" not in pods[0]["spec"]:
            changes += [self._exclusive, self._ephemeral, self._local, self._broken]
            changes += [self._unbound] * 2
        for index in range(self.rng.choice([0, 1, 1, 2, 3])):
            sources = self.rng.choice(changes)(pods, index)
            for pod, source in zip(pods, sources, strict=True):
                pod["spec"].setdefault("volumes", []).append({"name": f"v{index}", **source})

    def _own(self, pods: list[Json], index: int) -> list[Json]:
        zones = [expression(ZONE, "In", self.rng.choice(ZONES)), None]
        return [self._bound(pod, index, _DISK, place=self.rng.choice(zones)) for pod in pods]

    def _in_tree(self, pods: list[Json], index: int) -> list[Json]:
        return [self._bound(pod, index, _EBS) for pod in pods]

    def _shared(self, pods: list[Json], index: int) -> list[Json]:
        driver = self.rng.choice([_DISK, _FILE])
        return [self._bound(pods[0], index, driver, "ReadWriteMany")] * len(pods)

    def _exclusive(self, pods: list[Json], index: int) -> list[Json]:
        claims = [self._bound(pod, index, _DISK, "ReadWriteOncePod") for pod in pods[::2]]
        return [claims[position // 2] for position in range(len(pods))]

    def _unbound(self, pods: list[Json], index: int) -> list[Json]:
        spec = self._spec(self.rng.choice([None, "zonal", "pooled"]))
        return [self._claim(pod, index, spec, "Pending") for pod in pods]

    def _ephemeral(self, pods: list[Json], _: int) -> list[Json]:
        spec = self._spec(self.rng.choice([None, "zonal", "pooled"]))
        return [{"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}] * len(pods)

    def _local(self, pods: list[Json], index: int) -> list[Json]:
        # In the queue's order a pod is never preempted in the run that binds its volume.
        for pod in pods:
            pod["spec"]["priorityClassName"] = "polite"
        spec = self._spec("local")
        return [self._claim(pod, index, spec, "Pending") for pod in pods]

    def _broken(self, pods: list[Json], index: int) -> list[Json]:
        sources = self._own(pods, index)
        fault = self.rng.choice(["immediate", "missing", "deleted", "lost"])
        claim = next(each for each in reversed(self.items) if "resources" in each["spec"])
        if fault == "immediate":
            claim |= {"spec": self._spec("at-once"), "status": {"phase": "Pending"}}
            del claim["metadata"]["annotations"]
        elif fault == "missing":
            sources[-1] = {"persistentVolumeClaim": {"claimName": "missing"}}
            pods[-1]["status"] = {"phase": "Pending"}
        elif fault == "deleted":
            claim["metadata"]["deletionTimestamp"] = "2025-01-01T01:00:00Z"
        else:
            claim["status"] = {"phase": "Lost"}
        return sources

    def _spec(self, storage_class: str | None, mode: str = "ReadWriteOnce") -> Json:
        size = {"storage": self.rng.choice(["1Gi", "10Gi"])}
        spec: Json = {"accessModes": [mode], "resources": {"requests": size}}
        return spec if storage_class is None else spec | {"storageClassName": storage_class}

    def _bound(
        self,
        pod: Json,
        index: int,
        driver: str,
        mode: str = "ReadWriteOnce",
        place: Json | None = None,
    ) -> Json:
        name = f"{pod['metadata']['name']}-{index}"
        source = _csi(driver, name)
        if driver == _EBS:
            source = {"awsElasticBlockStore": {"volumeID": f"vol-{name}"}}
        self._volume(name, source | {"accessModes": [mode]}, place, "Bound")
        mount = self._claim(pod, index, self._spec("", mode) | {"volumeName": name}, "Bound")
        self.items[-1]["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        return mount

    def _claim(self, pod: Json, index: int, spec: Json, phase: str) -> Json:
        name, namespace = f"{pod['metadata']['name']}-{index}", pod["metadata"]["namespace"]
        body = {"spec": spec, "status": {"phase": phase}}
        self.items.append(manifest("v1", "PersistentVolumeClaim", name, namespace, **body))
        return {"persistentVolumeClaim": {"claimName": name}}

    def _volume(
        self, name: str, source: Json, place: Json | None = None, phase: str = "Available"
    ) -> str:
        spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}, **source}
        if place:
            spec["nodeAffinity"] = {
                "required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}
            }
        self.items.append(
            manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": phase})
        )
        return name


def _csi(driver: str, handle: str) -> Json:
    return {"csi": {"driver": driver, "volumeHandle": handle}}


def add_storage(items: list[Json], rng: Dice) -> list[Json]:
    """Change the pods in place, and return the further objects that they need."""
    storage = _Storage(rng, [each["metadata"]["name"] for each in items if each["kind"] == "Node"])
    storage.add_classes()
    storage.add_drivers()
    by_app = defaultdict(list)
    for pod in (each for each in items if each["kind"] == "Pod"):
        by_app[pod["metadata"]["labels"]["app"]].append(pod)
    for pods in by_app.values():
        storage.mount(pods)
    return storage.items
