"""Records what the real kube-scheduler does with a scenario, one pod at a time.

A scenario is a kubectl-style ``List``. Pods with ``spec.nodeName`` are already running; the others
are submitted in list order. A ``KubeSchedulerConfiguration`` item supplies the scheduler profile.

Every step of the recording has ``pod`` (namespace/name), ``outcome`` and, unless rejected,
``spec`` (as the API server stored it, after defaulting and admission). Outcomes:

``bound``          ``node``, ``startTime``, ``feasible``; with two or more feasible nodes also
                   ``totals`` and ``scores`` (per plugin, already weighted), both in the order
                   of ``feasible``. A plugin that skipped the pod is absent.
``preempted``      ``message``, ``nominatedNode``, ``victims``, then ``node`` and ``startTime``.
                   Victims are removed for good.
``unschedulable``  ``message``. The pod is then deleted, so it is never retried. A nominated pod
                   that waits for its victims stays, and keeps its node reserved.
``error``          A device selector could not be evaluated. The pod is deleted.
``gated``          The pod has scheduling gates. It is deleted.
``rejected``       ``message`` from the API server.

Runs against Kubernetes 1.31 to 1.34. Scores come from log lines, which are not a stable interface;
each step is cross-checked, so a format change raises an error rather than recording nonsense.
"""

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.control_plane import CONFIG_KIND, ControlPlane, ControlPlaneError, control_plane
from tests.support.devices import create_device_claims
from tests.support.kube_api import KINDS, ApiError, Json, object_path, pod_key, pod_path
from tests.support.volume_controllers import bind_claims, create_ephemeral_claims

#: Pods start one second apart from here. Preemption breaks ties on start time and substitutes
#: the wall clock when there is none, so without this its choices would not be reproducible.
EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
#: Level 10 for one source file gives the scores without dumping every HTTP body.
TRACE_FLAGS = ("-v=2", "--vmodule=schedule_one=10,eventhandlers=4")
_STATUS_SET_LATER = (
    "PodDisruptionBudget",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "ResourceClaim",
)


