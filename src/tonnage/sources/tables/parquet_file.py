"""A Parquet file as batches of typed cells, each row with its number."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from tonnage.errors import InputError
from tonnage.sources.tables.columns import LINE, shortened
from tonnage.sources.tables.label_hashes import labels_hash

BATCH_ROWS = 250_000


class ParquetFile:
    """A Parquet file whose schema has been read."""

    header_line = None
    suggests_decimal_comma = False

    def __init__(self, path: Path, name: str) -> None:
        # Absolute, so that Polars never takes it for a URL and a Dask worker finds it.
        self._path = path.absolute()
        self._name = name
        with self._explained():
            schema = self._scan().collect_schema()
            self.row_count: int = self._scan().select(pl.len()).collect().item()
        self.titles = schema.names()
        self._types = schema.dtypes()

    def batches(
        self, positions: Sequence[int], labels: Mapping[str, int], rows: range | None = None
    ) -> Iterator[pl.DataFrame]:
        """The cells at `positions`, in columns named by position, and `labels` by name."""
        rows = range(self.row_count) if rows is None else rows
        columns = [self._column(position) for position in positions]
        if named := {name: self._column(at).cast(pl.String) for name, at in labels.items()}:
            # Within the scan, a text is hashed once for each dictionary page and not for each row.
            columns += [labels_hash(named), *(cells.alias(name) for name, cells in named.items())]
        with self._explained():
            frame = self._scan().slice(rows.start, len(rows)).select(columns)
            number = rows.start + 1
            for batch in frame.collect_batches(chunk_size=BATCH_ROWS):
                numbers = pl.int_range(number, number + len(batch), eager=True)
                yield batch.hstack([numbers.alias(LINE)])
                number += len(batch)

    def first_value(self, position: int) -> pl.Series | None:
        """None for text."""
        if not self._is_typed(position):
            return None
        with self._explained():
            return self._scan().select(pl.nth(position)).head(1).collect().to_series()

    def outer_values(self, position: int, wanted: int) -> pl.Series | None:
        """About `wanted` distinct values or more, with the least and greatest. None for text."""
        kind = self._types[position]
        if not self._is_typed(position):
            return None
        with self._explained():
            column = self._scan().select(pl.nth(position))
            # These rows tend to hold both ends, whether the file is sorted by time or by series.
            # Polars then passes over each row group whose statistics show nothing beyond them.
            for rows in (BATCH_ROWS // 16 + 1, BATCH_ROWS * 4):
                known = pl.concat([_distinct(column.head(rows)), _distinct(column.tail(rows))])
                if known.n_unique() >= wanted:
                    break
            if known.is_empty() or not (kind.is_integer() or kind == pl.Datetime):
                return _distinct(column)
            least, most = (pl.lit(end, kind) for end in known.to_physical().sort()[[0, -1]])
            beyond = column.filter((pl.first() < least) | (pl.first() > most))
            return pl.concat([known.unique(), _distinct(beyond)])

    def flat(self, positions: Sequence[int]) -> list[int]:
        """Those of the columns that hold neither lists nor records."""
        return [at for at in positions if not self._types[at].is_nested()]

    def is_within(self, position: int, span_ms: tuple[int, int]) -> bool:
        """Whether the column holds only times of the span, taking those without a zone as UTC."""
        kind = self._types[position]
        if not isinstance(kind, pl.Datetime):
            return False
        first, last = pl.Series(span_ms).cast(pl.Datetime("ms")).cast(kind).to_physical()
        outside = (pl.first() < pl.lit(first, kind)) | (pl.first() > pl.lit(last, kind))
        with self._explained():
            return (
                self._scan().select(pl.nth(position)).filter(outside).head(1).collect().is_empty()
            )

    def _is_typed(self, position: int) -> bool:
        return self._types[position].is_numeric() or self._types[position].is_temporal()

    def _column(self, position: int) -> pl.Expr:
        if self._types[position].is_nested():
            title = shortened(self.titles[position])
            raise InputError(f"the column '{title}' holds lists or records", self._name)
        return pl.nth(position).alias(str(position))

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._path, glob=False, hive_partitioning=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            detail = shortened(str(error).partition("\n")[0], 120)
            cause = f"the Parquet data is damaged or cut off ({detail})"
            raise InputError(cause, self._name) from error


def _distinct(column: pl.LazyFrame) -> pl.Series:
    return column.unique().collect(engine="streaming").to_series().drop_nulls()
