"""Kubernetes quantities, read exactly as the API server reads them."""

import functools
import math
import re
from fractions import Fraction

from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, UNLIMITED

#: A quantity as JSON or YAML gives it.
Written = str | int | float

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9}
_DECIMAL_EXPONENTS |= {"T": 12, "P": 15, "E": 18}
#: A number with a short unit, or a variable.
_ATTEMPT = re.compile(r"([-+]?[\d.,_]{1,20}([eE][-+]?\d+)?\s?[^\W\d]{0,6}%?)?|\$[{(]\w+[)}]")
_QUANTITY = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(.*)", re.DOTALL)
_EXPONENT = re.compile(r"[eE]([+-]?[0-9]+)")
_MAX_LENGTH = 100
# Past this power of ten, any number of `_MAX_LENGTH` digits is capped or rounds up to 1m.
_MAX_EXPONENT = 200


def quoted_amount(text: str) -> str:
    """For a message. Text that is no attempt at an amount may be a secret on the wrong line."""
    if _ATTEMPT.fullmatch(text):
        return repr(text)
    return "'{{ ... }}'" if "{{" in text else "the value"


class QuantityError(ValueError):
    """Text that is no quantity, or a negative one."""


def parse_quantity(written: Written) -> Fraction:
    """The exact value, rounded up to a thousandth and capped as the API server does."""
    text = str(written).strip()
    match = _QUANTITY.fullmatch(text)
    if not text or len(text) > _MAX_LENGTH or match is None:
        raise QuantityError(f"{quoted_amount(text)} is not a quantity")
    sign, whole, decimals, suffix = match.groups("")
    number = Fraction(int(whole + decimals or "0"), 10 ** len(decimals))
    value = number * _multiplier(text, suffix)
    if sign == "-" and value:
        raise QuantityError(f"{text!r} is negative")
    return min(Fraction(math.ceil(value * 1000), 1000), Fraction(UNLIMITED))


def _multiplier(text: str, suffix: str) -> Fraction:
    if suffix in _BINARY:
        return Fraction(_BINARY[suffix])
    if suffix in _DECIMAL_EXPONENTS:
        return Fraction(10) ** _DECIMAL_EXPONENTS[suffix]
    if exponent := _EXPONENT.fullmatch(suffix):
        return Fraction(10) ** max(-_MAX_EXPONENT, min(_MAX_EXPONENT, int(exponent[1])))
    if suffix == text or not _ATTEMPT.fullmatch(text):
        fix = "write a number such as 500m, 2 or 4Gi"
        raise QuantityError(f"{quoted_amount(text)} is not a quantity; {fix}")
    raise QuantityError(
        f"unknown unit {suffix!r} in {text!r}; the units are m, k, M, G, T and Ki, Mi, Gi, Ti"
    )


@functools.lru_cache(maxsize=16_384, typed=True)
def parse_amount(resource: str, written: Written) -> int:
    """The amount that the scheduler counts: millicores of CPU, whole units of the rest."""
    value = parse_quantity(written)
    return min(math.ceil(value * 1000 if resource == CPU else value), UNLIMITED)


def format_amount(resource: str, amount: int) -> str:
    """The shortest usual spelling that reads back as exactly this amount."""
    if resource == CPU:
        return str(amount // 1000) if amount % 1000 == 0 else f"{amount}m"
    if amount and (resource in (MEMORY, EPHEMERAL_STORAGE) or resource.startswith("hugepages-")):
        for suffix, size in (("Gi", GIB), ("Mi", MIB), ("Ki", 1024)):
            if amount % size == 0:
                return f"{amount // size}{suffix}"
    return str(amount)
