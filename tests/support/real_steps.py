"""Loads a generated dump into a real control plane, and carries out a plan's steps on it."""

import contextlib
import copy
import time
from collections import Counter

from tests.support.control_plane import control_plane
from tests.support.kube_api import ApiError, collection_path, pod_key, pod_path
from tests.support.kubelet import running_kubelet
from tests.support.plain_cluster import (
    REQUIRED,
    by_kind,
    is_doomed,
    is_live,
    is_virtual,
    labels,
    node_from_step,
    resized,
)

#: In the order of creation, owners before what they own. The dump's Jobs have all ended.
_KINDS = (
    *("Node", "CSINode", "PersistentVolume", "PersistentVolumeClaim", "Deployment", "ReplicaSet"),
    *("StatefulSet", "DaemonSet", "HorizontalPodAutoscaler", "PodDisruptionBudget", "Pod"),
)
_REVISED_KINDS = ("StatefulSet", "DaemonSet")
#: With no change to any pod for this long, what has not happened never will.
_QUIET_SECONDS = 15


class StepError(Exception):
    """An eviction or patch was refused, or a pod was left without a node."""


@contextlib.contextmanager
def real_cluster(items):
    with control_plane() as plane:
        loaded = _load(plane, items)
        with running_kubelet(plane) as kubelet:
            plane.start_scheduler({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
            plane.start_controllers()
            nodes = by_kind(items)["Node"].values()
            doomed = {node["metadata"]["name"] for node in nodes if is_doomed(node)}
            cluster = RealCluster(plane, kubelet, loaded, doomed)
            cluster.hand_over()
            yield cluster


def _load(plane, items):
    """Returns the objects as stored, by kind and key."""
    kinds, stored = by_kind(copy.deepcopy(items)), []
    names = {each["metadata"].get("namespace") for each in items} - {None, "default", "kube-system"}
    plane.create_all([{"kind": "Namespace", "metadata": {"name": name}} for name in names])
    uids = {}
    for kind in _KINDS:
        for item in kinds[kind].values():
            if kind == "Pod" and not is_live(item):
                continue
            metadata = item["metadata"]
            made_up = metadata.pop("uid")
            del metadata["resourceVersion"]
            # Whatever deletes a real node also closes it to new pods.
            if metadata.pop("deletionTimestamp", None):
                item["spec"]["unschedulable"] = True
            for owner in metadata.get("ownerReferences", ()):
                owner["uid"] = uids.get((owner["kind"], owner["uid"]), owner["uid"])
            if kind in _REVISED_KINDS:
                item["spec"]["updateStrategy"] = {"type": "OnDelete"}
            stored.append(plane.api.create(item))
            uids[kind, made_up] = stored[-1]["metadata"]["uid"]
    return by_kind(stored)


def _path(item):
    return f"{collection_path(item)}/{item['metadata']['name']}"


def _is_daemon(pod):
    return pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"


def _is_bound(pod):
    return "nodeName" in pod["spec"]


def _is_unschedulable(pod):
    return any(
        each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())
    )


def _node_of(pod):
    """Its node or, for a DaemonSet's pod that has none yet, the one that it is made for."""
    if _is_bound(pod) or not _is_daemon(pod):
        return pod["spec"].get("nodeName")
    [term] = pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return term["matchFields"][0]["values"][0]


class RealCluster:
    """Made by `real_cluster`. Each step raises `StepError`, or ends with every pod running."""

    def __init__(self, plane, kubelet, loaded, doomed):
        self.plane, self.api, self.kubelet, self.loaded = plane, plane.api, kubelet, loaded
        #: Nodes that are down or deleting, and so may be removed with no drain.
        self.doomed = doomed
        pods = [pod for pod in loaded["Pod"].values() if not _is_daemon(pod)]
        self.wanted = Counter(labels(pod)["app"] for pod in pods)
        self.virtual = {n["metadata"]["name"] for n in loaded["Node"].values() if is_virtual(n)}
        #: Evictions made, and those among them that first had to wait for a budget.
        self.evictions = self.waits = 0
        #: By app, the pods of nodes that were lost anyway. They may wait until the last step.
        self.may_wait = Counter()

    def hand_over(self):
        """Make the loaded pods the controllers' current revision, so that none is replaced."""
        for kind in _REVISED_KINDS:
            for owner in self.loaded[kind].values():
                revision = {"labels": {"controller-revision-hash": self._revision(owner)}}
                for pod in self.loaded["Pod"].values():
                    if pod["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]:
                        self.api.call("PATCH", _path(pod), {"metadata": revision})
        # The controllers must see the labels before they may act on them.
        time.sleep(1)
        for owner in (each for kind in _REVISED_KINDS for each in self.loaded[kind].values()):
            strategy = {"updateStrategy": {"type": "RollingUpdate"}}
            self.api.call("PATCH", _path(owner), {"spec": strategy})
        self._settle()
        running = {pod["metadata"]["uid"] for pod in self.kubelet.pods()}
        lost = [k for k, pod in self.loaded["Pod"].items() if pod["metadata"]["uid"] not in running]
        assert not lost, f"the controllers replaced pods of the dump: {lost}"

    def _revision(self, owner):
        metadata = owner["metadata"]
        path = f"/apis/apps/v1/namespaces/{metadata['namespace']}/controllerrevisions"
        path += f"?labelSelector=app%3D{metadata['name']}"
        [found] = self.plane.wait("a revision", lambda: self.api.call("GET", path)["items"])
        name = found["metadata"]["name"]
        return name if owner["kind"] == "StatefulSet" else name.rpartition("-")[2]

    def carry_out(self, plan):
        for number, step in enumerate(plan["steps"], 1):
            try:
                self.take(step, plan["recommendations"])
            except (StepError, ApiError) as error:
                raise StepError(f"step {number} ({step['description']}): {error}") from error
        if not plan["unplaced"]:
            self.may_wait.clear()
        self._settle()

    def take(self, step, recommendations=()):
        match step["action"]:
            case "add-node":
                self._add_node(step)
            case "resize":
                own = [each for each in recommendations if each["workload"] == step["workload"]]
                self._resize(step["workload"], own, step.get("evict"))
            case "cordon" | "uncordon":
                for name in step["nodes"]:
                    closed = {"spec": {"unschedulable": step["action"] == "cordon"}}
                    self.api.call("PATCH", f"/api/v1/nodes/{name}", closed)
            case "evict":
                self._evict_named(step["pod"])
            case "drain":
                self._drain(step["node"])
                return
            case "remove-node":
                self._remove_node(step["node"])
            case unknown:
                raise StepError(f"no such action: {unknown}")
        self._settle()

    def homes(self):
        """Each pod's node, DaemonSets aside."""
        pods = self.kubelet.pods()
        return {pod_key(pod): _node_of(pod) for pod in pods if not _is_daemon(pod)}

    def _pods_on(self, name):
        return [pod for pod in self.kubelet.pods() if _node_of(pod) == name]

    def _add_node(self, step):
        self.api.create(node_from_step(step))
        # Every generated node runs a DaemonSet.
        self._until(lambda: self._pods_on(step["node"]), f"{step['node']} gets no DaemonSet pod")

    def _resize(self, workload, advice, evict):
        namespace, kind, name = workload.split("/")
        owner = self.loaded[kind].get(f"{namespace}/{name}")
        if owner is None:
            raise StepError(f"{workload} has no object to patch")
        spec = resized(owner["spec"]["template"]["spec"], advice)
        self.api.call("PATCH", _path(owner), {"spec": {"template": {"spec": spec}}})
        scaler = self.loaded["HorizontalPodAutoscaler"].get(f"{namespace}/{name}")
        if scaler and (target := advice[0]["cpu_target_utilisation"]):
            metrics = scaler["spec"]["metrics"]
            metrics[0]["resource"]["target"]["averageUtilization"] = round(target * 100)
            self.api.call("PATCH", _path(scaler), {"spec": {"metrics": metrics}})

        def rolled():
            return _has_rolled(self.api.call("GET", _path(owner)))

        if evict:
            self._until(lambda: rolled() or self._has_unschedulable(name), "the rollout stops")
            self._evict_all([pod for pod in self.kubelet.pods() if pod_key(pod) == evict])
        self._until(rolled, "the rollout stops")

    def _has_unschedulable(self, app):
        return any(
            labels(pod)["app"] == app for pod in filter(_is_unschedulable, self._unsettled())
        )

    def _evict_named(self, key):
        found = [pod for pod in self.kubelet.pods() if pod_key(pod) == key]
        if not found:
            raise StepError(f"there is no pod {key} any more")
        self._evict_all(found)
        uid = found[0]["metadata"]["uid"]
        self._until(
            lambda: all(pod["metadata"]["uid"] != uid for pod in self.kubelet.pods()),
            f"{key} stays",
        )

    def _drain(self, name):
        """The node still counts for a spread, so one pod of each app may wait until it is gone."""
        pods, waited = [pod for pod in self._pods_on(name) if not _is_daemon(pod)], self.may_wait
        self._evict_all(pods)
        self._until(lambda: all(map(_is_daemon, self._pods_on(name))), f"pods stay on {name}")
        self.may_wait = waited + Counter({labels(pod)["app"] for pod in pods})
        self._settle()
        self.may_wait &= waited

    def _evict_all(self, waiting):
        """As kubectl does: all at once, and again for those that a budget holds back."""
        self.evictions += len(waiting)
        waiting = [pod for pod in waiting if not self._evict(pod)]
        self.waits += len(waiting)

        def all_evicted():
            waiting[:] = [pod for pod in waiting if not self._evict(pod)]
            return not waiting

        self._until(all_evicted, "a budget never allows an eviction")

    def _evict(self, pod):
        names = {part: pod["metadata"][part] for part in ("name", "namespace")}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names}
        try:
            self.api.call("POST", f"{pod_path(pod_key(pod))}/eviction", eviction)
        except ApiError as error:
            if error.status != 429:
                raise StepError(f"the eviction of {pod_key(pod)} is refused: {error}") from error
            return False
        return True

    def _remove_node(self, name):
        left = [pod for pod in self._pods_on(name) if not _is_daemon(pod)]
        if left and name not in self.doomed:
            raise StepError(f"{name} still runs {pod_key(left[0])}")
        self.may_wait.update(labels(pod)["app"] for pod in left)
        self.api.call("DELETE", f"/api/v1/nodes/{name}")
        # The controller that would collect its pods waits 40 seconds first.
        for pod in self._pods_on(name):
            with contextlib.suppress(ApiError):
                self.api.call("DELETE", pod_path(pod_key(pod)))
        self._until(lambda: not any(map(_is_bound, self._pods_on(name))), f"pods stay on {name}")

    def _unsettled(self):
        """DaemonSets never get their pods onto Fargate, with or without a plan."""
        return [
            pod
            for pod in self.kubelet.pods()
            if (pod["status"]["phase"] != "Running" or "deletionTimestamp" in pod["metadata"])
            and not (_is_daemon(pod) and _node_of(pod) in self.virtual)
        ]

    def _settle(self):
        stateful = {each["metadata"]["name"] for each in self.loaded["StatefulSet"].values()}

        def settled():
            apps = Counter(labels(p)["app"] for p in self.kubelet.pods() if not _is_daemon(p))
            unsettled = self._unsettled()
            waiting = Counter(labels(pod)["app"] for pod in unsettled if _is_unschedulable(pod))
            if waiting.total() < len(unsettled) or apps - self.wanted:
                return False
            # A StatefulSet makes no more pods while one of them is pending.
            unmade = self.wanted - apps
            if unmade.keys() - (waiting.keys() & stateful) or (waiting + unmade) - self.may_wait:
                return False
            self.may_wait = waiting + unmade
            return True

        self._until(settled, "not every replica runs")

    def _until(self, holds, failure):
        start = time.monotonic()

        def holds_or_never_will():
            if holds():
                return True
            if time.monotonic() - max(start, self.kubelet.last_change) < _QUIET_SECONDS:
                return False
            reasons = [
                f"{pod_key(pod)} is pending: {condition.get('message')}"
                for pod in self._unsettled()
                for condition in pod["status"].get("conditions", [{}])[:1]
            ]
            raise StepError("; ".join([failure, *reasons[:2]]))

        self.plane.wait(failure, holds_or_never_will)


def _has_rolled(owner):
    status = owner["status"]
    if status.get("observedGeneration") != owner["metadata"]["generation"]:
        return False
    if owner["kind"] == "DaemonSet":
        return status.get("updatedNumberScheduled") == status["desiredNumberScheduled"]
    counts = ("replicas", "updatedReplicas", "readyReplicas")
    return all(status.get(each, 0) == owner["spec"]["replicas"] for each in counts)
