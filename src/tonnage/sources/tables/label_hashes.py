"""One number that stands for a row's labels, so that their text need not be compared."""

import functools
import operator
import zlib
from collections.abc import Mapping

import polars as pl

from tonnage.sources.tables.columns import LABELS_HASH


def labels_hash(labels: Mapping[str, pl.Expr]) -> pl.Expr:
    """A sum of 64 bits with a term for each named label, so that more labels can be added to it.

    Among a million series, two share a sum with a chance of 1 in 30 million.
    """
    # A seed of its own keeps two labels from standing in for each other.
    terms = (
        cells.cast(pl.String).hash(zlib.crc32(name.encode())) for name, cells in labels.items()
    )
    return functools.reduce(operator.add, terms).alias(LABELS_HASH)
