"""The old values of what has regressed, as recommendations that the patches can carry out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.verifying.regressions import Harm
from tonnage.verifying.values import FIELDS, Outcome, Value


@dataclass
class Reverts:
    recommendations: list[Recommendation] = field(default_factory=list)
    #: The workload keys, container names and resources that are set back in full.
    done: set[tuple[str, str, str]] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def covers(self, harm: Harm) -> bool:
        wanted = {(harm.workload.key, harm.container or "", v.resource) for v in harm.causes}
        return bool(wanted) and wanted <= self.done


def reverts_of(harms: Sequence[Harm], outcomes: Sequence[Outcome]) -> Reverts:
    by_workload: dict[str, list[Outcome]] = defaultdict(list)
    for each in outcomes:
        by_workload[each.workload.key if each.workload else ""].append(each)
    wanted: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for harm in harms:
        for value in harm.causes:
            wanted[harm.workload.key][harm.container or ""].add(value.resource)
    found = Reverts()
    for key, resources in wanted.items():
        own = by_workload[key]
        hit = set().union(*resources.values())
        # A target or a pod's size was worked out for all its containers, and a task is valid or not
        # as a whole.
        shared = {v.resource for e in own for v in e.in_effect if v.part in ("size", "target")}
        is_task = any(
            v.part == "size" and e.workload and e.workload.ecs for e in own for v in e.values
        )
        together = {CPU, MEMORY} if is_task else hit & shared
        for each in own:
            name = each.container.name if each.container else ""
            _add(found, key, name, each, resources.get(name, set()) | together)
    return found


def _add(found: Reverts, key: str, name: str, outcome: Outcome, resources: set[str]) -> None:
    figures: dict[str, Any] = {}
    for resource in sorted(resources):
        values = [each for each in outcome.in_effect if each.resource == resource]
        if unknown := [each.name for each in values if not each.has_old]:
            known = "".join(f" Its {v.name} was {v.text(v.old)}." for v in values if v.has_old)
            found.notes.append(
                f"The saved plan lacks the earlier {' and '.join(unknown)} of {key} ({name}), so "
                f"its {resource} has to be reverted by hand.{known}"
            )
            continue
        figures |= _figures(outcome, resource, values)
        if unset := [each.name for each in values if each.old is None]:
            found.notes.append(f"{key} ({name}) had no {' or '.join(unset)}; remove it by hand.")
        else:
            found.done.add((key, name, resource))
    if any(figure is not None for field, figure in figures.items() if "current" not in field):
        nulls: dict[str, Any] = dict.fromkeys(FIELDS.values())
        reason = "as it was before the plan"
        found.recommendations.append(Recommendation(key, name, reason=reason, **nulls | figures))


def _figures(outcome: Outcome, resource: str, values: Sequence[Value]) -> dict[str, float | None]:
    """A limit is patched only beside its request, so that is stated even if it stays."""
    figures: dict[str, float | None] = {}
    if any(each.old is not None for each in values) and outcome.container:
        request = outcome.container.requests.get(resource)
        stays = Value(resource, "request", request, request or 0, request)
        for value in (stays, *(each for each in values if each.old is not None)):
            name = FIELDS[resource, value.part]
            figures[name] = _figure(value, value.old)
            figures[f"current_{name}"] = _figure(value, value.now)
    return figures


def _figure(value: Value, amount: int | None) -> float | None:
    if amount is None or (value.resource == MEMORY and value.part != "target"):
        return amount
    return amount / (100 if value.part == "target" else 1000)
