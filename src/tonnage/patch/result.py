"""What it takes to apply recommendations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from tonnage.model.result import VIEW_ONLY, Result

if TYPE_CHECKING:
    from tonnage.patch.targets.kustomize import ComponentUpdate

#: In the order that is safe. Too little CPU slows a container, and too little memory kills it.
#: `deferred` is for what has no room in a plan until the other stages are done.
Stage = Literal["increases", "cpu-decreases", "memory-decreases", "deferred"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Source(NamedTuple):
    """A file that may be edited."""

    #: As the diff names it.
    path: str
    content: bytes
    #: What other environments take it through. If there is any, it is only read.
    shared_with: Sequence[str] = ()


@dataclass(frozen=True)
class ValueChange:
    """One request, limit or target that changes."""

    stage: Stage
    workload: str
    #: None for a setting of the whole pod or task, or of its autoscaler.
    container: str | None
    #: Such as `cpu request`, `memory limit` or `cpu target`.
    setting: str
    old: str | None
    new: str
    #: The file that is edited, or None where a command makes the change.
    file: str | None


@dataclass(frozen=True)
class Command:
    """A shell command that makes one stage's changes to one workload."""

    stage: Stage
    workload: str
    command: str


@dataclass(frozen=True)
class LeftAlone:
    """A recommended change that is left to a person, with the place that is in the way."""

    workload: str
    #: The changes that were recommended, in words.
    changes: str
    reason: str
    file: str
    line: int | None


class Rewrite(NamedTuple):
    """A file's content before and after its edits."""

    before: bytes
    after: bytes


@dataclass(frozen=True)
class Patches(Result):
    """The edits and commands that apply a result's recommendations."""

    #: In the order of `STAGES`.
    changes: list[ValueChange]
    #: For `git apply` or `patch -p1`. Its context is the user's text, which can hold secrets.
    diff: str = field(repr=False)
    #: For Kubernetes workloads with no file to edit, in the order of `STAGES`.
    commands: list[Command]
    #: The same changes as a Kustomize component: each file's name and text.
    kustomize: dict[str, str]
    left_alone: list[LeftAlone]
    notes: list[str]
    #: The diff with nothing of the user's text but the changed values and their keys.
    changed_lines: str = field(metadata=VIEW_ONLY, repr=False)
    #: Each edited file, by the name that it was read under.
    files: Mapping[str, Rewrite] = field(metadata=VIEW_ONLY, repr=False)
    #: The shell script of each stage, by file name.
    scripts: Mapping[str, str] = field(metadata=VIEW_ONLY, repr=False)
    component: "ComponentUpdate" = field(metadata=VIEW_ONLY, repr=False)
    #: With a split, each team's share. Each applies by itself.
    parts: Mapping[str, "Patches"] = field(default_factory=dict, metadata=VIEW_ONLY, repr=False)
    #: Whether the JSON holds `diff` itself, and not `changed_lines` under its name.
    diff_in_json: bool = field(default=False, metadata=VIEW_ONLY, repr=False)

    def _public_fields(self) -> dict[str, Any]:
        diff = self.diff if self.diff_in_json else self.changed_lines
        # JSON cannot hold the bytes of a file that is not in UTF-8.
        text = diff.encode(errors="surrogateescape").decode(errors="replace")
        parts = [
            {"team": team, **replace(part, diff_in_json=self.diff_in_json)._public_fields()}
            for team, part in self.parts.items()
        ]
        return super()._public_fields() | {"diff": text} | ({"parts": parts} if parts else {})
