"""Turns the trace's events into spans of time, in bounded memory.

Shards hold events in no order. They are dealt into temporary files by instance, so that each file
has whole histories and is small enough to sort.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from tonnage.errors import TonnageError

#: The time of an event after the end of the trace.
AFTER_THE_TRACE = 2**63 - 1

_SCHEDULE, _EVICT, _FAIL, _FINISH, _KILL, _LOST, _UPDATE_RUNNING = 3, 4, 5, 6, 7, 8, 10
_MACHINE_ADD, _MACHINE_REMOVE, _MACHINE_UPDATE = 1, 2, 3
#: The order of events at one instant. The others, an eviction among them, come first.
_LATER_EVENTS = {_SCHEDULE: 1, _UPDATE_RUNNING: 2, _FAIL: 3, _FINISH: 3, _KILL: 3, _LOST: 3}

_PARTS = 256
_RECORD = np.dtype(
    [(name, np.int64) for name in ("collection_id", "instance_index", "time", "type")]
    + [(name, np.float64) for name in ("cpus", "memory")]
)


class EventStore:
    """Instance events in temporary files, each of which holds whole histories."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, events: pl.DataFrame) -> None:
        records = np.zeros(len(events), _RECORD)
        for name in _RECORD.names or ():
            records[name] = events[name].to_numpy()
        part = events.select("collection_id", "instance_index").hash_rows().to_numpy() % _PARTS
        order = np.argsort(part, kind="stable")
        numbers, starts = np.unique(part[order], return_index=True)
        for number, piece in zip(numbers, np.split(records[order], starts[1:]), strict=False):
            with (self._folder / f"{number:03}").open("ab") as file:
                file.write(piece.tobytes())

    def running_spans(self, most_events: int = 2_000_000) -> Iterator[pl.DataFrame]:
        """`start` and `end` of each stretch that an instance ran with one request."""
        waiting: list[pl.DataFrame] = []
        paths = sorted(self._folder.iterdir())
        for path in paths:
            waiting.append(pl.from_numpy(np.fromfile(path, _RECORD)).fill_nan(None))
            if sum(map(len, waiting)) >= most_events or path == paths[-1]:
                instance = ["collection_id", "instance_index"]
                yield _spans(
                    pl.concat(waiting), instance, _LATER_EVENTS, [_SCHEDULE, _UPDATE_RUNNING]
                )
                waiting = []


@contextmanager
def event_store() -> Iterator[EventStore]:
    try:
        with tempfile.TemporaryDirectory(prefix="tonnage-") as folder:
            yield EventStore(Path(folder))
    except OSError as error:
        cause = f"cannot keep the trace's events in a temporary folder: {error.strerror or error}"
        raise TonnageError(f"{cause}; set TMPDIR to a folder with more room") from error


def machine_spans(events: pl.DataFrame) -> pl.DataFrame:
    order = {_MACHINE_REMOVE: 0, _MACHINE_ADD: 1, _MACHINE_UPDATE: 2}
    return _spans(events, ["machine_id"], order, [_MACHINE_ADD, _MACHINE_UPDATE])


def _spans(
    events: pl.DataFrame, key: list[str], order: dict[int, int], opening: list[int]
) -> pl.DataFrame:
    """A span lasts until the next event. An event with no amounts keeps the ones before it."""
    rank = pl.col("type").replace_strict(order, default=0)
    return (
        events.sort(*key, "time", rank, "cpus", "memory")
        .with_columns(
            pl.col("cpus", "memory").forward_fill().backward_fill().over(key),
            start="time",
            end=pl.col("time").shift(-1, fill_value=AFTER_THE_TRACE).over(key),
            submit=pl.col("time").first().over(key),
        )
        .filter(pl.col("type").is_in(opening) & (pl.col("end") > pl.col("start")))
    )
