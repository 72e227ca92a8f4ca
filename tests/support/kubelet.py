"""Stands in for every kubelet: bound pods run and are ready, and deleted ones end at once."""

import contextlib
import threading
import time

from tests.support.kube_api import ApiError, pod_key, pod_path

_RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Kubelet:
    """Made by `running_kubelet`. It also serves as a cache of the cluster's pods."""

    def __init__(self):
        self._pods = {}
        self.last_change = time.monotonic()
        self.error = None

    def pods(self):
        if self.error:
            raise self.error
        return list(self._pods.values())

    def follow(self, events, api):
        try:
            for event in events:
                self._handle(event["type"], event["object"], api)
            raise ConnectionError("the watch of pods has ended")
        except Exception as error:
            self.error = error

    def _handle(self, change, pod, api):
        self.last_change, uid = time.monotonic(), pod["metadata"]["uid"]
        if change == "DELETED":
            del self._pods[uid]
            return
        self._pods[uid], path = pod, pod_path(pod_key(pod))
        try:
            if "deletionTimestamp" in pod["metadata"]:
                api.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
                api.call("PATCH", f"{path}/status", {"metadata": version, "status": _RUNNING})
        except ApiError as error:
            # The pod has gone or changed since, and a later event says so.
            if error.status not in (404, 409):
                raise


@contextlib.contextmanager
def running_kubelet(plane):
    kubelet = Kubelet()
    with contextlib.closing(plane.client()) as watcher, contextlib.closing(plane.client()) as api:
        thread = threading.Thread(target=kubelet.follow, args=(watcher.watch("/api/v1/pods"), api))
        thread.start()
        try:
            yield kubelet
        finally:
            watcher.interrupt()
            thread.join()
