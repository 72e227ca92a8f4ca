"""What a service's tasks reserved at each time, which is what its percentages are of."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tonnage.model.ecs import UNITS_PER_VCPU, EcsTask
from tonnage.model.origin import GENERATED
from tonnage.model.pod import PodSpec
from tonnage.model.resources import MEMORY, MIB
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.ecs.definitions import read_definition

_MOST_REVISIONS = 100
_ARNS_PER_CALL = 20
#: A deployment this soon after its service was created is the first.
_CREATION_SECONDS = 60


class Reservation(NamedTuple):
    """What one task reserves. Zero for nothing."""

    cores: float
    memory_bytes: float


#: Sizes in order, each from a time on. None while tasks of two sizes run, or it is not known.
Timeline = list[tuple[float, Reservation | None]]


def reservation_of(task: EcsTask, spec: PodSpec) -> Reservation:
    units = task.cpu.amount or sum(each.cpu_shares or 0 for each in spec.containers)
    summed_bytes = sum(each.requests.get(MEMORY, 0) for each in spec.containers)
    return Reservation(units / UNITS_PER_VCPU, (task.memory.amount or 0) * MIB or summed_bytes)


class DeploymentHistory:
    """ECS's record of each service's deployments."""

    def __init__(self, ecs: Any) -> None:
        self._ecs = ecs
        self._is_readable = True
        self._sizes: dict[str, Reservation | None] = {}

    def sizes(self, service: Mapping[str, Any], today: Reservation, start: float) -> Timeline:
        from botocore.exceptions import ClientError

        deployed = _last_deployed(service, start)
        if deployed <= start or deployed - _seconds(service, "createdAt") < _CREATION_SECONDS:
            return [(-math.inf, today)]
        try:
            recorded = list(self._recorded(service, start)) if self._is_readable else []
        except ClientError:
            recorded, self._is_readable = [], False
        if recorded and recorded[-1][1] in (today, None):
            return recorded
        return [(-math.inf, None), (same_size_since(self._ecs, service, start), today)]

    def _recorded(
        self, service: Mapping[str, Any], start: float
    ) -> Iterator[tuple[float, Reservation | None]]:
        deployments = self._deployments(service, start)
        if not deployments:
            return
        sources = [each["arn"] for each in deployments[0].get("sourceServiceRevisions", ())]
        sizes = {self._size(arn) for arn in sources}
        size = sizes.pop() if len(sizes) == 1 else None
        yield -math.inf, size
        for each, following in itertools.zip_longest(deployments, deployments[1:]):
            target = self._size(each.get("targetServiceRevision", {}).get("arn"))
            restored = each.get("rollback", {}).get("serviceRevisionArn")
            outcomes = {"SUCCESSFUL": target, "ROLLBACK_SUCCESSFUL": self._size(restored) or size}
            size = size if size == target else None
            yield _started(each), size
            ended = _seconds(each, "finishedAt")
            is_undisturbed = following is None or ended <= _started(following)
            if each.get("status") in outcomes and ended and is_undisturbed:
                size = outcomes[each["status"]]
                yield ended, size

    def _deployments(self, service: Mapping[str, Any], start: float) -> list[Any]:
        """Those that were not over by `start`, the oldest first."""
        asked = {"cluster": service["clusterArn"], "service": service["serviceName"]}
        listed: list[Any] = []
        while True:
            page = self._ecs.list_service_deployments(**asked)
            listed += page.get("serviceDeployments", ())
            if not page.get("nextToken"):
                break
            asked["nextToken"] = page["nextToken"]
        arns = [
            each["serviceDeploymentArn"]
            for each in listed
            if "finishedAt" not in each or _seconds(each, "finishedAt") > start
        ]
        described = []
        for first in range(0, len(arns), _ARNS_PER_CALL):
            batch = arns[first : first + _ARNS_PER_CALL]
            answer = self._ecs.describe_service_deployments(serviceDeploymentArns=batch)
            described += answer["serviceDeployments"]
        return sorted(described, key=_started) if len(described) == len(arns) else []

    def _size(self, service_revision: str | None) -> Reservation | None:
        if service_revision and service_revision not in self._sizes:
            answer = self._ecs.describe_service_revisions(serviceRevisionArns=[service_revision])
            sizes = (_revision(self._ecs, e["taskDefinition"]) for e in answer["serviceRevisions"])
            self._sizes[service_revision], _ = next(sizes, (None, 0))
        return self._sizes.get(service_revision or "")


def same_size_since(ecs: Any, service: Mapping[str, Any], start: float) -> float:
    """The time since which every revision has had today's reservation, and at least `start`.

    This is for a service without a record of deployments. A revision may have run at any time after
    it was registered, and a higher one than today's may have been rolled back.
    """
    since = _last_deployed(service, start)
    if since <= start:
        return start
    family, _, revision = service["taskDefinition"].rpartition(":")
    today, first_registered = _revision(ecs, service["taskDefinition"])
    if _was_rolled_back(ecs, family, int(revision), today, since):
        return since
    for number in range(int(revision) - 1, 0, -1)[:_MOST_REVISIONS]:
        reservation, first_registered = _revision(ecs, f"{family}:{number}")
        if reservation != today:
            return since
        if first_registered <= start:
            return start
        since = min(since, first_registered)
    # A service that is older than its family ran another one before.
    is_whole = first_registered <= max(start, _seconds(service, "createdAt"))
    return start if is_whole and int(revision) <= _MOST_REVISIONS else since


def _was_rolled_back(
    ecs: Any, family: str, revision: int, today: Reservation | None, deployed: float
) -> bool:
    """Whether a higher revision of another size was there before today's was last deployed."""
    for number in range(revision + 1, revision + 1 + _MOST_REVISIONS):
        reservation, registered = _revision(ecs, f"{family}:{number}")
        if reservation is None or registered > deployed:
            return False
        if reservation != today:
            return True
    return True


def _revision(ecs: Any, arn: str) -> tuple[Reservation | None, float]:
    """Its reservation and when it was registered. A deleted revision has neither."""
    try:
        described = ecs.describe_task_definition(taskDefinition=arn)["taskDefinition"]
    except ecs.exceptions.ClientException:
        return None, 0
    read = read_definition(Cursor(described, GENERATED), "")
    return reservation_of(read.task, read.spec), _seconds(described, "registeredAt")


def _last_deployed(service: Mapping[str, Any], default: float) -> float:
    """CodeDeploy makes task sets in place of deployments."""
    made: Sequence[Any] = [*service.get("deployments", ()), *service.get("taskSets", ())]
    return max((_seconds(each, "createdAt") for each in made), default=default)


def _started(deployment: Mapping[str, Any]) -> float:
    return _seconds(deployment, "startedAt") or _seconds(deployment, "createdAt")


def _seconds(described: Mapping[str, Any], key: str) -> float:
    """0 where it is absent."""
    return float(described[key].timestamp()) if key in described else 0
