"""Puts the mark of `model.spreadsheet` on whole columns of a CSV table, and takes it off."""

from typing import TypeVar

import polars as pl

from tonnage.model.spreadsheet import FORMULA

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


def with_marks(frame: Frame) -> Frame:
    text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    return frame.with_columns(text.cast(pl.String).str.replace(f"^({FORMULA})", "'${1}"))


def without_marks(cells: pl.Series) -> pl.Series:
    if not cells.cast(pl.String).str.starts_with("'").any():
        return cells
    return cells.cast(pl.String).str.replace(f"^'({FORMULA})", "${1}")
