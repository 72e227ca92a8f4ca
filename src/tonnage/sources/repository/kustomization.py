"""What a kustomization refers to."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tonnage.model.origin import Steps
from tonnage.sources.documents.embedded import leaves
from tonnage.sources.repository.objects import Manifest

KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

#: What Kustomize would download, or clone with git.
REMOTE = re.compile(r"[a-z][a-z0-9+.-]*://|git::|github\.com[/:]|[\w.-]+@[\w.-]+[:/]", re.I)
_RESOURCES = ("resources", "bases")
_PLUGINS = ("generators", "transformers", "validators")
_FILE_LISTS = ("components", "crds", "configurations", "patchesstrategicmerge", "paths", "patches")
_GENERATED_FROM = ("files", "envs", "env")
_WITH_PATHS = ("patches", "patchesjson6902", "replacements", "openapi")


class Reference(NamedTuple):
    """A path or a URL in a kustomization."""

    steps: Steps
    target: str

    @property
    def field(self) -> str:
        """Kustomize reads its keys in any case."""
        return str(self.steps[0]).lower()

    @property
    def is_resource(self) -> bool:
        return self.field in _RESOURCES

    @property
    def is_plugin(self) -> bool:
        return self.field in _PLUGINS

    @property
    def is_inline(self) -> bool:
        """Some lists take a document in place of its file's name."""
        return "\n" in self.target or self.target.startswith("{")


def kustomization_in(folder: Path) -> Path | None:
    return next((folder / name for name in KUSTOMIZATION_FILES if (folder / name).is_file()), None)


def references(data: Any) -> Iterator[Reference]:
    """Those of a kustomization, or of the configuration of a built-in plugin."""
    for steps, value in leaves(data):
        keys = [step.lower() for step in steps if isinstance(step, str)]
        if not (keys and value and isinstance(value, str)):
            continue
        if keys[-1] in _GENERATED_FROM and (len(keys) == 1 or keys[0].endswith("generator")):
            yield Reference(steps, value if REMOTE.match(value) else value.split("=", 1)[-1])
        elif len(keys) == 1:
            if keys[0] in (*_RESOURCES, *_PLUGINS, *_FILE_LISTS, "path", "targetfilepath"):
                yield Reference(steps, value)
        elif keys[0] in _WITH_PATHS and keys[1:] == ["path"]:
            yield Reference(steps, value)


def chart_values_files(kustomization: Manifest, index: int) -> tuple[list[str], list[str]]:
    """Those that an entry of `helmCharts` puts below its inline values, and those above."""
    first = kustomization.text("helmCharts", index, "valuesFile")
    others = kustomization.listed("helmCharts", index, "additionalValuesFiles")
    return [first] if first else [], [str(each) for each in others]


def chart_folder(kustomization: Manifest) -> str:
    return kustomization.text("helmGlobals", "chartHome") or "charts"
