"""A scheduler profile's score plugins, as the engine's arrays."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tonnage.engine import resource_scores
from tonnage.engine.normalised_scores import Images, Preferences, Terms
from tonnage.engine.plugins import Plugins
from tonnage.engine.score_cache import new_gathered
from tonnage.model.node import Node
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.model.versions import KubernetesVersion
from tonnage.scheduling.constraints import RuleBuilder, Term
from tonnage.scheduling.demands import ShapeDemands
from tonnage.scheduling.interning import Numbering, columns, int32s, joined, starts
from tonnage.scheduling.shapes import Shape

_STRATEGIES = {
    "LeastAllocated": resource_scores.LEAST_ALLOCATED,
    "MostAllocated": resource_scores.MOST_ALLOCATED,
    "RequestedToCapacityRatio": resource_scores.REQUESTED_TO_CAPACITY_RATIO,
}


def score_plugins(
    profile: SchedulerProfile,
    version: KubernetesVersion,
    resources: Sequence[str],
    rules: RuleBuilder,
    demands: ShapeDemands,
    images: Images,
) -> Plugins:
    classes, preferences = demands.classes, demands.tables.preferences.array()

    def weight(plugin: str) -> int:
        return profile.score_weights.get(plugin, 0)

    def terms(plugin: str, lists: list[list[Term]]) -> Terms:
        return Terms(weight(plugin), starts(lists), *columns(lists, len(Term._fields)))

    return Plugins(
        resource_scoring(profile, version, resources),
        new_gathered(preferences.shape[1]),
        Preferences(
            weight("TaintToleration"),
            weight("NodeAffinity"),
            preferences,
            int32s([each.taint_row for each in classes]),
            int32s([each.affinity_row for each in classes]),
        ),
        terms("PodTopologySpread", rules.spread),
        np.array(rules.spread_needs_keys, np.uint8),
        terms("InterPodAffinity", rules.pod_affinity),
        images._replace(weight=weight("ImageLocality")),
    )


def scored_resources(profile: SchedulerProfile) -> set[str]:
    return {name for name, _ in profile.resource_weights} | set(profile.balanced_resources)


def resource_scoring(
    profile: SchedulerProfile, version: KubernetesVersion, rows: Sequence[str]
) -> resource_scores.ResourceScoring:
    weights = {name: weight for name, weight in profile.resource_weights if name != PODS}
    balanced = [name for name in profile.balanced_resources if name in rows and name != PODS]
    linear = profile.strategy != "RequestedToCapacityRatio"
    return resource_scores.ResourceScoring(
        _STRATEGIES[profile.strategy],
        float(profile.score_weights.get("NodeResourcesFit", 0)),
        float(profile.score_weights.get("NodeResourcesBalancedAllocation", 0)),
        linear and set(weights) <= {CPU, MEMORY} and sorted(balanced) == [CPU, MEMORY],
        np.array([weights.get(name, 0) for name in rows], np.float64),
        np.array([name not in (CPU, MEMORY, EPHEMERAL_STORAGE) for name in rows], np.uint8),
        int32s([rows.index(name) for name in balanced]),
        np.array([_ratio_score(profile.ratio_shape, used) for used in range(101)], np.float64),
        version.balances_every_pod,
        version.scores_change_in_balance,
    )


def _ratio_score(shape: Sequence[tuple[int, int]], utilisation: int) -> int:
    if not shape:
        return 0
    if utilisation <= shape[0][0]:
        return 10 * shape[0][1]
    for (x0, y0), (x1, y1) in itertools.pairwise(shape):
        if utilisation <= x1:
            # Go divides toward zero, which differs from // on a falling segment.
            return 10 * y0 + math.trunc(10 * (y1 - y0) * (utilisation - x0) / (x1 - x0))
    return 10 * shape[-1][1]


def image_arrays(nodes: Sequence[Node], shapes: Sequence[Shape]) -> Images:
    """Which nodes hold the images that each shape uses. The weight is 0 until a profile sets it."""
    holders: dict[str, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        for name in node.images:
            holders[name].append(index)
    numbers: Numbering[str] = Numbering()
    used = []
    for shape in shapes:
        names = [_tagged(container.image) for container in shape.spec.containers]
        used.append([numbers[name] for name in names if name in holders])
    held = [holders[name] for name in numbers]
    return Images(
        0,
        int32s([len(shape.spec.containers) for shape in shapes]),
        starts(used),
        joined(used),
        starts(held),
        joined(held),
        # The scheduler keeps the size that the first node reported.
        np.array([nodes[holders[name][0]].images[name] for name in numbers], np.float64),
    )


def _tagged(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
