"""Reads files into a cluster, handing each document to the reader of its format."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.result import Skipped
from tonnage.sources.compose.reader import ComposeReader
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.ecs.reader import EcsReader
from tonnage.sources.files import InputFile, PathLike, find_documents
from tonnage.sources.kubernetes.reader import KubernetesReader

EMPTY_FILE = "the file is empty"
_UNKNOWN_FORMAT = "not a Kubernetes object (it has no 'kind'), an ECS document or a Compose file"


class FormatReader(Protocol):
    def read(self, document: Document) -> bool:
        """Take the document if it is in this format, and say whether it was."""

    def finish(self) -> None:
        """Join what was read across documents, and add it to the cluster."""


def read_cluster(paths: Iterable[PathLike], *, tolerant: bool = False) -> Cluster:
    """Read manifests and dumps. If `tolerant`, bad documents go to `errors` and do not raise."""
    reader = ClusterReader(tolerant=tolerant)
    reader.read_paths(paths)
    return reader.finish()


class ClusterReader:
    """Gathers documents from any mix of files and APIs."""

    def __init__(self, *, tolerant: bool = False) -> None:
        self.cluster = Cluster()
        self._tolerant = tolerant
        self._formats: list[FormatReader] = [
            reader(self.cluster, self._fail)
            for reader in (KubernetesReader, EcsReader, ComposeReader)
        ]

    def read_paths(self, paths: Iterable[PathLike]) -> None:
        for file in find_documents(paths, self.cluster.skipped):
            self._read_file(file)

    def read_document(self, document: Document) -> bool:
        """Say whether the document was in a known format."""
        try:
            with collector_paused():
                return any(reader.read(document) for reader in self._formats)
        except InputError as error:
            self._fail(error)
        except RecursionError:
            self._fail(document.origin.error("the document is nested too deeply"))
        return True

    def finish(self) -> Cluster:
        with collector_paused():
            for reader in self._formats:
                reader.finish()
        return self.cluster

    def _read_file(self, file: InputFile) -> None:
        recognised, unknown = False, []
        for document in parse_documents(file.read_or_map(), file.name):
            if isinstance(document, InputError):
                self._fail(document)
                recognised = True
            elif self.read_document(document):
                recognised = True
            else:
                unknown.append(f"line {document.origin.line}: {_UNKNOWN_FORMAT}")
        if not recognised and file.named and not self._tolerant:
            raise InputError(_UNKNOWN_FORMAT if unknown else EMPTY_FILE, file.name)
        reasons = unknown if recognised or unknown else [EMPTY_FILE]
        self.cluster.skipped += [Skipped(file.name, reason) for reason in reasons]

    def _fail(self, error: InputError) -> None:
        if not self._tolerant:
            raise error
        self.cluster.errors.append(error)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A dump makes millions of objects and no cycles, so collecting would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():
                # This counts them all as old, or the next allocation would scan every one.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
