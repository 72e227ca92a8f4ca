"""A chart's files and defaults, and finding a chart that is named by its repository."""

import io
import re
import shlex
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.sources.repository import programs
from tonnage.sources.repository.objects import Manifest, UnavailableError
from tonnage.sources.repository.values import merged
from tonnage.sources.repository.workspace import (
    Checkout,
    Workspace,
    files_under,
    git_root,
    parse_manifests,
    real,
)
from tonnage.temporary_files import temporary_folder

CHART_FILE = "Chart.yaml"
VALUES_FILE = "values.yaml"
#: Helm's own limit.
_MAX_UNPACKED_BYTES = 100 * 2**20
_EXACT_VERSION = re.compile(r"v?[0-9]+\.[0-9]+\.[0-9]+([-+][\w.+-]+)?")
_CHART_NAME = re.compile(r"\w[\w./-]*")
_REMOTE_SCHEMA = re.compile(
    rb'"\$(ref|dynamicRef)"\s*:\s*"(?!#)|"\$schema"\s*:\s*"(?!https?:\\?/\\?/json-schema\.org)'
)


@dataclass(frozen=True)
class Chart:
    """A chart's files by their paths in it, whether it is a folder or an archive."""

    files: Mapping[str, bytes]
    #: For messages.
    label: str

    @cached_property
    def metadata(self) -> Manifest:
        return self._document(CHART_FILE)

    @cached_property
    def dependencies(self) -> list[dict[str, Any]]:
        lists = self.metadata, self._document("requirements.yaml")
        return [
            each for of in lists for each in of.listed("dependencies") if isinstance(each, dict)
        ]

    @property
    def locked_versions(self) -> dict[str, str]:
        lock = self._document("Chart.lock")
        entries = [("dependencies", index) for index, _ in enumerate(lock.listed("dependencies"))]
        return {lock.text(*each, "name"): lock.text(*each, "version") for each in entries}

    @cached_property
    def subcharts(self) -> list["Chart"]:
        found = []
        for name, content in self.files.items():
            parts, label = name.split("/"), f"{self.label}/{name}"
            if parts[0] == "charts" and parts[2:] == [CHART_FILE]:
                start = name.removesuffix(CHART_FILE)
                own = {k[len(start) :]: v for k, v in self.files.items() if k.startswith(start)}
                found.append(Chart(own, label.removesuffix(f"/{CHART_FILE}")))
            elif parts[0] == "charts" and len(parts) == 2 and name.endswith(".tgz"):
                found.append(Chart(_unpacked(content, label), label))
        return found

    def family(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "Chart"]]:
        """It and its subcharts, each with the keys under which its values are set."""
        yield path, self
        for chart in self.subcharts:
            name = chart.metadata.text("name")
            keys = [
                each.get("alias") or name for each in self.dependencies if each.get("name") == name
            ]
            for key in keys or [name]:
                yield from chart.family((*path, str(key)))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        layers = []
        for path, chart in reversed(list(self.family())):
            values = chart._document(VALUES_FILE).mapping()
            for key in reversed(path):
                values = {key: values}
            layers.append(values)
        return merged(layers)

    @property
    def missing_dependencies(self) -> list[dict[str, Any]]:
        present = {each.metadata.text("name") for each in self.subcharts}
        return [each for each in self.dependencies if str(each.get("name")) not in present]

    @cached_property
    def schemas(self) -> list[bytes]:
        found = (chart.files.get("values.schema.json") for _, chart in self.family())
        return [each for each in found if each]

    @property
    def has_remote_schema(self) -> bool:
        """Helm would download it in order to check the values."""
        return any(map(_REMOTE_SCHEMA.search, self.schemas))

    def _document(self, name: str) -> Manifest:
        label = f"{self.label}/{name}"
        documents = parse_manifests(self.files.get(name, b""), label)
        mappings = (each for each in documents if isinstance(each.data, dict))
        return next(mappings, Manifest({}, Origin(label)))


def is_chart(path: Path) -> bool:
    return (path / CHART_FILE).is_file()


def load_chart(path: Path, checkout: Checkout, parents: tuple[Path, ...] = ()) -> Chart:
    """With the dependencies that lie elsewhere in the repository, which Helm would have to pack."""

    def load() -> Chart:
        label = checkout.name(path)
        if not path.is_dir():
            return Chart(_unpacked(checkout.read(path), label), label)
        files = _folder_files(path, checkout, (path,))
        for name, folder in local_dependencies(Chart(files.copy(), label), path).items():
            if folder not in parents:
                packed = load_chart(folder, checkout, (*parents, path)).files
                files |= {f"charts/{name}/{each}": content for each, content in packed.items()}
        return Chart(files, label)

    return checkout.once(("chart", path), load)


