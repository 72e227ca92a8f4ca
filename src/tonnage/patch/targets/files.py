"""Edits to the user's own files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.definitions import dump_files
from tonnage.model.origin import Origin, Steps
from tonnage.model.wording import some
from tonnage.model.workload import Workload
from tonnage.patch.edits import CannotEditError, Edit, Lookup, NewValue, NoSourceError, expect
from tonnage.patch.formats.compose import compose_edits, prepare_compose
from tonnage.patch.formats.ecs import ecs_edits, prepare_ecs
from tonnage.patch.formats.kubernetes import is_dump, kubernetes_edits, prepare_kubernetes
from tonnage.patch.formats.terraform import TerraformSource
from tonnage.patch.resize import Resize
from tonnage.patch.result import Rewrite, Source
from tonnage.patch.targets.rendered import edits_to_sources, ownerships, rendered_object
from tonnage.patch.text.document import EditableDocument, EditableFile, PlainText
from tonnage.patch.text.splices import Splice
from tonnage.sources.documents.embedded import value_at


class _Format(NamedTuple):
    #: Fits a resize to the platform's rules, or refuses it.
    prepare: Callable[[Resize, Lookup], Resize]
    edits: Callable[[Resize, Lookup], Iterable[Edit]]


_FORMATS = {
    "kubernetes": _Format(prepare_kubernetes, kubernetes_edits),
    "ecs": _Format(prepare_ecs, ecs_edits),
    "compose": _Format(prepare_compose, compose_edits),
}


def source_files(cluster: Cluster) -> list[str]:
    """The files that a patch could edit."""
    origins = [workload.origin for workload in cluster.workloads if workload.platform != "table"]
    for workload in cluster.workloads:
        origins += [workload.template.origin, *_places(workload), *workload.rivals]
        origins += [workload.autoscaler.origin] if workload.autoscaler else []
    origins += [each.origin for each in cluster.custom_resources]
    origins = [each for each in origins if not rendered_object(each)]
    for environment, owned in ownerships(cluster).items():
        origins += [Origin(environment.checkout.name(each)) for each in owned.files]
    files = {origin.file for origin in origins if not origin.address}
    return sorted((files | TerraformSource(cluster).files()) - dump_files(cluster))


class FileTarget:
    """Collects the edits to all files, so that each resize is made whole or not at all."""

    def __init__(self, cluster: Cluster, sources: Mapping[str, Source]) -> None:
        self._cluster = cluster
        self._sources = sources
        self._terraform = TerraformSource(cluster)
        self._files: dict[str, EditableFile] = {}
        self._splices: dict[str, list[Splice]] = {}
        self._accepted: dict[Resize, list[Edit]] = {}
        #: The workloads that take a value from each place.
        self._users: dict[tuple[str, int, Steps], set[str]] = defaultdict(set)
        for workload in cluster.workloads:
            for origin in _places(workload):
                self._users[origin.file, origin.document, origin.path].add(workload.key)

    def add(self, resize: Resize) -> None:
        file_format = _FORMATS.get(resize.workload.platform)
        if file_format is None:
            raise CannotEditError("it is known only from its usage; pass its manifest")
        resize = file_format.prepare(resize, self.lookup)
        edits = list(file_format.edits(resize, self.lookup))
        self.add_edits(resize, edits)

    def add_edits(self, resize: Resize, edits: list[Edit]) -> None:
        self._check_one_definition(resize)
        resize, edits = self._terraform.moved(resize, edits, self.lookup)
        for edit in (each for each in edits if not rendered_object(each.origin)):
            self._check_edit(edit, resize.workload)
        if edits:
            self._accepted[resize] = edits

    def finish(self) -> list[tuple[Resize, CannotEditError]]:
        """Make the edits, and return the resizes that had to be given up."""
        given_up = self._settle()
        rendered = {
            resize: own
            for resize, edits in self._accepted.items()
            if (own := [each for each in edits if rendered_object(each.origin)])
        }
        for resize, outcome in edits_to_sources(rendered, self._cluster, self._sources).items():
            if isinstance(outcome, CannotEditError):
                del self._accepted[resize]
                given_up.append((resize, outcome))
            else:
                plain = (each for each in self._accepted[resize] if each not in rendered[resize])
                self._accepted[resize] = [*outcome, *plain]
        return given_up + (self._settle() if rendered else [])

    def _settle(self) -> list[tuple[Resize, CannotEditError]]:
        given_up: list[tuple[Resize, CannotEditError]] = []
        while failures := self._splice_all():
            for resize, edits in list(self._accepted.items()):
                places = [(edit.origin.file, edit.origin.document) for edit in edits]
                if errors := [failures[place] for place in places if place in failures]:
                    del self._accepted[resize]
                    given_up.append((resize, errors[0]))
        return given_up

    def edited_files(self) -> dict[Resize, str]:
        return {resize: edits[0].origin.file for resize, edits in self._accepted.items()}

    def rewrites(self) -> dict[str, Rewrite]:
        return {
            name: Rewrite(self._sources[name].content, self._files[name].edited(splices))
            for name, splices in self._splices.items()
        }

    def diff(self) -> str:
        return "".join(
            self._files[name].diff(self._sources[name].path, splices)
            for name, splices in self._splices.items()
            if self._files[name].fits_in_diff
        )

    def changed_lines(self) -> str:
        return "".join(
            self._files[name].changed_lines(self._sources[name].path, splices)
            for name, splices in self._splices.items()
        )

    def notes(self) -> Iterator[str]:
        for name in self._splices:
            if not self._files[name].fits_in_diff:
                encoding = self._files[name].encoding_name
                yield f"{name} is in {encoding}, which a diff cannot hold; --write edits it"

    def _check_one_definition(self, resize: Resize) -> None:
        workload, autoscaler = resize.workload, resize.workload.autoscaler
        subject, origin = "it", workload.template.origin
        rivals = [each for each in workload.rivals if self._is_manifest(each)]
        if not rivals and autoscaler and any(setting.target for setting in resize.settings):
            subject, origin, rivals = "its autoscaler", autoscaler.origin, list(autoscaler.rivals)
        if rivals:
            reason = (
                f"{subject} is also defined in {some([each.file for each in rivals])}, and no one "
                "definition matches the cluster best; pass only the file to edit"
            )
            raise CannotEditError(reason, origin)

    def _is_manifest(self, origin: Origin) -> bool:
        if origin.address:
            return True
        top = origin.path[:2] if origin.path[:1] == ("items",) else ()
        try:
            return not is_dump(replace(origin, path=top), self.lookup)
        except NoSourceError:
            return False

    def _check_edit(self, edit: Edit, workload: Workload) -> None:
        origin = edit.origin
        try:
            self._document(origin.file, origin.document).check(origin.path)
        except CannotEditError as error:
            error.origin = origin
            raise
        if shared_with := self._sources[origin.file].shared_with:
            raise CannotEditError(f"the file is shared, through {some(shared_with)}", origin)
        users = self._users.get((origin.file, origin.document, origin.path), set())
        if others := sorted(users - {workload.key}):
            raise CannotEditError(f"the value is shared with {some(others)}", origin)
        if edit.old is not None:
            expect(self.lookup, origin, edit.old)

    def _splice_all(self) -> dict[tuple[str, int], CannotEditError]:
        values: dict[tuple[str, int], dict[Steps, NewValue]] = defaultdict(dict)
        for edits in self._accepted.values():
            for origin, value, _ in (each for each in edits if not rendered_object(each.origin)):
                values[origin.file, origin.document][origin.path] = value
        self._splices, failures = defaultdict(list), {}
        for file, index in sorted(values):
            try:
                self._splices[file] += self._document(file, index).splices(values[file, index])
            except CannotEditError as error:
                failures[file, index] = error
        return failures

    def lookup(self, origin: Origin) -> Any:
        if rendered := rendered_object(origin):
            return value_at(rendered.data, origin.path)
        return self._document(origin.file, origin.document).value_at(origin.path)

    def _document(self, file: str, index: int) -> EditableDocument | PlainText:
        if file not in self._files:
            if file not in self._sources:
                raise NoSourceError("it was not read from a file that can be edited")
            self._files[file] = EditableFile(self._sources[file].content)
        return self._files[file].document(index)


def _places(workload: Workload) -> Iterator[Origin]:
    """Where its sizes stand, on platforms where two workloads can have one definition."""
    for container in workload.template.containers:
        yield from container.places.values()
    if workload.ecs is not None:
        yield from (workload.ecs.cpu.origin, workload.ecs.memory.origin)
