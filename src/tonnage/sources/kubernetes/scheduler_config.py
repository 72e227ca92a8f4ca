"""KubeSchedulerConfiguration."""

import itertools
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from tonnage.model.constraints import SpreadConstraint
from tonnage.model.pod import DEFAULT_SCHEDULER
from tonnage.model.scheduler_profile import DEFAULT_SCORE_WEIGHTS, SchedulerProfile, ScoringStrategy
from tonnage.model.selectors import ApiStruct
from tonnage.sources.documents.document import Document

_Percent = Annotated[int, msgspec.Meta(ge=0, le=100)]
_PREEMPTION = "DefaultPreemption"
#: Plugins that only score, so that switching them off everywhere removes no filter.
_SCORE_ONLY = ("NodeResourcesBalancedAllocation", "ImageLocality")


class _Weighted(ApiStruct, frozen=True):
    name: str
    weight: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 0


class _PluginSet(ApiStruct, frozen=True):
    enabled: tuple[_Weighted, ...] = ()
    disabled: tuple[_Weighted, ...] = ()


class _PluginConfig(ApiStruct, frozen=True):
    name: str
    args: dict[str, Any] = {}


class _Profile(ApiStruct, frozen=True):
    scheduler_name: str = DEFAULT_SCHEDULER
    percentage_of_nodes_to_score: _Percent | None = None
    plugins: dict[str, _PluginSet] = {}
    plugin_config: tuple[_PluginConfig, ...] = ()


class SchedulerConfiguration(ApiStruct, frozen=True):
    """A KubeSchedulerConfiguration."""

    percentage_of_nodes_to_score: _Percent = 0
    profiles: tuple[_Profile, ...] = ()
    extenders: tuple[dict[str, Any], ...] = ()


class _Point(ApiStruct, frozen=True):
    utilization: _Percent = 0
    score: Annotated[int, msgspec.Meta(ge=0, le=10)] = 0


class _Ratio(ApiStruct, frozen=True):
    shape: tuple[_Point, ...] = ()


class _Scoring(ApiStruct, frozen=True):
    type: ScoringStrategy = "LeastAllocated"
    resources: tuple[_Weighted, ...] = ()
    requested_to_capacity_ratio: _Ratio = _Ratio()


class _Arguments(ApiStruct, frozen=True):
    """The arguments of all the plugins that tonnage follows."""

    scoring_strategy: _Scoring = _Scoring()
    resources: tuple[_Weighted, ...] = ()
    hard_pod_affinity_weight: _Percent = 1
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[SpreadConstraint, ...] = ()


_UNMODELLED_ARGUMENTS = (
    "addedAffinity",
    "ignoredResources",
    "ignoredResourceGroups",
    "ignorePreferredTermsOfExistingPods",
)


def read_profiles(document: Document) -> list[SchedulerProfile]:
    configuration = document.decode(SchedulerConfiguration)
    profiles = []
    for index, written in enumerate(configuration.profiles or (_Profile(),)):
        percentage = written.percentage_of_nodes_to_score
        if percentage is None:
            percentage = configuration.percentage_of_nodes_to_score
        unmodelled = _unmodelled(written) + (["extenders"] if configuration.extenders else [])
        profile = SchedulerProfile(
            written.scheduler_name,
            score_weights=_score_weights(written),
            preemption=_runs_after_failure(written, _PREEMPTION),
            deallocates_claims=_runs_after_failure(written, "DynamicResources"),
            percentage_of_nodes_to_score=percentage,
            unmodelled=tuple(unmodelled),
        )
        for position, plugin in enumerate(written.plugin_config):
            if plugin.args:
                arguments = document.child("profiles", index, "pluginConfig", position, "args")
                profile = _with_arguments(profile, plugin.name, arguments)
        profiles.append(profile)
    return profiles


def _score_weights(profile: _Profile) -> dict[str, int]:
    weights = dict(DEFAULT_SCORE_WEIGHTS)
    for point in ("multiPoint", "score"):
        plugins = profile.plugins.get(point, _PluginSet())
        disabled = {plugin.name for plugin in plugins.disabled}
        weights = {name: weight for name, weight in weights.items() if not {name, "*"} & disabled}
        for plugin in plugins.enabled:
            if plugin.name in DEFAULT_SCORE_WEIGHTS:
                weights[plugin.name] = plugin.weight or 1
    return weights


def _runs_after_failure(profile: _Profile, name: str) -> bool:
    runs = True
    for point in ("multiPoint", "postFilter"):
        plugins = profile.plugins.get(point, _PluginSet())
        if any(plugin.name in (name, "*") for plugin in plugins.disabled):
            runs = False
        if any(plugin.name == name for plugin in plugins.enabled):
            runs = True
    return runs


def _unmodelled(profile: _Profile) -> list[str]:
    settings = []
    for point, plugins in profile.plugins.items():
        settings += [
            f"the plugin {plugin.name}"
            for plugin in plugins.enabled
            if plugin.name not in (*DEFAULT_SCORE_WEIGHTS, _PREEMPTION)
        ]
        settings += [
            f"disabling {plugin.name} at {point}"
            for plugin in plugins.disabled
            if point not in ("score", "preScore", "postFilter")
            and plugin.name not in (*_SCORE_ONLY, _PREEMPTION)
        ]
    for config in profile.plugin_config:
        settings += [name for name in _UNMODELLED_ARGUMENTS if config.args.get(name)]
    return settings


def _with_arguments(profile: SchedulerProfile, plugin: str, document: Document) -> SchedulerProfile:
    if plugin not in DEFAULT_SCORE_WEIGHTS:
        return profile
    arguments = document.decode(_Arguments)
    if plugin == "NodeResourcesFit":
        return _with_scoring(profile, arguments.scoring_strategy, document)
    if plugin == "NodeResourcesBalancedAllocation" and arguments.resources:
        return replace(profile, balanced_resources=tuple(r.name for r in arguments.resources))
    if plugin == "InterPodAffinity":
        return replace(profile, hard_pod_affinity_weight=arguments.hard_pod_affinity_weight)
    if plugin == "PodTopologySpread" and arguments.defaulting_type == "List":
        return replace(profile, default_spread=arguments.default_constraints)
    return profile


def _with_scoring(
    profile: SchedulerProfile, scoring: _Scoring, document: Document
) -> SchedulerProfile:
    shape = tuple((p.utilization, p.score) for p in scoring.requested_to_capacity_ratio.shape)
    rising = all(left[0] < right[0] for left, right in itertools.pairwise(shape))
    if scoring.type == "RequestedToCapacityRatio" and not (shape and rising):
        cause = "RequestedToCapacityRatio needs a shape whose utilization rises from point to point"
        raise document.origin.at("scoringStrategy").error(cause)
    weights = tuple((resource.name, resource.weight or 1) for resource in scoring.resources)
    return replace(
        profile,
        strategy=scoring.type,
        resource_weights=weights or profile.resource_weights,
        ratio_shape=shape,
    )
