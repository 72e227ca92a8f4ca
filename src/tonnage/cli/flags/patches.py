"""The flags that turn recommendations into patches."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tonnage import progress
from tonnage.cli.output import R, show, write_page
from tonnage.model.wording import counted
from tonnage.output_files.kinds import PATCH_FOLDER
from tonnage.report.escaping import printable
from tonnage.report.layout import Report

if TYPE_CHECKING:
    from tonnage.patch.choice import PatchChoice
    from tonnage.patch.result import Patches


@Parameter(name="*", group="Patches")
@dataclass(frozen=True, kw_only=True)
class PatchFlags:
    """The flags that print or write patches.

    Parameters
    ----------
    diff
        Print a unified diff of your files in place of the table, for git apply or patch -p1.
    write
        Edit your files in place.
    patch_dir
        Write Kustomize patches and kubectl commands to this folder, for workloads that have no
        file to edit.
    """

    diff: bool = False
    write: bool = False
    patch_dir: Annotated[Path | None, PATCH_FOLDER] = None

    @property
    def wanted(self) -> bool:
        return self.diff or self.write or self.patch_dir is not None

    def show(
        self,
        result: R,
        patches: "Patches | None",
        view: Callable[[R], Report],
        output: str,
        html: Path | None,
    ) -> None:
        """Write what the flags ask for, and then do as `cli.output.show` does."""
        if patches is not None:
            self._write(patches)
            result = replace(result, patches=replace(patches, diff_in_json=self.diff))  # type: ignore[call-arg]
        if patches is None or not (self.diff and output == "table"):
            show(result, view, output, html)
            return
        from tonnage.report.views.patches import outside_the_diff

        report = view(result)
        if html is not None:
            write_page(report, html)
        for line in outside_the_diff(patches, report):
            progress.notice(line)
        _print_diff(patches.diff)

    def _write(self, patches: "Patches") -> None:
        from tonnage.api.patches import write_patches

        write_patches(patches, edit=self.write, folder=self.patch_dir)
        if self.patch_dir is not None:
            commands = counted(len(patches.commands), "command")
            component = " and their Kustomize patches" if patches.kustomize else ""
            progress.notice(f"Wrote {commands}{component} to {self.patch_dir}")
        if self.write:
            progress.notice(f"Edited {counted(len(patches.files), 'file')}")


@Parameter(name="*", group="Patches")
@dataclass(frozen=True, kw_only=True)
class PartFlags(PatchFlags):
    """Those flags, and the one that chooses a part of the changes."""

    top: Annotated[
        int | None, Parameter(help="Patch only this many workloads, the most valuable first.")
    ] = None

    def choice(self) -> "PatchChoice | bool":
        from tonnage.patch.choice import EVERYTHING, PatchChoice

        choice = PatchChoice(top=self.top)
        return self.wanted if choice == EVERYTHING else choice


def _print_diff(diff: str) -> None:
    """To a pipe or a file it goes as bytes, so that its line ends and encoding stay exact."""
    if sys.stdout.isatty():
        sys.stdout.write(printable(diff.replace("\r\n", "\n")))
    else:
        sys.stdout.buffer.write(diff.encode(errors="surrogateescape"))


NO_PATCH_FLAGS = PatchFlags()
NO_PART_FLAGS = PartFlags()
