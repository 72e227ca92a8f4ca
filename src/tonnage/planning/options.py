"""What a user can say about a plan."""

from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Literal

from tonnage.model.catalog import InstanceType
from tonnage.model.node import NodeType
from tonnage.model.prices import UnitRates
from tonnage.scheduling.failover import Survive
from tonnage.scheduling.snapshot import KUBERNETES, Platform

#: How many replicas of an autoscaled workload get room: today's, the most that the history
#: calls for, or the autoscaler's maximum.
Replicas = Literal["current", "peak", "max"]
#: The safeguards that a user can lift.
Allowance = Literal["empty-dir-loss", "partial-dump"]


@dataclass(frozen=True)
class PlanOptions:
    """The types of node that may be used, and the room that must be kept."""

    node_types: Sequence[NodeType] = ()
    catalog: Sequence[InstanceType] = ()
    #: Empty to keep today's.
    architectures: Sequence[str] = ()
    burstable: bool = False
    rates: UnitRates = field(default_factory=UnitRates)
    survive: Survive = "none"
    #: Whether to buy nodes for failures even if others would stay uncovered.
    buys_partial_cover: bool = True
    #: Whether there must be room for any one workload's rolling update.
    surge: bool = False
    replicas: Replicas = "peak"
    pool_memory: bool = False
    #: The accepted share of node-days over memory, when memory is pooled.
    pool_risk: float = 0.005
    seed: int = 0
    allowed: Collection[Allowance] = ()
    platform: Platform = KUBERNETES
    #: Whether everything must fit on one node, as under Compose.
    one_host: bool = False
    #: What to allocate the cost by, if at all, and the one group to report on.
    by: str | None = None
    team: str | None = None
    #: Whether the patches are listed by group too.
    split: bool = False
    #: Where candidate replays run. None is this machine's cores.
    executor: Executor | None = None
