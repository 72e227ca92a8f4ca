"""Gathers a snapshot from files and live clusters, and saves it."""

import gzip
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

import msgspec

from tonnage.model.result import Skipped
from tonnage.model.wording import tallied
from tonnage.output_files import replacing
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes.snapshot import SNAPSHOT_KIND, snapshot_text
from tonnage.sources.kubernetes.snapshot_fields import SHAPES, Reducer
from tonnage.sources.manifests import ClusterReader


class SnapshotWriter(ClusterReader):
    """Reads as any command does, so bad input is refused now, with its own file and line."""

    def __init__(self) -> None:
        super().__init__()
        self._reducer = Reducer()
        #: By kind, namespace and name. The last definition wins.
        self._objects: dict[tuple[str, str, str], bytes] = {}
        self._other_kinds: dict[str, Counter[str]] = defaultdict(Counter)

    def _dispatch(self, document: Document) -> bool:
        recognised = super()._dispatch(document)
        if recognised:
            self._add(document, document.kind or "not Kubernetes")
        return recognised

    def counts(self) -> Counter[str]:
        return Counter(kind for kind, _, _ in self._objects)

    def left_out(self) -> list[Skipped]:
        skipped = list(self.cluster.skipped)
        for file, kinds in self._other_kinds.items():
            listed = tallied(kinds)
            skipped.append(Skipped(file, f"kinds that a snapshot does not hold: {listed}"))
        return skipped

    def save(self, path: Path, taken_at: str) -> None:
        with replacing(path) as temporary, temporary.open("wb") as file:
            compress = path.suffix == ".gz"
            with gzip.GzipFile("", "wb", 6, file, 0) if compress else nullcontext(file) as stream:
                stream.writelines(snapshot_text(self._objects.values(), self.left_out(), taken_at))

    def _add(self, document: Document, kind: str) -> None:
        if kind in SHAPES:
            reduced = self._reducer.reduce(document, kind)
            metadata = reduced.get("metadata", {})
            name = metadata.get("name") or metadata.get("generateName") or str(len(self._objects))
            key = kind, metadata.get("namespace", "default"), name
            self._objects[key] = msgspec.json.encode(reduced)
        elif kind == SNAPSHOT_KIND or kind.endswith("List"):
            for item in document.items() or ():
                self._add(item, item.kind or kind.removesuffix("List"))
        else:
            self._other_kinds[document.origin.file][kind] += 1
