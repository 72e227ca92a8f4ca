"""Sorts the inputs into plain files and the environments that have to be rendered."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.model.wording import some
from tonnage.sources.files import InputFile, PathLike, find_documents
from tonnage.sources.repository.charts import CHART_FILE, is_chart, load_chart
from tonnage.sources.repository.environment import Environment
from tonnage.sources.repository.helm import render_release
from tonnage.sources.repository.kustomization import (
    KUSTOMIZATION_FILES,
    kustomization_in,
    references,
)
from tonnage.sources.repository.kustomize import build_kustomization
from tonnage.sources.repository.objects import Manifest, Place, Release, UnavailableError
from tonnage.sources.repository.options import Repository
from tonnage.sources.repository.survey import deployer_kind, is_generated, objects_in
from tonnage.sources.repository.values import layer_values, merged
from tonnage.sources.repository.workspace import Checkout, Workspace, real

_PATCHES = "the patches that --patch-dir wrote here, which define nothing"


def find_inputs(paths: Iterable[PathLike], skipped: list[Skipped]) -> list[InputFile | Environment]:
    """In the order given. What an environment includes is not also an input of its own."""
    given = list(paths)
    checkout = Checkout(
        fetch=any(isinstance(each, Repository) and each.fetch for each in given),
        absolute=any(Path(each).is_absolute() for each in given),
    )
    passed_over: list[Skipped] = []
    inputs = _Inputs(checkout)
    for group in _with_values_files(given):
        inputs.add(group, passed_over)
    found = inputs.resolved()
    for each in passed_over:
        if not inputs.is_covered(path := real(each.file)):
            is_patch = is_generated(path)
            reported = Skipped(str(Path(each.file).parent), _PATCHES) if is_patch else each
            skipped += [] if is_patch and reported in skipped else [reported]
    skipped += inputs.unused()
    is_released = any(isinstance(each, Repository) and each.release for each in given)
    renders = any(isinstance(each, Environment) for each in found)
    if is_released and renders and not any(map(_chart_at, given)):
        skipped.append(Skipped("--release", "it is for a chart that is itself named as an input"))
    return found


def _with_values_files(paths: Sequence[PathLike]) -> list[list[PathLike]]:
    """Each path alone, but a chart together with the values files that follow it."""
    groups: list[list[PathLike]] = []
    for path in paths:
        if groups and _chart_at(groups[-1][0]) and _is_values_file(real(path)):
            groups[-1].append(path)
        else:
            groups.append([path])
    return groups


def _chart_at(named: PathLike) -> Path | None:
    path = real(named)
    with suppress(OSError):
        if path.name == CHART_FILE and path.is_file():
            return path.parent
        if is_chart(path) or (path.suffix == ".tgz" and path.is_file()):
            return path
    return None


def _is_values_file(path: Path) -> bool:
    if path.suffix not in (".yaml", ".yml") or path.name in (*KUSTOMIZATION_FILES, CHART_FILE):
        return False
    try:
        documents = Workspace(Checkout()).documents(path)
    except InputError:
        return False
    return not any(each.kind and each.get("apiVersion") for each in documents)


class _Inputs:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        #: By the file, or by the folder of a chart or a kustomization, and for a chart its values.
        self._found: dict[tuple[Path, ...], InputFile | Environment] = {}
        self._charts: dict[Environment, Path] = {}
        self._plain_files: list[Path] = []
        #: The files in a kustomization's folder, each with that kustomization.
        self._owned: dict[Path, Path] = {}
        self._used: set[Path] = set()
        self._chart_folders: set[Path] = set()

    def add(self, group: list[PathLike], passed_over: list[Skipped]) -> None:
        named, path = group[0], real(group[0])
        if chart := _chart_at(named):
            release = named.release if isinstance(named, Repository) else None
            self._checkout.names |= {real(each): str(Path(each)) for each in group}
            self._add_chart(chart, [real(each) for each in group[1:]], release).named = True
            return
        if path.name in KUSTOMIZATION_FILES and self._kustomization(path.parent) == path:
            self._checkout.names[path] = str(Path(named))
            self._add_kustomization(path.parent).named = True
            return
        own = self._kustomization(path) if os.path.isdir(path) else None  # noqa: PTH112
        if own:
            self._add_kustomization(path).named = True
        for file in find_documents([named], passed_over):
            if file.path is None:
                self._found[()] = file
            elif not file.named and is_generated(file.path):
                passed_over.append(Skipped(file.name, _PATCHES))
            else:
                self._checkout.names.setdefault(found := real(file.path), file.name)
                if own:
                    self._owned[found] = own
                else:
                    self._add_file(file, found, path)

    def _add_file(self, file: InputFile, path: Path, top: Path) -> None:
        chart, own = (None, None) if file.named else self._enclosing(path.parent, top)
        if chart:
            self._add_chart(chart, [], None)
        elif own:
            self._owned[path] = own
            if not self._is_component(own):
                self._add_kustomization(own.parent)
        elif file.named or (path,) not in self._found:
            self._found[path,] = file
            self._plain_files.append(path)

    def _enclosing(self, folder: Path, top: Path) -> tuple[Path | None, Path | None]:
        """The outermost chart and the innermost kustomization, no higher than `top`."""

        def find() -> tuple[Path | None, Path | None]:
            if not folder.is_relative_to(top):
                return None, None
            chart, own = (None, None) if folder == top else self._enclosing(folder.parent, top)
            return chart or (folder if is_chart(folder) else None), self._kustomization(
                folder
            ) or own

        return self._checkout.once(("enclosing", folder, top), find)

    def _kustomization(self, folder: Path) -> Path | None:
        def find() -> Path | None:
            file = kustomization_in(folder)
            return file if file and self._is_kustomization(real(file)) else None

        return self._checkout.once(("kustomization", folder), find)

    def _is_kustomization(self, file: Path) -> bool:
        """Flux's object of that kind is often saved under the same name."""
        return not (is_generated(file) or any(map(deployer_kind, objects_in(file, self._checkout))))

    def _is_component(self, file: Path) -> bool:
        return self._written(file).kind == "Component"

    def _written(self, file: Path) -> Manifest:
        with suppress(InputError):
            return Workspace(self._checkout).whole_file(real(file))[0]
        return Manifest({}, Origin(str(file)))

    def _add_kustomization(self, folder: Path) -> Environment:
        file = real(kustomization_in(folder) or folder)
        start: Callable[[Workspace], list[Manifest]]
        start = functools.partial(build_kustomization, folder)
        if self._is_component(file):
            start = functools.partial(_refuse_component, self._checkout.name(file))
        return self._keep((folder,), Environment(file, self._checkout, start, self._plain_files))

    def _add_chart(self, chart: Path, values: list[Path], release: str | None) -> Environment:
        file = values[-1] if values else chart / CHART_FILE if chart.is_dir() else chart
        start = functools.partial(_render_chart, chart, values, release)
        environment = self._keep((chart, *values), Environment(file, self._checkout, start))
        self._charts[environment] = chart
        self._chart_folders.add(chart)
        return environment

    def _keep(self, key: tuple[Path, ...], new: Environment) -> Environment:
        kept = self._found.setdefault(key, new)
        assert isinstance(kept, Environment)
        return kept

    def resolved(self) -> list[InputFile | Environment]:
        inputs: list[InputFile | Environment] = []
        bases = self._bases()
        for key, each in self._found.items():
            if isinstance(each, InputFile):
                inputs += [*(self._deployed_by(each, key[0]) if key else ()), each]
            elif each.named or key[0] not in bases:
                inputs.append(each)
        kept = self._outermost([each for each in inputs if isinstance(each, Environment)])
        for each in kept:
            workspace = each.rendered.workspace
            self._chart_folders |= workspace.charts
            self._used |= workspace.used - ({each.file} if each.is_plain_file else set())
        return [
            each
            for each in inputs
            if (each in kept if isinstance(each, Environment) else not self._is_included(each))
        ]

    def _outermost(self, environments: list[Environment]) -> list[Environment]:
        """A chart is rendered with its defaults alone only if nothing gives it values."""
        found_charts = [each for each in self._charts if not each.named]
        kept = [each for each in environments if each not in found_charts]
        for inner in [each for each in kept if not each.named]:
            if any(
                inner.file in each.rendered.workspace.used for each in kept if each is not inner
            ):
                kept.remove(inner)
        released = {chart for each in kept for chart in each.rendered.workspace.charts}
        alone = [each for each in found_charts if self._charts[each] not in released]
        for each in alone:
            _excuse(each)
        return kept + alone

    def _is_included(self, file: InputFile) -> bool:
        if file.path is None or not self._used or real(file.path) not in self._used:
            return False
        return not file.named or _is_values_file(real(file.path))

    def _bases(self) -> set[Path]:
        """The folders that some kustomization of the input includes."""
        return {
            real(file.parent / reference.target)
            for file in set(self._owned.values())
            for reference in references(self._written(file).data)
            if not reference.is_inline and "\0" not in reference.target
        }

    def _deployed_by(self, file: InputFile, path: Path) -> Iterator[Environment]:
        if any(map(deployer_kind, objects_in(path, self._checkout))):
            yield Environment(
                path,
                self._checkout,
                lambda workspace: list(workspace.documents(path)),
                self._plain_files,
                is_plain_file=True,
                named=file.named,
            )

    def is_covered(self, path: Path) -> bool:
        return path in self._used or not self._chart_folders.isdisjoint(path.parents)

    def unused(self) -> Iterator[Skipped]:
        read = {key[0] for key in self._found if len(key) == 1}
        counts: dict[Path, list[Path]] = {}
        for path, owner in self._owned.items():
            if path not in read and not self.is_covered(path):
                counts.setdefault(owner, []).append(path)
        for owner, paths in counts.items():
            name = self._checkout.name(real(owner))
            if self._is_component(owner) and real(owner) not in self._used:
                yield Skipped(name, "a component that no kustomization of the input lists")
            else:
                names = some([self._checkout.name(each) for each in paths])
                yield Skipped(name, f"what it does not include: {names}; name one to read it")


def _refuse_component(name: str, _: Workspace) -> list[Manifest]:
    raise UnavailableError("a component is only a part; name a kustomization that lists it", name)


def _excuse(chart: Environment) -> None:
    """A chart that was only found in a folder may well need values to be rendered at all."""
    errors = chart.rendered.errors
    hint = "with its defaults alone; name the chart and then its values files"
    errors[:] = [
        each
        if isinstance(each, UnavailableError)
        else UnavailableError(f"{each.cause} ({hint})", each.file, each.line)
        for each in errors
    ]


def _render_chart(
    chart: Path, files: list[Path], release: str | None, workspace: Workspace
) -> list[Manifest]:
    metadata = load_chart(chart, workspace.checkout).metadata
    if metadata.text("type") == "library":
        raise UnavailableError("a library chart, which has no objects", metadata.home.file)
    namespace, _, name = (release or metadata.text("name").lower()).rpartition("/")
    layers = tuple(Place(each) for file in files for each in workspace.whole_file(file))
    values = merged(map(layer_values, layers))
    about = Origin(workspace.checkout.name(files[-1]) if files else metadata.home.file)
    return render_release(Release(chart, name, namespace, values, layers), about, workspace)
