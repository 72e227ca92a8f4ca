"""kube-scheduler's score plugins, added up for one pod."""

from typing import NamedTuple

from tonnage.engine.default_spread import UNDECIDED, best_with_built_in_spread
from tonnage.engine.kernel import Flags, Ints, helper, inline
from tonnage.engine.normalised_scores import (
    INDIFFERENT,
    Images,
    Preferences,
    Terms,
    add_image_locality,
    add_pod_affinity,
    add_preference,
    add_spread,
)
from tonnage.engine.resource_scores import ResourceScoring
from tonnage.engine.score_cache import Gathered
from tonnage.engine.scratch import Scratch
from tonnage.engine.topology import Topology


class Plugins(NamedTuple):
    """One profile's score plugins."""

    resources: ResourceScoring
    gathered: Gathered
    preferences: Preferences
    spread: Terms
    #: [shape]: whether its spread constraints ignore nodes that lack a key. Built-in ones do not.
    spread_needs_keys: Flags
    pod_affinity: Terms
    images: Images


@inline
def _has(start: Ints, shape: int) -> bool:
    return bool(start[shape] < start[shape + 1])


@inline
def only_resources_score(plugins: Plugins, shape: int) -> bool:
    return not (
        plugins.preferences.taint_row[shape] != INDIFFERENT
        or plugins.preferences.affinity_row[shape] != INDIFFERENT
        or _has(plugins.spread.start, shape)
        or _has(plugins.pod_affinity.start, shape)
        or _has(plugins.images.used_start, shape)
    )


@helper
def add_scores(
    plugins: Plugins,
    topology: Topology,
    state: Flags,
    scratch: Scratch,
    shape: int,
    every_total: bool,
) -> int:
    """Add to the resource scores in `scratch.totals`.

    Without `every_total` it may find the best node sooner. It returns that, or else `UNDECIDED`.
    """
    preferences, totals = plugins.preferences, scratch.totals
    taints, liked = preferences.taint_row[shape], preferences.affinity_row[shape]
    # Without soft taints every node gets the same points, which matter only to a reader.
    for reverse in range(2):
        row = taints if reverse else liked
        if row != INDIFFERENT or every_total:
            weight = preferences.taint_weight if reverse else preferences.affinity_weight
            add_preference(totals, preferences.values[row], weight, reverse == 1)
    if _has(plugins.pod_affinity.start, shape):
        add_pod_affinity(plugins.pod_affinity, topology, scratch, shape)
    if _has(plugins.images.used_start, shape):
        add_image_locality(plugins.images, state, scratch, shape)
    chosen, needs_keys = UNDECIDED, plugins.spread_needs_keys[shape] != 0
    if _has(plugins.spread.start, shape):
        if not (every_total or needs_keys):
            chosen = best_with_built_in_spread(plugins.spread, topology, scratch, shape)
        if chosen == UNDECIDED:
            add_spread(plugins.spread, topology, scratch, shape, needs_keys)
    return chosen
