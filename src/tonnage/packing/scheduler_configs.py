"""The kube-scheduler configurations that are worth trying on GPU nodes, and their YAML."""

from collections.abc import Iterable, Sequence

import yaml
from msgspec.structs import replace

from tonnage.model.resources import CPU, MEMORY, is_gpu
from tonnage.model.scheduler_profile import DEFAULT_SCORE_WEIGHTS, SchedulerProfile
from tonnage.scheduling.demands import GPU

_FIT, _BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"


def candidate_profiles(
    devices: Sequence[str], current: SchedulerProfile | None
) -> dict[str, SchedulerProfile]:
    """Those that change less come first. `devices` are `GPU` and MIG slices, where pods ask."""
    default = SchedulerProfile()
    most = replace(default, strategy="MostAllocated")
    profiles = {"yours": _with_gpu_row(current)} if current else {}
    profiles |= {"default": default, "most-allocated": most}
    if not devices:
        return profiles
    host = ((CPU, 1), (MEMORY, 1))
    weighted = replace(most, resource_weights=(*host, *((name, 5) for name in devices)))
    only = replace(most, resource_weights=tuple((name, 1) for name in devices))
    balanced = (CPU, MEMORY, *devices)
    return profiles | {
        "default, GPUs balanced": replace(default, balanced_resources=balanced),
        "most-allocated, GPUs weigh 5": weighted,
        "most-allocated GPUs": only,
        "most-allocated GPUs, balanced": replace(only, balanced_resources=balanced),
        "most-allocated GPUs, balance weighs 5": replace(
            only, balanced_resources=balanced, score_weights={**DEFAULT_SCORE_WEIGHTS, _BALANCE: 5}
        ),
    }


def _with_gpu_row(profile: SchedulerProfile) -> SchedulerProfile:
    def row(name: str) -> str:
        return GPU if is_gpu(name) else name

    return replace(
        profile,
        resource_weights=tuple({row(name): w for name, w in profile.resource_weights}.items()),
        balanced_resources=tuple(dict.fromkeys(map(row, profile.balanced_resources))),
    )


def configuration_yaml(profile: SchedulerProfile, vendors: Sequence[str]) -> str:
    """`vendors` are the resource names that `GPU` stands for."""

    def resources(weights: Iterable[tuple[str, int]]) -> list[dict[str, object]]:
        return [
            {"name": each, "weight": weight}
            for name, weight in weights
            for each in (vendors if name == GPU else [name])
        ]

    strategy = {"type": profile.strategy, "resources": resources(profile.resource_weights)}
    if profile.ratio_shape:
        shape = [{"utilization": used, "score": score} for used, score in profile.ratio_shape]
        strategy["requestedToCapacityRatio"] = {"shape": shape}  # type: ignore[assignment]
    balanced = resources((name, 1) for name in profile.balanced_resources)
    weights = {name: profile.score_weights.get(name, 0) for name in (_FIT, _BALANCE)}
    score = {
        "enabled": [{"name": name, "weight": w} for name, w in weights.items() if w],
        "disabled": [{"name": name} for name, w in weights.items() if not w],
    }
    written = {
        "schedulerName": profile.scheduler_name,
        "percentageOfNodesToScore": 100,
        "plugins": {"score": {key: plugins for key, plugins in score.items() if plugins}},
        "pluginConfig": [
            {"name": _FIT, "args": {"scoringStrategy": strategy}},
            {"name": _BALANCE, "args": {"resources": balanced}},
        ],
    }
    document = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [written],
    }
    return (
        "# Only the two resource scores were compared. Spreading, affinity and images also\n"
        "# count in a real cluster: `tonnage place --compare FILE` includes them.\n"
    ) + yaml.safe_dump(document, sort_keys=False)
