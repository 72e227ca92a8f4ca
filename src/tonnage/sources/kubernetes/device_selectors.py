"""The CEL selectors of device classes and claims, as Kubernetes defines them."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tonnage.model.devices import Device
from tonnage.model.quantity import QuantityError, parse_quantity

_VERSION = re.compile(r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_DIGITS = 18
_DOMAIN = re.compile(r"""\[\s*["']([^"']+)["']\s*\]""")
_WORD = re.compile(r"\w+")


class UnsupportedSelectorError(Exception):
    """The expression is no CEL, or calls a function of Kubernetes' that is not defined here."""


class Selection(NamedTuple):
    """The positions of the devices that match, and of those on which evaluation fails."""

    matching: frozenset[int]
    failing: frozenset[int]


class DeviceSelectors:
    """Evaluates each expression once for all the devices that it cannot tell apart."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._selections: dict[tuple[str, ...], Selection] = {
            (): Selection(frozenset(range(len(devices))), frozenset())
        }

    def select(self, expressions: tuple[str, ...]) -> Selection:
        """A device meets an expression only if it has passed those before."""
        if expressions not in self._selections:
            passed, failing = self.select(expressions[:-1])
            outcomes = self._outcomes(expressions[-1], passed)
            self._selections[expressions] = Selection(
                frozenset(index for index, outcome in outcomes.items() if outcome is True),
                failing | {index for index, outcome in outcomes.items() if outcome is None},
            )
        return self._selections[expressions]

    def _outcomes(self, expression: str, among: Iterable[int]) -> dict[int, bool | None]:
        try:
            program = _environment().compile(expression)
        except RuntimeError as error:
            raise UnsupportedSelectorError from error
        # Serial numbers make every device differ, but few expressions look at them.
        words, domains = set(_WORD.findall(expression)), _DOMAIN.findall(expression)
        sees_all = not words.isdisjoint(("size", "all", "exists", "exists_one", "filter", "map"))
        known: dict[object, bool | None] = {}
        outcomes = {}
        for index in among:
            device = self._devices[index]
            seen = (
                (name, value)
                for name, value in (*device.attributes.items(), *device.capacity.items())
                if sees_all or name.partition("/")[2] in words
            )
            if (key := (device.driver, *seen)) not in known:
                value = program.eval(data={"device": _variable(device, domains)}).value()
                known[key] = value if isinstance(value, bool) else None
            outcomes[index] = known[key]
        return outcomes


def sortable_version(text: str) -> bytes:
    """Bytes that compare as semantic versions do. A release follows its pre-releases."""
    if (match := _VERSION.fullmatch(text)) is None:
        raise ValueError(f"{text[:40]!r} is not a version such as 8.0.0")
    parts = match[4].split(".") if match[4] else ["~"]
    padded = (f"!{part:0>{_DIGITS}}" if part.isdecimal() else part for part in parts)
    return (
        "".join(f"{number:0>{_DIGITS}}" for number in match.groups()[:3]) + " ".join(padded)
    ).encode()


def _variable(device: Device, domains: Iterable[str]) -> dict[str, Any]:
    def by_domain(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        # A domain that the device lacks is empty, and no error.
        found: dict[str, dict[str, Any]] = {domain: {} for domain in domains}
        for qualified, value in values.items():
            domain, _, name = qualified.partition("/")
            found.setdefault(domain, {})[name] = value
        return found

    return {
        "driver": device.driver,
        "attributes": by_domain(device.attributes),
        "capacity": by_domain(device.capacity),
    }


def _is_quantity(text: str) -> bool:
    try:
        parse_quantity(text)
    except QuantityError:
        return False
    return True


@functools.cache
def _environment() -> Any:
    """A quantity is a double here, and a version is bytes."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    text, whole, truth = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    quantity, version = cel.Type.DOUBLE, cel.Type.BYTES
    pairs = [[quantity, quantity], [version, version]]
    sums = [[quantity, quantity], [quantity, whole]]

    def function(name: str, result: Any, signatures: Any, body: Callable[..., Any]) -> Any:
        is_member = signatures != [[text]]
        overloads = [
            cel.Overload(f"{name}_{number}", result, parameters, is_member, body)
            for number, parameters in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    def part(position: int) -> Callable[[bytes], int]:
        return lambda each: int(each[position * _DIGITS : (position + 1) * _DIGITS])

    functions = [
        function("quantity", quantity, [[text]], lambda each: float(parse_quantity(each))),
        function("isQuantity", truth, [[text]], _is_quantity),
        function("semver", version, [[text]], sortable_version),
        function("isSemver", truth, [[text]], lambda each: bool(_VERSION.fullmatch(each))),
        function("compareTo", whole, pairs, lambda a, b: (a > b) - (a < b)),
        function("isGreaterThan", truth, pairs, lambda a, b: a > b),
        function("isLessThan", truth, pairs, lambda a, b: a < b),
        function("add", quantity, sums, lambda a, b: a + b),
        function("sub", quantity, sums, lambda a, b: a - b),
        function("isInteger", truth, [[quantity]], float.is_integer),
        function("asInteger", whole, [[quantity]], int),
        function("asApproximateFloat", quantity, [[quantity]], float),
        *(
            function(name, whole, [[version]], part(position))
            for position, name in enumerate(("major", "minor", "patch"))
        ),
    ]
    extensions = [
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.DYN}, extensions=extensions, functions=functions
    )
