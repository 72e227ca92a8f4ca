"""Decides, for each recommendation, between an edit, a command and leaving it to a person."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tonnage.model.cluster import Cluster
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.model.workload import containers_of
from tonnage.patch.edits import CannotEditError, NoSourceError
from tonnage.patch.resize import Resize, resizes_of
from tonnage.patch.result import STAGES, LeftAlone, Patches, Source, ValueChange
from tonnage.patch.targets import PatchTarget, kubectl
from tonnage.patch.targets.cluster import ClusterTarget
from tonnage.patch.targets.files import FileTarget
from tonnage.patch.targets.helm import HelmTarget
from tonnage.patch.targets.kustomize import component_files, component_update
from tonnage.patch.targets.rendered import rendered_object


def plan_patches(
    cluster: Cluster,
    recommendations: Sequence[Recommendation],
    sources: Mapping[str, Source],
    order: Mapping[str, bool] | None = None,
) -> Patches:
    """`sources` holds those of `source_files` that can be edited.

    `order` has a plan's workloads in turn, each with whether it is deferred. Each then changes in
    one rollout, as the plan tried it.
    """
    files, live, helm, refused = _assign(
        cluster, _resizes(cluster, recommendations, order), sources
    )

    edited = files.edited_files()
    resizes = sorted([*edited, *live.resizes], key=lambda resize: STAGES.index(resize.stage))
    commands = kubectl.commands(live.resizes)
    component = component_update(cluster, live.resizes, edited)
    return Patches(
        changes=[change for each in resizes for change in _changes(each, edited.get(each))],
        diff=files.diff(),
        commands=commands,
        kustomize=component_files(component, {}) if live.resizes else {},
        left_alone=[_left_alone(resize, error) for resize, error in refused],
        notes=[*files.notes(), *helm.notes()],
        changed_lines=files.changed_lines(),
        files=files.rewrites(),
        scripts=kubectl.scripts(live.resizes, commands),
        component=component,
    )


def unpatchable(
    cluster: Cluster, recommendations: Sequence[Recommendation], sources: Mapping[str, Source]
) -> Iterator[Refusal]:
    """What `plan_patches` would leave alone."""
    *_, refused = _assign(cluster, _resizes(cluster, recommendations, None), sources)
    for resize, error in refused:
        shared = {each.resource for each in resize.settings if each.container is None}
        names = [each.name for each in containers_of(resize.workload)]
        settings = {
            (each.container.name, each.resource) for each in resize.settings if each.container
        }
        settings |= {(name, resource) for name in names for resource in shared}
        yield Refusal(resize.workload.key, error.reason, frozenset(settings))


def _assign(
    cluster: Cluster, resizes: Iterable[Resize], sources: Mapping[str, Source]
) -> tuple[FileTarget, ClusterTarget, HelmTarget, list[tuple[Resize, CannotEditError]]]:
    # 1. Set up the targets. The tool that rendered a workload's file, if any, selects one.
    files, live = FileTarget(cluster, sources), ClusterTarget()
    helm = HelmTarget(files)
    by_tool: dict[str | None, PatchTarget] = {None: files, "helm": helm}
    by_tool |= {"terraform": files, "cdk": files}

    # 2. Give each resize to its target, or to the cluster where it has no source to edit.
    refused: list[tuple[Resize, CannotEditError]] = []
    for resize in resizes:
        rendering = resize.workload.origin.rendered_from
        rendering = None if rendering and rendering.source else rendering
        try:
            _add(resize, by_tool[rendering.tool if rendering else None], live)
        except CannotEditError as error:
            refused.append((resize, error))

    # 3. Make the edits. One that does not read back as intended is refused too.
    refused += files.finish()
    return files, live, helm, refused


def _resizes(
    cluster: Cluster, recommendations: Sequence[Recommendation], order: Mapping[str, bool] | None
) -> Iterator[Resize]:
    by_workload: dict[str, list[Recommendation]] = defaultdict(list)
    for recommendation in recommendations:
        by_workload[recommendation.workload].append(recommendation)
    turns = {key: turn for turn, key in enumerate(order or ())}
    for workload in sorted(cluster.workloads, key=lambda each: turns.get(each.key, -1)):
        resizes = resizes_of(workload, by_workload.get(workload.key, ()))
        if order and resizes and workload.platform == "kubernetes":
            last = max((each.stage for each in resizes), key=STAGES.index)
            stage = "deferred" if order.get(workload.key) else last
            resizes = [dataclasses.replace(each, earliest=stage) for each in resizes]
        yield from resizes


def _add(resize: Resize, source: PatchTarget, live: PatchTarget) -> None:
    try:
        source.add(resize)
    except NoSourceError:
        if resize.workload.platform != "kubernetes":
            raise
        live.add(resize)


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
