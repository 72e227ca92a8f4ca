"""The saving, split by its causes."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.pod import Pod
from tonnage.model.prices import UnitRates
from tonnage.model.recommendation import Recommendation
from tonnage.planning.cost_lp import lower_bound
from tonnage.planning.cost_lp_builder import CostLpBuilder
from tonnage.planning.resizing import Resizer


@dataclass(frozen=True)
class Savings:
    """The hourly saving by cause. The parts add up to the difference in cost."""

    unusable_cpu: float
    rightsizing: float
    pooling: float
    #: Fuller nodes, less the room that is kept spare. It can be negative.
    packing: float
    node_types: float


def only_unusable_cpu(
    advice: Sequence[Recommendation], ceilings: Mapping[tuple[str, str], float]
) -> list[Recommendation]:
    """The part of the advice that gives up CPU which the threads could never use."""
    steps = []
    for each in advice:
        current, ceiling = (
            each.current_cpu_request_cores,
            ceilings.get((each.workload, each.container)),
        )
        if each.cpu_request_cores is None or current is None or ceiling is None:
            continue
        if (cores := max(ceiling, each.cpu_request_cores)) < current:
            steps.append(
                dataclasses.replace(
                    each, cpu_request_cores=cores, memory_request_bytes=None, pod_memory_bytes=None
                )
            )
    return steps


def fluid_costs(model: CostLpBuilder, stages: Sequence[Sequence[Recommendation]]) -> list[float]:
    """What each stage's requests would cost if pods and nodes were divisible.

    Whole nodes would give all of a saving to whichever cause happens to free the last of one.
    Only pods that fit at every stage count, or one that shrinks to fit would look like a cost.
    """
    by_stage = [model.program(Resizer(advice).spec) for advice in stages]
    count = by_stage[0].count.copy()
    for program in by_stage:
        count *= program.eligible.any(axis=1)
    unlimited = by_stage[0].limit + float("inf")
    return [
        lower_bound(dataclasses.replace(each, count=count, limit=unlimited), whole_nodes=False)
        for each in by_stage
    ]


def split(saving: float, node_types: float, costs: Sequence[float]) -> Savings:
    """`costs` are the fluid costs now, without unusable CPU, right-sized, and overcommitted."""
    now, usable, sized, pooled = costs
    parts = now - usable, usable - sized, sized - pooled
    packing = saving - sum(parts) - node_types
    return Savings(*(round(part, 6) + 0.0 for part in (*parts, packing, node_types)))


def split_by_value(
    costs: tuple[float, float, float],
    advice: Sequence[Recommendation],
    ceilings: Mapping[tuple[str, str], float],
    pods: Sequence[Pod],
    rates: UnitRates,
) -> Savings:
    """`costs` are those of replays now, right-sized, and overcommitted.

    Unusable CPU gets its share of the value of all that the requests give up.
    """
    now, sized, pooled = costs
    counts = Counter((pod.workload, id(pod.spec)) for pod in pods)
    specs = {id(pod.spec): pod.spec for pod in pods}

    def value(resizer: Resizer) -> float:
        return sum(
            count * rates.hourly_cost(resizer.spec(workload, specs[spec]).requests())
            for (workload, spec), count in counts.items()
        )

    today, usable, new = (
        value(Resizer(e)) for e in ((), only_unusable_cpu(advice, ceilings), advice)
    )
    share = min((today - usable) / (today - new), 1) if today > new and now > sized else 0
    return split(now - pooled, 0, [now, now - share * (now - sized), sized, pooled])
