"""The fewest nodes that meet a target for waits."""

import re
from collections.abc import Generator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from tonnage.errors import InputError
from tonnage.model.node import MAX_NODES, Node, NodeType
from tonnage.model.units import parse_duration_seconds
from tonnage.simulation.nodes import Contention, NodeLayout
from tonnage.simulation.results import NodeCountTrial, Sizing
from tonnage.simulation.settings import Settings
from tonnage.simulation.shapes import Obstacle
from tonnage.simulation.study import Measured, Variant, Work, run_study
from tonnage.simulation.summary import summarise

_TARGET = re.compile(
    r"(mean|median|p50|p95|p99|max|worst)[ _-]*(wait|total)?\s*(?:<=?|=|under)\s*(.+)"
)
_SYNONYMS = {"median": "p50", "worst": "max"}
_UNIT_WORDS = re.compile(r"\b(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)our|(d)ay)s?\b")


class Target(NamedTuple):
    """A limit on one statistic of waits or total times."""

    text: str
    statistic: str
    time: str
    seconds: float


def parse_target(text: str) -> Target:
    """Read `p95 wait under 10 minutes`, `p95=10m` or `mean-total<2h`."""
    match = _TARGET.fullmatch(text.strip().lower())
    if match is None:
        cause = f"cannot read {text!r}; write mean, p50, p95, p99 or max, as in 'p95 wait < 10m'"
        raise InputError(cause, "--target")
    statistic, time = _SYNONYMS.get(match[1], match[1]), match[2] or "wait"
    limit = _UNIT_WORDS.sub(lambda word: word[0][0], re.sub(r"(\d)(?=[a-z]{3})", r"\1 ", match[3]))
    seconds = 0.0 if limit == "0" else parse_duration_seconds(limit, "--target")
    return Target(f"{statistic} {time} within {limit.replace(' ', '')}", statistic, time, seconds)


def sized_variant(settings: Settings, node: Node, sizing: Sizing) -> Variant:
    """On the fewest nodes that meet the target, or on the most that were tried if none do."""
    return Variant(settings, NodeLayout([node] * (sizing.nodes or sizing.trials[-1].nodes)))


def no_advice(settings: Settings, target: Target) -> Sizing:
    order = settings.order.name
    return Sizing(order=order, target=target.text, nodes=None, hourly_cost=None, trials=[])


def fewest_nodes(
    work: Work,
    contention: Contention,
    node_type: NodeType,
    all_settings: Sequence[Settings],
    target: Target,
    executor: Executor | None,
) -> list[Sizing]:
    """For each of the settings. Their searches go in step, so that the runs can be spread."""
    searches = [_search(work, contention, node_type, each, target) for each in all_settings]
    asked, found = dict(enumerate(map(next, searches))), dict[int, Sizing]()
    while asked:
        studied = run_study(work, list(asked.values()), executor)
        for number, measured in zip(list(asked), studied, strict=True):
            try:
                asked[number] = searches[number].send(measured)
            except StopIteration as end:
                found[number] = end.value
                del asked[number]
    return [found[number] for number in range(len(searches))]


def _search(
    work: Work, contention: Contention, node_type: NodeType, settings: Settings, target: Target
) -> Generator[Variant, Measured, Sizing]:
    """Doubles the nodes until the target is met, and then bisects. Yields each run to make.

    One node fewer than the answer has been tried and fails. Waits need not fall with every node
    added, so a still smaller count could pass by luck.
    """
    trials: dict[int, NodeCountTrial] = {}

    def attempt(count: int) -> Generator[Variant, Measured, bool]:
        """Say whether more nodes could still help."""
        layout = NodeLayout([node_type.node("node")] * count)
        measured = yield Variant(settings, layout)
        seconds, anyone_waits = _judge(work, contention, measured, target)
        met = seconds is not None and seconds <= target.seconds
        trials[count] = NodeCountTrial(nodes=count, seconds=seconds, meets_target=met)
        # Once only quota makes jobs wait, more nodes change nothing.
        fewer = trials.get(count // 4)
        is_level = settings.queues and seconds is not None and fewer and fewer.seconds == seconds
        return anyone_waits and not met and not is_level

    failing, passing = 0, node_type.count or 1
    while (yield from attempt(passing)) and passing < MAX_NODES:
        failing, passing = passing, min(2 * passing, MAX_NODES)
    found = trials[passing].meets_target
    while found and passing - failing > 1:
        middle = (failing + passing) // 2
        yield from attempt(middle)
        failing, passing = (failing, middle) if trials[middle].meets_target else (middle, passing)
    price = node_type.hourly_price
    return Sizing(
        order=settings.order.name,
        target=target.text,
        nodes=passing if found else None,
        hourly_cost=price * passing if found and price is not None else None,
        trials=[trials[count] for count in sorted(trials)],
    )


def _judge(
    work: Work, contention: Contention, measured: Measured, target: Target
) -> tuple[float | None, bool]:
    """The target's figure, and whether any job waits. With an interval, its upper end counts."""
    if any(Obstacle.TOO_FEW_NODES in each.rejected for each in measured.replications):
        return None, True
    if not any(each.figures for each in measured.replications):
        return None, False
    run = summarise(work, contention, measured, measured)
    if run.wait_seconds is None:
        return None, True
    times = run.wait_seconds if target.time == "wait" else run.total_seconds
    intervals = run.wait_interval_seconds if target.time == "wait" else run.total_interval_seconds
    interval = getattr(intervals, target.statistic, None)
    return interval[1] if interval else getattr(times, target.statistic), run.wait_seconds.max > 0
