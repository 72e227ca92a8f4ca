"""Edits to the sources of what helm and kustomize render, each proved by rendering again."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tonnage.model.cluster import Cluster
from tonnage.model.origin import Origin
from tonnage.model.quantity import QuantityError, parse_quantity
from tonnage.model.wording import some
from tonnage.patch.edits import CHANGED, CannotEditError, Edit
from tonnage.patch.resize import Resize
from tonnage.patch.result import Source
from tonnage.patch.targets.helm_values import layer_options, value_sets
from tonnage.patch.targets.overlay import patch_options, written_options
from tonnage.patch.targets.writes import Option, Write, new_values
from tonnage.patch.text.document import EditableFile
from tonnage.patch.text.splices import Splice
from tonnage.sources.documents.embedded import value_at
from tonnage.sources.repository.citing import RenderedObject, citations
from tonnage.sources.repository.environment import Environment
from tonnage.sources.repository.objects import Release
from tonnage.sources.repository.sharing import Ownership, ownership
from tonnage.sources.repository.tracing import Feed, Field, Slot, differences, written_feeds
from tonnage.sources.repository.value_paths import ValueTracer
from tonnage.sources.repository.workspace import Workspace

#: A resize's edits to the sources, or why it has none.
Outcome = list[Edit] | CannotEditError

_NO_VALUE = "no value of the chart sets it; change the chart's template"
_NO_FILE = "it is written only in files that other environments use too, or that are not YAML"
#: Charts hash their values into such an annotation, so that a change restarts the pods.
_CHECKSUM = re.compile("checksum|hash", re.IGNORECASE)


def rendered_object(origin: Origin) -> RenderedObject | None:
    source = origin.rendered_from and origin.rendered_from.source
    return source if isinstance(source, RenderedObject) else None


def ownerships(cluster: Cluster) -> dict[Environment, Ownership]:
    """The environments that define something which a patch could change."""
    origins = [each.origin for each in (*cluster.workloads, *cluster.superseded)]
    origins += [each.origin for listed in cluster.autoscalers.values() for each in listed]
    origins += [each.origin for each in cluster.custom_resources]
    found = dict.fromkeys(each.environment for each in map(rendered_object, origins) if each)
    return {
        each: each.checkout.once(("ownership", each), functools.partial(ownership, each, found))
        for each in found
    }


def edits_to_sources(
    wanted: Mapping[Resize, Sequence[Edit]], cluster: Cluster, sources: Mapping[str, Source]
) -> dict[Resize, Outcome]:
    """`wanted` are edits to rendered objects."""
    outcomes: dict[Resize, Outcome] = {}
    by_environment: dict[Environment, dict[Resize, dict[Field, str | int]]] = defaultdict(dict)
    for resize, edits in wanted.items():
        objects = [each for edit in edits if (each := rendered_object(edit.origin))]
        if len({each.environment for each in objects}) > 1:
            reason = "it and its autoscaler are rendered apart; name what deploys them both"
            outcomes[resize] = CannotEditError(reason)
            continue
        by_environment[objects[0].environment][resize] = {
            Field(each.key, edit.origin.path): edit.value
            for each, edit in zip(objects, edits, strict=True)
            if isinstance(edit.value, str | int)
        }
    owned = ownerships(cluster) if by_environment else {}
    for environment, resizes in by_environment.items():
        files, name = owned[environment].files, environment.checkout.name
        linked = {e for e in files if name(e) in sources and sources[name(e)].shared_with}
        own = owned[environment]._replace(files=files - linked)
        outcomes |= RenderedTarget(environment, own, resizes).outcomes(sources)
    return outcomes


class RenderedTarget:
    """Searches one environment for the edits that give its resizes, and nothing else."""

    def __init__(
        self,
        environment: Environment,
        owned: Ownership,
        resizes: Mapping[Resize, Mapping[Field, str | int]],
    ) -> None:
        self._environment = environment
        self._before = environment.rendered
        self._owned = owned
        self._resizes = resizes
        self._wanted = {field: new for each in resizes.values() for field, new in each.items()}
        self._options = {field: self._usable_options(field) for field in self._wanted}
        self._chosen: dict[Field, Option] = {}
        #: Why the best way that was tried for each field is no good.
        self._obstacles: dict[Field, str] = {}
        self._accepted: list[Resize] = []
        self._files: dict[Path, EditableFile] = {}
        self._tracers: dict[Release, ValueTracer] = {}

    def outcomes(self, sources: Mapping[str, Source]) -> dict[Resize, Outcome]:
        # 1. Set aside what no edit here should change.
        checkout = self._environment.checkout
        refused = {each: error for each in self._resizes if (error := self._refusal(each, sources))}
        # 2. Try each field's best option, and the next for those that fail, until none is left.
        pending = {each: list(self._resizes[each]) for each in self._resizes if each not in refused}
        while pending:
            ready = [each for each, fields in pending.items() if self._advance(each, fields)]
            refused |= {
                each: self._given_up(each, pending[each]) for each in pending.keys() - ready
            }
            pending = self._accept(ready)
        # 3. Spell the accepted writes as edits. Resizes that share a new patch each get all of it.
        values = new_values(self._writes(self._accepted))
        edits: dict[Resize, Outcome] = {
            each: [
                Edit(Origin(checkout.name(file), index, path), values[file, index][path])
                for file, index, path in dict.fromkeys(w.slot for w in self._writes([each]))
            ]
            for each in self._accepted
        }
        return edits | {each: refused[each] for each in self._resizes if each in refused}

    def _refusal(self, resize: Resize, sources: Mapping[str, Source]) -> CannotEditError | None:
        checkout = self._environment.checkout
        if dependents := [checkout.name(each) for each in self._owned.dependents]:
            name = self._environment.name
            return CannotEditError(
                f"{some(dependents)} would change with {name}; name one of those"
            )
        manifests = (self._before.objects[each.key] for each in self._resizes[resize])
        if any(self._namesakes[each.identity] > 1 for each in manifests):
            return CannotEditError(
                "it is deployed more than once; name only one of its environments"
            )
        for file in self._owned.files:
            source = sources.get(checkout.name(file))
            if source is None or source.content != checkout.read(file):
                return CannotEditError(CHANGED, Origin(checkout.name(file)))
        return None

    @functools.cached_property
    def _namesakes(self) -> Counter[tuple[str, ...]]:
        return Counter(each.identity for each in self._before.objects.values())

    def _advance(self, resize: Resize, fields: Iterable[Field]) -> bool:
        """Move these fields on to their next options, and say whether that leaves one to try."""
        more = {each: option for each in fields if (option := next(self._options[each], None))}
        self._chosen |= more
        return bool(more) and self._resizes[resize].keys() <= self._chosen.keys()

    def _given_up(self, resize: Resize, fields: Sequence[Field]) -> CannotEditError:
        field = next((each for each in fields if each not in self._chosen), fields[0])
        manifest = self._before.objects[field.key]
        reason = self._obstacles.get(field, _NO_VALUE if manifest.release else _NO_FILE)
        return CannotEditError(reason, citations(self._environment).locate(field))

    def _accept(self, resizes: Sequence[Resize]) -> dict[Resize, list[Field]]:
        """Keep those that work beside the ones already kept. Returns the others' faulty fields."""
        if not resizes:
            return {}
        unmet, fault = self._try([*self._accepted, *resizes])
        if not fault:
            self._accepted += resizes
            return {}
        if half := len(resizes) // 2:
            return self._accept(resizes[:half]) | self._accept(resizes[half:])
        own = list(self._resizes[resizes[0]])
        faulty = [each for each in own if each in unmet] or own
        for field in faulty:
            self._obstacles.setdefault(field, fault)
        return {resizes[0]: faulty}

    def _try(self, resizes: Sequence[Resize]) -> tuple[set[Field], str]:
        """The fields that do not come out as advised, and what is wrong, if anything."""
        try:
            after = self._environment.render(self._edited(self._writes(resizes)))
        except CannotEditError as error:
            return set(), error.reason
        if len(after.errors) > len(self._before.errors):
            known = {each.cause for each in self._before.errors}
            new = min(after.errors, key=lambda each: each.cause in known)
            return set(), f"with the edit, {new.cause}"
        wanted = {field for each in resizes for field in self._resizes[each]}
        if unmet := {each for each in wanted if not _equal(each.value(after), self._wanted[each])}:
            return unmet, "something that is applied later overrides an edit to its source"
        others = [
            each
            for each in differences(self._before, after)
            if each not in wanted
            and not _equal(each.value(after), each.value(self._before))
            and not ("annotations" in each.path and _CHECKSUM.search(str(each.path[-1])))
        ]
        if others := [each for each in others if each not in self._unsteady]:
            return set(), f"an edit to its source would also change {self._described(others[0])}"
        return set(), ""

    @functools.cached_property
    def _unsteady(self) -> set[Field]:
        """What differs from one rendering to the next, as a random password does."""
        return set(differences(self._before, self._environment.render({}, attempt=1)))

    def _writes(self, resizes: Iterable[Resize]) -> list[Write]:
        fields = (field for each in resizes for field in self._resizes[each])
        return [write for field in fields for write in self._chosen[field]]

    def _edited(self, writes: Iterable[Write]) -> dict[Path, bytes]:
        splices: dict[Path, list[Splice]] = defaultdict(list)
        for (file, index), values in sorted(new_values(writes).items()):
            splices[file] += self._file(file).document(index).splices(values)
        return {file: self._file(file).edited(each) for file, each in splices.items()}

    def _file(self, file: Path) -> EditableFile:
        if file not in self._files:
            self._files[file] = EditableFile(self._environment.checkout.read(file))
        return self._files[file]

    def _usable_options(self, field: Field) -> Iterator[Option]:
        seen = set()
        for option in self._all_options(field):
            try:
                for (file, index, path), *_, patch, _ in option:
                    document = self._file(file).document(index)
                    # A values file may be empty so far, and a list of patches is only added to.
                    if document.value_at(()):
                        document.check((*path[:-1], "") if patch else path)
            except CannotEditError as error:
                self._obstacles.setdefault(field, error.reason)
                continue
            if option not in seen:
                seen.add(option)
                yield option

    def _all_options(self, field: Field) -> Iterator[Option]:
        """The value that feeds it now, then one that would feed it, and last a new patch."""
        manifest, own = self._before.objects[field.key], self._owned.files
        workspace = Workspace(self._environment.checkout)
        if (feed := self._written_feeds.get(field)) is not None:
            file, index, path = feed.source
            old = self._file(file).document(index).value_at(path)
            if (value := self._value_for(field, feed, old)) is not None:
                yield (Write(feed.source, value),)
        if (release := manifest.release) is not None:
            tracer = self._tracer(release)
            for traced in tracer.feeds(field):
                old = value_at(tracer.values, traced.source.path)
                if (value := self._value_for(field, traced, old)) is None:
                    continue
                for values in value_sets(manifest, field, traced.source, value, tracer):
                    yield from layer_options(release, values, own, workspace)
                self._obstacles.setdefault(field, _no_place(traced.source.path, value))
        in_object = {field.path: (self._wanted[field], False)}
        yield from written_options(manifest, in_object, own)
        yield from patch_options(manifest, in_object, own)

    @functools.cached_property
    def _written_feeds(self) -> dict[Field, Feed[Slot]]:
        return written_feeds(self._environment, self._owned.files, self._wanted)

    def _tracer(self, release: Release) -> ValueTracer:
        if release not in self._tracers:
            fields = [e for e in self._wanted if self._before.objects[e.key].release is release]
            self._tracers[release] = ValueTracer(self._environment, release, fields)
        return self._tracers[release]

    def _value_for(self, field: Field, feed: Feed[Any], old: object) -> str | int | None:
        """What to write for the field to come out as advised, unless others would be wrong."""
        new = self._wanted[field]
        others = [each for each in feed.fields if not _equal(self._wanted.get(each), new)]
        if others:
            named = sorted(map(self._described, others))
            self._obstacles.setdefault(field, f"its value also sets {some(named, 2)}")
            return None
        if feed.unit:
            count = parse_quantity(new) / parse_quantity(f"1{feed.unit}")
            if count.denominator == 1:
                return int(count)
            self._obstacles.setdefault(field, f"its value is in whole {feed.unit}")
            return None
        # Text has to stay text, and a bare 2 in the place of 500m would be a number.
        return f"{new}000m" if str(new).isdecimal() and str(old).endswith("m") else new

    def _described(self, field: Field) -> str:
        if (manifest := self._before.objects.get(field.key)) is None or not field.path:
            return "which objects there are"
        steps = [
            manifest.text(*field.path[: depth + 1], "name") if isinstance(step, int) else step
            for depth, step in enumerate(field.path)
        ]
        return f"{'.'.join(filter(None, steps[-4:]))} of {manifest.kind} {manifest.name}"


def _no_place(path: Iterable[str | int], value: str | int) -> str:
    name = ".".join(map(str, path))
    return f"no values of this environment's own can hold it; set {name} to {value}"


def _equal(one: object, other: object) -> bool:
    """As amounts, where both are."""
    if isinstance(one, str | int | float) and isinstance(other, str | int | float):
        try:
            return parse_quantity(one) == parse_quantity(other)
        except QuantityError:
            pass
    return one == other