def local_dependencies(chart: Chart, path: Path) -> dict[str, Path]:
    places = {
        re.sub(r"\W", "-", str(each.get("name"))): real(path / url.removeprefix("file://"))
        for each in chart.missing_dependencies
        if (url := str(each.get("repository"))).startswith("file://")
    }
    root = git_root(path) or Path(path.anchor)
    return {k: each for k, each in places.items() if each.is_relative_to(root) and is_chart(each)}


def _folder_files(folder: Path, checkout: Checkout, seen: tuple[Path, ...]) -> dict[str, bytes]:
    root = git_root(folder) or Path(folder.anchor)
    files = {
        each.relative_to(folder).as_posix(): checkout.read(real(each))
        for each in files_under(folder)
        if real(each).is_relative_to(root)
    }
    for link in (each for each in folder.glob("*/*") if each.is_symlink() and each.is_dir()):
        if real(link).is_relative_to(root) and real(link) not in seen:
            linked = _folder_files(real(link), checkout, (*seen, real(link)))
            start = link.relative_to(folder).as_posix()
            files |= {f"{start}/{name}": content for name, content in linked.items()}
    return files


def _unpacked(archive: bytes, label: str) -> dict[str, bytes]:
    files, total = {}, 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
            for member in packed:
                if (total := total + member.size) > _MAX_UNPACKED_BYTES:
                    raise InputError("the chart is over 100 MiB when unpacked", label)
                parts = PurePosixPath(member.name).parts[1:]
                stream = packed.extractfile(member) if member.isfile() else None
                if stream and parts and ".." not in parts:
                    files["/".join(parts)] = stream.read()
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise InputError("not a chart's archive, or a damaged one", label) from error
    return files


def published_chart(
    name: str, version: str, url: str, home: Path, about: Origin, checkout: Checkout
) -> Path:
    """A copy of the chart in the folder `home`, or else a download, if the user asked for that."""
    if not _CHART_NAME.fullmatch(name) or ".." in name:
        raise about.error(f"{name!r} is not the name of a chart")
    short = name.rpartition("/")[2]
    copies = [home / short, *home.glob(f"{short}-*/{short}"), *home.glob(f"{short}-*.tgz")]
    fitting = [
        real(each)
        for each in copies
        if (each.is_file() or is_chart(each)) and _fits(real(each), short, version, checkout)
    ]
    if len(fitting) == 1 or (fitting and _EXACT_VERSION.fullmatch(version)):
        return fitting[0]
    is_oci = url.startswith("oci://")
    source = ["--", f"{url.rstrip('/')}/{name}"] if is_oci else [f"--repo={url}", "--", name]
    arguments = [*([f"--version={version}"] if version else []), *source]
    if checkout.fetch and re.match(r"(https?|oci)://", url):
        return checkout.once(("pull", *arguments), lambda: _pulled(arguments, about, checkout))
    shown = [re.sub(r"//[^/]*@", "//", each) for each in arguments if each != "--"]
    pull = shlex.join(["helm", "pull", *shown, f"--destination={checkout.name(home)}"])
    how = f"add --fetch, or run: {pull}"
    if not url:
        how = f"add its source to the input, or put a copy in {checkout.name(home)}"
    cause = f"the chart {f'{name} {version}'.strip()} is not in the repository; {how}"
    raise UnavailableError(cause, about.file, about.line)


def _fits(path: Path, name: str, version: str, checkout: Checkout) -> bool:
    """Of a range of versions, only the parts before a wildcard are compared."""
    metadata = load_chart(path, checkout).metadata
    found, wanted = metadata.text("version").removeprefix("v"), version.removeprefix("v")
    if _EXACT_VERSION.fullmatch(version):
        return (metadata.text("name"), found) == (name, wanted)
    start = re.match(r"[~^]?((?:[0-9]+\.)?)", wanted)
    return metadata.text("name") == name and found.startswith(start[1] if start else "")


def _pulled(arguments: list[str], about: Origin, checkout: Checkout) -> Path:
    folder = real(temporary_folder(checkout))
    programs.helm(["pull", f"--destination={folder}", *arguments], about)
    return next(folder.glob("*.tgz"))


def chart_home(about: Manifest) -> Path:
    """Where copies of published charts are looked for."""
    return (git_root(real(about.home.file)) or real(".")) / "charts"


def packed_values(chart: Path, name: str, about: Manifest, workspace: Workspace) -> list[Manifest]:
    """A values file that comes with a published chart. It is not the user's to edit."""
    content = load_chart(chart, workspace.checkout).files.get(name.removeprefix("./"))
    if content is None:
        raise about.home.error(f"the chart has no {name}")
    return [Manifest(each.data, about.home) for each in parse_manifests(content, name)]
