"""Checks a region's name against those of a price list."""

import difflib
from collections.abc import Collection

from tonnage.errors import InputError
from tonnage.model.wording import some


def check_region(region: str, known: Collection[str], source: str) -> None:
    if region not in known:
        near = difflib.get_close_matches(region, known) or sorted(known)
        hint = f"; it has {some(near)}" if near else ""
        raise InputError(f"the price list has no region {region}{hint}", source)
