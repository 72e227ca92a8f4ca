"""Turns the arguments that commands share into a cluster and lists."""

import os
from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from tonnage.model.cluster import Cluster
from tonnage.sources.documents.document import Document
from tonnage.sources.files import PathLike
from tonnage.sources.manifests import ClusterReader


@runtime_checkable
class LiveSource(Protocol):
    """A cluster that is read through its API."""

    def read_into(self, reader: ClusterReader) -> None: ...


#: A file, a folder or a live cluster, or several. `-` is standard input.
Inputs = PathLike | LiveSource | Iterable[PathLike | LiveSource]


def input_list(inputs: Inputs) -> list[PathLike | LiveSource]:
    return [inputs] if isinstance(inputs, str | os.PathLike | LiveSource) else list(inputs)


def open_cluster(inputs: Inputs, *, tolerant: bool = False, skip_unknown: bool = False) -> Cluster:
    reader = ClusterReader(tolerant=tolerant, skip_unknown=skip_unknown)
    read_inputs(inputs, reader)
    return reader.finish()


def read_inputs(inputs: Inputs, reader: ClusterReader) -> None:
    sources = input_list(inputs)
    for source in sources:
        if isinstance(source, LiveSource):
            source.read_into(reader)
    # Files come last, so that an edited manifest replaces the live object of the same name.
    reader.read_paths(source for source in sources if not isinstance(source, LiveSource))


class Recording:
    """Inputs that are read once, and can then be read again beside others."""

    def __init__(self, inputs: Inputs, *, tolerant: bool = False) -> None:
        reader = ClusterReader(tolerant=tolerant)
        self.documents = reader.documents = list[Document]()
        read_inputs(inputs, reader)
        self.cluster, self.unavailable = reader.finish(), reader.unavailable

    def read_into(self, reader: ClusterReader) -> None:
        for document in self.documents:
            reader.read_document(document)


def text_list(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def names(value: str | Iterable[str]) -> list[str]:
    """`"a,b"` or `["a", "b"]`, as a list."""
    return [name.strip() for part in text_list(value) for name in part.split(",") if name.strip()]
