"""Decides, for each recommendation, between an edit, a command and leaving it to a person."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tonnage.model.cluster import Cluster
from tonnage.model.operators import Operator
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.model.workload import containers_of
from tonnage.patch.choice import EVERYTHING, PatchChoice, by_worth
from tonnage.patch.edits import CannotEditError, NoSourceError
from tonnage.patch.resize import Resize, resizes_of
from tonnage.patch.result import STAGES, LeftAlone, Patches, Source, ValueChange
from tonnage.patch.targets import PatchTarget, kubectl
from tonnage.patch.targets.cluster import ClusterTarget
from tonnage.patch.targets.files import FileTarget
from tonnage.patch.targets.helm import HelmTarget
from tonnage.patch.targets.kustomize import component_files, component_update
from tonnage.patch.targets.operator import OperatorTarget
from tonnage.patch.targets.rendered import rendered_object

_PART_OF_A_PLAN = (
    "the plan's nodes and its order of steps hold only once every part is merged; "
    "tonnage review checks a part by itself"
)


class Patchable(NamedTuple):
    """What patches are made for."""

    cluster: Cluster
    #: Those of `source_files` that can be edited.
    sources: Mapping[str, Source]
    #: The user's own, beside the built-in ones.
    operators: Sequence[Operator] = ()


def plan_patches(
    inputs: Patchable,
    recommendations: Sequence[Recommendation],
    order: Mapping[str, bool] | None = None,
    choice: PatchChoice = EVERYTHING,
    teams: Mapping[str, str] | None = None,
) -> Patches:
    """`order` has a plan's workloads in turn, each with whether it is deferred.

    Each then changes in one rollout, as the plan tried it. With the `teams` of the workloads, the
    patches have a part for each.
    """
    chosen, teams = list(recommendations), teams or {}
    if choice.top is not None:
        files, live, *_ = _assign(inputs, chosen, order)
        # What is deferred has no room until all the rest is done.
        possible = [e for e in (*files.edited_files(), *live.resizes) if e.stage != "deferred"]
        top = set(by_worth(possible)[: choice.top])
        chosen = [each for each in chosen if each.workload in top]
    patches = _patches(inputs, chosen, order)
    changed = sorted({teams[each.workload] for each in patches.changes}) if teams else []
    parts = {
        team: _patches(inputs, [each for each in chosen if teams.get(each.workload) == team], order)
        for team in changed
    }
    given = {each.workload for each in chosen}
    is_partial = order is not None and (parts or not given.issuperset(order))
    notes = [*patches.notes, *([_PART_OF_A_PLAN] if is_partial else [])]
    return dataclasses.replace(patches, parts=parts, notes=notes)


def _patches(
    inputs: Patchable, recommendations: Sequence[Recommendation], order: Mapping[str, bool] | None
) -> Patches:
    files, live, helm, refused = _assign(inputs, recommendations, order)
    edited = files.edited_files()
    resizes = sorted([*edited, *live.resizes], key=lambda resize: STAGES.index(resize.stage))
    commands = kubectl.commands(live)
    component = component_update(inputs.cluster, live.built_in, edited)
    return Patches(
        changes=[change for each in resizes for change in _changes(each, edited.get(each))],
        diff=files.diff(),
        commands=commands,
        kustomize=component_files(component, {}) if live.built_in else {},
        left_alone=[_left_alone(resize, error) for resize, error in refused],
        notes=[*files.notes(), *helm.notes(), *live.notes()],
        changed_lines=files.changed_lines(),
        files=files.rewrites(),
        scripts=kubectl.scripts(live, commands),
        component=component,
    )


def unpatchable(inputs: Patchable, recommendations: Sequence[Recommendation]) -> Iterator[Refusal]:
    """What `plan_patches` would leave alone."""
    *_, refused = _assign(inputs, recommendations, None)
    for resize, error in refused:
        shared = {each.resource for each in resize.settings if each.container is None}
        names = [each.name for each in containers_of(resize.workload)]
        settings = {
            (each.container.name, each.resource) for each in resize.settings if each.container
        }
        settings |= {(name, resource) for name in names for resource in shared}
        yield Refusal(resize.workload.key, error.reason, frozenset(settings))


def _assign(
    inputs: Patchable, recommendations: Sequence[Recommendation], order: Mapping[str, bool] | None
) -> tuple[FileTarget, ClusterTarget, HelmTarget, list[tuple[Resize, CannotEditError]]]:
    # 1. Set up the targets.
    cluster = inputs.cluster
    files, live = FileTarget(cluster, inputs.sources), ClusterTarget()
    operators, helm = OperatorTarget(cluster, files, live, inputs.operators), HelmTarget(files)
    templates = Counter((each.namespace, each.template_holder) for each in cluster.workloads)

    # 2. Give each resize to its operator's resource, its own source or the cluster, in that order.
    refused: list[tuple[Resize, CannotEditError]] = []
    for resize in _resizes(cluster, recommendations, order, operators):
        workload, rendering = resize.workload, resize.workload.origin.rendered_from
        source = helm if rendering and rendering.tool == "helm" and not rendering.source else files
        try:
            if workload.platform != "kubernetes":
                source.add(resize)
            elif templates[workload.namespace, workload.template_holder] > 1:
                raise CannotEditError("a Rollout and another workload run this one template")
            else:
                _add(resize, [operators, source, live])
        except CannotEditError as error:
            refused.append((resize, error))

    # 3. Make the edits. One that does not read back as intended is refused too.
    refused += files.finish()
    return files, live, helm, refused


def _resizes(
    cluster: Cluster,
    recommendations: Sequence[Recommendation],
    order: Mapping[str, bool] | None,
    operators: OperatorTarget,
) -> Iterator[Resize]:
    by_workload: dict[str, list[Recommendation]] = defaultdict(list)
    for recommendation in recommendations:
        by_workload[recommendation.workload].append(recommendation)
    turns = {key: turn for turn, key in enumerate(order or ())}
    for workload in sorted(cluster.workloads, key=lambda each: turns.get(each.key, -1)):
        resizes = operators.regrouped(resizes_of(workload, by_workload.get(workload.key, ())))
        if order and resizes and workload.platform == "kubernetes":
            last = max((each.stage for each in resizes), key=STAGES.index)
            stage = "deferred" if order.get(workload.key) else last
            resizes = [dataclasses.replace(each, earliest=stage) for each in resizes]
        yield from resizes


def _add(resize: Resize, targets: Sequence[PatchTarget]) -> None:
    for target in targets[:-1]:
        with suppress(NoSourceError):
            return target.add(resize)
    return targets[-1].add(resize)


def _changes(resize: Resize, file: str | None) -> Iterator[ValueChange]:
    stage = resize.stage
    for setting in (each for each in resize.settings if each.differs):
        yield ValueChange(
            stage,
            resize.workload.key,
            setting.container.name if setting.container else None,
            f"{setting.resource} {setting.part}",
            None if setting.old is None else setting.spelled(setting.old),
            setting.spelled(setting.new),
            file
            if not (file and setting.target) or rendered_object(setting.target.origin)
            else setting.target.origin.file,
        )


def _left_alone(resize: Resize, error: CannotEditError) -> LeftAlone:
    origin = (error.origin or resize.workload.origin).cited
    return LeftAlone(resize.workload.key, str(resize), error.reason, origin.file, origin.line)
