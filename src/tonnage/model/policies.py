"""Cluster objects that change what a pod requests or where it may go."""

import msgspec

from tonnage.model.constraints import Toleration
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.resources import Amounts
from tonnage.model.selectors import Labels, Selector


class PriorityClass(msgspec.Struct, frozen=True):
    value: int
    may_preempt: bool = True
    global_default: bool = False


BUILT_IN_PRIORITY_CLASSES = {
    "system-cluster-critical": PriorityClass(2_000_000_000),
    "system-node-critical": PriorityClass(2_000_001_000),
}


class RuntimeClass(msgspec.Struct, frozen=True):
    overhead: Amounts = {}
    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()


class LimitRange(msgspec.Struct, frozen=True):
    """One entry of a LimitRange, with the API server's defaults filled in."""

    namespace: str
    name: str
    #: `Container` or `Pod`.
    applies_to: str
    minimum: Amounts = {}
    maximum: Amounts = {}
    default_limits: Amounts = {}
    default_requests: Amounts = {}
    max_limit_request_ratio: dict[str, float] = {}
    origin: Origin = GENERATED


class ResourceQuota(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    #: Keyed as the API does: `requests.cpu`, `limits.memory`, `pods`. CPU is in millicores.
    hard: Amounts = {}
    #: Whether scopes restrict it to some of the namespace's pods.
    scoped: bool = False
    origin: Origin = GENERATED


class DisruptionBudget(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    #: None selects no pod.
    selector: Selector | None
    #: From its status. None for a manifest that was never applied.
    disruptions_allowed: int | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    origin: Origin = GENERATED


def scaled(value: int | str, whole: int) -> int:
    """A count, or a percentage of `whole` rounded up, as in `maxSurge` and `minAvailable`."""
    if isinstance(value, int):
        return value
    return -(-int(value.removesuffix("%")) * whole // 100)
