"""One number that stands for a row's labels, so that their text need not be compared."""

import functools
import hashlib
import operator
from collections.abc import Mapping

import polars as pl

from tonnage.sources.tables.columns import LABELS_HASH


def labels_hash(labels: Mapping[str, pl.Expr]) -> pl.Expr:
    """A sum of 64 bits with a term for each named label, so that more labels can be added to it.

    Among a million series, two share a sum with a chance of 1 in 30 million.
    """
    terms = []
    for name, cells in labels.items():
        # A factor of its own keeps two labels from standing in for each other.
        factor = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) | 1
        terms.append(cells.cast(pl.String).hash() * pl.lit(factor, pl.UInt64))
    return functools.reduce(operator.add, terms).alias(LABELS_HASH)
