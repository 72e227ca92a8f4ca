"""Label selectors. The field names are the API's, so these decode straight from it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, Literal, TypeVar

import msgspec

from tonnage.errors import InputError

Labels = Mapping[str, str]
T = TypeVar("T")

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
GPU_MODEL = "nvidia.com/gpu.product"
#: The mebibytes of each GPU.
GPU_MEMORY = "nvidia.com/gpu.memory"
#: Its Slurm partitions, joined by `|`.
PARTITIONS = "tonnage/partitions"

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class ApiStruct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A type that is spelled in JSON as the Kubernetes API spells it."""


class Requirement(ApiStruct, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or none, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1:
            return False
        if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator == "Gt" else difference < 0


#: Requirements that must all hold. The empty selector selects everything.
Selector = tuple[Requirement, ...]


def selects(selector: Selector, labels: Labels) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class SelectorIndex(Generic[T]):
    """Finds the things whose selectors select some labels, without trying every one."""

    def __init__(self, things: Iterable[tuple[Selector, T]]) -> None:
        self._things = list(things)
        #: By a label that each requires. Those under None require no one label.
        self._requiring: dict[tuple[str, str] | None, list[int]] = defaultdict(list)
        common = Counter(each for selector, _ in self._things for each in selector)
        for number, (selector, _) in enumerate(self._things):
            listed = (each for each in selector if each.operator == "In")
            rarest = min(listed, key=common.__getitem__, default=None)
            for label in {(rarest.key, v) for v in rarest.values} if rarest else [None]:
                self._requiring[label].append(number)

    def selecting(self, labels: Labels) -> list[T]:
        """In the order in which they were given."""
        numbers = (n for label in (None, *labels.items()) for n in self._requiring.get(label, ()))
        candidates = map(self._things.__getitem__, sorted(numbers))
        return [thing for selector, thing in candidates if selects(selector, labels)]


def equal_to(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


class LabelSelector(ApiStruct, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def requirements(self) -> Selector:
        return equal_to(self.match_labels) + self.match_expressions


_KEY = r"[\w./-]+"
_CLAUSE = re.compile(
    rf"\s*(?:(?P<absent>!)\s*)?(?P<key>{_KEY})\s*"
    r"(?:(?P<sign>==|!=|=)\s*(?P<value>[\w.-]*)|\s(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
    r"\s*(?:,|$)"
)


def parse_selector(text: str, source: str) -> Selector:
    """Read kubectl's `-l` syntax: `a=b,c!=d,e in (f,g),h,!i`."""
    requirements: list[Requirement] = []
    position = 0
    while position < len(text) or not requirements:
        clause = _CLAUSE.match(text, position)
        if clause is None or (clause["absent"] and (clause["sign"] or clause["set"])):
            raise InputError(f"{text!r} is not a label selector; write it as key=value", source)
        requirements.append(_requirement(clause))
        position = clause.end()
    return tuple(requirements)


def _requirement(clause: re.Match[str]) -> Requirement:
    key = clause["key"]
    if clause["sign"]:
        return Requirement(key, "NotIn" if clause["sign"] == "!=" else "In", (clause["value"],))
    if clause["set"]:
        values = tuple(value.strip() for value in clause["values"].split(","))
        return Requirement(key, "In" if clause["set"] == "in" else "NotIn", values)
    return Requirement(key, "DoesNotExist" if clause["absent"] else "Exists")
