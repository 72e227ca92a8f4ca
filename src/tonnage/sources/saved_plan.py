"""Reads the JSON of a `plan` or `recommend`."""

import dataclasses
from typing import Any

import msgspec

from tonnage.errors import InputError
from tonnage.model.quantity import parse_amount
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import SCHEMA
from tonnage.model.saved_plan import SavedPlan, SavedSize
from tonnage.sources.files import PathLike, input_file

_HOW = "save one with: tonnage plan ... -o json > plan.json"


class _Header(msgspec.Struct):
    schema: int = SCHEMA


def read_saved_plan(path: PathLike) -> SavedPlan:
    file = input_file(path)
    content = file.read_utf8()
    try:
        if (schema := msgspec.json.decode(content, type=_Header, strict=False).schema) > SCHEMA:
            raise InputError(f"it has schema {schema}; upgrade tonnage to read it", file.name)
        plan = msgspec.json.decode(content, type=SavedPlan, strict=False)
        return _with_earlier_values(plan)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        cause = f"not the JSON of a plan or recommend ({error}); {_HOW}"
        raise InputError(cause, file.name) from None


def _with_earlier_values(plan: SavedPlan) -> SavedPlan:
    """The first release has a pod's old size and its old targets only in other lists, if at all."""
    sizes = {each.workload: each for each in plan.changes}
    patched = {
        (each.workload, each.setting): each.old
        for each in (plan.patches.changes if plan.patches else ())
        if each.container is None and each.old
    }

    def completed(advice: Recommendation) -> Recommendation:
        same = SavedSize(advice.workload, 0, advice.pod_cpu_cores, advice.pod_memory_bytes)
        size = sizes.get(advice.workload, same if plan.method else SavedSize(advice.workload))
        known: dict[str, Any] = {
            "pod_cpu_cores": size.old_cpu_cores,
            "pod_memory_bytes": size.old_memory_bytes,
        }
        if old := patched.get((advice.workload, "cpu request")):
            known["pod_cpu_cores"] = parse_amount(CPU, old) / 1000
        if old := patched.get((advice.workload, "memory request")):
            known["pod_memory_bytes"] = parse_amount(MEMORY, old)
        for resource in (CPU, MEMORY):
            if old := patched.get((advice.workload, f"{resource} target")):
                known[f"{resource}_target_utilisation"] = float(old.removesuffix("%")) / 100
        lacking = {
            f"current_{name}": value
            for name, value in known.items()
            if getattr(advice, name) is not None and getattr(advice, f"current_{name}") is None
        }
        return dataclasses.replace(advice, **lacking)

    return msgspec.structs.replace(plan, recommendations=list(map(completed, plan.recommendations)))
