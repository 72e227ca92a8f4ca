"""A result cut down to one group, with nothing that names another's."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from tonnage.allocation.groups import IDLE, WorkloadCost, WorkloadCostChange
from tonnage.errors import InputError
from tonnage.model.result import Doubt, Skipped
from tonnage.model.wording import counted
from tonnage.model.workload import Workload, containers_of

T = TypeVar("T")

WITHHELD = "(withheld)"
_SEE_THE_WHOLE = "the report of the whole cluster has the details"

#: A name or a path, with a line number or a container that follows it.
_NAME = re.compile(r"(?P<name>[\w@~+./\\-]*[\w])(?::\d+| \([\w.-]+\))?")
_REPEATED = re.compile(rf"({re.escape(WITHHELD)})(?:(?:, | and )\1)+")
#: Where a plain word is a name and not English: a label's or a taint's value, or in quotes.
_BEFORE_A_VALUE = re.compile(r"""(?:[='"`]|\{\S+: )$""")

#: Doubts that name nothing but the input's workloads and pods. Others can name what only a history
#: or a setting knows, whose owner cannot be told.
_PLAIN_DOUBTS = {
    *("prices", "the node count", "replica counts", "pending pods", "virtual nodes"),
    *("workloads that do not scale", "pods without requests", "missing nodes", "missing kinds"),
}
#: Lists about the cluster's machines. Pools are often named after the teams that they are for.
_MACHINES = {"nodes", "nodes_before", "removals", "kept", "pools", "options"}


class Team:
    """One group's workloads, and the names that belong to the others."""

    def __init__(
        self,
        name: str,
        costs: Sequence[WorkloadCost] | Sequence[WorkloadCostChange],
        workloads: Sequence[Workload],
        new_pods: Iterable[tuple[str, str]] = (),
    ) -> None:
        """`new_pods` has the key and the workload of pods that are not in the input."""
        self.name, self.workloads = name, {each.workload for each in costs if each.group == name}
        if not self.workloads:
            cause = (
                "is no one's" if name == IDLE else "has no workload; --by alone lists the groups"
            )
            raise InputError(f"the group {name!r} {cause}", "--team")
        ours = [each for each in workloads if each.key in self.workloads]
        theirs = [each for each in workloads if each.key not in self.workloads]
        self._own = {name, *_names(ours), *(p for p, owner in new_pods if owner in self.workloads)}
        self._own |= {container.name for each in ours for container in containers_of(each)}
        self._foreign = {*_names(theirs), *(each.group for each in costs)} - self._own - {""}
        self._foreign_namespaces = {each.namespace for each in theirs} - {""}
        self._own_files = set(_files(ours)) - set(_files(theirs))
        #: Such as files with a space in their path.
        self._odd = [each for each in self._foreign if not _NAME.fullmatch(each) and each[0] != "("]

    def cut(self, value: T) -> T:
        """A result, or any part of one. New fields are cut by what they hold, without a list."""
        return self._cut(value)  # type: ignore[no-any-return]

    def _cut(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._without_names(value)
        if isinstance(value, list):
            return [self._cut(each) for each in value if self._concerns(each)]
        if isinstance(value, dict):
            pairs = ((key, key[0] if isinstance(key, tuple) else key) for key in value)
            return {key: self._cut(value[key]) for key, of in pairs if not self._is_others(of)}
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value).items()
            return msgspec.structs.replace(value, **{k: self._field(k, v) for k, v in fields})
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = vars(value).items()
            return dataclasses.replace(value, **{k: self._field(k, v) for k, v in fields})
        return value

    def _field(self, name: str, value: Any) -> Any:
        if name in _MACHINES and isinstance(value, list):
            return []
        match name:
            case "by" | "group":
                return value
            case "team":
                return self.name
            case "groups" | "workload_costs" if isinstance(value, list):
                return [each for each in value if each.group == self.name]
            case "doubts":
                return list(dict.fromkeys(map(self._doubt, value)))
            case "assumptions":
                about_us = (
                    each for each in self._cut(value) if not each.endswith(f": {WITHHELD}.")
                )
                return [each for each in about_us if not self._may_name(each)]
            case "skipped":
                return self._skipped(value)
            case "name" if value in self._foreign:
                return WITHHELD
        return self._cut(value)

    def _concerns(self, row: Any) -> bool:
        if hasattr(row, "workload"):
            if row.workload is None:
                return getattr(row, "file", None) in self._own_files or (
                    getattr(row, "pod", None) in self._own
                )
            return row.workload in self.workloads
        if isinstance(getattr(row, "pods", None), list):
            return not self._own.isdisjoint(row.pods)
        return not (isinstance(row, str) and self._is_others(row))

    def _is_others(self, name: Any) -> bool:
        """Whatever is in a namespace that others use is theirs, unless it is known to be ours."""
        if not isinstance(name, str) or name in self._own:
            return False
        namespace, slash, _ = name.partition("/")
        return name in self._foreign or bool(slash and namespace in self._foreign_namespaces)

    def _without_names(self, text: str) -> str:
        def shown(found: re.Match[str]) -> str:
            name = found["name"]
            if not self._is_others(name):
                return found[0]
            is_english = name.isalpha() and not _BEFORE_A_VALUE.search(text, 0, found.start())
            return found[0] if is_english else WITHHELD

        if text in self._own:
            return text
        for each in self._odd:
            text = text.replace(each, WITHHELD)
        return _REPEATED.sub(r"\1", _NAME.sub(shown, text))

    def _may_name(self, text: str) -> bool:
        """Whether one of its words is also another's name."""
        return any(found["name"] in self._foreign for found in _NAME.finditer(text))

    def _doubt(self, doubt: Doubt) -> Doubt:
        """Every doubt stays, since any of them can change what the team's nodes cost."""
        reason = self._without_names(doubt.reason)
        if doubt.about not in _PLAIN_DOUBTS or self._may_name(reason):
            reason = f"The cluster's cost is in doubt over {doubt.about}; {_SEE_THE_WHOLE}."
        return Doubt(doubt.about, reason)

    def _skipped(self, skipped: Sequence[Skipped]) -> list[Skipped]:
        own = [self.cut(each) for each in skipped if each.file in self._own_files]
        if rest := len(skipped) - len(own):
            own.append(
                Skipped("--team", f"{counted(rest, 'other part')} of the input; {_SEE_THE_WHOLE}")
            )
        return own


def _names(workloads: Iterable[Workload]) -> Iterator[str]:
    for each in workloads:
        yield from (each.key, each.name, each.namespace, f"{each.namespace}/{each.name}")
        yield f"{each.kind}/{each.name}"
        yield from (name for pod in each.pods for name in (pod.key, pod.name))
        yield from _files([each])


def _files(workloads: Iterable[Workload]) -> Iterator[str]:
    return (origin.file for each in workloads for origin in (each.origin, *each.rivals))
