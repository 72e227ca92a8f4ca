"""The runs that `simulate` compares: each order and policy, on each layout, factor and strategy."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.tier import Tier
from tonnage.rightsize.options import Strategy
from tonnage.simulation import autopilot, demand
from tonnage.simulation.controllers.failures import FailureRate
from tonnage.simulation.demand import TaskDemand
from tonnage.simulation.nodes import NodeLayout, node_amounts, unlimited
from tonnage.simulation.replay import Dynamics
from tonnage.simulation.services import Services, service_demand
from tonnage.simulation.settings import DEFAULT_POLICY, Queues, Settings
from tonnage.simulation.study import Variant, Work
from tonnage.simulation.sweep import FILL, nodes_needed

#: A policy that packs would overcommit some nodes to the full while others stood empty.
_SPREADING_POLICY = "least-allocated"


@dataclass(frozen=True, kw_only=True)
class CellOptions:
    """The options that make tasks follow usage, nodes fail or sizes change."""

    measured_usage: bool
    generate_usage: bool
    borg_like: bool
    tier_mix: str | None
    strategies: Sequence[str | Strategy]
    factors: Sequence[float]
    #: The resources that `factors` apply to.
    swept: Sequence[str]
    failures: FailureRate | None

    def __post_init__(self) -> None:
        if self.measured_usage + self.generate_usage + self.borg_like > 1:
            raise InputError("choose one of --usage, --generate-usage and --borg-like")
        if self.strategies and not self.measured_usage:
            raise InputError("needs days of history to learn from; give --usage", "--autopilot")
        if self.tier_mix and not self.brings_work:
            raise InputError("applies to --borg-like and --usage", "--tier-mix")
        if self.factors and not self.follows_usage:
            raise InputError("needs --usage, --generate-usage or --borg-like", "--sweep")
        if self.factors and not self.swept:
            raise InputError("--overcommit already sets both cpu and memory", "--sweep")

    @property
    def brings_work(self) -> bool:
        """Whether the jobs come with their usage, and not from a log or scenario."""
        return self.measured_usage or self.borg_like

    @property
    def follows_usage(self) -> bool:
        return self.brings_work or self.generate_usage

    @property
    def active(self) -> bool:
        return self.follows_usage or self.failures is not None

    @property
    def default_policy(self) -> str:
        return _SPREADING_POLICY if self.follows_usage else DEFAULT_POLICY

    def swept_on(self, nodes: Sequence[Node]) -> list[str]:
        """A sweep says nothing of a resource that the nodes do not limit."""
        return [name for name in self.swept if name not in unlimited(nodes)]


@dataclass(frozen=True)
class SimulationInput:
    """What is simulated: the work, and the nodes that it runs on."""

    work: Work
    nodes: Sequence[Node]
    #: Where the work comes with usage, and where that is measured.
    demand: TaskDemand | None = None
    services: Services | None = None
    #: Whether there are as many of the one node as the services need.
    counts_nodes: bool = False
    #: Kueue's queues, to run under in turn.
    queues: Sequence[Queues] = ()
    #: The nodes that a log names itself, as jobs find them, whether or not they are `nodes`.
    own_nodes: Sequence[Node] = ()

    @property
    def quota_only(self) -> bool:
        return any(each.quota_only for each in self.queues)


def cell_variants(
    given: SimulationInput, log: JobLog, all_settings: Sequence[Settings], options: CellOptions
) -> list[Variant]:
    """Every factor in turn: with today's sizes, and then under each strategy.

    `log` is the work itself, or a sample of it.
    """
    _check(given, log, len(all_settings), options)

    def layout(settings: Settings) -> NodeLayout:
        if not given.counts_nodes:
            return NodeLayout(given.nodes)
        return NodeLayout([given.nodes[0]] * nodes_needed(log, given.nodes[0], settings))

    layouts = [
        (settings, layout(settings))
        for each in all_settings
        for settings in _at_each_factor(each, options)
    ]
    return [
        Variant(settings, nodes, dynamics)
        for dynamics in _under_each_strategy(given, options)
        for settings, nodes in layouts
    ]


def cell_notes(given: SimulationInput, options: CellOptions) -> Iterator[str]:
    if options.generate_usage or options.borg_like:
        yield demand.GENERATED_NOTE
    if given.counts_nodes:
        yield f"--nodes has no count, so there are as many as today's requests fill to {FILL:.0%}"
    if options.strategies:
        days = autopilot.WARM_UP_DAYS
        yield f"Autopilot resizes once a day, after a workload's first {days} days"


def _check(given: SimulationInput, log: JobLog, settings_count: int, options: CellOptions) -> None:
    if options.follows_usage and not (log.cpu_milli.any() or log.memory_bytes.any()):
        raise InputError("nothing requests CPU or memory", log.source)
    if not options.factors:
        return
    if settings_count > 1:
        raise InputError("takes one order and one policy", "--sweep")
    if log.tier.max() < Tier.PRODUCTION:
        raise InputError("nothing is production; see --tier", "--sweep")
    if not options.swept_on(given.nodes):
        raise InputError(f"the nodes do not limit {' or '.join(options.swept)}", "--sweep")


def _at_each_factor(settings: Settings, options: CellOptions) -> Iterator[Settings]:
    for factor in options.factors:
        yield dataclasses.replace(
            settings,
            cpu_overcommit=factor if CPU in options.swept else settings.cpu_overcommit,
            memory_overcommit=factor if MEMORY in options.swept else settings.memory_overcommit,
        )
    if not options.factors:
        yield settings


def _under_each_strategy(given: SimulationInput, options: CellOptions) -> Iterator[Dynamics]:
    plain = Dynamics(
        demand=given.demand, generates_usage=options.generate_usage, failures=options.failures
    )
    yield plain
    if not options.strategies or (services := given.services) is None:
        return
    if services.days <= autopilot.WARM_UP_DAYS:
        raise InputError(f"needs more than {autopilot.WARM_UP_DAYS} days of usage", "--autopilot")
    summary = autopilot.summarise_services(services)
    largest = np.array(max(node_amounts(given.nodes).tolist(), key=lambda room: room[1::-1]))
    for sizing in map(autopilot.daily_options, options.strategies):
        schedule = autopilot.autopilot_schedule(services, summary, sizing, largest)
        resized = service_demand(services, schedule)
        yield dataclasses.replace(plain, demand=resized, autopilot=sizing.strategy_name)
