"""Keeps the rows of a CSV file as they were parsed, so that later passes need not parse again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tonnage import progress
from tonnage.parallel import read_ahead
from tonnage.temporary_files import temporary_folder


class ParsedCopy:
    """Batches in temporary Parquet files, which last as long as this object."""

    def __init__(self, name: str) -> None:
        self._name = name
        #: Known once a pass has ended, even if the copy could not be written.
        self.row_count: int | None = None
        self._paths: list[Path] = []

    def batches(self, parse: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """What `parse` yields. It is run only where the copy is not, as on another machine."""
        if self._paths and all(map(Path.exists, self._paths)):
            return (pl.read_parquet(path, glob=False) for path in self._paths)
        return self._copied(parse) if self.row_count is None else parse

    def _copied(self, parse: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        paths: list[Path] = []
        row_count, is_whole = 0, True
        for batch in read_ahead(parse):
            is_whole = is_whole and self._write(batch, paths)
            row_count += len(batch)
            yield batch
        self.row_count, self._paths = row_count, paths if is_whole else []

    def _write(self, batch: pl.DataFrame, paths: list[Path]) -> bool:
        try:
            folder = paths[0].parent if paths else temporary_folder(self)
            paths.append(folder / f"{len(paths)}.parquet")
            batch.write_parquet(paths[-1], compression="lz4", statistics=False)
        except (OSError, pl.exceptions.ComputeError):
            progress.notice(f"TMPDIR has no room for a copy, so {self._name} is parsed again.")
            for path in paths:
                with contextlib.suppress(OSError):
                    path.unlink()
            return False
        return True