class SchedulerLog:
    """Incremental reader of the scheduler's structured text log, indexed by pod."""

    _MESSAGE = re.compile(r'\] "([^"]*)"(.*)')
    _FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)')

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._entries: dict[tuple[str, str], list[dict[str, str]]] = {}

    def find(self, pod: str, message: str) -> list[dict[str, str]]:
        """Return the fields of every line so far with this message about this pod."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            complete, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(complete) + len(newline)
        for line in complete.decode(errors="replace").splitlines():
            if (match := self._MESSAGE.search(line)) and ' pod="' in line:
                fields = {
                    name: value[1:-1].replace('\\"', '"') if value.startswith('"') else value
                    for name, value in self._FIELD.findall(match[2])
                }
                self._entries.setdefault((fields.get("pod", ""), match[1]), []).append(fields)
        return self._entries.get((pod, message), [])


class Recorder:
    """Feeds pods to the scheduler and stands in for the kubelet."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._api = plane.api
        self._log = SchedulerLog(plane.log_path("kube-scheduler"))
        self._running: dict[
            str, str
        ] = {}  # pod key -> node name, for those that can become victims
        self._started = 0

    def load(self, items: Sequence[Json]) -> list[Json]:
        """Create everything but the pending pods; return the running pods as stored."""
        order, running = list(KINDS), []
        for item in sorted(items, key=lambda item: order.index(item["kind"])):
            if item["kind"] == "Pod" and not item["spec"].get("nodeName"):
                continue
            try:
                stored = self._api.create(item)
            except ApiError as error:
                if error.status == 409 and item["kind"] in ("Namespace", "PriorityClass"):
                    continue  # built in
                raise
            if item["kind"] == "Pod":
                key, spec = pod_key(item), stored["spec"]
                started = self._start(key, spec["nodeName"], item.get("status", {}))
                running.append({"pod": key, "spec": spec, "startTime": started})
                if "deletionTimestamp" in item["metadata"]:
                    # With no kubelet to end it, it stays terminating.
                    self._api.call("DELETE", pod_path(key))
            elif item["kind"] in _STATUS_SET_LATER and "status" in item:
                self._api.call("PATCH", f"{object_path(item)}/status", {"status": item["status"]})
                if "deletionTimestamp" in item["metadata"]:
                    self._api.call("DELETE", object_path(item))  # Its finalizer keeps it.
        return running

    def _start(self, key: str, node: str, status: Json) -> str:
        self._started += 1
        stamp = (EPOCH + timedelta(seconds=self._started)).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"phase": "Running", "startTime": stamp, **status}
        self._api.call("PATCH", pod_path(key) + "/status", {"status": status})
        if status["phase"] not in ("Succeeded", "Failed") and not _is_victim({"status": status}):
            self._running[key] = node
        return str(status["startTime"])

    def _logged(self, key: str, message: str) -> dict[str, str]:
        return self._plane.wait(f"{message!r} ({key})", lambda: self._log.find(key, message))[0]

    def _delete(self, key: str) -> None:
        try:
            self._api.call("DELETE", pod_path(key) + "?gracePeriodSeconds=0")
        except ApiError as error:
            if error.status != 404:
                raise

    def _decided(self, key: str) -> Json | None:
        pod = self._api.call("GET", pod_path(key))
        bind_claims(self._api, pod)
        reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
        return pod if pod["spec"].get("nodeName") or reasons - {"SchedulingGated"} else None

    def _bound(self, key: str) -> str | None:
        return (self._decided(key) or {}).get("spec", {}).get("nodeName")

    def _create(self, pod: Json) -> Json:
        """A gate holds the pod back until it has its nomination and its ephemeral claims."""
        spec, nominated = pod["spec"], pod.get("status", {}).get("nominatedNodeName")
        ephemeral = any("ephemeral" in each for each in spec.get("volumes", ()))
        templates = any("resourceClaimTemplateName" in c for c in spec.get("resourceClaims", ()))
        if spec.get("schedulingGates") or not (nominated or ephemeral or templates):
            return self._api.create(pod)
        gated = self._api.create({**pod, "spec": {**spec, "schedulingGates": [{"name": "hold"}]}})
        create_ephemeral_claims(self._api, gated)
        create_device_claims(self._api, gated)
        if nominated:
            status = {"status": {"nominatedNodeName": nominated}}
            self._api.call("PATCH", f"{object_path(pod)}/status", status)
        # The scheduler logs nothing when it learns of a claim, so there is nothing to wait on.
        time.sleep(0.3)
        return self._api.call("PATCH", object_path(pod), {"spec": {"schedulingGates": None}})

    def submit(self, pod: Json) -> Json:
        """Submit one pod, wait until the scheduler has absorbed the result, and describe it."""
        key = pod_key(pod)
        try:
            step: Json = {"pod": key, "spec": self._create(pod)["spec"]}
        except ApiError as error:
            if error.status >= 500:
                raise
            return {"pod": key, "outcome": "rejected", "message": str(error)}
        if step["spec"].get("schedulingGates"):
            self._delete(key)
            return {**step, "outcome": "gated"}

        decided = self._plane.wait(f"a decision on {key}", lambda: self._decided(key))
        failures = self._log.find(key, "Unable to schedule pod; no fit; waiting")
        node = decided["spec"].get("nodeName")
        if failures:
            # The pod's condition may already describe a retry; the log has the first attempt.
            step["message"] = failures[0]["err"]
            if "terminating pod on the nominated node" in step["message"]:
                return {**step, "outcome": "unschedulable"}
            nominated = decided["status"].get("nominatedNodeName") or node
            if not nominated:
                self._delete(key)
                self._logged(key, "Delete event for unscheduled pod")
                return {**step, "outcome": "unschedulable"}
            step.update(outcome="preempted", nominatedNode=nominated)
            step["victims"] = self._reap(nominated)
            self._plane.wait(f"the binding of {key}", lambda: self._bound(key))
        elif node:
            step["outcome"] = "bound"
        elif "CEL runtime error" in str(decided["status"]["conditions"]):
            self._delete(key)
            self._logged(key, "Delete event for unscheduled pod")
            return {**step, "outcome": "error"}
        else:
            raise ControlPlaneError(f"scheduler error for {key}: {decided['status']['conditions']}")

        bound = self._logged(key, "Successfully bound pod to node")
        step["node"] = bound["node"]
        if not failures:
            step.update(self._scores(key, bound["node"], int(bound["feasibleNodes"])))
        step["startTime"] = self._start(key, bound["node"], {})
        self._logged(key, "Update event for scheduled pod")
        return step

    def _reap(self, node: str) -> list[str]:
        """Finish off the preemption victims on ``node``, which no kubelet is there to do."""
        pods = self._api.call("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")["items"]
        alive = {pod_key(pod) for pod in pods if not _is_victim(pod)}
        victims = sorted(k for k, at in self._running.items() if at == node and k not in alive)
        for victim in victims:
            self._delete(victim)
            self._logged(victim, "Delete event for scheduled pod")
            del self._running[victim]
        return victims

    def _scores(self, key: str, node: str, feasible_count: int) -> Json:
        if feasible_count == 1:  # the scheduler does not score a lone candidate
            return {"feasible": [node]}
        lines = self._log.find(key, "Calculated node's final score for pod")
        totals = {line["node"]: int(line["score"]) for line in lines}
        plugins: dict[str, dict[str, int]] = {}
        for line in self._log.find(key, "Plugin scored node for pod"):
            plugins.setdefault(line["plugin"], {})[line["node"]] = int(line["score"])
        if (
            len(totals) != feasible_count
            or totals.get(node) != max(totals.values())
            or any(sum(p[name] for p in plugins.values()) != totals[name] for name in totals)
        ):
            raise ControlPlaneError(f"the logged scores for {key} are incomplete or inconsistent")
        feasible = sorted(totals)
        return {
            "feasible": feasible,
            "totals": [totals[name] for name in feasible],
            "scores": {p: [plugins[p][name] for name in feasible] for p in sorted(plugins)},
        }


