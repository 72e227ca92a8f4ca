"""Manifests that Helm rendered."""

from collections.abc import Iterator

from tonnage.patch.resize import Resize
from tonnage.patch.targets.files import FileTarget


class HelmTarget:
    """Edits a chart's saved output, and notes that the next rendering will undo the edit."""

    def __init__(self, files: FileTarget) -> None:
        self._files = files
        self._workloads: set[str] = set()

    def add(self, resize: Resize) -> None:
        self._files.add(resize)
        self._workloads.add(resize.workload.key)

    def notes(self) -> Iterator[str]:
        edited = self._files.edited_files().items()
        for name in sorted({file for each, file in edited if each.workload.key in self._workloads}):
            yield f"{name} looks rendered by Helm; change the chart's values too"
