"""Decides, for each piece of advice, between an edit, a command and leaving it to a person."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.definitions import dump_files
from tonnage.model.origin import Origin, Steps
from tonnage.model.recommendation import Recommendation
from tonnage.model.wording import some
from tonnage.model.workload import Workload
from tonnage.patch import overlays
from tonnage.patch.compose import compose_edits, prepare_compose
from tonnage.patch.ecs import ecs_edits, prepare_ecs
from tonnage.patch.editor import Editor
from tonnage.patch.edits import CannotEditError, Edit, Lookup, NoSourceError
from tonnage.patch.kubernetes import is_dump, kubernetes_edits, prepare_kubernetes
from tonnage.patch.moves import Move, moves_of
from tonnage.patch.plan import STAGES, Change, LeftAlone, Patches, Source


class _Platform(NamedTuple):
    #: Fits a move to the platform's rules, or refuses it.
    prepare: Callable[[Move, Lookup], Move]
    edits: Callable[[Move, Lookup], Iterable[Edit]]


_PLATFORMS = {
    "kubernetes": _Platform(prepare_kubernetes, kubernetes_edits),
    "ecs": _Platform(prepare_ecs, ecs_edits),
    "compose": _Platform(prepare_compose, compose_edits),
}


def source_files(cluster: Cluster) -> list[str]:
    """The files that a patch could edit. One that holds running pods is a dump."""
    origins = [workload.origin for workload in cluster.workloads if workload.platform != "table"]
    origins += [workload.template.origin for workload in cluster.workloads]
    origins += [place for workload in cluster.workloads for place in _places(workload)]
    origins += [each.autoscaler.origin for each in cluster.workloads if each.autoscaler]
    origins += [rival for workload in cluster.workloads for rival in workload.rivals]
    return sorted({origin.file for origin in origins} - dump_files(cluster))


def plan_patches(
    cluster: Cluster, recommendations: Sequence[Recommendation], sources: Mapping[str, Source]
) -> Patches:
    """`sources` holds those of `source_files` that can be edited."""
    editor = Editor(sources)
    for workload in cluster.workloads:
        editor.claim(workload.key, _places(workload))
    by_command: list[Move] = []
    refused: list[tuple[Move, CannotEditError]] = []
    for move in _moves(cluster, recommendations):
        try:
            try:
                _edit(move, editor)
            except NoSourceError:
                if move.workload.platform != "kubernetes":
                    raise
                overlays.check_overlay(move)
                by_command.append(move)
        except CannotEditError as error:
            refused.append((move, error))
    refused += editor.finish()
    files = {move: edits[0].origin.file for move, edits in editor.accepted.items()}
    moves = sorted([*files, *by_command], key=lambda move: STAGES.index(move.stage))
    return Patches(
        changes=[change for move in moves for change in _changes(move, files.get(move))],
        diff=editor.diff(),
        commands=overlays.commands(by_command),
        kustomize=overlays.kustomize_component(by_command) if by_command else {},
        left_alone=[_left_alone(move, error) for move, error in refused],
        notes=list(_notes(editor, sources)),
        files=editor.rewrites(),
    )


def _moves(cluster: Cluster, recommendations: Sequence[Recommendation]) -> Iterator[Move]:
    advice: dict[str, list[Recommendation]] = defaultdict(list)
    for recommendation in recommendations:
        advice[recommendation.workload].append(recommendation)
    for workload in cluster.workloads:
        yield from moves_of(workload, advice.get(workload.key, ()))


def _edit(move: Move, editor: Editor) -> None:
    platform = _PLATFORMS.get(move.workload.platform)
    if platform is None:
        raise CannotEditError("it is known only from its usage; pass its manifest")
    move = platform.prepare(move, editor.lookup)
    edits = list(platform.edits(move, editor.lookup))
    _check_one_definition(move, editor)
    editor.accept(move, edits)


def _check_one_definition(move: Move, editor: Editor) -> None:
    workload, autoscaler = move.workload, move.workload.autoscaler
    subject, origin = "it", workload.template.origin
    rivals = [each for each in workload.rivals if _is_manifest(each, editor)]
    if not rivals and autoscaler and any(setting.target for setting in move.settings):
        subject, origin, rivals = "its autoscaler", autoscaler.origin, list(autoscaler.rivals)
    if rivals:
        reason = (
            f"{subject} is also defined in {some([each.file for each in rivals])}, and no one "
            "definition matches the cluster best; pass only the file to edit"
        )
        raise CannotEditError(reason, origin)


def _is_manifest(origin: Origin, editor: Editor) -> bool:
    try:
        return not is_dump(replace(origin, path=_object_path(origin.path)), editor.lookup)
    except NoSourceError:
        return False


def _object_path(path: Steps) -> Steps:
    return path[:2] if path[:1] == ("items",) else ()


def _places(workload: Workload) -> Iterator[Origin]:
    """Where its sizes stand, on platforms where two workloads can have one definition."""
    for container in workload.template.containers:
        yield from container.places.values()
    if workload.ecs is not None:
        yield from (workload.ecs.cpu.origin, workload.ecs.memory.origin)


def _changes(move: Move, file: str | None) -> Iterator[Change]:
    stage = move.stage
    for setting in (each for each in move.settings if each.differs):
        yield Change(
            stage,
            move.workload.key,
            setting.container.name if setting.container else None,
            f"{setting.resource} {setting.part}",
            None if setting.old is None else setting.spelled(setting.old),
            setting.spelled(setting.new),
            setting.target.origin.file if setting.target and file else file,
        )


def _left_alone(move: Move, error: CannotEditError) -> LeftAlone:
    origin = error.origin or move.workload.origin
    return LeftAlone(move.workload.key, str(move), error.reason, origin.file, origin.line)


def _notes(editor: Editor, sources: Mapping[str, Source]) -> Iterator[str]:
    for name in editor.not_in_diff:
        yield f"{name} is in UTF-16, which a diff cannot hold; --write edits it"
    edited = {edits[0].origin.file for edits in editor.accepted.values()}
    for name in sorted(edited):
        if b"\n# Source: " in sources[name].content:
            yield f"{name} looks rendered by Helm; change the chart's values too"
