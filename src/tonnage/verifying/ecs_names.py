"""A plan that was made from files may know an ECS service by less than the name it runs under."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from tonnage.model.ecs import SERVICE, TASK_DEFINITION, UNNAMED_CLUSTER, is_generated_name
from tonnage.model.saved_plan import SavedPlan
from tonnage.model.workload import Workload


def under_running_names(plan: SavedPlan, workloads: Sequence[Workload]) -> SavedPlan:
    """Each such key becomes that of the one service which it can be."""
    services = [each for each in workloads if each.ecs and each.kind == SERVICE]
    known = {each.key for each in workloads}
    keys = {}
    for key in {each.workload for each in plan.recommendations} - known if services else ():
        if len(found := [each.key for each in services if _may_be(each, key)]) == 1:
            keys[key] = found[0]
    advice = [
        dataclasses.replace(each, workload=keys.get(each.workload, each.workload))
        for each in plan.recommendations
    ]
    lists = {
        name: [replace(e, workload=keys.get(e.workload, e.workload)) for e in getattr(plan, name)]
        for name in ("replicas", "changes", "unplaced")
    }
    return replace(plan, recommendations=advice, **lists)


def _may_be(service: Workload, key: str) -> bool:
    match key.split("/"):
        case [cluster, kind, name] if cluster == UNNAMED_CLUSTER and service.ecs:
            if kind == TASK_DEFINITION:
                return service.ecs.family == name
            stack, _, logical_id = name.rpartition("-")
            return name == service.name or is_generated_name(service.name, stack, logical_id)
    return False
