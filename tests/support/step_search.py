"""Looks for a way to take a plan's steps in order, with a node for every pod at every step.

The scheduler's choices are not known, so several ways of choosing are tried. A plan passes if any
one of them gets through; the real control plane is the stricter judge.
"""

import dataclasses
import math
import random

from tests.support.plain_cluster import PlainCluster, node_from_step, quantity, resized

_ATTEMPTS = 40


class NoRoomError(Exception):
    pass


def step_without_room(dump, plan):
    """None, or what stops the attempt that gets furthest. `dump` is a `check_plan.Dump`."""
    failures = []
    for attempt in range(_ATTEMPTS):
        run = _Attempt(dump, plan, attempt)
        for number, step in enumerate(plan["steps"], 1):
            try:
                run.take(step, last=number == len(plan["steps"]))
            except NoRoomError as error:
                failures.append((number, f"step {number}, {step['action']}: {error}"))
                break
        else:
            return None
    return max(failures)[1]


class _Attempt:
    def __init__(self, dump, plan, number):
        self.dump, self.plan, self.number = dump, plan, number
        self.random = random.Random(number)
        self.planned = {row["pod"]: row["node"] for row in plan["assignments"]}
        self.cluster = PlainCluster(dump.nodes.values())
        for name, workload in dump.workload_of.items():
            if home := dump.live[name]["spec"].get("nodeName"):
                self.cluster.bind(dump.plain_pod(name, workload), home)
        #: The pods of nodes that were lost anyway. They may wait for room until the last step.
        self.waiting = []
        #: A drained node still counts for a spread, so one pod of each workload may wait until
        #: the step that removes it.
        self.held_back = []
        #: The Deployments whose pods have new names, since a rollout.
        self.rolled = set()

    def take(self, step, last):
        held_back, self.held_back = self.held_back, []
        getattr(self, step["action"].replace("-", "_"))(step)
        if left := self._place(held_back) if step["action"] == "remove-node" else held_back:
            raise NoRoomError(f"{left[0].name} from the last drain fits nowhere")
        self.waiting = self._place(self.waiting)
        # Where the plan says that they cannot all have room, which of them get it is chance.
        if last and self.waiting and not self.plan["unplaced"]:
            raise NoRoomError(f"{self.waiting[0].name} from a lost node still fits nowhere")

    def add_node(self, step):
        node = node_from_step(step)
        self.cluster.add_node(node)
        resizes = self.plan["steps"][: self.plan["steps"].index(step)]
        done = {each["workload"] for each in resizes if each["action"] == "resize"}
        for workload in self.dump.daemons_for(node):
            pod = self.dump.plain_pod(f"{workload.partition('/')[0]}/new", workload)
            self.cluster.bind(self._resized(pod) if workload in done else pod, step["node"])

    def cordon(self, step, closed=True):
        for name in step["nodes"]:
            self.cluster.cordon(name, closed)

    def uncordon(self, step):
        self.cordon(step, closed=False)

    def drain(self, step):
        evicted = [pod for pod in self.cluster.on[step["node"]] if not pod.daemon]
        for pod in evicted:
            self.cluster.unbind(pod)
        self.held_back = left = self._place(self._queued(evicted))
        if len({pod.workload for pod in left}) < len(left):
            raise NoRoomError(f"several pods of one workload from {step['node']} fit nowhere")

    def evict(self, step):
        """A pod that already waits is ahead of the evicted one's replacement."""
        pod = next((each for each in self.cluster.home if each.name == step["pod"]), None)
        if pod is None or pod.workload in self.rolled:
            raise NoRoomError(f"there is no pod {step['pod']} any more")
        self.cluster.unbind(pod)
        self.waiting.append(pod)

    def remove_node(self, step):
        """A node that is down cannot be drained, so its pods are replaced only now."""
        lost = [pod for pod in self.cluster.on[step["node"]] if not pod.daemon]
        self.cluster.remove_node(step["node"])
        self.waiting += self._queued(lost)

    def _queued(self, pods):
        """As they come, the largest first, or shuffled, by the attempt's number."""
        way = min(self.number // 4, 3)
        if way == 3:
            return self.random.sample(pods, len(pods))
        resource = ("pods", "cpu", "memory")[way]
        return sorted(pods, key=lambda pod: -pod.needs[resource])

    def resize(self, step):
        cluster, workload = self.cluster, step["workload"]
        old = [pod for pod in cluster.home if pod.workload == workload]
        self.random.shuffle(old)
        absent = [self._resized(pod) for pod in self.waiting if pod.workload == workload]
        self.waiting = [pod for pod in self.waiting if pod.workload != workload]
        if "/Deployment/" in workload:
            self.rolled.add(workload)
            self._roll(workload, old, absent, step.get("evict"))
            return
        if self._place(absent):
            raise NoRoomError(f"the rollout of {workload} waits for a pod that has no node")
        for pod in old:
            home, new = cluster.home[pod], self._resized(pod)
            cluster.unbind(pod)
            if pod.daemon:
                cluster.bind(new, home)
                if min(cluster.free[home].values()) < -1e-6:
                    raise NoRoomError(f"{pod.name} no longer fits on {home}")
            elif self._place([new]):
                raise NoRoomError(f"the replacement of {pod.name} fits nowhere")

    def _roll(self, workload, old, absent, evict):
        """As the Deployment controller does, with its default 25% for both limits."""
        unmade = [*map(self._resized, old), *absent]
        replicas = len(unmade)
        surge, unavailable = math.ceil(replicas / 4), replicas // 4
        waiting, ready = [], 0
        while ready < replicas:
            before = len(old), ready
            while unmade and len(old) + len(waiting) + ready < replicas + surge:
                waiting.append(unmade.pop())
            left = self._place(waiting)
            waiting, ready = left, ready + len(waiting) - len(left)
            while old and len(old) + ready > replicas - unavailable:
                self.cluster.unbind(old.pop())
            if (len(old), ready) != before:
                continue
            if not ready and (victim := next((pod for pod in old if pod.name == evict), None)):
                # The pod that is already pending is ahead of the victim's own replacement.
                old.remove(victim)
                self.cluster.unbind(victim)
            else:
                raise NoRoomError(f"the rollout of {workload} stops at {ready} of {replicas}")

    def _resized(self, pod):
        advice = [e for e in self.plan["recommendations"] if e["workload"] == pod.workload]
        return dataclasses.replace(pod, spec=resized(pod.spec, advice))

    def _place(self, pods):
        """Returns those that find no node, though each is tried again after any that does."""
        while True:
            left = []
            for pod in pods:
                if names := self.cluster.feasible_nodes(pod):
                    self.cluster.bind(pod, self._choice(pod, names))
                else:
                    left.append(pod)
            if len(left) in (0, len(pods)):
                return left
            pods = left

    def _choice(self, pod, names):
        """The plan's node, the emptiest, the fullest or any, by the attempt's number."""
        way = self.number % 4
        if way == 0 and self.planned.get(pod.name) in names:
            return self.planned[pod.name]
        if way == 3:
            return self.random.choice(names)

        def share_left(name):
            free, size = self.cluster.free[name], self.cluster.nodes[name]["status"]["allocatable"]
            return sum((free[r] - pod.needs[r]) / quantity(size[r]) for r in ("cpu", "memory"))

        return (min if way == 2 else max)(names, key=share_left)
