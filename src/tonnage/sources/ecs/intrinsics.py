"""CloudFormation's intrinsic functions, evaluated with each parameter at its default."""

import re
from collections.abc import Iterator
from typing import Any

from tonnage.model.origin import Origin
from tonnage.sources.documents.cursor import UNKNOWN

_SUBSTITUTED = re.compile(r"\$\{([^!}][^}]*)\}")
_MAX_TEXT_LENGTH = 100_000


class Intrinsics:
    def __init__(self, template: dict[str, Any]) -> None:
        self._parameters = _section(template, "Parameters")
        self._conditions = _section(template, "Conditions")
        self._mappings = _section(template, "Mappings")
        self._truths: dict[str, bool | None] = {}

    def resolve(self, raw: Any, origin: Origin) -> tuple[Any, Origin]:
        match raw:
            case {"Fn::If": [str(condition), _, _] as branches}:
                if (truth := self.holds(condition)) is None:
                    return UNKNOWN, origin
                branch = 1 if truth else 2
                return self.resolve(branches[branch], origin.at("Fn::If", branch))
        return self._value(raw), origin

    def holds(self, condition: str) -> bool | None:
        """None where it depends on something that is known only at deployment."""
        if condition not in self._truths:
            self._truths[condition] = None  # what a condition that refers to itself finds
            self._truths[condition] = self._truth(self._conditions.get(condition))
        return self._truths[condition]

    def _truth(self, raw: Any) -> bool | None:
        match raw:
            case bool():
                return raw
            case {"Condition": str(name)}:
                return self.holds(name)
            case {"Fn::Equals": [left, right]}:
                sides = self._text(left), self._text(right)
                return None if None in sides else sides[0] == sides[1]
            case {"Fn::Not": [inner]}:
                return None if (truth := self._truth(inner)) is None else not truth
            case {"Fn::And": list(parts)}:
                truths = [self._truth(part) for part in parts]
                return False if False in truths else None if None in truths else True
            case {"Fn::Or": list(parts)}:
                truths = [self._truth(part) for part in parts]
                return True if True in truths else None if None in truths else False
        return None

    def _value(self, raw: Any) -> Any:
        match raw:
            case str() if "{{resolve:" in raw:
                return UNKNOWN
            case {"Ref": "AWS::NoValue"}:
                return None
            case {"Ref": str(name)}:
                return self._parameter(name)
            case {"Fn::If": [str(condition), if_true, if_false]}:
                truth = self.holds(condition)
                return UNKNOWN if truth is None else self._value(if_true if truth else if_false)
            case {"Fn::Sub": str(text)}:
                return self._substitute(text, {})
            case {"Fn::Sub": [str(text), dict(variables)]}:
                return self._substitute(text, variables)
            case {"Fn::Join": [str(separator), parts]} if isinstance(
                found := self._value(parts), list
            ):
                return _joined(separator, [self._text(part) for part in found])
            case {"Fn::Split": [str(separator), whole]} if separator:
                return UNKNOWN if (joined := self._text(whole)) is None else joined.split(separator)
            case {"Fn::Select": [index, choices]}:
                return self._select(self._text(index) or "", self._value(choices))
            case {"Fn::FindInMap": list(keys)}:
                return self._find_in_map(keys[:3])
            case dict() if len(raw) == 1 and next(iter(raw)).startswith(("Fn::", "Ref")):
                return UNKNOWN
        return raw

    def _text(self, raw: Any) -> str | None:
        value = self._value(raw)
        if isinstance(value, bool):
            return str(value).lower()
        return str(value) if isinstance(value, str | int | float) else None

    def _parameter(self, name: str) -> Any:
        parameter = self._parameters.get(name)
        if not isinstance(parameter, dict) or parameter.get("Default") is None:
            return UNKNOWN
        kind, default = str(parameter.get("Type")), parameter["Default"]
        # The default of an SSM parameter is its name in the store.
        if kind.startswith("AWS::SSM::") or isinstance(default, dict):
            return UNKNOWN
        if "List" in kind and isinstance(default, str):
            return [part.strip() for part in default.split(",")]
        return default

    def _substitute(self, text: str, variables: dict[str, Any]) -> Any:
        # Splitting leaves the names at the odd positions.
        pieces = _SUBSTITUTED.split(text)
        names = {name: self._text(variables.get(name, {"Ref": name})) for name in {*pieces[1::2]}}
        return _joined("", [names[each] if at % 2 else each for at, each in enumerate(pieces)])

    def _select(self, index: str, choices: Any) -> Any:
        if isinstance(choices, list) and index in map(str, range(len(choices))):
            return self._value(choices[int(index)])
        return UNKNOWN

    def _find_in_map(self, keys: list[Any]) -> Any:
        found: Any = self._mappings
        for key in map(self._text, keys):
            found = found.get(key, UNKNOWN) if isinstance(found, dict) else UNKNOWN
        return found


def mentioned_names(raw: Any) -> Iterator[str]:
    """The resources and parameters that an expression refers to."""
    match raw:
        case {"Ref": str(name)} | {"Fn::GetAtt": str(name)} | {"Fn::GetAtt": [str(name), *_]}:
            yield name.partition(".")[0]
        case str():
            yield from (name.partition(".")[0] for name in _SUBSTITUTED.findall(raw))
        case dict() | list():
            for part in raw.values() if isinstance(raw, dict) else raw:
                yield from mentioned_names(part)


def _section(template: dict[str, Any], name: str) -> dict[str, Any]:
    section = template.get(name)
    return section if isinstance(section, dict) else {}


def _joined(separator: str, parts: list[str | None]) -> Any:
    known = [part for part in parts if part is not None]
    length = sum(map(len, known)) + len(separator) * len(known)
    if len(known) < len(parts) or length >= _MAX_TEXT_LENGTH:
        return UNKNOWN
    return separator.join(known)
