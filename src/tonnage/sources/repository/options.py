"""A path among the inputs, with how it is to be rendered."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Repository:
    """A chart, a kustomization, or a file or folder of Flux or Argo CD objects.

    A plain path is rendered too, with these defaults.
    """

    path: str | os.PathLike[str]
    #: For a chart: `NAME` or `NAMESPACE/NAME`. By default the chart's name, in `default`.
    release: str | None = None
    #: Whether the charts and bases that it names may be downloaded.
    fetch: bool = False

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)
