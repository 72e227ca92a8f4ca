"""Finds the jobs and pods that a file lists twice, as when exports that overlap are joined."""

import math
from collections.abc import Sequence

import polars as pl

from tonnage.errors import InputError
from tonnage.sources.tables.columns import shortened
from tonnage.sources.tables.table import LINE, TableFile


def sharing_identity(rows: pl.DataFrame, identity: Sequence[str]) -> pl.DataFrame:
    """The rows whose `identity` another row has too. Its first column is the name."""
    return rows.filter(pl.struct(identity).is_duplicated() & (pl.col(identity[0]) != ""))


def with_row_hashes(rows: pl.DataFrame, table: TableFile) -> pl.DataFrame:
    """With the `hash` of all of each row's cells, since an unread one may tell two rows apart."""
    hashes = table.row_hashes(rows[LINE])
    return rows.cast({LINE: pl.Int64}).join(hashes, LINE, maintain_order="left")


def later_copies(rows: pl.DataFrame, identity: Sequence[str], file: str) -> pl.DataFrame:
    """All but the first row of each identity. Raises if their `hash` shows that they differ."""
    rows = rows.with_columns(first_line=pl.col(LINE).first().over(identity))
    if len(others := rows.filter(pl.col("hash") != pl.col("hash").first().over(identity))):
        row = others.row(0, named=True)
        cause = (
            f"{shortened(row[identity[0]])!r} is also on line {row['first_line']}, with other "
            f"values; keep one row, give each its own name, or remove the column '{identity[0]}'"
        )
        raise InputError(cause, file, row[LINE])
    return rows.filter(~pl.struct(identity).is_first_distinct())


def later_array_copies(rows: pl.DataFrame, identity: Sequence[str]) -> pl.DataFrame:
    """For a log in which the tasks of a job array share their identity, and may be alike.

    An array is listed n times if each of its rows is a multiple of n times, and not all in one run.
    """
    same = [*identity, "hash"]
    rows = rows.with_columns(alike=pl.len().over(same), nth=pl.int_range(pl.len()).over(same))
    in_one_run = pl.max(LINE) - pl.min(LINE) < pl.len()
    arrays = rows.group_by(identity).agg(pl.col("alike").unique(), in_one_run=in_one_run)
    listings = [1 if run else math.gcd(*each) for each, run in arrays["alike", "in_one_run"].rows()]
    rows = rows.join(arrays.select(*identity, listings=pl.Series(listings)), identity)
    return rows.filter(pl.col("nth") >= pl.col("alike") // pl.col("listings"))
