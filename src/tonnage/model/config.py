"""What users state in `tonnage.toml`. A statement on a container can also be an annotation."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from tonnage.model.container import Container
from tonnage.model.operators import Operator
from tonnage.model.quantity import Written
from tonnage.model.result import Skipped
from tonnage.model.runtimes.inference import (
    MAX_STATED_CPUS,
    RUNTIME_ANNOTATION,
    USABLE_CPUS_ANNOTATION,
)
from tonnage.model.sizing_policy import SIZING_ANNOTATIONS
from tonnage.model.workload import Workload, containers_of

#: `tonnage/waive.RULE` is for a whole workload, and `tonnage/waive.RULE.NAME` for one container.
WAIVE_ANNOTATION = "tonnage/waive"

_WILDCARD = re.compile(r"[*?\[]")

StatedCpus = Annotated[float, msgspec.Meta(gt=0, le=MAX_STATED_CPUS)]


class Scope(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Shell-style patterns. `workload` is matched with `namespace/Kind/name`, and with the name."""

    namespace: str = "*"
    workload: str = "*"
    #: Of the workload or of its pods. All must match.
    labels: dict[str, str] = {}
    container: str = "*"
    image: str = "*"

    def containers_in(self, workload: Workload) -> list[Container]:
        names = workload.key, workload.plain_key, workload.name
        if not any(fnmatchcase(name, self.workload) for name in names):
            return []
        labels = {**workload.labels, **workload.own_labels}
        if not fnmatchcase(workload.namespace, self.namespace) or not all(
            key in labels and fnmatchcase(labels[key], value) for key, value in self.labels.items()
        ):
            return []
        return [
            each
            for each in containers_of(workload)
            if fnmatchcase(each.name, self.container) and fnmatchcase(each.image, self.image)
        ]


class StatedCeiling(Scope, frozen=True):
    runtime: str | None = None
    usable_cpus: StatedCpus | Literal["unbounded"] | None = None

    def annotations(self, workload: Workload) -> dict[str, str]:
        stated = {RUNTIME_ANNOTATION: self.runtime, USABLE_CPUS_ANNOTATION: self.usable_cpus}
        return {
            f"{key}.{container.name}": str(value)
            for container in self.containers_in(workload)
            for key, value in stated.items()
            if value is not None
        }


class Waiver(Scope, frozen=True):
    rule: str
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]

    def annotations(self, workload: Workload) -> dict[str, str]:
        containers, key = self.containers_in(workload), f"{WAIVE_ANNOTATION}.{self.rule}"
        if containers and self.container == self.image == "*":
            return {key: self.reason}
        return {f"{key}.{container.name}": self.reason for container in containers}


class StatedSizing(Scope, frozen=True):
    """An exclusion from sizing, or bounds on it. Its fields are named as the annotations are."""

    skip: bool | Literal["cpu", "memory"] | None = None
    memory_limit: Literal["equal", "keep"] | None = None
    min_cpu: Written | None = None
    max_cpu: Written | None = None
    min_memory: Written | None = None
    max_memory: Written | None = None

    def values(self) -> dict[str, str]:
        """By annotation."""
        stated = {key: getattr(self, sizing_field(key)) for key in SIZING_ANNOTATIONS}
        return {key: str(value) for key, value in stated.items() if value is not None}

    def annotations(self, workload: Workload) -> dict[str, str]:
        return {
            f"{key}.{container.name}": value
            for container in self.containers_in(workload)
            for key, value in self.values().items()
        }


def sizing_field(annotation: str) -> str:
    return annotation.removeprefix("tonnage/").replace("-", "_")


class _ScopeIndex:
    """Finds the scopes that may be about a workload, by what precedes their first wildcard."""

    def __init__(self, scopes: Sequence[Scope]) -> None:
        self._by_prefix: dict[tuple[bool, str], list[int]] = defaultdict(list)
        for number, scope in enumerate(scopes):
            name, namespace = (_WILDCARD.split(p)[0] for p in (scope.workload, scope.namespace))
            self._by_prefix[bool(name), name or namespace].append(number)
        self._lengths = {(of_name, len(prefix)) for of_name, prefix in self._by_prefix}

    def candidates(self, workload: Workload) -> list[int]:
        names = {
            True: (workload.key, workload.plain_key, workload.name),
            False: [workload.namespace],
        }
        prefixes = {(of, text[:length]) for of, length in self._lengths for text in names[of]}
        return sorted(number for each in prefixes for number in self._by_prefix.get(each, ()))


class Config(msgspec.Struct, frozen=True, dict=True):
    ceilings: tuple[StatedCeiling, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    sizings: tuple[StatedSizing, ...] = ()
    file: str = ""
    operators: tuple[Operator, ...] = ()

    def applied_to(self, workload: Workload) -> Workload:
        """The workload with the statements about it as annotations, which override its own."""
        stated: dict[str, str] = {}
        for number in self._index.candidates(workload) if self._statements else ():
            stated |= self._statements[number].annotations(workload)
        if not stated:
            return workload
        return replace(workload, annotations={**workload.annotations, **stated})

    def unmatched(self, workloads: Sequence[Workload]) -> list[Skipped]:
        """The statements that are about nothing in the input."""
        matched: set[int] = set()
        for workload in workloads if self._statements else ():
            untried = set(self._index.candidates(workload)) - matched
            matched |= {each for each in untried if self._statements[each].containers_in(workload)}
        tables = {"ceiling": self.ceilings, "waive": self.waivers, "sizing": self.sizings}
        places = [(name, n) for name, table in tables.items() for n in range(1, len(table) + 1)]
        return [
            Skipped(self.file, f"[[{name}]] number {number} matches no container in the input")
            for index, (name, number) in enumerate(places)
            if index not in matched
        ]

    @cached_property
    def _statements(self) -> tuple[StatedCeiling | Waiver | StatedSizing, ...]:
        return self.ceilings + self.waivers + self.sizings

    @cached_property
    def _index(self) -> _ScopeIndex:
        return _ScopeIndex(self._statements)


NO_CONFIG = Config()
