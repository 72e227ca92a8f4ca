"""Gangs: pods that start together or not at all."""

import msgspec

from tonnage.model.origin import GENERATED, Origin
from tonnage.model.pod import Pod
from tonnage.model.selectors import Labels

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
LEADER_WORKER_SET = "LeaderWorkerSet"
POD_GROUP = "PodGroup"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"


class GangRole(msgspec.Struct, frozen=True):
    """Like pods of a gang, such as its workers. Kueue calls this a pod set."""

    #: One of them, with no node, as the API server would admit it.
    pod: Pod
    #: How many run at once, whether or not the gang is suspended or has ended.
    count: int


class Gang(msgspec.Struct, frozen=True):
    """A Job under Kueue, a JobSet, LeaderWorkerSet or pod group, or a training or Ray job."""

    kind: str
    name: str
    namespace: str
    roles: tuple[GangRole, ...] = ()
    #: The fewest pods that it starts with.
    minimum: int = 1
    #: A LeaderWorkerSet has this many groups. Each has all the `roles`, and starts on its own.
    groups: int = 1
    #: Its LocalQueue, and its WorkloadPriorityClass. Empty where it is not under Kueue.
    queue: str = ""
    priority_class: str = ""
    #: The same two for Volcano or another gang scheduler, whose class is a PriorityClass.
    scheduler_queue: str = ""
    scheduler_priority_class: str = ""
    suspended: bool = False
    finished: bool = False
    #: RFC 3339 times. Empty where it has not happened, or is not recorded.
    created: str = ""
    started: str = ""
    ended: str = ""
    deadline_seconds: float | None = None
    uid: str = ""
    #: False where only its pods are in the input.
    declared: bool = True
    origin: Origin = GENERATED

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"

    @property
    def size(self) -> int:
        return sum(role.count for role in self.roles)

    @property
    def queued(self) -> bool:
        """Whether it waits for Kueue to admit it. It has no pods until then."""
        return self.suspended and bool(self.queue) and not self.finished

    def count_of(self, workload: str) -> int:
        """The pods that one of its workloads has in each group."""
        return sum(role.count for role in self.roles if role.pod.workload == workload)

    def id_for(self, labels: Labels, workload: str = "", ordinal: int = 0) -> str:
        """`Pod.gang` for the workload's pod at this position: the key, and any group's number."""
        if self.kind != LEADER_WORKER_SET:
            return self.key
        return f"{self.key}#{labels.get(GROUP_INDEX) or ordinal // (self.count_of(workload) or 1)}"


def gang_key(gang_id: str) -> str:
    return gang_id.partition("#")[0]
