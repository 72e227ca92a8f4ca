"""Writes what became of each job."""

import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tonnage.output_files.kinds import JOB_OUTCOMES
from tonnage.output_files.transaction import write_file
from tonnage.simulation.study import Measured
from tonnage.sources.files import PathLike
from tonnage.sources.tables.text_marks import with_marks


def write_jobs(path: PathLike, studied: Sequence[Measured]) -> None:
    """Parquet or CSV, by the file's name. Several runs are told apart by further columns."""
    frames = []
    for (settings, layout, dynamics), _, jobs in studied:
        assert jobs is not None
        names = {"order": settings.order.name, "policy": settings.policy, "layout": layout.name}
        labels = {column: pl.lit(name) for column, name in names.items()}
        if any(each.variant.settings.queues for each in studied):
            labels["kueue"] = pl.lit(settings.queues.name if settings.queues else "")
        if dynamics is not None:
            labels["autopilot"] = pl.lit(dynamics.autopilot or "")
            labels["cpu_overcommit"] = pl.lit(settings.cpu_overcommit)
            labels["memory_overcommit"] = pl.lit(settings.memory_overcommit)
        frames.append(jobs.with_columns(**labels) if len(studied) > 1 else jobs)
    frame = pl.concat(frames)

    def save(temporary: Path) -> None:
        with temporary.open("wb") as stream:
            if os.fspath(path).lower().endswith((".parquet", ".pq")):
                frame.write_parquet(stream)
            else:
                with_marks(frame).write_csv(stream, float_precision=3)

    write_file(path, JOB_OUTCOMES, save)