def _is_victim(pod: Json) -> bool:
    return any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", ()))


def record(scenario: Json) -> Json:
    """Run ``scenario`` through a fresh control plane and return the recording."""
    if "items" not in scenario:
        raise ControlPlaneError("the scenario must be a List with an 'items' field")
    items = [item for item in scenario["items"] if item["kind"] != CONFIG_KIND]
    if unknown := {item["kind"] for item in items} - set(KINDS):
        raise ControlPlaneError(f"unsupported kinds: {', '.join(sorted(unknown))}")
    config = next((i for i in scenario["items"] if i["kind"] == CONFIG_KIND), {})
    # Above 100 nodes the default is to score a sample whose membership depends on a race.
    config = {"percentageOfNodesToScore": 100, **config}
    pending = [i for i in items if i["kind"] == "Pod" and not i["spec"].get("nodeName")]
    served = {p.get("schedulerName", "default-scheduler") for p in config.get("profiles", [{}])}
    if others := {p["spec"].get("schedulerName", "default-scheduler") for p in pending} - served:
        raise ControlPlaneError(f"no profile for scheduler: {', '.join(sorted(others))}")
    with control_plane() as plane:
        version = plane.api.call("GET", "/version")["gitVersion"]
        if version < "v1.33":  # Its kubelets do not resize in place, and so report no resources.
            for status in (item.get("status", {}) for item in items):
                status.pop("containerStatuses", None)
                status.pop("initContainerStatuses", None)
        recorder = Recorder(plane)
        running = recorder.load(items)
        # Synchronous preemption picks the same victims, and marks them all before it reports.
        gates = ["--feature-gates=SchedulerAsyncPreemption=false"] * (version >= "v1.32")
        plane.start_scheduler(config, [*TRACE_FLAGS, *gates])
        return {
            "format": 1,
            "kubernetes": version,
            "config": config,
            "scenario": scenario,
            "running": running,
            "steps": [recorder.submit(pod) for pod in pending],
        }
